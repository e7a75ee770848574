"""Recognizes a softmax among the terms, and rewrites it to take the keys a block at a time.

    m = max(s)                   for each block { m' = max(m, max(s))        e = exp(s - m')
    e = exp(s - m)         =>                     t = t * exp(m - m') + sum(e)
    r = (e / sum(e)) @ v                          o = o * exp(m - m') + e @ v }
                                 r = o / t

The source's powers are those of the blocks times one number for each query. So the rest of its
formula, with whatever it does for a query that sees no key, is applied once, to that number.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from ...ir import F32, F64, Type
from ...schedule.combiners import COMBINERS
from .finding import Attention
from .terms import Carried, Computed, Number, Reduced, Term, call, substituted, walk

_LOWEST: dict[Type, float] = {F32: -(2 - 2.0**-23) * 2.0**127, F64: -(2 - 2.0**-52) * 2.0**1023}


class Softmax(NamedTuple):
    logits: Term
    highest: Reduced
    shift: Term  # The highest logit, or what stands for that where it is minus infinity.
    powers: Term  # exp(logits - shift)


class Fold(NamedTuple):
    """A reduction over the keys. `step` takes one block of them, and starts from `so_far`."""

    start: Term
    so_far: Carried
    step: Term


class Online(NamedTuple):
    folds: list[Fold]  # The last is the second product.
    weights: Term
    result: Term  # Of the steps of the last block.


class KeyCount(NamedTuple):
    """What the formula needs to know of the number of keys."""

    share: Term  # A power of two, at most its reciprocal: such weights make no sum overflow.
    is_zero: Term | None


def is_maximum(term: Term) -> bool:
    name = term.name if isinstance(term, Computed | Reduced) else ""
    return COMBINERS.get(name, "").startswith("max")


def softmax_of(attention: Attention) -> Softmax | None:
    """If the weights have just one."""
    found = []
    for term in walk(attention.weights):
        if term.is_op("math.exp") and attention.key in term.axes:
            difference = term.operands[0]
            if not difference.is_op("arith.subf"):
                continue
            logits, shift = difference.operands
            if attention.key not in shift.axes and (highest := _highest_in(shift, logits)):
                found.append(Softmax(logits, highest, shift, term))
    return found[0] if len(found) == 1 else None


def _highest_in(shift: Term, logits: Term) -> Reduced | None:
    """The maximum of the logits, if `shift` is no less."""
    high: dict[Term, Reduced] = {}
    for term in walk(shift):
        if isinstance(term, Reduced):
            if is_maximum(term) and term.operands[1] is logits:
                high[term] = term
        elif is_maximum(term) and (given := [each for each in term.operands if each in high]):
            high[term] = high[given[0]]
        elif term.is_op("arith.select") and (tested := term.operands[2]) in high:
            replaced = _compared(term.operands[0], "oeq", tested).number
            high |= {term: high[tested]} if replaced == -math.inf else {}
    return high.get(shift)


def _compared(condition: Term, predicate: str, left: Term) -> Term:
    """What `left` is compared with in that way; the condition itself if it is no such test."""
    is_test = isinstance(condition, Computed) and condition.props.get("predicate") == predicate
    return condition.operands[1] if is_test and condition.operands[0] is left else condition


def is_test_for_nan(condition: Term, tested: Term) -> bool:
    if condition.is_op("math.isnan"):
        return condition.operands[0] is tested
    return any(_compared(condition, predicate, tested) is tested for predicate in ("une", "uno"))


def may_go_online(attention: Attention, softmax: Softmax) -> bool:
    """Weights that are rounded to fewer bits, or to integers, need their sum first."""
    if softmax.powers.type not in _LOWEST or attention.mixed.type is not softmax.powers.type:
        return False
    for fold in attention.folds:
        is_plain = not any(_is_fold(term, attention) for term in walk(fold) if term is not fold)
        if not (is_plain or _is_total(fold, softmax) or fold is attention.mixed):
            return False
    steps = _steps_to_the_weights(attention, softmax)
    if steps is None:
        return False
    return softmax.highest.name == "arith.maximumf" or not _may_drop_a_query(steps)


def _is_fold(term: Term, attention: Attention) -> bool:
    return isinstance(term, Reduced) and term.axis is attention.key


def _is_total(term: Term, softmax: Softmax) -> bool:
    is_sum = isinstance(term, Reduced) and term.name == "arith.addf"
    return is_sum and term.operands[1] is softmax.powers


def _steps_to_the_weights(attention: Attention, softmax: Softmax) -> list[Term] | None:
    """The terms after the powers, if each multiplies all those of a query by one number."""
    steps, term = [], attention.weights
    while term is not softmax.powers:
        steps.append(term)
        keyed = [each for each in term.operands if attention.key in each.axes]
        others = [each for each in term.operands if attention.key not in each.axes]
        if term.is_op("arith.select"):
            condition, *choices = term.operands
            if not any(each.number == 0 for each in choices) or keyed[-1] is condition:
                return None
            if condition in keyed and not _is_nan_throughout(condition, keyed[-1], softmax):
                return None
        elif term.is_op("arith.mulf", "arith.divf") and len(keyed) == 1:
            if term.is_op("arith.divf") and keyed[0] is not term.operands[0]:
                return None
            # Data could be infinite, and that would not commute with the sum.
            is_constant = 0 < abs(others[0].number or 0) < math.inf
            if not (is_constant or any(_is_total(each, softmax) for each in walk(others[0]))):
                return None
        else:
            return None
        term = keyed[-1]
    return steps


def _is_nan_throughout(condition: Term, weights: Term, softmax: Softmax) -> bool:
    """Whether it tests weights of which, for one query, all are NaN or none."""
    if not is_test_for_nan(condition, weights) or not weights.is_op("arith.divf"):
        return False
    powers, total = weights.operands
    return powers is softmax.powers and _is_total(total, softmax)


def _may_drop_a_query(steps: list[Term]) -> bool:
    return any(step.is_op("arith.select") for step in steps)


def online(attention: Attention, softmax: Softmax, count: KeyCount, has_blocks: bool) -> Online:
    """Without `has_blocks` all keys come at once, and the steps have their own starts."""
    type, mixed = softmax.powers.type, attention.mixed
    zero, lowest = Number(type, 0.0), Number(type, _LOWEST[type])
    folds: dict[Term, Fold] = {}

    def fold(term: Reduced, start: Term, added: Term, decay: Term | None = None) -> Term:
        so_far = Carried(term.type, term.axes)
        first = so_far if decay is None else call("arith.mulf", so_far, decay)
        step: Term = replace(term, operands=(start, added))
        if has_blocks and _is_total(term, softmax):
            step = call("arith.addf", first, step)  # One by one, a large total would absorb them.
        elif has_blocks:
            step = replace(term, operands=(first, added))
        folds[term] = Fold(start, so_far, step)
        return step

    def power(logit: Term) -> Term:
        difference = call("arith.subf", logit, shift)
        if _may_drop_a_query(_steps_to_the_weights(attention, softmax) or []):
            # Its sums have to stay finite for that. The maximum still tells of a NaN.
            difference = call("arith.maxnumf", difference, lowest)
        return replace(softmax.powers, operands=(difference,))

    def unless_empty(term: Term) -> Term:
        return call("arith.select", count.is_zero, zero, term) if count.is_zero else term

    totals = [term for term in attention.folds if _is_total(term, softmax)]
    known: dict[Term, Term] = {
        term: fold(term, term.operands[0], term.operands[1])
        for term in attention.folds
        if term not in totals and term is not mixed
    }
    highest = known[softmax.highest]
    shift = call("arith.maximumf", highest, lowest)  # The first blocks may be all masked.
    decay = power(folds[softmax.highest].so_far)
    weights = call("arith.mulf", power(softmax.logits), count.share)

    excess = call("math.exp", call("arith.subf", highest, substituted(softmax.shift, known)))
    known[softmax.powers] = ratio = unless_empty(call("arith.divf", excess, count.share))

    def finished(term: Reduced, added: Term, factor: Term) -> Term:
        product = call("arith.mulf", fold(term, zero, added, decay), factor)
        return call("arith.addf", substituted(term.operands[0], known), product)

    for total in totals:
        known[total] = finished(total, weights, ratio)
    factor = unless_empty(substituted(attention.weights, known))
    product = replace(mixed.operands[1], operands=(weights, attention.values))
    known[mixed] = finished(mixed, product, factor)
    return Online(list(folds.values()), weights, substituted(attention.result, known))
