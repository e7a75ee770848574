/* Calls the compiled ../classifier.mlir, and checks its result against plain loops. */
#include <math.h>
#include <stdio.h>

#include "classifier.h"

enum { BATCH = 32, FEATURES = 256, HIDDEN = 128, CLASSES = 4 };

static float x[BATCH * FEATURES], w1[FEATURES * HIDDEN], b1[HIDDEN], w2[HIDDEN * CLASSES];
static float probabilities[BATCH * CLASSES];

/* All the scratch memory of the model. C has no empty arrays, and a model may need no arena. */
static _Alignas(64) unsigned char arena[CLASSIFIER_ARENA_BYTES ? CLASSIFIER_ARENA_BYTES : 1];

static void fill_at_random(float *numbers, int count) {
    static uint32_t state = 1;
    for (int i = 0; i < count; i++) {
        state = state * 1664525u + 1013904223u;
        numbers[i] = (float)(state >> 8) / (1 << 24) - 0.5f;
    }
}

static void classify_by_loops(const float *features, double *expected) {
    double logits[CLASSES] = {0}, total = 0;
    for (int h = 0; h < HIDDEN; h++) {
        double sum = b1[h];
        for (int f = 0; f < FEATURES; f++) sum += (double)features[f] * w1[f * HIDDEN + h];
        for (int c = 0; c < CLASSES; c++) logits[c] += fmax(sum, 0) * w2[h * CLASSES + c];
    }
    for (int c = 0; c < CLASSES; c++) total += exp(logits[c]);
    for (int c = 0; c < CLASSES; c++) expected[c] = exp(logits[c]) / total;
}

int main(void) {
    fill_at_random(x, BATCH * FEATURES);
    fill_at_random(w1, FEATURES * HIDDEN);
    fill_at_random(b1, HIDDEN);
    fill_at_random(w2, HIDDEN * CLASSES);

    int32_t status = classifier(x, w1, b1, w2, probabilities, arena);
    if (status != 0) {
        fprintf(stderr, "the model failed with status %d; see classifier.h\n", (int)status);
        return 1;
    }

    for (int row = 0; row < BATCH; row++) {
        double expected[CLASSES];
        classify_by_loops(&x[row * FEATURES], expected);
        for (int c = 0; c < CLASSES; c++) {
            double found = probabilities[row * CLASSES + c];
            if (!(fabs(found - expected[c]) <= 1e-4 * expected[c])) { /* So NaN fails too. */
                fprintf(stderr, "[%d, %d] is %g, but should be %g\n", row, c, found, expected[c]);
                return 1;
            }
        }
    }
    printf("all %d probabilities are right, with an arena of %d bytes\n", BATCH * CLASSES,
           CLASSIFIER_ARENA_BYTES);
    return 0;
}
