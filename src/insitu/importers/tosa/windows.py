"""Convolutions, products, pooling and Fourier transforms. Channels come last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array
from ..arrays.folding import Known
from ..layers import fixed_point, signals
from ..layers.convolution import (
    convolve_channels_last,
    convolve_depthwise,
    convolve_transposed_channels_last,
    per_channel,
)
from ..layers.pooling import average_pool, max_pool, sum_pool, window_counts
from ..layers.windows import Window
from .conversion import Site, is_zero, rule
from .elementwise import extreme_of
from .layout import reshaped
from .rescaling import centered, centered_range
from .types import is_float, rounded_to

_Numbers = Sequence[int]


def _windows(
    sizes: Sequence[Size], stride: _Numbers, pad: _Numbers, dilation: _Numbers = (1, 1)
) -> list[Window]:
    return list(map(Window, sizes, stride, pad[::2], pad[1::2], dilation))


def _require_no_zero_points(site: Site, *zeros: Array) -> None:
    is_absent = all(is_zero(zero) or not isinstance(zero, Known) for zero in zeros)
    site.require(is_absent, "cannot have a zero point for floats")


def _product(
    site: Site,
    operands: Sequence[Array],
    product: Callable[[Array, Array], Array],
    bias: Array | None = None,
    axis: int | None = None,
) -> Array:
    """The operands are two factors and their zero points. `axis` has the second one's channels."""
    x, weights, x_zero, weights_zero = operands
    site.require_alike(x, x_zero)
    site.require_alike(weights, weights_zero)
    site.require(bias is None or bias.element is site.element, "needs a bias of its result's type")
    if isinstance(site.element, ir.FloatType):
        site.require_kind("floats", x, weights)
        _require_no_zero_points(site, x_zero, weights_zero)
        total = product(*site.builder.promote(x.widened(), weights.widened()))
    else:
        site.require_kind("integers", x, weights)
        sums = ir.I64 if site.element is ir.I64 else ir.I32
        if isinstance(weights, Known) and isinstance(weights_zero, Known) and axis is not None:
            zero, terms = weights_zero.entries.item(), centered_range(x, x_zero)
            if ir.bit_width(x.element) <= 16 and ir.bit_width(weights.element) <= 16:
                least, most = fixed_point.sum_range(terms, weights.entries, zero, axis)
                if max(-least.min(initial=0), most.max(initial=0)) < 1 << 31:
                    sums = ir.I32
                if site.element is ir.I32 and isinstance(bias, Known):
                    _record_range(site, least, most, bias)
        total = product(centered(x, x_zero, sums), centered(weights, weights_zero, sums))
        total = total.astype(site.element)
    if bias is not None:
        bias = bias.astype(total.element)
        total += bias.reshape([]) if bias.shape == (1,) else per_channel(bias, total, -1)
    return total.astype(site.element)


def _record_range(site: Site, least: Any, most: Any, bias: Known) -> None:
    if bias.shape in ((1,), least.shape):
        least, most = least + bias.entries, most + bias.entries
        if max(-least.min(initial=0), most.max(initial=0)) < 1 << 31:
            site.ranges[site.op.result] = least, most


@rule("conv2d", "conv3d")
def _conv(
    site: Site,
    x: Array,
    weights: Array,
    bias: Array,
    *zeros: Array,
    pad: _Numbers,
    stride: _Numbers,
    dilation: _Numbers,
    **_: Any,
) -> Array:
    """Floats are summed in f32, which is as exact as any `acc_type` and `local_bound` ask."""
    windows = _windows(weights.shape[1:-1], stride, pad, dilation)
    operands = [x, weights, *zeros]
    return _product(site, operands, lambda a, b: convolve_channels_last(a, b, windows), bias, 0)


