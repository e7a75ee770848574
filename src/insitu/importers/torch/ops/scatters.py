"""Updates by tensors of indices, which are made in order. One out of bounds is an error."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from .... import ir
from ... import arrays as xp
from ...arrays import Array, Operand
from ..promotion import is_tensor
from ..table import Call, rule
from .elementwise import is_inexact
from .ordering import owners
from .reductions import with_axis

_COMBINERS = {
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "multiply"),
    **dict.fromkeys(("amax", "max"), "maximum"),
    **dict.fromkeys(("amin", "min"), "minimum"),
}


def _reduced(
    x: Array, at: Mapping[int, Array], new: Array, how: str | None, include_self: bool = True
) -> Array:
    if how is None:
        return xp.put(x, at, new)
    name = _COMBINERS[how]
    if not include_self:
        x = xp.put(x, at, xp.neutral(name, x.element))
    found = xp.put(x.widened(), at, new, name)
    if how != "mean":
        return found
    counts = xp.put(x.builder.full(x.shape, int(include_self), ir.I32), at, 1, "add")
    counts = xp.maximum(counts, 1).astype(found.element)
    return found / counts if is_inexact(found) else found // counts


@rule("scatter", "scatter_add", "scatter_reduce.two")
def _scatter(
    call: Call,
    x: Array,
    axis: int,
    at: Array,
    source: Operand,
    how: str | None = None,
    include_self: bool = True,
) -> Array:
    """The indices may be shorter than `x` and the source along any axis."""
    if 0 in at.shape:
        return x
    (x, axis), at, new = with_axis(x, axis), with_axis(at, 0)[0], call.array(source)
    if is_tensor(source):
        new = with_axis(new, 0)[0][tuple(map(slice, at.shape))].with_shape(at.shape)
    places = xp.places_along(xp.checked(at, x.shape[axis]), axis)
    how = "add" if call.name == "scatter_add" else how
    return _reduced(x, places, new, how, include_self).reshape(call.shape)


@rule("index_reduce")
def _index_reduce(
    call: Call, x: Array, axis: int, at: Array, new: Array, how: str, include_self: bool = True
) -> Array:
    x, axis = with_axis(x, axis)
    places = {axis: xp.checked(at.reshape([at.size]), x.shape[axis])}
    return _reduced(x, places, new, how, include_self).reshape(call.shape)


@rule("index_add")
def _index_add(call: Call, x: Array, axis: int, at: Array, new: Array, alpha: Operand) -> Array:
    new, factor = call.operands(new, alpha)
    is_one = not isinstance(alpha, Array) and alpha == 1
    return _index_reduce(call, x, axis, at, new if is_one else new * factor, "add")


@rule("index_fill")
def _index_fill(call: Call, x: Array, axis: int, at: Array, fill: Operand) -> Array:
    x, axis = with_axis(x, axis)
    places = {axis: xp.checked(at.reshape([at.size]), x.shape[axis], wraps=True)}
    return xp.put(x, places, call.array(fill)).reshape(call.shape)


@rule("take")
def _take(call: Call, x: Array, at: Array) -> Array:
    return xp.pick(x.reshape([x.size]), {0: xp.checked(at, x.size, wraps=True)})


@rule("put")
def _put(call: Call, x: Array, at: Array, new: Array, accumulate: bool) -> Array:
    places = {0: xp.checked(at.reshape([at.size]), x.size, wraps=True)}
    row, new = x.reshape([x.size]), new.reshape([at.size])
    return _reduced(row, places, new, "add" if accumulate else None).reshape(x.shape)


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Array, mask: Array, source: Array) -> Array:
    x, mask = call.arrays.broadcast(x, mask)
    ones = mask.astype(ir.I64).reshape([mask.size])
    call.arrays.require(ones.sum() <= source.size, "has too few elements in its source")
    if 0 in (*source.shape, *x.shape):
        return x
    places = xp.cumulative(ones, "add", 0).reshape(x.shape) - 1
    return xp.where(mask, xp.take(source.reshape([source.size]), places), x)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    call: Call,
    table: Array,
    at: Array,
    starts: Array,
    _: bool,
    mode: int,
    __: bool,
    weights: Array | None,
    ___: bool,
    padding: int,
) -> list[Any]:
    """Its other results serve the gradient."""
    zeros, count = call.arrays.zeros(call.shape, table.element).widened(), at.shape[0]
    if 0 in (*call.shape, count):
        return [zeros]
    call.arrays.require_within(starts, 0, count + 1)
    is_sorted = (starts[1:] >= starts[:-1]).all()
    call.arrays.require((starts[0] == 0) & is_sorted, "needs offsets that rise from 0")
    bags = {0: xp.where(at == padding, -1, owners(starts, count) - 1)}
    rows = xp.take(table, xp.checked(at, table.shape[0])).widened()
    rows = rows if weights is None else rows * weights[:, None]
    how = ("sum", "mean", "max")[mode]
    if how == "max":  # A NaN counts only in the first row of its bag.
        places = call.arrays.iota([count], 0, ir.I64)
        firsts = xp.put(call.arrays.full(call.shape[:1], count, ir.I64), bags, places, "minimum")
        is_later = xp.take(firsts, bags[0]) != places
        rows = xp.where(is_later[:, None] & (rows != rows), -math.inf, rows)
    return [_reduced(zeros, bags, rows, how, include_self=how == "sum")]
