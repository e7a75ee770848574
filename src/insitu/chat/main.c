/* Greedy generation with no heap. `insitu chat --build` writes model.h and tokens.h.
 *
 *     chat WEIGHTS [--ids] [TOKEN...]
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model.h"
#include "tokens.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static _Alignas(64) unsigned char state[MODEL_STATE_BYTES], arena[MODEL_ARENA_BYTES];
static int64_t tokens[CONTEXT + 1], positions[CONTEXT];
static float logits[VOCABULARY];

static void require(int condition, const char *complaint) {
    if (!condition) {
        fprintf(stderr, "error: %s\n", complaint);
        exit(1);
    }
}

static const void *map_weights(const char *path) {
    struct stat status;
    int file = open(path, O_RDONLY);
    require(file >= 0 && fstat(file, &status) == 0, "cannot open the weights");
    void *weights = mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, file, 0);
    require(weights != MAP_FAILED, "cannot map the weights");
    close(file);
    require(!model_check_weights(weights, status.st_size), "the weights are damaged, or another model's");
    return weights;
}

static int64_t likeliest(void) {
    int64_t best = 0;
    for (int64_t token = 1; token < VOCABULARY; token++)
        if (logits[token] > logits[best]) best = token;
    return best;
}

static int is_an_end(int64_t token) {
    for (size_t i = 0; i < COUNT(ends); i++)
        if (ends[i] == token) return 1;
    return 0;
}

static void print_text(size_t token) {
    if (token + 1 >= COUNT(piece_starts)) return; /* A model may have more than its tokenizer. */
    size_t start = piece_starts[token];
    fwrite(piece_bytes + start, 1, piece_starts[token + 1] - start, stdout);
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0); /* It streams, and allocates no buffer. */
    require(argc > 1, "usage: chat WEIGHTS [--ids] [TOKEN...]");
    const void *weights = map_weights(argv[1]);
    int prints_ids = argc > 2 && strcmp(argv[2], "--ids") == 0;

    int64_t length = 0, cached = 0;
    for (int i = 2 + prints_ids; i < argc; i++) {
        char *end;
        require(length < CONTEXT, "the prompt is longer than the context");
        int64_t token = tokens[length++] = strtoll(argv[i], &end, 10);
        require(*argv[i] && !*end && token >= 0 && token < VOCABULARY, "that is no token's id");
    }
    if (!length) {
        memcpy(tokens, prompt, sizeof prompt);
        length = COUNT(prompt);
    }
    for (int64_t i = 0; i < CONTEXT; i++) positions[i] = i;

    model_reset(state);
    for (int step = 0; step < MOST_NEW_TOKENS && length <= CONTEXT; step++) {
        for (int64_t count; cached < length; cached += count) {
            count = length - cached < MOST_TOKENS ? length - cached : MOST_TOKENS;
            int32_t status = model(
                weights, state, tokens + cached, count, positions + cached, count, logits, arena);
            require(status == 0, "the model failed: see the statuses in model.h");
        }
        int64_t token = tokens[length++] = likeliest();
        if (prints_ids)
            printf("%lld ", (long long)token);
        else
            print_text(token);
        if (is_an_end(token)) break;
    }
    putchar('\n');
    return 0;
}
