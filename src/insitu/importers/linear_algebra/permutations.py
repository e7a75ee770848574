"""Moving rows to places that depend on data. Lanes select where a single matrix indexes."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array
from .batches import for_steps, positions


def _row(x: Array, at: Array) -> Array:
    if not at.ndim:
        return x[at]
    return xp.where(positions(x) == at, x, 0).sum(0)


def _with_row(x: Array, at: Array, new: Array) -> Array:
    return xp.where(positions(x) == at, new, x) if at.ndim else x.updated(at, new)


def exchanged(x: Array, j: Size, at: Array) -> Array:
    ours, theirs = x[j], _row(x, at)
    return _with_row(x, at, ours).updated(j, theirs)


def sorted_by(keys: Array, arrays: Sequence[Array]) -> list[Array]:
    """The rows of each, in the ascending order of the keys. The sort is stable."""

    def step(i: Size, found: list[Array]) -> list[Array]:
        precedes = (keys < keys[i]) | ((keys == keys[i]) & (positions(keys) < i))
        rank = precedes.astype(ir.I32).sum(0)
        return [_with_row(new, rank, old[i]) for new, old in zip(found, arrays)]

    return for_steps(0, keys.shape[0], step, [x.builder.zeros(x.shape, x.element) for x in arrays])
