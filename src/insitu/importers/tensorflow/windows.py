"""Convolutions and poolings."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.indices import Size
from ...dialects.stablehlo.attributes import ConvDimensions
from ...dialects.stablehlo.windows import Window
from ...ir import DenseAttr, Operation, TensorType
from ..arrays import Array, Arrays
from .layout import Rule

_LAYOUTS = {"NHWC": "[b, 0, 1, f]", "NCHW": "[b, f, 0, 1]"}


def _windows(op: Operation, sizes: Sequence[int]) -> list[Window]:
    """One for each axis of the input."""
    shape, padding = op.operands[0].type.shape, op.props["padding"]
    explicit = op.props.get("explicit_paddings", ())
    if len(explicit) != 8 * (padding == "EXPLICIT") or min(explicit, default=0) < 0:
        raise op.error("needs 8 explicit paddings, none negative, just if its padding is EXPLICIT")
    windows = []
    for axis, (extent, size, stride) in enumerate(zip(shape, sizes, op.props["strides"])):
        dilation = op.props["dilations"][axis] if "dilations" in op.props else 1
        low, high = explicit[2 * axis : 2 * axis + 2] or (0, 0)
        reach = (size - 1) * dilation + 1
        if extent is None and (size, stride, low, high) != (1, 1, 0, 0):
            raise op.error(f"is supported only if axis {axis} of its input has a static size")
        if extent is not None and padding == "SAME":
            total = max((-(-extent // stride) - 1) * stride + reach - extent, 0)
            low, high = total // 2, total - total // 2
        elif extent is not None and low + extent + high + stride < reach:
            raise op.error(f"has a window of {reach} along axis {axis}, whose size is {extent}")
        windows.append(Window(size, stride, low, high, 1, dilation))
    return windows


def _positions(windows: Sequence[Window], x: Array) -> list[Size]:
    pairs = zip(windows, x.shape)
    return [window.positions(n) or 0 if isinstance(n, int) else n for window, n in pairs]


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
    windows = _windows(op, [{"H": height, "W": width}.get(letter, 1) for letter in data_format])
    if any(windows[data_format.index(letter)] != Window(1, 1, 0, 0, 1, 1) for letter in "NC"):
        raise op.error("cannot stride, dilate or pad its batch or its channels")
    spatial = [windows[data_format.index(letter)] for letter in "HW"]
    shape, layout = _positions(windows, x), _LAYOUTS[data_format]
    shape[data_format.index("C")] = outputs
    return arrays.make(
        "convolution",
        [x, kernel],
        shape,
        dimension_numbers=ConvDimensions.read(f"{layout}x[0, 1, i, o]->{layout}"),
        window_strides=tuple(window.stride for window in spatial),
        padding=tuple((window.low, window.high) for window in spatial),
        rhs_dilation=tuple(window.dilation for window in spatial),
        feature_group_count=groups,
        batch_group_count=1,
    )


def _pool(op: Operation, name: str, x: Array) -> Array:
    if x.ndim != 4:
        raise op.error("needs an input of rank 4")
    windows = _windows(op, op.props["ksize"])
    props = {
        "window_dimensions": tuple(window.size for window in windows),
        "window_strides": tuple(window.stride for window in windows),
        "padding": tuple((window.low, window.high) for window in windows),
    }
    return x.combine("reduce_window", name, _positions(windows, x), **props)


def _average_pool(arrays: Arrays, op: Operation) -> Array:
    """Padding does not count, so a window at an edge has a smaller divisor."""
    x = arrays.operands[0].widened()
    total, counts, shape = _pool(op, "add", x), [1], []
    for window, extent in zip(_windows(op, op.props["ksize"]), x.value.type.shape):
        covered = [size := window.size or 0]
        if extent is not None and window.low + window.high:
            starts = (i * window.stride - window.low for i in range(window.positions(extent) or 0))
            covered = [min(start + size, extent) - max(start, 0) for start in starts]
        counts = [outer * inner for outer in counts for inner in covered]
        shape.append(len(covered))
    divisors = DenseAttr.from_values(counts, TensorType(shape, x.element))
    mean = total / arrays.wrap(arrays.value("stablehlo.constant", value=divisors))
    return mean.astype(op.result.type.element)


RULES: dict[str, Rule] = {
    "Conv2D": _convolution,
    "DepthwiseConv2dNative": _convolution,
    "MaxPool": lambda arrays, op: _pool(op, "maximum", arrays.operands[0]),
    "AvgPool": _average_pool,
}
