"""Views, slices and joins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import ir
from ....analysis.indices import Linear, Size, folded, maximum, minimum
from ... import arrays as xp
from ...arrays import Array
from ..table import Call, rule

_NO_END = 2**62


@rule("view.default", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(call: Call, x: Array, given: Any = None) -> Array:
    return x.reshape(_stated(call, given))


def _stated(call: Call, given: Any) -> list[Size]:
    return [given[axis] if size is None else size for axis, size in enumerate(call.shape)]


@rule("permute")
def _permute(call: Call, x: Array, order: Sequence[int]) -> Array:
    return x.transpose(order)


@rule("expand")
def _expand(call: Call, x: Array, sizes: Sequence[Size]) -> Array:
    return x.broadcast_to(_stated(call, sizes))


@rule("flip")
def _flip(call: Call, x: Array, axes: Sequence[int]) -> Array:
    return x.flip(axes) if x.ndim else x


@rule("roll")
def _roll(call: Call, x: Array, shifts: Sequence[Size], axes: Sequence[int] = ()) -> Array:
    """As two slices, which their readers can take where they lie. PyTorch would gather."""
    if 0 in x.shape:
        return x
    y = x if axes else x.reshape([x.size])
    for shift, axis in zip(shifts, axes or [0]):
        size = y.shape[axis]
        if not (isinstance(size, int) and isinstance(shift, int)):
            places = call.arrays.iota([size], element=ir.I64) - call.size(shift)
            y = xp.take(y, places % call.size(size), axis)
        elif cut := -shift % size:
            parts = slice(cut, None), slice(cut)
            y = xp.concatenate([y[xp.along(y, axis, part)] for part in parts], axis)
    return y.reshape(x.shape)


@rule("repeat")
def _repeat(call: Call, x: Array, counts: Sequence[Size]) -> Array:
    return xp.tile(x, counts).reshape(call.shape)


def _from_the_start(call: Call, index: Size, size: Size) -> Size:
    """A negative one counts from the end."""
    if call.ranges.at_least(index, 0):
        return index
    if call.ranges.at_least(-1, index):
        return index + size
    at = call.size(index)
    return xp.where(at < 0, at + size, at).as_size()


def _clamped(call: Call, index: Size, low: Size, high: Size) -> Size:
    index = index if call.ranges.at_least(index, low) else maximum(index, low)
    if call.ranges.at_least(index, high):
        return high
    return folded(index if call.ranges.at_least(high, index) else minimum(index, high))


def _span(call: Call, size: Size, start: Size | None, end: Size | None, step: Size) -> slice:
    if not isinstance(step, int):
        raise call.error("needs a step that is fixed")
    low = _clamped(call, _from_the_start(call, start or 0, size), 0, size)
    if end is None or (isinstance(end, int) and end >= _NO_END):
        end = size
    high = _clamped(call, _from_the_start(call, end, size), low, size)
    # As forms, which the builder does not clamp again.
    return slice(Linear() + low, Linear() + high, step)


@rule("slice.Tensor")
def _slice(
    call: Call, x: Array, axis: int, start: Size | None, end: Size | None, step: Size
) -> Array:
    return x[xp.along(x, axis, _span(call, x.shape[axis], start, end, step))]


@rule("slice_scatter")
def _slice_scatter(
    call: Call, x: Array, new: Array, axis: int, start: Size | None, end: Size | None, step: Size
) -> Array:
    return x.updated(xp.along(x, axis, _span(call, x.shape[axis], start, end, step)), new)


def _position(call: Call, index: Size, size: Size) -> Size:
    index = _from_the_start(call, index, size)
    if not (call.ranges.at_least(index, 0) and call.ranges.at_least(size, index + 1)):
        call.arrays.require_within(call.arrays.array(index, ir.I64), 0, size)
    return Linear() + index


@rule("select.int")
def _select(call: Call, x: Array, axis: int, index: Size) -> Array:
    return x[xp.along(x, axis, _position(call, index, x.shape[axis]))]


@rule("select_scatter")
def _select_scatter(call: Call, x: Array, new: Array, axis: int, index: Size) -> Array:
    return x.updated(xp.along(x, axis, _position(call, index, x.shape[axis])), new)


@rule("split_with_sizes")
def _split(call: Call, x: Array, sizes: Sequence[Size], axis: int) -> list[Array]:
    for size in sizes:
        if not call.ranges.at_least(size, 0):
            call.arrays.require(call.size(size) >= 0, "has a negative size")
    return xp.split(x, sizes, axis)


@rule("cat")
def _cat(call: Call, parts: Sequence[Array], axis: int) -> Array:
    """An empty vector goes with any shape."""
    kept = [call.array(x) for x in parts if x.shape != (0,) and x.shape[axis] != 0]
    return xp.concatenate(kept, axis) if kept else call.arrays.zeros(call.shape, call.element)
