"""Padding that is made of the elements themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ... import ir
from ...analysis.indices import Size, folded, maximum, minimum
from .. import arrays as xp
from ..arrays import Array

Mode = Literal["edge", "reflect", "symmetric", "wrap"]  # As NumPy's.


def source_indices(at: Array, size: Size, mode: Mode) -> Array:
    """The index within an axis that each index beyond it stands for."""
    if mode == "edge":
        return xp.clip(at, 0, size - 1)
    period = {"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[mode]
    at = at % folded(maximum(period, 1))
    return at if mode == "wrap" else xp.minimum(at, -at + (period - (mode == "symmetric")))


def _pad_axis(x: Array, axis: int, low: Size, high: Size, mode: Mode) -> Array:
    builder, size, skipped = x.builder, x.shape[axis], int(mode == "reflect")
    is_static = isinstance(low, int) and isinstance(high, int) and isinstance(size, int)
    if not is_static or folded(maximum(maximum(low, high) + skipped - size, 0)) != 0:
        has_source = (builder.array(size, ir.I64) > 0) | (builder.array(low + high, ir.I64) == 0)
        builder.require(has_source, "cannot extend an empty axis")
        at = builder.iota([low + size + high], 0, ir.I64) - low
        return xp.take(x, source_indices(at, size, mode), axis)

    def part(start: Size, count: Size) -> Array:
        return x[xp.along(x, axis, slice(start, start + count))]

    if mode == "wrap":
        before, after = part(size - low, low), part(0, high)
    elif mode == "edge":
        before, after = (
            part(start, 1).broadcast_to([*x.shape[:axis], count, *x.shape[axis + 1 :]])
            for start, count in ((0, low), (size - 1, high))
        )
    else:
        before, after = part(skipped, low).flip(axis), part(size - skipped - high, high).flip(axis)
    return xp.concatenate([each for each in (before, x, after) if each.shape[axis] != 0], axis)


def extend(x: Array, widths: Sequence[Sequence[Size]], mode: Mode) -> Array:
    """How many go before and after, for each axis. Negative amounts are cut off first."""
    cuts = [[folded(minimum(amount, 0)) for amount in pair] for pair in widths]
    if any(cut != [0, 0] for cut in cuts):
        x = xp.pad(x, cuts)
    for axis, pair in enumerate(widths):
        low, high = (folded(maximum(amount, 0)) for amount in pair)
        if (low, high) != (0, 0):
            x = _pad_axis(x, axis, low, high, mode)
    return x
