"""Triangular solves. Each block is a product with the solved rows, and then substitution."""

from __future__ import annotations

from numpy import s_

from ...analysis.indices import Size
from ..arrays import Array
from .batches import combination, for_batch, for_blocks, for_steps, is_small, square, swapped


def triangular_solve(
    a: Array,
    b: Array,
    *,
    lower: bool,
    left_side: bool = True,
    transpose: bool = False,
    conjugate: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The `x` of `a @ x = b`, or of `x @ a = b`. Only one triangle of `a` is read."""
    a, b = square(a), b if left_side else b.mT  # `x a = b` is `a' x' = b'`.
    b = b.with_shape([*a.shape[:-1], b.shape[-1]], "sizes of the matrix and the right-hand side")
    is_transposed = transpose == left_side
    is_forward, size = lower != is_transposed, a.shape[-1]

    def solve(a: Array, x: Array) -> list[Array]:
        def part(rows: slice, columns: slice) -> Array:
            found = swapped(a[columns, rows]) if is_transposed else a[rows, columns]
            return found.conj() if conjugate else found

        def block(k: Size, width: Size, x: Array) -> Array:
            own = s_[k : k + width] if is_forward else s_[size - k - width : size - k]
            solved = s_[:k] if is_forward else s_[size - k : size]
            rest = x[own] - part(own, solved) @ x[solved]
            return x.updated(own, substitute(part(own, own), rest, is_forward, unit_diagonal))

        if is_small(size):
            return [substitute(part(s_[:], s_[:]), x, is_forward, unit_diagonal)]
        return [for_blocks(size, block, x)]

    if 0 not in b.shape:
        (b,) = for_batch(solve, [a, b], [b], a.ndim - 2, is_small(*b.shape[-2:]))
    return b if left_side else b.mT


def substitute(a: Array, x: Array, is_forward: bool, unit_diagonal: bool) -> Array:
    """Solves for one row after another. Both may have lanes."""
    size = a.shape[0]

    def step(i: Size, x: Array) -> Array:
        j, solved = (i, s_[:i]) if is_forward else (size - 1 - i, s_[size - i : size])
        row = x[j] - combination(a[j, solved], x[solved])
        return x.updated(j, row if unit_diagonal else row / a[j, j])

    return for_steps(int(unit_diagonal), size, step, x)
