"""Normalizations along the last axis."""

from __future__ import annotations

import numpy as np

from .... import ir
from ....interpret.values import Array as NumPy
from ... import arrays as xp
from ...arrays import Array
from ...layers import norms
from ...layers.fixed_point import Factor, clamp, high_product, rescale, rounding_shift, shift_right
from .. import integer_math
from ..integer_math import ONE, in_f32, short_look_up, short_table
from ..site import BYTES, I16, NONE, QUANTIZED, U8, Scaled, Site, rule

_DIFFERENCE_BITS, _SUM_BITS = 5, 12  # Before the point.
_MOST = (1 << 15) - 1


def _distances(x: Scaled) -> Array:
    """How far each is below the largest."""
    return x.values.max(-1, keepdims=True).astype(ir.I32) - x.values.astype(ir.I32)


def _powers(x: Scaled, beta: float, distances: Array) -> tuple[Array, Array, Factor, int]:
    """The exponentials in Q0, and their sums in Q12.

    Also the factor that takes a distance to Q5, and the largest distance that counts.
    """
    real = beta * x.scale * (1 << 31 - _DIFFERENCE_BITS)
    x.site.require(real > 1, "needs a larger beta or scale")
    factor = Factor.of(min(real, ONE))
    reach = min((31 << 31 - _DIFFERENCE_BITS) >> int(factor.shift), 255)
    table = integer_math.exp_of_negative(rescale(-np.arange(reach + 1), factor), _DIFFERENCE_BITS)
    # An index is clamped, so one zero stands for all that follow.
    powers = xp.take(x.site.builder.constant([*np.trim_zeros(table), 0][:256], ir.I32), distances)
    return powers, (((powers >> _SUM_BITS - 1) + 1) >> 1).sum(-1, keepdims=True), factor, reach


@rule("SOFTMAX")
def _softmax(site: Site, x: Scaled, *, beta: float = 0.0) -> Array:
    out = site.result
    if x.is_float:
        return norms.softmax(x.values if beta == 1 else x.values * beta)
    if x.element is I16:
        site.require_types([I16], x, out)
        return _short_softmax(x, beta)
    site.require_types(QUANTIZED, out)
    site.require_types(BYTES, x)
    powers, total, _, _ = _powers(x, beta, _distances(x))
    inverse, zeros = integer_math.reciprocal(total)
    right = (_SUM_BITS + 30 - ir.bit_width(out.element)) - zeros
    halves = shift_right(high_product(powers, inverse), xp.minimum(right, 31))
    return out.clamped(((halves + 1) >> 1) + out.range[0])


def _short_softmax(x: Scaled, beta: float) -> Array:
    """By tables of the exponential from -10 to 0, and of `1 / (1 + x)` from 0 to 1."""

    def looked_up(at: Array, table: NumPy) -> Array:
        return short_look_up(clamp(at, -_MOST - 1, _MOST), table)

    ten, one, two = np.array([10, 1, 2], np.float32) / np.float32(65535)
    zero, span = np.float32(0), two * _MOST + two * (_MOST + 1)
    exponentials = short_table(in_f32(np.exp), [ten * -65535, zero], span)
    inverses = short_table(lambda v: 1 / (1 + v), [zero, one * 65535], span)
    factor = Factor.of(x.scale * beta / (10 / 65535))
    powers = looked_up(rescale(-_distances(x), factor, _MOST, within=(-65535, 0)), exponentials)
    total = powers.sum(-1, keepdims=True)
    zeros = integer_math.leading_zeros(total)
    inverse = looked_up(((((total << zeros - 1) >> 13) + 1) >> 1) - (3 << 15), inverses)
    return clamp((shift_right(powers * inverse, 30 - zeros) + 1) >> 1, 0, _MOST).astype(I16)


@rule("LOG_SOFTMAX")
def _log_softmax(site: Site, x: Scaled) -> Array:
    if x.is_float:
        return norms.log_softmax(x.values)
    out, distances = site.result, _distances(x)
    site.require_types(BYTES, x, out)
    _, total, factor, reach = _powers(x, 1.0, distances)
    # In steps of 1/16, the result's range ends long before Q5's does.
    logarithms = rescale(-distances, factor) - integer_math.logarithm(total, _SUM_BITS)
    reach = min(reach, int(17 / x.scale))
    found = rounding_shift(logarithms, 27 - _DIFFERENCE_BITS) + out.range[1]
    return out.clamped(xp.where(distances <= reach, found, out.range[0]))


@rule("L2_NORMALIZATION")
def _l2_normalization(site: Site, x: Scaled, *, fused_activation_function: int = NONE) -> Array:
    site.require(fused_activation_function == NONE, "cannot fuse an activation")
    if x.is_float:
        return x.values / xp.maximum((x.values * x.values).sum(-1, keepdims=True).sqrt(), 1e-6)
    out, steps = site.result, x.centered()
    site.require_types(BYTES, x, out)
    multiplier, right = integer_math.inverse_root((steps * steps).sum(-1, keepdims=True))
    steps, shift = (steps << 7, -right) if x.element is U8 else (steps, 7 - right)
    return out.clamped(integer_math.scaled_by(steps, multiplier, shift) + (out.range[0] + 128))
