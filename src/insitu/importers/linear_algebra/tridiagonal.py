"""Tridiagonal solves, by elimination with partial pivoting."""

from __future__ import annotations

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array
from .batches import for_batch, is_small, least
from .lu import magnitude


def tridiagonal_solve(below: Array, middle: Array, above: Array, b: Array) -> list[Array]:
    """Each diagonal has an entry for every row, even where it lies outside the matrix.

    Gives the upper factor's third, first and second diagonals, and the solution.
    """
    below, above = (x.with_shape(middle.shape, "diagonals") for x in (below, above))
    b = b.with_shape([*middle.shape, b.shape[-1]], "sizes of the matrix and the right-hand side")
    state = [below, middle, above, b]
    if middle.shape[-1] == 0:
        return state
    return for_batch(_solve, state, state, middle.ndim - 1, is_small(b.shape[-1]))


def _solve(*given: Array) -> list[Array]:
    builder, size = given[0].builder, given[0].shape[0]

    def eliminate(i: Size, state: list[Array]) -> list[Array]:
        """Rows `i - 1` and `i` are each three entries, from column `i - 1` on, and their `b`."""
        below, middle, above, b = state
        zero = builder.zeros(middle.shape[1:], middle.element)
        first = middle[i - 1], above[i - 1], zero, b[i - 1]
        second = below[i], middle[i], above[i], b[i]
        swaps = magnitude(first[0]) < magnitude(second[0])
        top = [xp.where(swaps, y, x) for x, y in zip(first, second)]
        bottom = [xp.where(swaps, x, y) for x, y in zip(first, second)]
        factor = bottom[0] / top[0]
        rest = [y - factor * x for x, y in zip(top[1:], bottom[1:])]
        return [
            below.updated(i, top[2]),
            middle.updated(i - 1, top[0]).updated(i, rest[0]),
            above.updated(i - 1, top[1]).updated(i, rest[1]),
            b.updated(i - 1, top[3]).updated(i, rest[2]),
        ]

    def substitute(done: Size, state: list[Array]) -> list[Array]:
        (x, next, after), i = state, size - 1 - done
        count = builder.array(done, ir.INDEX)
        row = x[i] - xp.where(count > 0, above[i], 0) * next
        row -= xp.where(count > 1, below[least(i + 1, size - 1)], 0) * after
        row /= middle[i]
        return [x.updated(i, row), row, next]

    below, middle, above, b = xp.fori(1, size, eliminate, list(given))
    zeros = builder.zeros(b.shape[1:], b.element)
    return [below, middle, above, xp.fori(0, size, substitute, [b, zeros, zeros])[0]]
