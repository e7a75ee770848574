"""The distinct slices of an array. Their number depends on data, and may be 0."""

from __future__ import annotations

from ... import ir
from ...analysis.indices import Linear
from ...analysis.indices.linear import product
from .advanced import put
from .array import Array
from .control import cond, fori
from .functions import take
from .ordering import argsort, cumulative, flatnonzero


def take_any(x: Array, at: Array, axis: int = 0) -> Array:
    """Also from an axis that turns out to be empty, of which nothing is taken."""
    if isinstance(size := x.shape[axis], int) and size:
        return take(x, at, axis)
    shape = [*x.shape[:axis], *at.shape, *x.shape[axis + 1 :]]
    if size == 0:
        return x.builder.empty(shape, x.element)
    has_any = x.builder.array(size, ir.INDEX) > 0
    return cond(has_any, lambda: take(x, at, axis), lambda: x.builder.zeros(shape, x.element))


def unique(
    x: Array, axis: int, *, by_place: bool = False, runs: bool = False, equal_nan: bool = True
) -> tuple[Array, Array, Array, Array]:
    """The slices, their first places, which of them each slice of `x` is, and their counts.

    They are sorted, or else `by_place`. With `runs`, only neighbours count as the same.
    """
    builder, count = x.builder, x.shape[axis]
    positions = builder.iota([count], 0, ir.I64)
    if count == 0:
        return x, positions, positions, positions
    width = product(size for other, size in enumerate(x.shape) if other != axis)
    rows = x.moveaxis(axis, 0).reshape([count, width])
    rows = rows.astype(ir.I32) if rows.element is ir.I1 else rows

    def by_column(step: Linear, order: Array) -> Array:
        """From the last to the first. The sorts are stable."""
        return take_any(order, argsort(take_any(rows[:, width - 1 - step], order), 0))

    order = positions if runs else fori(0, width, by_column, positions)
    ranked = take_any(rows, order)
    before = take_any(ranked, positions - 1)
    differs = ranked != before
    if equal_nan:
        differs &= (ranked == ranked) | (before == before)
    is_first = differs.any(1) | (positions == 0)
    firsts = take_any(order, flatnonzero(is_first))
    groups = cumulative(is_first.astype(ir.I64), "add", 0) - 1
    if by_place:
        ranks = argsort(firsts, 0)
        firsts, groups = take_any(firsts, ranks), take_any(argsort(ranks, 0), groups)
    inverse = put(positions, {0: order}, groups)
    counts = put(builder.zeros(firsts.shape, ir.I64), {0: groups}, 1, "add")
    return take_any(x, firsts, axis), firsts, inverse, counts
