"""Convolutions and matrix products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import ir
from ....analysis.indices import Size
from ....dialects.stablehlo.attributes import ConvDimensions
from ... import arrays as xp
from ...arrays import Array
from ...arrays.folding import Known
from ...layers import fixed_point
from ...layers.convolution import add_bias, convolve, convolve_transposed
from ...layers.fixed_point import Factor, Range, clamp, rescale_once
from ...layers.windows import Window
from ..site import I16, NONE, QUANTIZED, U8, Encoding, Scaled, Site, rule

Product = Callable[[Array, Array], Array]

_SAME, _VALID = range(2)
_INT32 = 2  # The schema's code of that type.
_NHWC_OHWI = ConvDimensions(0, 3, (1, 2), 3, 0, (1, 2), 0, 3, (1, 2))
_NHWC_HWIO = ConvDimensions(0, 3, (1, 2), 2, 3, (0, 1), 0, 3, (1, 2))


def windows_over(
    site: Site, extents: Sequence[Size], padding: int, *fields: Sequence[Any]
) -> list[Window]:
    """`fields` are the sizes, the strides and the dilations, each for the height and the width."""
    site.one_of(padding, "padding", _SAME, _VALID)
    site.require(len(extents) == 2, "needs an input of rank 4")
    site.require(min(*fields[1], *fields[2]) > 0, "needs positive strides and dilations")
    found = [Window(n, stride, dilation=d) for n, stride, d in zip(*fields, strict=True)]
    return [w.same(n) for w, n in zip(found, extents)] if padding == _SAME else found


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
    low, high = xp.minimum(x.min(axes, True), 0), xp.maximum(x.max(axes, True), 0)
    scale = xp.where(low == high, 1, (high - low) / 255)
    zero = rounded(-128 - low / scale)
    steps = xp.minimum(xp.maximum(rounded(zero + x * (1 / scale)), -128), 127)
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


def _weighted(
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


@rule("CONV_2D", "DEPTHWISE_CONV_2D")
def _conv(
    site: Site,
    x: Scaled,
    weights: Scaled,
    bias: Array | None,
    *,
    padding: int = _SAME,
    stride_h: int = 0,
    stride_w: int = 0,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
    fused_activation_function: int = NONE,
    quantized_bias_type: int = 0,
) -> Array:
    site.require(len(x.shape) == len(weights.shape) == 4, "needs an input and weights of rank 4")
    strides, dilations = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    windows = windows_over(site, x.shape[1:3], padding, weights.shape[1:3], strides, dilations)
    channels, height, width, last = site.static([x.shape[3], *weights.shape[1:]], "its channels")
    is_depthwise = site.name != "CONV_2D"

    def product(images: Array, kernel: Array) -> Array:
        if is_depthwise:
            kernel = kernel.reshape([height, width, 1, last])
            return convolve(images, kernel, windows, channels, _NHWC_HWIO)
        return convolve(images, kernel, windows, channels // last, _NHWC_OHWI)

    activation, axis = fused_activation_function, 3 * is_depthwise
    is_asymmetric = len(weights.tensor.scales) > 1 or is_depthwise
    return _weighted(
        x, weights, bias, product, activation, axis, quantized_bias_type, is_asymmetric
    )


@rule("TRANSPOSE_CONV")
def _transpose_conv(
    site: Site,
    shape: Array,
    weights: Scaled,
    x: Scaled,
    bias: Array | None,
    *,
    padding: int = _SAME,
    stride_h: int = 0,
    stride_w: int = 0,
    fused_activation_function: int = NONE,
) -> Array:
    """It is the gradient of a convolution whose input has the result's shape."""
    site.require(len(x.shape) == len(weights.shape) == 4, "needs an input and weights of rank 4")
    extents = site.shape(shape, "its result's shape")[1:-1]
    windows = windows_over(site, extents, padding, weights.shape[1:3], (stride_h, stride_w), (1, 1))
    windows = [
        w._replace(high=(given - 1) * w.stride + w.size - w.low - made)
        for w, given, made in zip(windows, x.shape[1:3], extents)
    ]

    def product(images: Array, kernel: Array) -> Array:
        found = convolve_transposed(images.moveaxis(3, 1), kernel.moveaxis(3, 0), windows)
        return found.moveaxis(1, 3)

    if bias is not None and x.element is I16:
        bias = bias.astype(ir.I64)
    return _weighted(x, weights, bias, product, fused_activation_function)


def times_rows(x: Array, weights: Array) -> Array:
    return x.matmul(weights, (False, True))


@rule("FULLY_CONNECTED")
def _fully_connected(
    site: Site,
    x: Scaled,
    weights: Scaled,
    bias: Array | None,
    *,
    fused_activation_function: int = NONE,
    weights_format: int = 0,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
) -> Array:
    site.require(not weights_format, "is not supported with shuffled weights")
    site.require(len(weights.shape) == 2, "needs weights of rank 2")
    rows = x.holding(x.values.reshape([-1, weights.shape[1]]))
    options = fused_activation_function, 0, quantized_bias_type, asymmetric_quantize_inputs
    found = _weighted(rows, weights, bias, times_rows, *options)
    if keep_num_dims:
        return found.reshape([*x.shape[:-1], weights.shape[0]])
    # Files from before `keep_num_dims` may keep the axes too.
    return found.reshape(site.stored_shape(found.size) or found.shape)


@rule("BATCH_MATMUL")
def _batch_matmul(
    site: Site,
    x: Scaled,
    y: Scaled,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Array:
    site.require(min(len(x.shape), len(y.shape)) >= 2, "needs operands of rank 2 or more")
    if x.is_float:
        rows = x.values.mT if adj_x else x.values
        return float_product(
            rows,
            y,
            lambda a, b: a.matmul(b, (False, adj_y)),
            (-1,),
            asymmetric_quantize_inputs,
            -1 - adj_y,
        )
    site.require_types(QUANTIZED, x)
    site.require_types(QUANTIZED, y)
    out, sums = site.result, ir.I64 if x.element is I16 else ir.I32
    total = x.centered().astype(sums).matmul(y.centered().astype(sums), (adj_x, adj_y))
    if out.element is ir.I32:
        return total
    depth = x.shape[-1 - adj_x]
    most = min(depth * 255 * 255, 1 << 31) if isinstance(depth, int) else 1 << 31
    return out.rescaled(total, x.scale * y.scale / out.scale, (-most, most))
