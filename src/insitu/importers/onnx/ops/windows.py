"""Convolutions, pooling and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .... import ir
from ....analysis.indices import Size, folded, maximum
from ... import arrays as xp
from ...arrays import Array, Operand
from ...layers import convolution, norms, padding, pooling, sampling
from ...layers.windows import Window
from ...nodes import Listed
from ..site import Site, rule

Ints = Sequence[int] | None


def windows_of(
    site: Site,
    space: Sequence[Size],
    sizes: Sequence[Size] | None = None,
    /,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    """From the attributes that these ops share. `sizes` are those of a kernel."""
    site.one_of(auto_pad or "NOTSET", "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    count, sizes = len(space), sizes or kernel_shape or ()
    site.require(count and len(sizes) == count, f"needs a kernel with {count} spatial axes")
    if kernel_shape:
        pairs = zip(sizes, kernel_shape, strict=True)
        sizes = [site.builder.require_equal(*pair, "kernel sizes") for pair in pairs]
    strides, dilations = strides or [1] * count, dilations or [1] * count
    pads = pads if pads and auto_pad in ("", "NOTSET") else [0] * 2 * count
    fits = len(strides) == len(dilations) == count and len(pads) == 2 * count
    site.require(fits, f"needs {count} strides and dilations, and {2 * count} pads")
    site.require(min([*strides, *dilations]) > 0, "needs positive strides and dilations")
    site.require(min(pads) >= 0, "cannot have negative pads")
    windows = list(map(Window, sizes, strides, pads[:count], pads[count:], dilations))
    if auto_pad.startswith("SAME"):
        return [w.same(n, auto_pad == "SAME_LOWER") for w, n in zip(windows, space)]
    return list(map(Window.rounded_up, windows, space)) if ceil_mode else windows


@rule("Conv")
def convolve(
    site: Site, x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **geometry: Any
) -> Array:
    windows = windows_of(site, x.shape[2:], w.shape[2:], **geometry)
    return convolution.add_bias(convolution.convolve(x, w, windows, group), bias)


@rule("ConvTranspose")
def _conv_transpose(
    site: Site,
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    output_padding: Ints = None,
    output_shape: Ints = None,
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Array:
    space, windows = x.shape[2:], []
    given = windows_of(site, space, w.shape[2:], auto_pad=auto_pad, **geometry)
    extras = output_padding or [0] * len(space)
    for axis, (window, extent, extra) in enumerate(zip(given, space, extras, strict=True)):
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(space)] if output_shape else extent * window.stride
            total = folded((extent - 1) * window.stride + window.reach + extra - wanted)
            # What is missing is added at the end.
            low = maximum(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            window = window._replace(low=folded(low), high=folded(total - low))
        windows.append(window._replace(high=window.high - extra))
    return convolution.add_bias(convolution.convolve_transposed(x, w, windows, group), bias)


@rule("DeformConv")
def _deform_conv(
    site: Site,
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Array:
    site.require(min(group, offset_group) > 0, "needs one group or more")
    windows = windows_of(site, x.shape[2:], w.shape[2:], **geometry)
    found = sampling.deformed_convolution(x, w, windows, group, offsets, offset_group, mask)
    return convolution.add_bias(found, bias)


@rule("MaxPool")
def _max_pool(
    site: Site, x: Array, *, storage_order: int = 0, **geometry: Any
) -> tuple[Array, ...]:
    space = x.shape[2:]
    windows = windows_of(site, space, **geometry)
    maxima = pooling.max_pool(x, windows)
    if not site.wants(1):
        return (maxima,)
    places = pooling.max_pool_places(x, maxima, windows)
    if storage_order:
        by_rows, places = places, site.builder.array(0, ir.I64)
        for size in reversed(space):
            by_rows, places = by_rows // size, places * size + by_rows % size
    batch, channel = (site.builder.iota(maxima.shape, axis, ir.I64) for axis in (0, 1))
    return maxima, (batch * x.shape[1] + channel) * math.prod(space) + places


@rule("AveragePool")
def average_pool(site: Site, x: Array, *, count_include_pad: int = 0, **geometry: Any) -> Array:
    windows = windows_of(site, x.shape[2:], **geometry)
    return pooling.average_pool(x, windows, bool(count_include_pad))


@rule("LpPool")
def _lp_pool(site: Site, x: Array, *, p: int = 2, **geometry: Any) -> Array:
    powers = norms.absolute_power(x.widened(), p)
    total = pooling.sum_pool(powers, windows_of(site, x.shape[2:], **geometry))
    return norms.root(total, p).astype(x.element)


@rule("GlobalAveragePool")
def global_average_pool(_: Site, x: Array) -> Array:
    return x.mean(range(2, x.ndim), keepdims=True)


@rule("GlobalMaxPool")
def _global_max_pool(_: Site, x: Array) -> Array:
    return x.max(range(2, x.ndim), keepdims=True)


@rule("GlobalLpPool")
def _global_lp_pool(_: Site, x: Array, *, p: int = 2) -> Array:
    total = norms.absolute_power(x.widened(), p).sum(range(2, x.ndim), keepdims=True)
    return norms.root(total, p).astype(x.element)


@rule("MaxUnpool")
def _max_unpool(
    site: Site, x: Array, places: Array, output_shape: Array | None = None, **geometry: Any
) -> Array:
    windows = windows_of(site, x.shape[2:], **geometry)
    shape = [*x.shape[:2], *map(convolution.transposed_size, windows, x.shape[2:])]
    shape = site.shape(
        site.builder.of_sizes(shape) if output_shape is None else output_shape, "its shape"
    )
    flat, places = site.builder.zeros([math.prod(shape)], x.element), places.with_shape(x.shape)
    site.builder.require_within(places, 0, flat.size)
    return xp.put(flat, {0: places}, x).reshape(shape)


@rule("Col2Im")
def _col2im(site: Site, x: Array, image: Array, block: Array, **geometry: Any) -> Array:
    site.require(x.ndim == 3, "needs an input of rank 3")
    space, sizes = site.shape(image, "its image's shape"), site.ints(block, "its block's shape")
    site.require(min(sizes) > 0, "needs blocks that are not empty")
    return sampling.add_patches(x, windows_of(site, space, sizes, **geometry), space)


@rule("Pad")
def _pad(
    site: Site,
    x: Array,
    pads: Listed,
    value: Operand | None = None,
    axes: Array | None = None,
    *,
    mode: Any = "constant",
) -> Array:
    site.one_of(mode, "mode", "constant", "reflect", "edge", "wrap")
    padded = x.axes(None if axes is None else site.ints(axes, "its axes"))
    amounts = site.sizes(pads, "its pads")
    site.require(len(amounts) == 2 * len(padded), f"needs {2 * len(padded)} pads")
    by_axis = dict(zip(padded, zip(amounts, amounts[len(padded) :])))
    widths = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    for size, (low, high) in zip(x.shape, widths):
        site.at_most(0, size + low + high, "cuts off more than there is")
    if mode != "constant":
        return padding.extend(x, widths, mode)
    if isinstance(value, Array):
        value = None if value.size == 0 else value.reshape([])
    return xp.pad(x, widths, 0 if value is None else value)
