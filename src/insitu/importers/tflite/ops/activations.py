"""Functions of one tensor, element by element. Those of bytes are tables, or a few instructions."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .... import ir
from ....interpret.values import Array as NumPy
from ... import arrays as xp
from ...arrays import Array
from ...layers.activations import elu, gelu, leaky_relu
from ...layers.fixed_point import (
    Factor,
    clamp,
    rescale,
    round_half_away,
    rounding_shift,
    shift_right,
)
from .. import integer_math
from ..integer_math import in_f32, short_look_up, short_table
from ..site import BYTES, I8, I16, QUANTIZED, RELU, RELU6, RELU_N1_TO_1, U8, Scaled, Site, rule

_UNQUANTIZED = {
    "CEIL": "ceil",
    "COS": "cosine",
    "FLOOR": "floor",
    "LOG": "log",
    "LOGICAL_NOT": "not",
    "NEG": "negate",
    "ROUND": "round_nearest_even",
    "SIGN": "sign",
    "SIN": "sine",
    "SQRT": "sqrt",
}
_CLAMPS = {"RELU": RELU, "RELU6": RELU6, "RELU_N1_TO_1": RELU_N1_TO_1}
_SHORT = -(1 << 15), (1 << 15) - 1


@rule(*_UNQUANTIZED)
def _unquantized(site: Site, x: Scaled) -> Array:
    return site.builder.apply(_UNQUANTIZED[site.name], x.plain())


@rule("SQUARE")
def _square(site: Site, x: Scaled) -> Array:
    return x.plain() * x.values


@rule("ABS")
def _abs(site: Site, x: Scaled) -> Array:
    if not x.is_quantized:
        return abs(x.values)
    return site.result.rescaled(abs(x.centered()), x.scale / site.result.scale, (0, x.largest))


@rule(*_CLAMPS)
def _relu(site: Site, x: Scaled) -> Array:
    """TFLite Micro's RELU6 leaves its result in the input's scale."""
    out, activation = site.result, _CLAMPS[site.name]
    if not x.is_quantized or (activation == RELU6 and x.element is not U8):
        return x.clamped(x.values, activation)
    return out.rescaled(x.centered(), x.scale / out.scale, x.centered_range, activation)


def _by_sign(x: Scaled, slopes: Array | int, largest: int, scale: np.float64) -> Array:
    """Negative values are multiplied by `slopes`, which have this scale."""
    out, steps, most = x.site.result, x.centered(), x.largest * largest
    kept = out.rescaled(steps, x.scale / out.scale, x.centered_range)
    bent = out.rescaled(steps * slopes, x.scale * scale / out.scale, (-most, most))
    return xp.where(steps >= 0, kept, bent)


@rule("LEAKY_RELU")
def _leaky_relu(site: Site, x: Scaled, *, alpha: float = 0.0) -> Array:
    if x.is_float:
        return leaky_relu(x.values, alpha, bends_zero=True)
    return _by_sign(x, 1, 1, np.float64(alpha))


@rule("PRELU")
def _prelu(site: Site, x: Scaled, slopes: Scaled) -> Array:
    if x.is_float:
        return leaky_relu(x.values, slopes.values)
    return _by_sign(x, slopes.centered(), slopes.largest, slopes.scale)


def _sampled(x: Scaled, function: Callable[[NumPy], NumPy]) -> Array:
    """From a table that is computed in f32."""
    out = x.site.result
    x.site.require_types(QUANTIZED, x, out)
    scale, step = np.float32(x.scale), np.float32(out.scale)
    if x.element in BYTES:
        return x.tabulated(
            lambda q: round_half_away(function(scale * q.astype("f")) * (1 / step)) + out.zero
        )
    x.site.require(not out.zero, "needs a result whose zero point is 0")
    least, most = step * np.array(out.centered_range, np.float32)
    table = short_table(function, list(scale * np.array(x.centered_range, "f")), most - least)
    return short_look_up(x.values, table).astype(I16)


@rule("EXP")
def _exp(site: Site, x: Scaled) -> Array:
    return x.values.exp() if x.is_float else _sampled(x, in_f32(np.exp))


@rule("ELU")
def _elu(site: Site, x: Scaled) -> Array:
    if x.is_float:
        return elu(x.values)
    return _sampled(x, lambda v: np.where(v < 0, in_f32(np.exp)(v) - 1, v))


@rule("GELU")
def _gelu(site: Site, x: Scaled, *, approximate: bool = False) -> Array:
    def entries(v: NumPy) -> NumPy:
        if approximate:
            return np.asarray(0.5 * v * (1 + in_f32(np.tanh)(slope * (v + 0.044715 * v * v * v))))
        return np.asarray(0.5 * v * in_f32(np.vectorize(math.erfc))(v * -math.sqrt(0.5)))

    v, slope = x.values, math.sqrt(2 / math.pi)
    if not x.is_float:
        return _sampled(x, entries)
    if approximate:
        return gelu(v, by_tanh=True)
    return 0.5 * v * site.builder.apply("chlo.erfc", v * -math.sqrt(0.5))


@rule("RSQRT")
def _rsqrt(site: Site, x: Scaled) -> Array:
    if x.is_float:
        return x.values.rsqrt()
    out = site.result
    site.require_types([I8], x, out)
    factor, is_natural = Factor.of(1 / (np.sqrt(x.scale) * out.scale)), x.values >= x.zero
    site.builder.require(is_natural, "has a negative input")

    def entries(q: NumPy) -> NumPy:
        multiplier, right = integer_math.inverse_root(np.maximum(q, 0))
        root = integer_math.scaled_by(np.ones_like(q), multiplier, 20 - right)
        found = rescale(root, factor._replace(shift=np.maximum(factor.shift - 20, -31)), out.zero)
        return np.where(q > 0, found, out.range[1])

    return x.tabulated(entries)


@rule("LOGISTIC", "TANH")
def _sigmoid(site: Site, x: Scaled) -> Array:
    """The result's scale is fixed by its type."""
    is_tanh = site.name == "TANH"
    if x.is_float:
        return site.builder.apply(site.name.lower(), x.values)
    site.require_types(QUANTIZED, x, site.result)
    if x.element is U8:
        return _sampled(x, in_f32(np.tanh if is_tanh else lambda v: 1 / (1 + np.exp(-v))))
    if x.element is I16:
        function = integer_math.short_tanh if is_tanh else integer_math.short_logistic
        return function(_in_table_steps(x, (-12, -11) if is_tanh else (-12,))).astype(I16)
    factor = Factor.of(x.scale * (1 << 27))

    def entries(q: NumPy) -> NumPy:
        radius, real = int(15 * 2.0 ** (27 - factor.shift)), rescale(q, factor)
        if is_tanh:
            found = rounding_shift(integer_math.tanh(real), 24)
        else:
            found = rounding_shift(integer_math.logistic(real), 23) - 128
        return np.select([q <= -radius, q >= radius], [-128, 127], found)

    return x.tabulated(entries)


