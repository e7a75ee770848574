"""Sums of products with weights: in floats, in integers, or hybrid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ...arrays.folding import Known
from ...layers import fixed_point
from ...layers.convolution import (
    add_bias,
)
from ...layers.fixed_point import Factor, Range, clamp, rescale_once
from ...layers.quantization import span_with_zero
from ..site import I16, NONE, QUANTIZED, U8, Encoding, Scaled

Product = Callable[[Array, Array], Array]
_INT32 = 2  # The schema's code of that type.


def sum_range(x: Scaled, weights: Scaled, bias: Array | None, axis: int) -> Range:
    """For each index along the weights' `axis`, all that a sum of products and its bias can be."""
    w = weights.values
    if not isinstance(w, Known) or not isinstance(bias, Known | None):
        return xp.value_range(ir.I32)
    least, most = fixed_point.sum_range(x.centered_range, w.entries, weights.zero, axis)
    start = 0 if bias is None else bias.entries.astype(np.int64)
    return start + least, start + most


def quantized_rows(x: Array, axes: Sequence[int], is_asymmetric: bool) -> tuple[Array, Array]:
    """A hybrid op rounds its input to bytes, with one scale along `axes`. They come centered."""
    builder = x.builder

    def rounded(real: Array) -> Array:
        return builder.apply("round_nearest_afz", real)

    if not is_asymmetric:
        largest = abs(x).max(axes, keepdims=True)
        steps = rounded(x * xp.where(largest == 0, 0, 127 / largest))
        return steps.astype(ir.IntegerType(8)).astype(ir.I32), largest / 127
    low, high = span_with_zero(x, axes, keepdims=True)
    scale = xp.where(low == high, 1, (high - low) / 255)
    zero = rounded(-128 - low / scale)
    steps = xp.clip(rounded(zero + x * (1 / scale)), -128, 127)
    return steps.astype(ir.IntegerType(8)).astype(ir.I32) - zero.astype(ir.I32), scale


def float_product(
    x: Array,
    weights: Scaled,
    product: Product,
    axes: Sequence[int],
    is_asymmetric: bool,
    axis: int = 0,
) -> Array:
    """The weights are floats, or else the op is hybrid. The result's channels come last."""
    if weights.is_float:
        return product(x, weights.values.astype(x.element))
    steps, scale = quantized_rows(x, axes, is_asymmetric)
    total = product(steps, weights.signed().astype(ir.I32))
    scales = x.builder.constant(weights.scales(total.shape[-1], axis), x.element)
    return total.astype(x.element) * scale * scales


def integer_product(
    x: Scaled,
    weights: Scaled,
    bias: Array | None,
    product: Product,
    axis: int,
    out: Encoding,
    activation: int = NONE,
    is_narrow: bool = False,
) -> Array:
    """The weights' `axis` has the result's channels, which come last there.

    Sums of int16 have 64 bits, unless their bias has 32 or, without one, `is_narrow` says so.
    """
    site = x.site
    for each in (x, weights, out):
        site.require_types(QUANTIZED, each)
    is_narrow = is_narrow if bias is None else bias.element is ir.I32
    sums = ir.I64 if x.element is I16 and not is_narrow else ir.I32
    site.require(bias is None or bias.element is sums, f"needs a bias of '{sums}'")
    least, most = sum_range(x, weights, None, axis)
    products = ir.I32 if np.all(np.maximum(-least, most) < 1 << 31) else sums
    total = product(x.centered().astype(products), weights.centered().astype(products))
    total = add_bias(total.astype(sums), bias, -1)
    real = x.scale * weights.scales(total.shape[-1], axis) / out.scale
    if x.element is U8 and site.name == "FULLY_CONNECTED" and len(real) == 1:
        return _rounded_once(total, real, out, activation)
    return out.rescaled(total, real, sum_range(x, weights, bias, axis), activation)


def _rounded_once(total: Array, real: Any, out: Encoding, activation: int) -> Array:
    """As LiteRT does, with halves away from zero. TFLite Micro has no kernels for uint8."""
    out.site.require(np.all(real < 1 << 14), "has scales whose ratio is too large")
    multiplier, shift = Factor.of(real)
    # Beyond this, every result is clamped. Within it, none wraps around.
    most = int(min(np.ceil((1 << 16) / max(np.min(real), 2.0**-32)), (1 << 31) - 1))
    steps = rescale_once(abs(clamp(total, -most, most)), multiplier, 31 - shift)
    return out.clamped(xp.where(total < 0, -steps, steps) + out.zero, activation)


def weighted(
    x: Scaled,
    weights: Scaled,
    bias: Array | None,
    product: Product,
    activation: int,
    axis: int = 0,
    bias_type: int = 0,
    is_asymmetric: bool = True,
) -> Array:
    """`product` with its bias and activation, in any types."""
    out, bias = x.site.result, None if bias is None else bias.reshape([-1])
    if not x.is_float:
        return integer_product(
            x, weights, bias, product, axis, out, activation, bias_type == _INT32
        )
    total = float_product(x.values, weights, product, range(1, len(x.shape)), is_asymmetric, axis)
    return out.clamped(add_bias(total, bias, -1), activation)
