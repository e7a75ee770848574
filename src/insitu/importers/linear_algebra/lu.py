"""The LU factorization with partial pivoting, and what follows from it.

It is Crout's: each step finishes a panel of columns and one of rows, with one product each.
"""

from __future__ import annotations

from numpy import s_

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array
from .batches import for_batch, for_blocks, for_steps, is_small, least, positions, square, swapped
from .triangular import substitute

_State = tuple[Array, Array]


def lu(a: Array) -> _State:
    """Both factors in one matrix, and the row with which each row was swapped, from 0.

    A singular matrix is factored too, with a zero on the diagonal.
    """
    pivots = a.builder.empty([*a.shape[:-2], least(*a.shape[-2:])], ir.I32)
    if pivots.shape[-1] != 0:
        a, pivots = for_batch(_factor, [a], [a, pivots], a.ndim - 2, is_small(*a.shape[-2:]))
    return a, pivots


def _factor(a: Array) -> _State:
    rows, columns = a.shape[:2]
    count = least(rows, columns)

    def block(k: Size, width: Size, state: _State) -> _State:
        a, pivots = state
        own, right = s_[k : k + width], s_[k + width : columns]
        panel, chosen = _factor_panel((a[k:rows, own] - a[k:rows, :k] @ a[:k, own]).mT, width)
        a = xp.fori(0, width, lambda j, a: _swap_rows(a, k + j, k + chosen[j].as_size()), a)
        a = a.updated((s_[k:rows], own), panel.mT)
        if (rest := a[own, right]).shape[1] != 0:
            rest -= a[own, :k] @ a[:k, right]
            a = a.updated((own, right), substitute(a[own, own], rest, True, unit_diagonal=True))
        return a, pivots.updated(own, chosen + k)

    if not is_small(rows, columns):
        return for_blocks(count, block, (a, a.builder.empty([count], ir.I32)))
    panel, pivots = _factor_panel(swapped(a), count)
    return swapped(panel), pivots


def _swap_rows(a: Array, i: Size, j: Size) -> Array:
    def swap() -> Array:
        first, second = a[i], a[j]
        return a.updated(i, second).updated(j, first)

    return xp.cond(a.builder.array(i, ir.INDEX) != j, swap, lambda: a)


def magnitude(x: Array) -> Array:
    """LAPACK's measure of a pivot, which needs no square root."""
    return abs(x.real) + abs(x.imag) if x.is_complex else abs(x)


def _factor_panel(panel: Array, count: Size) -> _State:
    """Its rows are the matrix's columns, of which the first `count` get a pivot."""
    width = panel.shape[0]

    def step(j: Size, state: _State) -> _State:
        panel, pivots = state
        rows = positions(panel[j])
        chosen = xp.argmax(xp.where(rows >= j, magnitude(panel[j]), -1), 0)
        panel = _swap_columns(panel, j, chosen)
        pivot = panel[j, j]
        factors = panel[j] / xp.where(pivot == 0, 1, pivot)
        panel = panel.updated(j, xp.where(rows > j, factors, panel[j]))

        def eliminate(c: Size, panel: Array) -> Array:
            # A factor of zero for the finished rows would spread an infinity to them.
            terms = xp.where(positions(factors) > j, panel[c, j] * factors, 0)
            return panel.updated(c, panel[c] - terms)

        return for_steps(j + 1, width, eliminate, panel), pivots.updated(j, chosen)

    pivots = panel.builder.empty([count, *panel.shape[2:]], ir.I32)
    return for_steps(0, count, step, (panel, pivots))


def _swap_columns(panel: Array, j: Size, chosen: Array) -> Array:
    """Each lane has its own choice, so lanes select where a single matrix indexes."""

    def by_index(c: Size, panel: Array) -> Array:
        first, second = panel[c, j], panel[c, other]
        return panel.updated((c, j), second).updated((c, other), first)

    def by_selection(c: Size, panel: Array) -> Array:
        def with_row(i: Size, state: _State) -> _State:
            panel, held = state
            found, is_chosen = panel[c, i], chosen == i
            kept = xp.where(is_chosen, found, held)
            return panel.updated((c, i), xp.where(is_chosen, held, found)), kept

        panel, held = for_steps(j + 1, panel.shape[1], with_row, (panel, panel[c, j]))
        return panel.updated((c, j), held)

    if chosen.ndim:
        return for_steps(0, panel.shape[0], by_selection, panel)
    other = chosen.as_size()
    return for_steps(0, panel.shape[0], by_index, panel)


def diagonal(a: Array) -> Array:
    count = least(*a.shape[-2:])
    at = a.builder.iota([*[1] * (a.ndim - 2), count, 1], -2)
    return xp.take_along_axis(a[..., :count, :], at, -1)[..., 0]


def first_zero(x: Array) -> Array:
    """Its place along the last axis, from 1; or else 0. That is LAPACK's `info`."""
    places, none = x.builder.iota(x.shape, -1) + 1, int(xp.value_range(ir.I32).highest)
    found = xp.where(x == 0, places, none).min(-1)
    return xp.where(found == none, 0, found)


def determinant_factors(a: Array) -> Array:
    """Their product along the last axis is the determinant."""
    if 0 in a.shape:
        return a.builder.zeros(a.shape[:-1], a.element)
    factors, pivots = lu(square(a))
    entries = diagonal(factors).with_shape(pivots.shape)
    return xp.where(pivots == a.builder.iota(pivots.shape, -1), entries, -entries)
