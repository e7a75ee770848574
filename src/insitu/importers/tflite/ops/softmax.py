"""Softmax along the last axis."""

from __future__ import annotations

import numpy as np

from .... import ir
from ....interpret.values import Array as NumPy
from ... import arrays as xp
from ...arrays import Array
from ...layers import norms
from ...layers.fixed_point import Factor, high_product, rescale, shift_right
from ..integer_math import ONE, exp_of_negative, reciprocal
from ..site import BYTES, QUANTIZED, Scaled, Site, rule

_DIFFERENCE_BITS, _SUM_BITS = 5, 12  # Before the point.


def _differences(x: Scaled, beta: float) -> tuple[Factor, NumPy, NumPy]:
    """For each distance of a byte below the largest: its value in Q5, and its exponential in Q0."""
    real = np.float64(beta) * np.float64(x.scale) * (1 << 31 - _DIFFERENCE_BITS)
    x.site.require(real > 1, "needs a larger beta or scale")
    factor, distances = Factor.of(min(real, ONE)), np.arange(256)
    is_near = distances <= (31 << 31 - _DIFFERENCE_BITS) >> factor.shift
    values = rescale(-distances * is_near, factor)
    return factor, values, exp_of_negative(values, _DIFFERENCE_BITS) * is_near


def _distances(x: Scaled) -> Array:
    return x.values.max(-1, keepdims=True).astype(ir.I32) - x.values.astype(ir.I32)


def _looked_up(table: NumPy, at: Array) -> Array:
    """An index is clamped, so entries that repeat at the end are left out."""
    count = int(np.flatnonzero(table != table[-1]).max(initial=-1)) + 2
    return xp.take(at.builder.constant(table[:count], ir.I32), at)


def _sum(powers: Array) -> Array:
    """From Q0 to Q12."""
    return (((powers >> _SUM_BITS - 1) + 1) >> 1).sum(-1, keepdims=True)


@rule("SOFTMAX")
def _softmax(site: Site, x: Scaled, *, beta: float = 0.0) -> Array:
    out = site.result
    if x.is_float:
        return norms.softmax(x.values if beta == 1 else x.values * beta, [-1])
    site.require_types(QUANTIZED, out)
    site.require_types(BYTES, x)
    powers = _looked_up(_differences(x, beta)[2], _distances(x))
    inverse, zeros = reciprocal(_sum(powers))
    right = (_SUM_BITS + 30 - ir.bit_width(out.element)) - zeros
    halves = shift_right(high_product(powers, inverse), xp.minimum(right, 31))
    return out.clamped(((halves + 1) >> 1) + out.range[0])
