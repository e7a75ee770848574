"""The Cholesky factorization, a panel of columns at a time, from the left."""

from __future__ import annotations

from numpy import s_

from ... import ir
from ...analysis.indices import Size
from ...analysis.indices.linear import lifted
from .. import arrays as xp
from ..arrays import Array
from .batches import (
    combination,
    for_batch,
    for_blocks,
    for_steps,
    is_small,
    positions,
    square,
    swapped,
)

_State = tuple[Array, Array]


def cholesky(a: Array, lower: bool = True) -> tuple[Array, Array]:
    """Reads and replaces one triangle, and leaves the other.

    The second result is the place, from 1, of the first pivot that is not positive, or else 0.
    """
    a = square(a if lower else a.mT)
    failures = a.builder.zeros(a.shape[:-2], ir.I32)
    if a.shape[-1] != 0:
        a, failures = for_batch(_factor, [a], [a, failures], a.ndim - 2, is_small(a.shape[-1]))
    return a if lower else a.mT, failures


def _factor(a: Array) -> _State:
    size, failure = a.shape[0], a.builder.zeros(a.shape[2:], ir.I32)

    def with_upper_half(new: Array, old: Array) -> Array:
        return xp.where(positions(new) >= new.builder.iota(new.shape, 1), new, old)

    def block(k: Size, width: Size, state: _State) -> _State:
        a, failure = state
        own, below = s_[k : k + width], s_[k + width : size]
        columns = a[k:size, own] - a[k:size, :k] @ a[own, :k].mH
        panel, failure = _factor_panel(columns.mT, k, failure)
        a = a.updated((own, own), with_upper_half(panel[:, : lifted(width)].mT, a[own, own]))
        return a.updated((below, own), panel[:, lifted(width) :].mT), failure

    if not is_small(size):
        return for_blocks(size, block, (a, failure))
    panel, failure = _factor_panel(swapped(a), 0, failure)
    return with_upper_half(swapped(panel), a), failure


def _factor_panel(panel: Array, start: Size, failure: Array) -> _State:
    """Its rows are the matrix's columns, from the diagonal block down."""

    def step(j: Size, state: _State) -> _State:
        panel, failure = state
        column = panel[j] - combination(panel[:j, j].conj(), panel[:j])
        pivot = column[j].real
        failure = xp.where((failure == 0) & (pivot <= 0), start + j + 1, failure)
        root = pivot.sqrt()
        return panel.updated(
            j, xp.where(positions(column) == j, root, column * (1 / root))
        ), failure

    return for_steps(0, panel.shape[0], step, (panel, failure))
