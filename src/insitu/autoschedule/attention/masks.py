"""Proves that the keys which a mask excludes have the weight zero, and so can be skipped.

The *bias* of a key is what the softmax would be given for it if its score were zero. That covers
masks that select, masks that are added, and any mixture of them.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from ...dialects.arith import FLOAT_CASTS
from ...ir import FloatType
from .finding import Attention
from .softmax import Softmax, is_maximum, is_test_for_nan
from .terms import Computed, Number, Term, depending_on, walk

# A key is excluded if its bias is at most this. Of data that is added, such as a squared distance,
# much more is asked than of a constant that a condition selects: a score could make up for it.
_SELECTED = -1e9
_ADDED = -1e30
_MOST_SCALE, _MOST_CAP = 16.0, 1e4  # Factors of a score, and of its hyperbolic tangent.


class Mask(NamedTuple):
    bias: Term
    threshold: float


def mask_of(attention: Attention, softmax: Softmax) -> Mask | None:
    scored, logits = depending_on(attention.scores, attention.mixed), softmax.logits
    zeros = _zeros(attention.weights, softmax.powers)
    for fold in attention.folds:
        added = attention.weights if fold is attention.mixed else fold.operands[1]
        is_sum = fold.name == "arith.addf" and added in zeros
        if not (is_sum or (is_maximum(fold) and _is_at_most(added, logits))):
            return None
    if logits not in scored:
        return None

    biases: dict[Term, Term] = {attention.scores: Number(attention.scores.type, 0.0)}
    threshold = _SELECTED
    if attention.scores.operands[0].number != 0:
        return None
    for term in walk(logits):
        if term in scored and term not in biases:
            if not _passes_a_score_on(term, scored):
                return None
            given = [each for each in term.operands[-2:] if each not in scored]
            if not all(map(_is_one_of_few_numbers, given)):
                threshold = _ADDED
            biases[term] = replace(term, operands=tuple(biases.get(t, t) for t in term.operands))
    bias = biases[logits]
    is_wide = isinstance(bias.type, FloatType) and bias.type.width >= 32
    return Mask(bias, threshold) if attention.key in bias.axes and is_wide else None


def _passes_a_score_on(term: Term, scored: set[Term]) -> bool:
    if term.is_op("arith.select"):
        return term.operands[0] not in scored
    if term.is_op("math.tanh", *FLOAT_CASTS):
        return True
    if not isinstance(term, Computed) or len(term.operands) != 2:
        return False
    score, other = term.operands if term.operands[0] in scored else term.operands[::-1]
    if other in scored:
        return False
    if term.is_op("arith.mulf"):
        return 0 < (other.number or 0) <= (_MOST_CAP if score.is_op("math.tanh") else _MOST_SCALE)
    if term.is_op("arith.divf"):
        return score is term.operands[0] and (other.number or 0) >= 1 / _MOST_SCALE
    is_difference = term.is_op("arith.subf") and score is term.operands[0]
    return term.is_op("arith.addf") or is_maximum(term) or is_difference


def _is_at_most(term: Term, logits: Term) -> bool:
    """Whether it is the logit, or stands for one that is NaN."""
    if term is logits or not term.is_op("arith.select"):
        return term is logits
    condition, if_nan, otherwise = term.operands
    return otherwise is logits and if_nan.number == -math.inf and is_test_for_nan(condition, logits)


def _is_one_of_few_numbers(term: Term) -> bool:
    if term.is_op("arith.select"):
        return all(map(_is_one_of_few_numbers, term.operands[1:]))
    return term.number is not None


def _zeros(weights: Term, powers: Term) -> set[Term]:
    """The terms that are zero at a key whose logit is far below the highest one."""
    zeros = {powers}
    for term in walk(weights):
        if term.is_op("arith.select"):
            if all(each in zeros or each.number == 0 for each in term.operands[1:]):
                zeros.add(term)
        elif term.is_op("arith.mulf", "arith.divf", *FLOAT_CASTS):
            factors = term.operands if term.is_op("arith.mulf") else term.operands[:1]
            if not zeros.isdisjoint(factors):
                zeros.add(term)
    return zeros
