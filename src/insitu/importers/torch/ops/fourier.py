"""Fourier transforms, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ....analysis.indices import Size
from ... import arrays as xp
from ...arrays import Array
from ...layers.signals import fft, ifft, irfft, rfft
from ...linear_algebra.scaling import scaled
from ..table import Call, rule

_Transform = Callable[[Array, int], Array]


def _transform(call: Call, x: Array, axis: int, function: _Transform, length: Size) -> Array:
    if not isinstance(length, int):
        raise call.error("needs a length that is fixed")
    return function(x.moveaxis(axis, -1), length).moveaxis(-1, axis)


def _along(call: Call, x: Array, axes: Sequence[int], function: _Transform) -> Array:
    for axis in axes:
        x = _transform(call, x, axis, function, x.shape[axis])
    return x


def _require_defined(call: Call, x: Array, axes: Sequence[int]) -> None:
    """A NaN makes all results NaN. Which of them an infinity does is up to the algorithm."""
    largest = (xp.maximum(abs(x.real), abs(x.imag)) if x.is_complex else abs(x)).max(axes)
    call.arrays.require((largest != math.inf).all(), "is not defined for an infinity")


def _normalized(x: Array, like: Array, axes: Sequence[int], mode: int, is_inverse: bool) -> Array:
    """`mode` is twice the power of the length to divide by. An inverse has divided once."""
    count = math.prod(size for axis in axes if isinstance(size := like.shape[axis], int))
    factor = count ** (is_inverse - mode / 2)
    return x if factor == 1 else scaled(x, x.builder.array(factor, x.real.element))


@rule("_fft_c2c")
def _complex_fft(call: Call, x: Array, axes: Sequence[int], mode: int, forward: bool) -> Array:
    _require_defined(call, x, axes)
    found = _along(call, x, axes, fft if forward else ifft)
    return _normalized(found, x, axes, mode, not forward)


@rule("_fft_r2c")
def _real_fft(call: Call, x: Array, axes: Sequence[int], mode: int, one_sided: bool) -> Array:
    if not one_sided:
        return _complex_fft(call, call.array(x), axes, mode, True)
    _require_defined(call, x, axes)
    half = _along(call, x, axes[-1:], rfft)
    return _normalized(_along(call, half, axes[:-1], fft), x, axes, mode, False)


@rule("_fft_c2r")
def _inverse_real_fft(call: Call, x: Array, axes: Sequence[int], mode: int, length: Size) -> Array:
    (last,) = x.axes(axes[-1])
    widths = [(0, length // 2 + 1 - n if i == last else 0) for i, n in enumerate(x.shape)]
    x = x if widths[last][1] == 0 else xp.pad(x, widths)
    _require_defined(call, x, axes)
    found = _transform(call, _along(call, x, axes[:-1], ifft), last, irfft, length)
    return _normalized(found, found, axes, mode, True)
