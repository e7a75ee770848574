/* Runs the network on one sample of each word, and says what it hears. */
#include <string.h>

#include "board.h"
#include "spotter.h"

#include "samples.h"

/* All the RAM that the network has, beside its stack: its input and its scores lie here too. */
static _Alignas(8) int8_t arena[SPOTTER_ARENA_BYTES];

static void print_number(unsigned number) {
    if (number >= 10) print_number(number / 10);
    print((char[]){'0' + number % 10, 0});
}

int main(void) {
    int mistakes = 0;
    for (int said = 0; said < WORDS; said++) {
        memcpy(arena + SPOTTER_ARG0_OFFSET, samples[said], sizeof samples[said]);
        if (spotter(arena) != 0) return 2;
        const int8_t *scores = arena + SPOTTER_RESULT0_OFFSET;
        int heard = 0;
        for (int word = 0; word < WORDS; word++) {
            if (scores[word] > scores[heard]) heard = word;
            print_number(scores[word] + 128); /* A probability, in 256ths. */
            print(" ");
        }
        print(words[heard]);
        print("\n");
        mistakes += heard != said;
    }
    print(mistakes ? "some words were misheard\n" : "every word was heard\n");
    return mistakes != 0;
}
