"""JAX models made of Fourier transforms: batched and single, of quick and awkward lengths.

python benchmarks/peers.py benchmarks/fft_models.py [NAME]...
"""

import jax.numpy as jnp
from awkward_models import WORKLOADS as EVERY_MODEL
from awkward_models import model

_OTHERS = set(EVERY_MODEL)


@model((200, 400))
def windowed_frames(frames):
    return abs(jnp.fft.rfft(frames * jnp.hanning(400)))


@model((64, 4096))
def long_frames(frames):
    return abs(jnp.fft.rfft(frames))


@model((64, 401))
def prime_frames(frames):
    return abs(jnp.fft.rfft(frames))


@model((1 << 18,), (1 << 18,))
def long_convolution(signal, response):
    return jnp.fft.irfft(jnp.fft.rfft(signal) * jnp.fft.rfft(response))


@model((32, 48, 64))
def volume(x):
    return abs(jnp.fft.fftn(x))


WORKLOADS = {name: make for name, make in EVERY_MODEL.items() if name not in _OTHERS}
