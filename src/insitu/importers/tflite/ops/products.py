"""Convolutions and matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from .... import ir
from ....analysis.indices import Size
from ...arrays import Array
from ...layers.convolution import (
    convolve_channels_last,
    convolve_depthwise,
    convolve_transposed_channels_last,
)
from ...layers.recurrent import times
from ...layers.windows import Window
from ..site import I16, NONE, QUANTIZED, Scaled, Site, rule
from .weighted import float_product, weighted

_SAME, _VALID = range(2)


def windows_over(
    site: Site, extents: Sequence[Size], padding: int, *fields: Sequence[Any]
) -> list[Window]:
    """`fields` are the sizes, the strides and the dilations, each for the height and the width."""
    site.one_of(padding, "padding", _SAME, _VALID)
    site.require(len(extents) == 2, "needs an input of rank 4")
    site.require(min(*fields[1], *fields[2]) > 0, "needs positive strides and dilations")
    is_short = max(*fields[1], *fields[2]) < 1 << 15  # TFLite's convolutions cut off the rest.
    site.require(is_short, "needs strides and dilations that fit in 16 bits")
    found = [Window(n, stride, dilation=d) for n, stride, d in zip(*fields, strict=True)]
    return [w.same(n) for w, n in zip(found, extents)] if padding == _SAME else found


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
    channels, *_, last = site.static([x.shape[3], *weights.shape[1:]], "its channels")
    is_depthwise = site.name != "CONV_2D"

    def product(images: Array, kernel: Array) -> Array:
        if is_depthwise:
            return convolve_depthwise(images, kernel, windows, channels)
        return convolve_channels_last(images, kernel, windows, channels // last)

    activation, axis = fused_activation_function, 3 * is_depthwise
    is_asymmetric = len(weights.tensor.scales) > 1 or is_depthwise
    return weighted(x, weights, bias, product, activation, axis, quantized_bias_type, is_asymmetric)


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
    product = partial(convolve_transposed_channels_last, windows=windows)
    if bias is not None and x.element is I16:
        bias = bias.astype(ir.I64)
    return weighted(x, weights, bias, product, fused_activation_function)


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
    found = weighted(rows, weights, bias, times, *options)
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
