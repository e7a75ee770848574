"""Prints, as MLIR, a speech front end: a second of audio at 16 kHz to 98 frames of 40 features."""

import jax
import jax.numpy as jnp
import numpy as np

RATE, WINDOW, HOP, FFT, BANDS = 16000, 400, 160, 512, 40
FRAMES = 1 + (RATE - WINDOW) // HOP


def mel(hertz):
    return 2595 * np.log10(1 + hertz / 700)


def filters():
    """A triangle for each band, evenly spaced on the mel scale."""
    places = mel(np.fft.rfftfreq(FFT, 1 / RATE)) / mel(RATE / 2) * (BANDS + 1)
    return np.maximum(0, 1 - abs(places[:, None] - np.arange(1, BANDS + 1)))


def log_mel(audio):
    frames = audio[HOP * np.arange(FRAMES)[:, None] + np.arange(WINDOW)] / 32768
    bins = jnp.fft.rfft(frames * np.hanning(WINDOW), FFT)
    return jnp.log((bins.real**2 + bins.imag**2) @ filters() + 1e-6)


if __name__ == "__main__":
    print(jax.export.export(jax.jit(log_mel))(np.zeros(RATE, np.int16)).mlir_module())
