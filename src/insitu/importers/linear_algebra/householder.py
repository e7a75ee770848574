"""Householder reflections, with LAPACK's signs.

Matrices are held by columns: `columns[j]` is contiguous. All arrays may have lanes.
A single reflection works on whole columns: their zeros cost less than ragged ends would.
"""

from __future__ import annotations

from typing import NamedTuple

from numpy import s_

from ...analysis.indices import Size, folded
from .. import arrays as xp
from ..arrays import Array
from .batches import for_blocks, for_steps, least, positions
from .lu import magnitude
from .scaling import bits, scaled, scales, squared
from .triangular import substitute

_LEAST_BLOCKED = 96


class Reflection(NamedTuple):
    """`I - tau v v'`. The vector `v` is 0 before the place `start`, and 1 there."""

    v: Array
    tau: Array
    start: Size

    def adjoint(self) -> Reflection:
        return self._replace(tau=self.tau.conj())


def is_blocked(columns: Array, count: Size) -> bool:
    """Whether `count` reflections of these columns are worth gathering into products."""
    sizes = (*columns.shape[:2], count)
    return all(isinstance(n, int) and n >= _LEAST_BLOCKED for n in sizes)


def reflection(x: Array, start: Size) -> tuple[Reflection, Array]:
    """Its adjoint turns `x[start:]` into a real number, which is given too, and then zeros."""
    head, rest = x[start], xp.where(positions(x) > start, x, 0)
    size = magnitude(rest).sum(0)
    is_done = (size == 0) & (head.imag == 0) if x.is_complex else size == 0
    down, up = scales(size + magnitude(head))
    alpha, rest = scaled(head, down), scaled(rest, down)
    norm = (squared(alpha) + squared(rest).sum(0)).sqrt()
    beta = xp.where(bits(alpha.real) < 0, norm, -norm)
    tau = xp.where(is_done, 0, scaled(beta - alpha, 1 / beta))
    v = xp.where(positions(x) == start, 1, rest * xp.where(is_done, 0, 1 / (alpha - beta)))
    return Reflection(v, tau, start), xp.where(is_done, head.real, beta * up)


def reflection_below(x: Array, j: Size) -> tuple[Reflection, Array]:
    """That of `x[j + 1:]`, which may be empty."""
    return reflection(xp.where(positions(x) > j, x, 0), least(j + 1, x.shape[0] - 1))


def reflect(h: Reflection, columns: Array, first: Size = 0) -> Array:
    """Multiplies the columns from `first` on by the reflection."""

    def step(c: Size, columns: Array) -> Array:
        terms = h.v * (h.tau * (h.v.conj() * columns[c]).sum(0))
        # A NaN must not reach what is finished.
        return columns.updated(c, columns[c] - xp.where(positions(terms) >= h.start, terms, 0))

    return for_steps(first, columns.shape[0], step, columns)


class Reflections(NamedTuple):
    """A product of reflections. Of `vectors[j]`, only what follows place `j + offset` counts."""

    vectors: Array
    taus: Array
    offset: int = 0

    def at(self, j: Size) -> Reflection:
        x, start = self.vectors[j], folded(j + self.offset)
        v = xp.where(positions(x) > start, x, xp.where(positions(x) == start, 1.0, 0.0))
        return Reflection(v, self.taus[j], start)

    def times(self, columns: Array, adjoint: bool = False, is_identity: bool = False) -> Array:
        """With `is_identity`, the columns that a reflection cannot change are skipped."""
        count = folded(self.taus.shape[0] - self.offset)

        def step(i: Size, columns: Array) -> Array:
            h = self.at(i).adjoint() if adjoint else self.at(count - 1 - i)
            return reflect(h, columns, h.start if is_identity else 0)

        def block(done: Size, width: Size, columns: Array) -> Array:
            k = done if adjoint else folded(count - done - width)
            return self.block_times(k, width, columns, k if is_identity else 0, adjoint)

        if is_blocked(columns, count):
            return for_blocks(count, block, columns)
        return for_steps(0, count, step, columns)

    def block_times(
        self, k: Size, width: Size, columns: Array, first: Size, adjoint: bool
    ) -> Array:
        """Applies `width` of them from `k` on at once, as `I - V T V'`, in two large products."""
        builder, own = columns.builder, s_[k : k + width]
        rows, part = s_[first : columns.shape[0]], s_[k : columns.shape[1]]
        x, taus = self.vectors[own, part], self.taus[own].conj() if adjoint else self.taus[own]
        past = builder.iota(x.shape, 1) - positions(x) - self.offset
        v = xp.where(past > 0, x, past == 0)
        diagonal = taus[:, None] * builder.eye(width, width, x.element)
        t = substitute(taus[:, None] * (v.conj() @ v.mT), diagonal, adjoint, unit_diagonal=True)
        old = columns[rows, part]
        return columns.updated((rows, part), old + old @ v.mH @ -t.mT @ v)


def identity(count: Size, size: Size, like: Array) -> Array:
    """Its first `count` columns, with the type and the lanes of the vector `like`."""
    shape, builder = [count, size, *like.shape[1:]], like.builder
    return (builder.iota(shape, 0) == builder.iota(shape, 1)).astype(like.element)
