"""A window that slides along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ... import ir
from ...analysis.indices import Size, folded, maximum, minimum
from .. import arrays as xp
from ..arrays import Array, Arrays, Operand


class Window(NamedTuple):
    """`low` and `high` are its padding. `overhang` is what rounding up adds after `high`."""

    size: Size = 1
    stride: int = 1
    low: Size = 0
    high: Size = 0
    dilation: int = 1
    overhang: Size = 0

    @property
    def reach(self) -> Size:
        return folded((self.size - 1) * self.dilation + 1)

    @property
    def padding(self) -> tuple[Size, Size]:
        return folded(self.low), folded(self.high + self.overhang)

    def positions(self, extent: Size) -> Size:
        count = (extent + sum(self.padding) - self.reach + self.stride) // self.stride
        return folded(count if sum(self.padding) == self.reach - 1 else maximum(count, 0))

    def same(self, extent: Size, more_before: bool = False) -> Window:
        """Padded to have `ceil(extent / stride)` positions."""
        short = (extent - 1) % self.stride if self.stride > 1 else 0
        total = folded(maximum(self.reach - 1 - short, 0))
        halves = folded(total // 2), folded(total - total // 2)
        return self._replace(low=halves[more_before], high=halves[not more_before])

    def rounded_up(self, extent: Size) -> Window:
        """With a last position that overhangs, unless that would start after the elements."""
        if self.stride == 1:
            return self
        room = extent + self.low + self.high - self.reach
        last = minimum(room + self.stride - 1, extent + self.low - 1) // self.stride
        return self._replace(overhang=folded(maximum(last * self.stride - room, 0)))

    def taps(self, builder: Arrays, count: Size) -> Array:
        """For each of `count` positions, the indices that it reads. Some are in the padding."""
        position, tap = (builder.iota([count, self.size], axis, ir.I32) for axis in (0, 1))
        return position * self.stride + tap * self.dilation - self.low


def require_fit(x: Array, windows: Sequence[Window], axes: Sequence[int]) -> None:
    for window, axis in zip(windows, axes, strict=True):
        numbers = (window.size, window.stride, window.dilation)
        if any(isinstance(number, int) and number < 1 for number in numbers):
            raise x.builder.source.error("needs positive window sizes, strides and dilations")
        room = folded(x.shape[axis] + sum(window.padding) + window.stride - window.reach)
        if isinstance(room, int) and room < 0:
            raise x.builder.source.error(
                f"has a window of {window.reach} along axis {axis}, whose size is {x.shape[axis]}"
            )


def static_padding(
    x: Array, windows: Sequence[Window], axes: Sequence[int], fill: Operand
) -> tuple[Array, tuple[tuple[Size, Size], ...]]:
    """An op takes its padding as numbers, so open amounts are applied here. Returns the rest."""
    padding = tuple(window.padding for window in windows)
    if all(isinstance(amount, int) for pair in padding for amount in pair):
        return x, padding
    by_axis = dict(zip(axes, padding))
    padded = xp.pad(x, [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)], fill)
    return padded, ((0, 0),) * len(windows)
