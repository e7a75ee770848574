/* From 16-bit samples of a rising tone to log-mel features, with no heap and no FFT library. */
#include <math.h>
#include <stdio.h>

#include "log_mel.h"

enum { RATE = 16000, WINDOW = 400, HOP = 160, FFT = 512, BANDS = 40, FRAMES = 98 };
static const double PI = 3.14159265358979323846;

static _Alignas(64) unsigned char arena[LOG_MEL_ARENA_BYTES];
static int16_t audio[RATE];
static float features[FRAMES][BANDS];

static double mel(double hertz) { return 2595 * log10(1 + hertz / 700); }

/* The features of one frame, from the definition of the transform. */
static void by_loops(const int16_t *samples, double bands[BANDS]) {
    for (int b = 0; b < BANDS; b++) bands[b] = 1e-6;
    for (int k = 0; k <= FFT / 2; k++) {
        double re = 0, im = 0, place = mel((double)k * RATE / FFT) / mel(RATE / 2) * (BANDS + 1);
        for (int i = 0; i < WINDOW; i++) {
            double x = samples[i] / 32768.0 * (0.5 - 0.5 * cos(2 * PI * i / (WINDOW - 1)));
            re += x * cos(2 * PI * i * k / FFT);
            im -= x * sin(2 * PI * i * k / FFT);
        }
        for (int b = 0; b < BANDS; b++) {
            bands[b] += (re * re + im * im) * fmax(0, 1 - fabs(place - (b + 1)));
        }
    }
    for (int b = 0; b < BANDS; b++) bands[b] = log(bands[b]);
}

int main(void) {
    for (int i = 0; i < RATE; i++) {
        double t = (double)i / RATE; /* From 200 Hz to 6200 Hz. */
        audio[i] = (int16_t)(8000 * sin(2 * PI * (200 + 3000 * t) * t));
    }

    int32_t status = log_mel(audio, &features[0][0], arena);
    if (status) {
        fprintf(stderr, "failed with status %d; log_mel.h says what that means\n", (int)status);
        return 1;
    }

    for (int f = 0; f < FRAMES; f++) {
        double bands[BANDS];
        int loudest = 0;
        by_loops(&audio[f * HOP], bands);
        for (int b = 0; b < BANDS; b++) {
            if (features[f][b] > features[f][loudest]) loudest = b;
            if (!(fabs(features[f][b] - bands[b]) < 1e-2)) {
                fprintf(stderr, "band %d of frame %d is wrong\n", b, f);
                return 1;
            }
        }
        if (f % 16 == 0) printf("at %3d ms, band %2d is the loudest\n", f * HOP * 1000 / RATE, loudest);
    }
    printf("all %d features are right\n", FRAMES * BANDS);
    return 0;
}
