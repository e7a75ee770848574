"""Convolutions in any number of dimensions. They keep the element type of their operands."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.indices import Size, folded
from ...dialects.stablehlo.attributes import ConvDimensions
from .. import arrays as xp
from ..arrays import Array
from .windows import Window, require_fit, static_padding


def per_channel(values: Array, x: Array, axis: int = 1) -> Array:
    """One value for each index along `axis`, in the shape of `x`."""
    (axis,) = x.axes(axis)
    return values.with_shape([x.shape[axis]], "numbers of channels").broadcast_to(x.shape, [axis])


def add_bias(x: Array, bias: Array | None, axis: int = 1) -> Array:
    return x if bias is None else x + per_channel(bias, x, axis)


def _require_groups(x: Array, kernel: Array, spatial: int, groups: int, divided: int) -> None:
    if not x.ndim == kernel.ndim == spatial + 2:
        raise x.builder.source.error(f"needs an input and a kernel of rank {spatial + 2}")
    if groups < 1:
        raise x.builder.source.error(f"cannot have {groups} groups")
    size = kernel.shape[divided]
    x.builder.require_equal(size, size // groups * groups, "channels and whole groups of them")


def convolve(
    x: Array,
    kernel: Array,
    windows: Sequence[Window],
    groups: int = 1,
    layout: ConvDimensions | None = None,
) -> Array:
    """By default the kernel's axes are the outputs, the inputs of one group, and space."""
    space = tuple(range(2, 2 + len(windows)))
    layout = layout or ConvDimensions(0, 1, space, 1, 0, space, 0, 1, space)
    given, weights, made = layout.layouts()
    _require_groups(x, kernel, len(windows), groups, weights[1])
    what = "numbers of channels in its input and its kernel"
    x.builder.require_equal(x.shape[given[1]], kernel.shape[weights[0]] * groups, what)
    require_fit(x, windows, given[2:])
    positions = (window.positions(x.shape[axis]) for window, axis in zip(windows, given[2:]))
    sizes = dict(zip(made, [x.shape[given[0]], kernel.shape[weights[1]], *positions]))
    x, padding = static_padding(x, windows, given[2:], 0)
    return x.builder.make(
        "convolution",
        [x, kernel],
        [sizes[axis] for axis in range(x.ndim)],
        dimension_numbers=layout,
        window_strides=tuple(window.stride for window in windows),
        padding=padding,
        rhs_dilation=tuple(window.dilation for window in windows),
        feature_group_count=groups,
        batch_group_count=1,
    )


def transposed_size(window: Window, extent: Size) -> Size:
    return folded((extent - 1) * window.stride + window.reach - window.low - window.high)


def convolve_transposed(
    x: Array, kernel: Array, windows: Sequence[Window], groups: int = 1
) -> Array:
    """The kernel's axes are the inputs, the outputs of one group, and space.

    The windows' padding is cut off the result. So a negative `high` adds zeros.
    """
    builder, space = x.builder, tuple(range(2, 2 + len(windows)))
    _require_groups(x, kernel, len(windows), groups, 0)
    if any(min(window.stride, window.dilation) < 1 for window in windows):
        raise builder.source.error("needs positive strides and dilations")
    inputs, outputs, *taps = kernel.shape
    builder.require_equal(x.shape[1], inputs, "numbers of channels in its input and its kernel")
    if not all(isinstance(amount, int) for window in windows for amount in window.padding):
        whole = convolve_transposed(x, kernel, [w._replace(low=0, high=0) for w in windows], groups)
        return xp.pad(whole, [(0, 0), (0, 0), *((-w.low, -w.high) for w in windows)])
    if groups > 1:
        kernel = kernel.reshape([groups, inputs // groups, outputs, *taps]).moveaxis(0, 1)
        kernel = kernel.reshape([inputs // groups, groups * outputs, *taps])
    sizes = list(map(transposed_size, windows, x.shape[2:]))
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise builder.source.error("has more padding than its result has elements")
    if not all(isinstance(window.reach, int) for window in windows):
        raise builder.source.error("needs a kernel whose spatial sizes are static")
    return builder.make(
        "convolution",
        [x, kernel.flip(space)],
        [x.shape[0], groups * outputs, *sizes],
        dimension_numbers=ConvDimensions(0, 1, space, 0, 1, space, 0, 1, space),
        padding=tuple((w.reach - 1 - w.low, w.reach - 1 - w.high) for w in windows),
        lhs_dilation=tuple(window.stride for window in windows),
        rhs_dilation=tuple(window.dilation for window in windows),
        feature_group_count=groups,
        batch_group_count=1,
    )


# With the channels last.


def convolve_channels_last(
    x: Array, kernel: Array, windows: Sequence[Window], groups: int = 1
) -> Array:
    """The kernel's axes are the outputs, space, and the inputs of one group."""
    last, space = len(windows) + 1, tuple(range(1, len(windows) + 1))
    layout = ConvDimensions(0, last, space, last, 0, space, 0, last, space)
    return convolve(x, kernel, windows, groups, layout)


def convolve_depthwise(x: Array, kernel: Array, windows: Sequence[Window], channels: int) -> Array:
    """Of images. The kernel has the height, the width and then the outputs, and an axis of 1."""
    kernel = kernel.reshape([*(window.size for window in windows), 1, kernel.shape[-1]])
    layout = ConvDimensions(0, 3, (1, 2), 2, 3, (0, 1), 0, 3, (1, 2))
    return convolve(x, kernel, windows, channels, layout)


def convolve_transposed_channels_last(x: Array, kernel: Array, windows: Sequence[Window]) -> Array:
    """The kernel's axes are the outputs, space and the inputs."""
    return convolve_transposed(x.moveaxis(-1, 1), kernel.moveaxis(-1, 0), windows).moveaxis(1, -1)
