"""Convolutions and poolings."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...dialects.stablehlo.attributes import ConvDimensions
from ...ir import Operation
from ..arrays import Array, Arrays
from ..layers.convolution import convolve
from ..layers.pooling import average_pool, max_pool
from ..layers.windows import Window
from .layout import Rule

_LAYOUTS = {"NHWC": "[b, 0, 1, f]", "NCHW": "[b, f, 0, 1]"}


def _windows(op: Operation, x: Array, sizes: Sequence[int]) -> list[Window]:
    """One for each axis of the input."""
    padding, explicit = op.props["padding"], op.props.get("explicit_paddings", ())
    if len(explicit) != 8 * (padding == "EXPLICIT") or min(explicit, default=0) < 0:
        raise op.error("needs 8 explicit paddings, none negative, just if its padding is EXPLICIT")
    windows = []
    for axis, (extent, size, stride) in enumerate(zip(x.shape, sizes, op.props["strides"])):
        dilation = op.props["dilations"][axis] if "dilations" in op.props else 1
        low, high = explicit[2 * axis : 2 * axis + 2] or (0, 0)
        window = Window(size, stride, low, high, dilation)
        windows.append(window.same(extent) if padding == "SAME" else window)
    return windows


def _convolution(arrays: Arrays, op: Operation) -> Array:
    x, kernel = arrays.operands
    data_format = op.props["data_format"]
    if x.ndim != 4 or kernel.ndim != 4:
        raise op.error("needs an input and a filter of rank 4")
    channels = x.value.type.shape[data_format.index("C")]
    if channels is None or not kernel.value.type.is_static:
        raise op.error("is supported only with a static filter shape and number of channels")
    height, width, depth, outputs = kernel.value.type.static_shape
    groups, rest = divmod(channels, depth) if depth else (0, 0)
    if op.name == "tf.DepthwiseConv2dNative":
        arrays.require_equal(channels, depth, "numbers of channels in its input and its filter")
        groups, outputs = groups * depth, outputs * depth
        kernel = kernel.reshape([height, width, 1, outputs])
    if rest or not groups or outputs % groups:
        raise op.error(f"cannot apply the filter '{op.operands[1].type}' to {channels} channels")
    sizes = [{"H": height, "W": width}.get(letter, 1) for letter in data_format]
    windows, layout = dict(zip(data_format, _windows(op, x, sizes))), _LAYOUTS[data_format]
    if any(windows[letter] != Window() for letter in "NC"):
        raise op.error("cannot stride, dilate or pad its batch or its channels")
    dimensions = ConvDimensions.read(f"{layout}x[0, 1, i, o]->{layout}")
    return convolve(x, kernel, [windows["H"], windows["W"]], groups, dimensions)


def _pooling(pool: Callable[[Array, Sequence[Window]], Array]) -> Rule:
    def rule(arrays: Arrays, op: Operation) -> Array:
        (x,) = arrays.operands
        if x.ndim != 4:
            raise op.error("needs an input of rank 4")
        return pool(x, _windows(op, x, op.props["ksize"]))

    return rule


RULES: dict[str, Rule] = {
    "Conv2D": _convolution,
    "DepthwiseConv2dNative": _convolution,
    "MaxPool": _pooling(max_pool),
    "AvgPool": _pooling(average_pool),
}