def _in_table_steps(x: Scaled, exponents: tuple[int, ...]) -> Array:
    """In steps of `1 / (3 * 4096)`. A scale near one of these powers of two is taken for it."""
    x.site.require(not x.zero, "needs an input whose zero point is 0")
    for exponent in exponents:
        if abs(math.log2(x.scale) - exponent) < 1e-3:
            return x.centered() * (3 << exponent + 12)
    multiplier, right = x.scale * 3 * 4096, 0
    while multiplier <= _SHORT[1] / 2 and right <= 30:
        multiplier, right = 2 * multiplier, right + 1
    x.site.require(multiplier < 1 << 16, "needs an input with a smaller scale")
    return shift_right(x.centered() * int(multiplier) + (1 << right >> 1), right)


@rule("HARD_SWISH")
def _hard_swish(site: Site, x: Scaled) -> Array:
    if x.is_float:
        return x.values * clamp(x.values + 3, 0, 6) * (1 / 6)
    out = site.result
    site.require_types(BYTES, x, out)
    to_result, to_ramp = (Factor.of(x.scale / 128 / each) for each in (out.scale, 3 / (1 << 15)))
    site.require(to_result.shift <= 0, "needs a result with a larger scale")

    def times(q: NumPy, factor: Factor) -> NumPy:
        return np.asarray((q * factor.short_multiplier + (1 << 14)) >> 15)

    def entries(q: NumPy) -> NumPy:
        """All in 16 bits. The ramp goes from -1 to 1 between -3 and 3."""
        fine, left = q << 7, min(int(to_ramp.shift), 32)
        if left > 0:
            ramp = clamp(times(clamp(fine << left - 1, *_SHORT), to_ramp) << 1, *_SHORT)
        else:
            ramp = rounding_shift(times(fine, to_ramp), -left)
        product = ((ramp + (1 << 15)) >> 1) * times(fine, to_result)
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return np.asarray(rounding_shift(truncated, -to_result.shift) + out.zero)

    return x.tabulated(entries)


@rule("QUANTIZE")
def _quantize(site: Site, x: Scaled) -> Array:
    out = site.result
    site.require_types([*QUANTIZED, ir.I32], out)
    if not x.is_float:
        site.require_types([*QUANTIZED, ir.I32], x)
        return out.rescaled(x.centered(), x.scale / out.scale, x.centered_range)
    steps = site.builder.apply("round_nearest_afz", x.values.widened() / float(out.scale))
    return (clamp(steps, *out.centered_range).astype(ir.I32) + out.zero).astype(out.element)


@rule("DEQUANTIZE")
def _dequantize(site: Site, x: Scaled) -> Array:
    return x.real().astype(site.result.element)


@rule("CAST")
def _cast(site: Site, x: Array) -> Array:
    return x.astype(site.result.element)
