"""Ops on several tensors, element by element."""

from __future__ import annotations

import operator
from functools import reduce

import numpy as np

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ...layers.fixed_point import Factor, clamp, high_product, rescale, shift_left
from ..integer_math import leading_zeros, reciprocal, scaled_by
from ..site import I16, NONE, QUANTIZED, Scaled, Site, rule

_COMPARISONS = {
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}
_AS_THEY_ARE = {
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
}


def _raised(x: Scaled, bits: int, real: np.float64) -> Array:
    """`x * real`, with that many bits after the point."""
    least, most = x.centered_range
    within = least << bits, most << bits
    return rescale(shift_left(x.centered(), bits), Factor.of(real), within=within)


def _on_one_scale(x: Scaled, y: Scaled, bits: int) -> tuple[Array, Array, np.float64, int]:
    """Both in steps of one scale, that scale, and the most that their sum or difference is."""
    x.site.require_types(QUANTIZED, x, y, x.site.result)
    twice = 2 * max(x.scale, y.scale)
    left, right = (_raised(each, bits, each.scale / twice) for each in (x, y))
    return left, right, twice / (1 << bits), max(x.largest, y.largest) + 1 << bits


@rule("ADD", "SUB")
def _add(site: Site, x: Scaled, y: Scaled, *, fused_activation_function: int = NONE) -> Array:
    out, combine = site.result, operator.add if site.name == "ADD" else operator.sub
    if not out.is_quantized:
        return out.clamped(combine(x.values, y.values), fused_activation_function)
    left, right, scale, most = _on_one_scale(x, y, 15 if out.element is I16 else 20)
    total = combine(left, right)
    return out.rescaled(total, scale / out.scale, (-most, most), fused_activation_function)


def rescaled_total(total: Array, x: Scaled) -> Array:
    """Of centered terms like `x`. TFLite Micro starts such a sum at the centered number 0."""
    out = x.site.result
    return out.rescaled((total - x.zero) << 19, x.scale / (1 << 19) / out.scale)


@rule("ADD_N")
def _add_n(site: Site, first: Scaled, *others: Array) -> Array:
    if not first.is_quantized:
        return reduce(operator.add, others, first.values)
    terms = (first.holding(x).centered() for x in others)
    return rescaled_total(reduce(operator.add, terms, first.centered()), first)


@rule("SQUARED_DIFFERENCE")
def _squared_difference(site: Site, x: Scaled, y: Scaled) -> Array:
    out = site.result
    if not out.is_quantized:
        return (x.values - y.values) * (x.values - y.values)
    left, right, scale, most = _on_one_scale(x, y, 0 if out.element is I16 else 7)
    difference = left - right
    return out.rescaled(difference * difference, scale * scale / out.scale, (0, most * most))


@rule("MUL")
def _mul(site: Site, x: Scaled, y: Scaled, *, fused_activation_function: int = NONE) -> Array:
    out = site.result
    if not x.is_quantized:
        return out.clamped(x.values * y.values, fused_activation_function)
    site.require_types(QUANTIZED, x, y)
    real, most = x.scale * y.scale / out.scale, x.largest * y.largest
    return out.rescaled(x.centered() * y.centered(), real, (-most, most), fused_activation_function)


@rule("DIV")
def _div(site: Site, x: Scaled, y: Scaled, *, fused_activation_function: int = NONE) -> Array:
    out = site.result
    if not out.is_quantized:
        quotient = site.builder.apply("divide", x.values, site.builder.require_divisor(y.values))
        return out.clamped(quotient, fused_activation_function)
    site.require_types(QUANTIZED, x, y, out)
    divisor, factor = (
        site.builder.require_divisor(y.centered()),
        Factor.of(x.scale / (y.scale * out.scale)),
    )
    dividend = xp.where(divisor < 0, -x.centered(), x.centered())
    inverse, zeros = reciprocal(abs(divisor))
    room = xp.minimum(leading_zeros(dividend ^ (dividend >> 31)) - 1, 30)
    shift = zeros - room + (int(factor.shift) - 31)
    quotient = high_product(shift_left(dividend, room), inverse)
    found = xp.where(shift < -31, 0, scaled_by(quotient, factor.multiplier, xp.minimum(shift, 0)))
    found = xp.where(shift >= 0, clamp(dividend, -1, 1) << 20, found)
    return out.clamped(found + out.zero, fused_activation_function)


@rule("FLOOR_DIV", "FLOOR_MOD")
def _floor_div(site: Site, x: Scaled, y: Scaled) -> Array:
    divisor = site.builder.require_divisor(y.plain())
    return x.plain() // divisor if site.name == "FLOOR_DIV" else x.plain() % divisor


@rule("POW")
def _pow(site: Site, x: Scaled, y: Scaled) -> Array:
    site.require_types([ir.F32], x, y)
    return x.values**y.values


@rule(*_AS_THEY_ARE)
def _as_they_are(site: Site, x: Array, y: Array) -> Array:
    return site.builder.apply(_AS_THEY_ARE[site.name], x, y)


@rule(*_COMPARISONS)
def _compare(site: Site, x: Scaled, y: Scaled) -> Array:
    """Quantized values are compared in steps of 1/256, but for the order of int16."""
    # TFLite Micro runs this one with factors that it never sets, and fails on the other five.
    is_undefined = x.element is I16 and site.name == "GREATER"
    site.require(not is_undefined, "of int16 has no defined result in TFLite Micro; compare int8")
    sides = [x.values, y.values]
    if x.is_quantized:
        site.require_types(QUANTIZED, x, y)
        is_fine = x.element is I16 and site.name not in ("EQUAL", "NOT_EQUAL")
        bits, unit = (15, 2 * max(x.scale, y.scale)) if is_fine else (8, 1)
        sides = [_raised(each, bits, each.scale / unit) for each in (x, y)]
    found: Array = _COMPARISONS[site.name](*sides)
    return found


@rule("SELECT", "SELECT_V2")
def _select(site: Site, condition: Array, x: Array, y: Array) -> Array:
    site.require(condition.element is ir.I1, "needs a condition of bool")
    if site.name == "SELECT" and condition.ndim == 1:
        condition = condition.broadcast_to(x.shape, [0])
    return xp.where(condition, x, y)