@rule("depthwise_conv2d")
def _depthwise(
    site: Site,
    x: Array,
    weights: Array,
    bias: Array,
    *zeros: Array,
    pad: _Numbers,
    stride: _Numbers,
    dilation: _Numbers,
    **_: Any,
) -> Array:
    *taps, channels, copies = weights.shape
    (groups,) = site.integers((channels,), "a number of channels")
    windows = _windows(taps, stride, pad, dilation)
    operands = [x, reshaped(weights, [*taps, 1, channels * copies]), *zeros]
    return _product(site, operands, lambda a, b: convolve_depthwise(a, b, windows, groups), bias, 3)


@rule("transpose_conv2d")
def _transposed(
    site: Site,
    x: Array,
    weights: Array,
    bias: Array,
    *zeros: Array,
    out_pad: _Numbers,
    stride: _Numbers,
    **_: Any,
) -> Array:
    windows = _windows(weights.shape[1:-1], stride, [-amount for amount in out_pad])
    product = partial(convolve_transposed_channels_last, windows=windows)
    return _product(site, [x, weights, *zeros], product, bias, 0)


@rule("matmul")
def _matmul(site: Site, a: Array, b: Array, *zeros: Array) -> Array:
    batch = site.builder.require_equal(a.shape[0], b.shape[0], "batch sizes")
    a, b = (x.with_shape([batch, *x.shape[1:]]) for x in (a, b))
    return _product(site, [a, b, *zeros], Array.matmul)


def _pooling(site: Site, kernel: _Numbers, stride: _Numbers, pad: _Numbers) -> list[Window]:
    is_covered = all(amount < kernel[side // 2] for side, amount in enumerate(pad))
    site.require(is_covered, "needs padding that is less than its kernel")
    return [*_windows(kernel, stride, pad), Window()]


@rule("max_pool2d")
def _max_pool(site: Site, x: Array, *, nan_mode: str, **window: _Numbers) -> Array:
    windows = _pooling(site, **window)
    return extreme_of(x, "maximum", nan_mode, lambda y: max_pool(y, windows))


@rule("avg_pool2d")
def _average_pool(
    site: Site, x: Array, input_zero: Array, output_zero: Array, *, acc_type: ir.Type, **window: Any
) -> Array:
    """Integers are multiplied by a reciprocal of 31 bits, which is not quite a division."""
    site.require_alike(x, input_zero, output_zero)
    windows = _pooling(site, **window)
    if is_float(x):
        _require_no_zero_points(site, input_zero, output_zero)
        return rounded_to(average_pool(x, windows), site.op.operands[0].type.element)
    site.require_kind("integers", x)
    site.require(acc_type is ir.I32, "sums integers in 'i32'")
    count = window_counts(x, windows, ir.I32)
    total = sum_pool(x.astype(ir.I32), windows) - count * input_zero.reshape([]).astype(ir.I32)
    bits = 32 - site.builder.apply("count_leading_zeros", count - 1)
    numerator = site.builder.array((1 << 30) + 1, ir.I64) << bits.astype(ir.I64)
    multiplier = site.builder.apply("divide", numerator, count).astype(ir.I32)
    found = fixed_point.apply_scale(total, multiplier, bits + 30)
    found += output_zero.reshape([]).astype(ir.I32)
    return fixed_point.clamp(found, *xp.value_range(x.element)).astype(x.element)


@rule("fft2d", "rfft2d")
def _fft(site: Site, *parts: Array, local_bound: bool, inverse: bool = False) -> list[Array]:
    """The inverse is not scaled, so it is the forward transform with the two parts exchanged."""
    site.require_kind("floats", *parts)
    site.require_alike(*parts)
    height, width = site.integers(parts[0].shape[1:], "a height and a width")
    order = -1 if inverse else 1
    wide = [x.with_shape(parts[0].shape).widened() for x in parts[::order]]
    if site.name == "rfft2d":
        rows = signals.rfft(wide[0], width)
    else:
        rows = signals.fft(site.builder.apply("complex", *wide), width)
    found = signals.fft(rows.mT, height).mT
    return [x.astype(parts[0].element) for x in (found.real, found.imag)[::order]]
