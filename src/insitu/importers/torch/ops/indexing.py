"""Lookups and updates by tensors of indices. One that is out of bounds is an error."""

from __future__ import annotations

from collections.abc import Sequence

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ..table import Call, rule


def _with_an_axis(x: Array) -> Array:
    return x if x.ndim else x.reshape([1])


@rule("embedding")
def _embedding(call: Call, table: Array, at: Array) -> Array:
    return xp.take(table, xp.checked(at, table.shape[0]), 0)


@rule("index_select")
def _index_select(call: Call, x: Array, axis: int, at: Array) -> Array:
    x = _with_an_axis(x)
    return xp.take(x, xp.checked(at, x.shape[axis]), axis).reshape(call.shape)


@rule("gather")
def _gather(call: Call, x: Array, axis: int, at: Array) -> Array:
    """The indices may be shorter than `x` along the other axes."""
    if 0 in at.shape:
        return call.arrays.zeros(call.shape, call.element)
    x, at = _with_an_axis(x), _with_an_axis(at)
    (axis,) = x.axes(axis)
    x = x[tuple(slice(None if i == axis else size) for i, size in enumerate(at.shape))]
    return xp.take_along_axis(x, xp.checked(at, x.shape[axis]), axis).reshape(call.shape)


@rule("index_copy")
def _index_copy(call: Call, x: Array, axis: int, at: Array, new: Array) -> Array:
    x, at = _with_an_axis(x), xp.checked(_with_an_axis(at), _with_an_axis(x).shape[axis])
    return xp.put(x, {x.axes(axis)[0]: at}, _with_an_axis(new)).reshape(call.shape)


def _is_mask(at: Array | None) -> bool:
    return at is not None and at.element in (ir.I1, ir.IntegerType(8, "u"))


def _by_axis(x: Array, indices: Sequence[Array | None]) -> dict[int, Array]:
    """A mask stands for the coordinates of its true values."""
    found, axis = dict[int, Array](), 0
    for at in indices:
        if at is not None and _is_mask(at):
            mask = (at != 0).with_shape(x.shape[axis : axis + at.ndim], "sizes of a mask")
            places = xp.flatnonzero(mask.reshape([mask.size]))
            found.update(enumerate(xp.unravel_index(places, mask.shape), axis))
            axis += at.ndim
            continue
        if at is not None:
            found[axis] = xp.checked(at, x.shape[axis], wraps=True)
        axis += 1
    return found


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: Array, indices: Sequence[Array | None]) -> Array:
    return xp.pick(x, _by_axis(x, indices))


@rule("index_put", "_unsafe_index_put")
def _index_put(
    call: Call, x: Array, indices: Sequence[Array | None], new: Array, accumulate: bool
) -> Array:
    given = [(axis, at) for axis, at in enumerate(indices) if at is not None]
    (axis, mask), new = given[0], new.astype(x.element)
    after = x.ndim - axis - mask.ndim
    if len(given) == 1 and _is_mask(mask) and all(n == 1 for n in new.shape[: new.ndim - after]):
        new = new.reshape(new.shape[max(new.ndim - after, 0) :])
        mask = mask.astype(ir.I1).broadcast_to(x.shape, range(axis, axis + mask.ndim))
        return xp.where(mask, x + new if accumulate else new, x)
    return xp.put(x, _by_axis(x, indices), new, "add" if accumulate else None)
