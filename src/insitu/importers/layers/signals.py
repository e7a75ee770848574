"""Fourier transforms along the last axis, and the frames of a signal."""

from __future__ import annotations

from ... import ir
from ...analysis.indices import Size, folded, maximum
from .. import arrays as xp
from ..arrays import Array
from .windows import Window


def _fft(x: Array, kind: str, length: int, taken: int, made: int, element: ir.Type) -> Array:
    if length < 1:
        raise x.builder.source.error(f"cannot have the length {length}")
    if x.shape[-1] != taken:
        x = xp.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, folded(taken - x.shape[-1]))])
        x = x.with_shape([*x.shape[:-1], taken])
    shape = [*x.shape[:-1], made]
    return x.builder.make("fft", [x], shape, element, fft_type=kind, fft_length=(length,))


def _as_complex(x: Array) -> Array:
    return x if x.is_complex else x.builder.apply("complex", x.widened(), 0.0)


def fft(x: Array, length: int) -> Array:
    """Each of these first cuts its operand to the length, or pads it with zeros."""
    return _fft(z := _as_complex(x), "FFT", length, length, length, z.element)


def ifft(x: Array, length: int) -> Array:
    return _fft(z := _as_complex(x), "IFFT", length, length, length, z.element)


def rfft(x: Array, length: int) -> Array:
    x = x.widened()
    return _fft(x, "RFFT", length, length, length // 2 + 1, ir.ComplexType(x.element))


def irfft(x: Array, length: int) -> Array:
    x = _as_complex(x)
    return _fft(x, "IRFFT", length, length // 2 + 1, length, x.real.element)


def frames(x: Array, length: Size, step: Size) -> Array:
    """The last axis becomes two: the frames that fit, and their samples."""
    if isinstance(step, int):
        count = Window(length, step).positions(x.shape[-1])
    else:
        count = folded(maximum(x.shape[-1] - length + step, 0) // maximum(step, 1))
    starts, within = (x.builder.iota([count, length], axis, ir.I64) for axis in (0, 1))
    return xp.take(x, starts * step + within, -1)
