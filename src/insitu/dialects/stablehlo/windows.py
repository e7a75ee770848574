"""The sliding window of a convolution or a pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...ir import Operation
from .check import listed
from .shapes import padded_size


class Window(NamedTuple):
    """Along one axis. The input is spread out by `spread`, padded, and then slid over."""

    size: int | None
    stride: int
    low: int
    high: int
    spread: int
    dilation: int

    def positions(self, input_size: int | None) -> int | None:
        padded = padded_size(input_size, self.low, self.high, self.spread - 1)
        if padded is None or self.size is None:
            return None
        extent = max((self.size - 1) * self.dilation + 1, 0)
        return 0 if padded <= 0 or extent > padded else (padded - extent) // self.stride + 1


def windows(op: Operation, sizes: Sequence[int | None], *dilation_names: str) -> list[Window]:
    """`dilation_names` are the properties that dilate the input and the window, if any."""
    count = len(sizes)
    strides = listed(op, "window_strides", count, 1)
    given = [listed(op, name, count, 1) for name in dilation_names]
    spreads, dilations = given or [(1,) * count] * 2
    smallest = min((*strides, *spreads, *dilations), default=1)
    op.require(smallest > 0, "needs positive strides and dilations")
    padding = listed(op, "padding", count, (0, 0)) if "padding" in op.props else [(0, 0)] * count
    lows, highs = [low for low, _ in padding], [high for _, high in padding]
    return list(map(Window, sizes, strides, lows, highs, spreads, dilations))
