"""Tridiagonal solves, by elimination with partial pivoting."""

from __future__ import annotations

from functools import partial

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array
from .batches import for_batch, is_small, least, positions
from .lu import magnitude


def tridiagonal_solve(
    below: Array, middle: Array, above: Array, b: Array, *, perturbs: bool = False
) -> list[Array]:
    """Each diagonal has an entry for every row, even where it lies outside the matrix.

    Gives the upper factor's third, first and second diagonals, and the solution.
    With `perturbs`, rows count by their own scale, and pivots that would overflow are enlarged.
    """
    below, above = (x.with_shape(middle.shape, "diagonals") for x in (below, above))
    b = b.with_shape([*middle.shape, b.shape[-1]], "sizes of the matrix and the right-hand side")
    state = [below, middle, above, b]
    if middle.shape[-1] == 0:
        return state
    in_lanes = is_small(b.shape[-1]) and not perturbs
    return for_batch(partial(_solve, perturbs), state, state, middle.ndim - 1, in_lanes)


def _solve(perturbs: bool, *given: Array) -> list[Array]:
    builder, size = given[0].builder, given[0].shape[0]

    def eliminate(i: Size, state: list[Array]) -> list[Array]:
        """Rows `i - 1` and `i` are each three entries, from column `i - 1` on, and their `b`."""
        below, middle, above, b, *scale = state
        zero = builder.zeros(middle.shape[1:], middle.element)
        zero = -zero if perturbs else zero  # The sign of a zero pivot decides where it moves.
        first = middle[i - 1], above[i - 1], zero, b[i - 1]
        second = below[i], middle[i], above[i], b[i]
        swaps = magnitude(first[0]) < magnitude(second[0])
        if perturbs:
            own = (
                abs(below[i])
                + abs(middle[i])
                + xp.where(_is_before(above, i, size - 1), abs(above[i]), 0)
            )
            share = xp.where(first[0] == 0, 0, abs(first[0]) / scale[0])
            swaps = (second[0] != 0) & ~(abs(second[0]) / own <= share)
        top = [xp.where(swaps, y, x) for x, y in zip(first, second)]
        bottom = [xp.where(swaps, x, y) for x, y in zip(first, second)]
        factor = bottom[0] / top[0]
        if perturbs:
            factor = xp.where(second[0] == 0, 0, factor)
        rest = [y - factor * x for x, y in zip(top[1:], bottom[1:])]
        if perturbs:
            scale = [xp.where(swaps, abs(rest[0]) + abs(rest[1]), own)]
        return [
            below.updated(i, top[2]),
            middle.updated(i - 1, top[0]).updated(i, rest[0]),
            above.updated(i - 1, top[1]).updated(i, rest[1]),
            b.updated(i - 1, top[3]).updated(i, rest[2]),
            *scale,
        ]

    def substitute(done: Size, state: list[Array]) -> list[Array]:
        (x, next, after), i = state, size - 1 - done
        count = builder.array(done, ir.INDEX)
        row = x[i] - xp.where(count > 0, above[i], 0) * next
        row -= xp.where(count > 1, below[least(i + 1, size - 1)], 0) * after
        row /= _perturbed(middle[i], row, largest) if perturbs else middle[i]
        return [x.updated(i, row), row, next]

    scale = [abs(given[1][0]) + abs(given[2][0])] if perturbs else []
    below, middle, above, b, *_ = xp.fori(1, size, eliminate, [*given, *scale])
    if perturbs:
        largest = _largest(given[1][0], given[2][0], below, middle, above)
    zeros = builder.zeros(b.shape[1:], b.element)
    return [below, middle, above, xp.fori(0, size, substitute, [b, zeros, zeros])[0]]


def _is_before(like: Array, i: Size, end: Size) -> Array:
    return like.builder.array(i, ir.INDEX) < end


def _largest(corner: Array, beside: Array, third: Array, first: Array, second: Array) -> Array:
    """Of the entries that JAX looks at: the matrix's first row, and the factor's but one."""
    size, rows = first.shape[0], positions(first)
    counts = (rows < size - 2) | (rows == size - 1), rows < size - 2, (rows > 0) & (rows < size - 1)
    found = xp.maximum(abs(corner), xp.where(_is_before(first, 1, size), abs(beside), 0))
    for counted, diagonal in zip(counts, (first, second, third)):
        found = xp.maximum(found, xp.where(counted, abs(diagonal), 0).max())
    return found


def _perturbed(pivot: Array, row: Array, largest: Array) -> Array:
    """Moves it from zero by steps that double, until `row / pivot` cannot overflow."""
    assert isinstance(largest.element, ir.FloatType)
    format = largest.element.format
    tiny, epsilon = 2.0 ** (1 - format.bias), 2.0**-format.mantissa_bits
    needed, step = abs(row).max() * tiny, xp.maximum(largest * epsilon, tiny)

    def is_too_small(state: list[Array]) -> Array:
        return (state[0] == 0) | (abs(state[0]) < xp.minimum(needed, 1))

    start = [pivot, xp.where(1 / pivot.real < 0, -step, step)]
    return xp.while_loop(is_too_small, lambda s: [s[0] + s[1], s[1] * 2], start)[0]
