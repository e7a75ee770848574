"""Views that are not slices: diagonals, sliding windows, and `as_strided`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import ir
from ....analysis.indices import Size
from ... import arrays as xp
from ...arrays import Array
from ..table import Call, decomposed, rule

decomposed("narrow_copy", "permute_copy", "view_copy", "unbind_copy")


def _diagonal_places(x: Array, length: Size, offset: int, *axes: int) -> dict[int, Array]:
    steps = x.builder.iota([length], 0, ir.I64)
    return dict(zip(axes, (steps + max(-offset, 0), steps + max(offset, 0))))


def _to_the_end(x: Array, axes: Sequence[int]) -> list[int]:
    return [*(axis for axis in range(x.ndim) if axis not in x.axes(axes)), *x.axes(axes)]


@rule("diagonal.default", "diagonal_copy")
def _diagonal(call: Call, x: Array, offset: int, first: int, second: int) -> Array:
    x = x.transpose(_to_the_end(x, [first, second]))
    return xp.pick(x, _diagonal_places(x, call.shape[-1], offset, x.ndim - 2, x.ndim - 1))


@rule("diagonal_scatter")
def _diagonal_scatter(
    call: Call, x: Array, new: Array, offset: int, first: int, second: int
) -> Array:
    if 0 in new.shape:
        return x
    order = _to_the_end(x, [first, second])
    places = _diagonal_places(x, new.shape[-1], offset, x.ndim - 2, x.ndim - 1)
    return xp.put(x.transpose(order), places, new).transpose(list(map(order.index, range(x.ndim))))


@rule("unfold", "unfold_copy")
def _unfold(call: Call, x: Array, axis: int, size: Size, step: Size) -> Array:
    if not x.ndim:
        return x.broadcast_to(call.shape)
    (axis,) = x.axes(axis)
    places = _offsets(call, [call.shape[axis], size], [step, 1], 0)
    return xp.pick(x, {axis: places}).moveaxis(axis + 1, -1)


def _offsets(call: Call, shape: Sequence[Size], strides: Sequence[Size], start: Size) -> Array:
    places = call.arrays.full(shape, start, ir.I64)
    for axis, stride in enumerate(strides):
        places += call.arrays.iota(shape, axis, ir.I64) * stride
    return places


def _in_memory(
    call: Call, x: Array, shape: Sequence[Size], strides: Sequence[Size], start: Size | None
) -> tuple[list[int], Array]:
    """The order of the axes of `x` in eager's memory, and the view's places in that order.

    An input is taken to lie as its example does.
    """
    source = call.node.args[0]
    example = source.meta["val"]
    own, own_start = example.stride(), example.storage_offset()
    order = list(range(x.ndim))
    if all(isinstance(stride, int) for stride in own):
        order.sort(key=lambda axis: -own[axis])
    if not example.permute(order).is_contiguous() or not isinstance(own_start, int):
        raise call.error("needs a tensor without gaps in memory: call contiguous() first")
    if start is not None and _is_part_of_an_input(source):
        raise call.error("has a storage_offset into an input that is itself a view")
    start = 0 if start is None else start - own_start
    last = start + sum((size - 1) * stride for size, stride in zip(shape, strides))
    if not (call.ranges.at_least(start, 0) and call.ranges.at_least(x.size, last + 1)):
        if isinstance(last - x.size, int):
            raise call.error("reaches outside of its tensor, which is not supported")
        call.arrays.require(
            (call.size(start) >= 0) & (call.size(last) < x.size), "is out of bounds"
        )
    return order, _offsets(call, shape, strides, start)


def _is_part_of_an_input(node: Any) -> bool:
    while node.op == "call_function" and getattr(node.target, "is_view", False):
        node = node.args[0]
    return bool(node.op == "placeholder" and node.meta["val"].storage_offset() != 0)


@rule("as_strided", "as_strided_copy")
def _as_strided(
    call: Call, x: Array, shape: Sequence[Size], strides: Sequence[Size], start: Size | None
) -> Array:
    if 0 in shape:
        return call.arrays.zeros(shape, x.element)
    order, places = _in_memory(call, x, shape, strides, start)
    return xp.take(x.transpose(order).reshape([x.size]), places)


@rule("as_strided_scatter")
def _as_strided_scatter(
    call: Call,
    x: Array,
    new: Array,
    shape: Sequence[Size],
    strides: Sequence[Size],
    start: Size | None,
) -> Array:
    if 0 in shape:
        return x
    order, places = _in_memory(call, x, shape, strides, start)
    laid = x.transpose(order)
    found = xp.put(laid.reshape([x.size]), {0: places}, new).reshape(laid.shape)
    return found.transpose(list(map(order.index, range(x.ndim))))
