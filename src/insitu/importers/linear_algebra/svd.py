"""The singular value decomposition, by way of a real bidiagonal matrix."""

from __future__ import annotations

from numpy import s_

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array
from ..arrays.elements import real_type
from .batches import combination, for_batch, for_steps, is_small, least, swapped
from .householder import Reflections, identity, reflect, reflection, reflection_below
from .permutations import sorted_by
from .qr_iteration import bidiagonal_sweep, diagonalize
from .scaling import normalized, scaled


def vector_shapes(a: Array, full_matrices: bool) -> list[list[Size]]:
    *batch, m, n = a.shape
    count = least(m, n)
    return [[*batch, m, m if full_matrices else count], [*batch, n if full_matrices else count, n]]


def svd(a: Array, full_matrices: bool = True, with_vectors: bool = True) -> list[Array]:
    """The values in descending order, 1 for a failure or else 0, and perhaps U and V's adjoint."""
    builder, (*batch, m, n) = a.builder, a.shape
    count, shapes = least(m, n), vector_shapes(a, full_matrices) if with_vectors else []

    def oriented(a: Array, is_tall: bool) -> list[Array]:
        columns, size = (swapped(a), m) if is_tall else (a, n)
        columns = builder.wrap(columns.value, [count, *columns.shape[1:]])
        s, failure, *bases = _decompose(columns, size if full_matrices else count, with_vectors)
        if bases:
            u, vh = bases[0], bases[1].conj()
            bases = [swapped(u), vh] if is_tall else [swapped(vh), u]
        sized = (builder.wrap(x.value, [*to[-2:], *x.shape[2:]]) for x, to in zip(bases, shapes))
        return [s, failure, *sized]

    def decompose(a: Array) -> list[Array]:
        if count in (m, n):
            return oriented(a, count == n)
        is_tall = builder.array(m, ir.INDEX) >= n
        return xp.cond(is_tall, lambda: oriented(a, True), lambda: oriented(a, False))

    results = [builder.zeros([*batch, count], real_type(a.element)), builder.zeros(batch, ir.I32)]
    if 0 in a.shape:
        return results + [builder.eye(x[-2], x[-1], a.element).broadcast_to(x) for x in shapes]
    results += [builder.empty(shape, a.element) for shape in shapes]
    return for_batch(decompose, [a], results, len(batch), is_small(m, n))


def _decompose(columns: Array, width: Size, with_vectors: bool) -> list[Array]:
    """Of a matrix that is not wide. Gives `width` columns of U, and the columns of V."""
    count, size = columns.shape[:2]
    columns, scale = normalized(columns)
    d, e, q, p = _bidiagonalize(columns)
    bases = [identity(count, count, d) for _ in "vu"] if with_vectors else []
    d, bases, failure = diagonalize(bidiagonal_sweep, d, e, bases)
    if bases:
        bases[0] = xp.where(d[:, None] < 0, -bases[0], bases[0])
    s, *bases = sorted_by(-abs(d), [abs(d), *bases])
    if bases:
        v, u = (x.astype(columns.element) for x in bases)
        bases = [q.times(identity(width, size, q.taus).updated(s_[:count, :count], u)), p.times(v)]
    return [scaled(s, scale), failure, *bases]


def _bidiagonalize(columns: Array) -> tuple[Array, Array, Reflections, Reflections]:
    """The diagonals of `Q' A P`, as `diagonalize` takes them, and Q and P."""
    builder, (count, _, *lanes) = columns.builder, columns.shape

    def step(j: Size, state: list[Array]) -> list[Array]:
        columns, rows, d, e, left_taus, right_taus = state
        left, beta = reflection(columns[j], j)
        d, left_taus = d.updated(j, beta), left_taus.updated(j, left.tau)
        columns = reflect(left.adjoint(), columns.updated(j, left.v), j + 1)

        right, beta = reflection_below(columns[:, j].conj(), j)
        e, right_taus = e.updated(j + 1, beta), right_taus.updated(j, right.tau)
        product = right.tau * combination(right.v[j + 1 : count], columns[j + 1 : count])

        def update(c: Size, columns: Array) -> Array:
            return columns.updated(c, columns[c] - product * right.v[c].conj())

        columns = for_steps(j + 1, count, update, columns)
        return [columns, rows.updated(j, right.v), d, e, left_taus, right_taus]

    d, e = (builder.zeros([n, *lanes], real_type(columns.element)) for n in (count, count + 1))
    rows, taus = (builder.zeros(x, columns.element) for x in ([count, *d.shape], d.shape))
    columns, rows, d, e, left, right = for_steps(0, count, step, [columns, rows, d, e, taus, taus])
    return d, e, Reflections(columns, left), Reflections(rows, right, offset=1)
