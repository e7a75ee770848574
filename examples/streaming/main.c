/* Filters two channels, block by block, with one copy of the code and a state for each channel. */
#include <math.h>
#include <stdio.h>

#include "filter.h"

enum { CHANNELS = 2, BLOCK = 16, SAMPLES = 8 * BLOCK, TAPS = 5 };

static _Alignas(64) unsigned char states[CHANNELS][FILTER_STATE_BYTES];
/* Nothing in the arena outlasts a call, so the channels share it. C has no empty arrays. */
static _Alignas(64) unsigned char arena[FILTER_ARENA_BYTES ? FILTER_ARENA_BYTES : 1];
static float input[CHANNELS][SAMPLES], output[CHANNELS][SAMPLES];

static int failed(int32_t status) {
    if (status) fprintf(stderr, "failed with status %d; filter.h says what that means\n", (int)status);
    return status != 0;
}

/* One output, from the whole signal at once. */
static float by_loops(const float *signal, int at) {
    static const float taps[TAPS] = {0.0625f, 0.25f, 0.375f, 0.25f, 0.0625f};
    float sum = 0;
    for (int i = 0; i < TAPS && i <= at; i++) sum += taps[i] * signal[at - i];
    return sum;
}

int main(void) {
    for (int i = 0; i < SAMPLES; i++) {
        input[0][i] = sinf(0.1f * (float)i); /* A low tone, which passes. */
        input[1][i] = sinf(2.5f * (float)i); /* A high one, which does not. */
    }

    for (int c = 0; c < CHANNELS; c++) filter_reset(states[c]);
    for (int at = 0; at < SAMPLES; at += BLOCK) {
        for (int c = 0; c < CHANNELS; c++) {
            if (failed(filter_step(states[c], &input[c][at], &output[c][at], arena))) return 1;
        }
    }

    for (int c = 0; c < CHANNELS; c++) {
        float peak, loudest = 0;
        if (failed(filter_peak(states[c], &peak, arena))) return 1;
        for (int i = 0; i < SAMPLES; i++) {
            loudest = fmaxf(loudest, fabsf(output[c][i]));
            if (!(fabsf(output[c][i] - by_loops(input[c], i)) < 1e-5f)) {
                fprintf(stderr, "sample %d of channel %d is wrong\n", i, c);
                return 1;
            }
        }
        if (peak != loudest) {
            fprintf(stderr, "the peak of channel %d is wrong\n", c);
            return 1;
        }
        printf("channel %d: all %d samples are right, and the peak is %.2f\n", c, SAMPLES, peak);
    }
    return 0;
}
