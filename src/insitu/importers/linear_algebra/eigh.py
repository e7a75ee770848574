"""Eigenvalues and eigenvectors of Hermitian matrices, by way of a real tridiagonal matrix."""

from __future__ import annotations

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array
from ..arrays.elements import real_type
from .batches import combination, for_batch, for_steps, is_small, positions, square, swapped
from .householder import Reflections, identity, reflection_below
from .permutations import sorted_by
from .qr_iteration import diagonalize, tridiagonal_sweep
from .scaling import normalized


def eigh(a: Array, lower: bool = True, with_vectors: bool = True) -> list[Array]:
    """The vectors, the values in ascending order, and 1 for a failure or else 0.

    Only one triangle is read. Without `with_vectors`, the first result means nothing.
    """
    a, builder = square(a), a.builder

    def decompose(a: Array) -> list[Array]:
        rows, columns = positions(a), builder.iota(a.shape, 1)
        is_given = rows > columns if lower else rows < columns
        whole = xp.where(rows == columns, a.real, xp.where(is_given, a.conj(), swapped(a)))
        whole, scale = normalized(whole)
        d, e, q = _tridiagonalize(whole)
        bases = [identity(a.shape[0], a.shape[0], d)] if with_vectors else []
        d, bases, failure = diagonalize(tridiagonal_sweep, d, e, bases)
        d, *bases = sorted_by(d, [d, *bases])
        return [swapped(q.times(bases[0].astype(a.element))) if bases else a, d * scale, failure]

    values = builder.zeros(a.shape[:-1], real_type(a.element))
    results = [a, values, builder.zeros(a.shape[:-2], ir.I32)]
    if 0 in a.shape:
        return results
    return for_batch(decompose, [a], results, a.ndim - 2, is_small(a.shape[-1]))


def _tridiagonalize(columns: Array) -> tuple[Array, Array, Reflections]:
    """The diagonals of `Q' A Q`, as `diagonalize` takes them, and Q."""
    builder, (size, _, *lanes) = columns.builder, columns.shape

    def step(j: Size, state: list[Array]) -> list[Array]:
        columns, d, e, taus = state
        h, beta = reflection_below(columns[j], j)
        d, v = d.updated(j, columns[j, j].real), h.v
        product = h.tau * combination(v[j + 1 : size], columns[j + 1 : size])
        w = product - 0.5 * h.tau * (product.conj() * v).sum(0) * v

        def update(c: Size, columns: Array) -> Array:
            return columns.updated(c, columns[c] - v * w[c].conj() - w * v[c].conj())

        columns = for_steps(j + 1, size, update, columns).updated(j, h.v)
        return [columns, d, e.updated(j + 1, beta), taus.updated(j, h.tau)]

    d, e = (builder.zeros([n, *lanes], real_type(columns.element)) for n in (size, size + 1))
    taus = builder.zeros(d.shape, columns.element)
    vectors, d, e, taus = for_steps(0, size, step, [columns, d, e, taus])
    return d, e, Reflections(vectors, taus, offset=1)
