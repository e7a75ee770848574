"""The losses whose decompositions let through a NaN that eager skips."""

from __future__ import annotations

from .... import ir
from ... import arrays as xp
from ...arrays import Array, Operand
from ..table import Call, rule

_NONE, _MEAN, _SUM = range(3)


def _rows(x: Array) -> Array:
    return x.reshape([*[1] * (2 - x.ndim), *x.shape])


def _reduced(call: Call, losses: Array, reduction: int) -> Array:
    if reduction == _NONE:
        return losses.reshape(call.shape)
    return losses.mean() if reduction == _MEAN else losses.reduce("add")


@rule("multi_margin_loss")
def _multi_margin(
    call: Call,
    x: Array,
    target: Array,
    power: float,
    margin: Operand,
    weights: Array | None,
    reduction: int,
) -> Array:
    x = _rows(x.widened())
    target = xp.checked(target.reshape([x.shape[0], 1]), x.shape[1])
    gaps = call.operands(margin)[0] - xp.take_along_axis(x, target, 1) + x
    terms = gaps if power == 1 else gaps * gaps
    terms = terms if weights is None else terms * xp.take(weights, target)
    counts = (gaps > 0) & (call.arrays.iota(x.shape, 1) != target)
    return _reduced(call, xp.where(counts, terms, 0).mean(1), reduction)


@rule("multilabel_margin_loss_forward")
def _multilabel_margin(call: Call, x: Array, targets: Array, reduction: int) -> list[Array]:
    """The targets of a row end at the first -1."""
    x, targets = _rows(x.widened()), _rows(targets)
    call.arrays.require_within(targets, -1, x.shape[1])
    is_listed = xp.cumulative(targets, "minimum", 1) >= 0
    classes = call.arrays.iota([x.shape[1]], 0, ir.I64)
    is_target = (is_listed[..., None] & (targets[..., None] == classes)).any(1)
    gaps = 1 - xp.take_along_axis(x, targets, 1)[..., None] + x[:, None]
    counts = (gaps > 0) & is_listed[..., None] & ~is_target[:, None]
    losses = xp.where(counts, gaps, 0).sum(1).mean(1)
    return [_reduced(call, losses, reduction), is_target.reshape(call.results[1].shape)]
