"""What each elementwise op does to one element. No input makes any of them undefined."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from ... import ir
from ...dialects.complex import COUNTERPARTS
from ..arrays import value_range
from . import complex_math, special
from .scalars import Scalar

Function = Callable[..., Scalar]


def _math(name: str) -> Function:
    def apply(x: Scalar, *rest: Scalar) -> Scalar:
        if x.kind == "c" and f"math.{name}" not in COUNTERPARTS:
            return _on_parts(name, x)
        return x.op(f"math.{name}", *rest)

    return apply


def _on_parts(name: str, z: Scalar) -> Scalar:
    """A function for which the complex dialect has no op."""
    found = complex_math.evaluate(name, complex_math.Pair(*z.parts))
    assert isinstance(found, complex_math.Pair)
    return found.x.with_imaginary(found.y)


def _in(type: ir.FloatType, function: Function) -> Function:
    """A formula of several steps, which run in at least the precision of `type`."""

    def widened(*operands: Scalar) -> Scalar:
        wide = type if operands[0].width < type.width else operands[0].type
        return function(*(operand.to(wide) for operand in operands)).to(operands[0].type)

    return widened


def _safe_divisor(x: Scalar, y: Scalar) -> Scalar:
    """1 in place of 0, and of the -1 that would overflow."""
    traps = y.equals(0)
    if x.kind == "s":
        traps |= x.equals(value_range(x.type).lowest) & y.equals(-1)
    return traps.select(1, y)


def _divide(x: Scalar, y: Scalar) -> Scalar:
    return x / y if x.kind in "fc" else y.equals(0).select(-1, x / _safe_divisor(x, y))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    return x % y if x.kind == "f" else y.equals(0).select(x, x % _safe_divisor(x, y))


def _power(x: Scalar, y: Scalar) -> Scalar:
    if x.kind in "fc":
        return x.op("math.powf", y)
    # With its top bit set, an exponent is negative or huge. Then only bases that have an inverse
    # give something other than 0, and their powers repeat before that bit counts.
    power = x.op("math.ipowi", y & (1 << y.width - 1) - 1)
    has_inverse = abs(x).equals(1) if x.kind == "s" else (x & 1).equals(1)
    return ((y.signed() >= 0) | has_inverse).select(power, 0)


def _square_root(x: Scalar) -> Scalar:
    """In XLA, a negative number has the same root whichever zero its imaginary part is."""
    if x.kind == "c":
        real, imaginary = x.parts
        x = real.with_imaginary(imaginary + 0.0)
    return x.op("math.sqrt")


def _shift(shift: Callable[[Scalar, Scalar], Scalar]) -> Function:
    return lambda x, n: (n.unsigned() < x.width).select(shift(x.unsigned(), n & x.width - 1), 0)


def _sign(x: Scalar) -> Scalar:
    if x.kind == "c":
        return x.op("complex.sign")
    if x.kind == "f":
        return (abs(x) > 0).select(x.like(1).op("math.copysign", x), x)
    return x.maximum(-1).minimum(1)


def _high_product(x: Scalar, y: Scalar) -> Scalar:
    name = "arith.mulsi_extended" if x.kind == "s" else "arith.mului_extended"
    return Scalar(x.builder, x.builder.op(name, [x.value, y.value]).results[1], x.type)


def _next_after(x: Scalar, y: Scalar) -> Scalar:
    bits = x.signed()
    stepped = (x < y).equals(x > 0).select(bits + 1, bits - 1).bitcast(x.type)
    tiniest = bits.like(1).bitcast(x.type).op("math.copysign", y)
    moved = x.equals(y).select(y, x.equals(0).select(tiniest, stepped))
    return (x.is_nan() | y.is_nan()).select(math.nan, moved)


def compare(x: Scalar, y: Scalar, comparison_direction: str, compare_type: str | None) -> Scalar:
    if compare_type == "TOTALORDER":
        x, y = x.order(), y.order()
    return x.compare(comparison_direction, y)


def _reduce_precision(x: Scalar, exponent_bits: int, mantissa_bits: int) -> Scalar:
    assert isinstance(x.type, ir.FloatType)
    form, bits = x.type.format, x.unsigned()
    if (dropped := form.mantissa_bits - mantissa_bits) > 0:  # To nearest, ties to even.
        bits = (bits + ((bits >> dropped & 1) + ((1 << dropped - 1) - 1))) & -(1 << dropped)
    if exponent_bits < form.exponent_bits:
        all_ones, reach = (1 << form.exponent_bits) - 1, (1 << exponent_bits - 1) - 1
        exponent, zero = bits >> form.mantissa_bits & all_ones, bits & 1 << x.width - 1
        bits = (exponent > form.bias + reach).select(zero | all_ones << form.mantissa_bits, bits)
        bits = (exponent <= form.bias - reach).select(zero, bits)
    return x.is_nan().select(x, bits.bitcast(x.type))


_SAME_NAME = "acos acosh asin asinh atan atan2 atanh cbrt ceil cosh erf erfc floor log rsqrt sinh"

# Each takes the operands, and then the op's properties by name.
FUNCTIONS: dict[str, Function] = {
    **{name: _math(name) for name in f"{_SAME_NAME} exp2 fma log2 tan tanh".split()},
    "cosine": _math("cos"),
    "count_leading_zeros": _math("ctlz"),
    "exponential": _math("exp"),
    "exponential_minus_one": _math("expm1"),
    "log_plus_one": _math("log1p"),
    "popcnt": _math("ctpop"),
    "round_nearest_afz": _math("round"),
    "round_nearest_even": _math("roundeven"),
    "sine": _math("sin"),
    "abs": abs,
    "add": operator.add,
    "and": operator.and_,
    "clamp": lambda low, x, high: x.maximum(low).minimum(high),
    "compare": compare,
    "divide": _divide,
    "complex": Scalar.with_imaginary,
    "conj": Scalar.conjugate,
    "imag": lambda x: x.parts[1],
    "real": lambda x: x.parts[0],
    "is_finite": lambda x: abs(x) < math.inf,
    "is_inf": lambda x: abs(x).equals(math.inf),
    "is_neg_inf": lambda x: x.equals(-math.inf),
    "is_pos_inf": lambda x: x.equals(math.inf),
    "maximum": Scalar.maximum,
    "minimum": Scalar.minimum,
    "mulhi": _high_product,
    "multiply": operator.mul,
    "negate": operator.neg,
    "next_after": _next_after,
    "not": operator.invert,
    "or": operator.or_,
    "power": _power,
    "reduce_precision": _reduce_precision,
    "remainder": _remainder,
    "select": Scalar.select,
    "shift_left": _shift(operator.lshift),
    "shift_right_arithmetic": lambda x, n: x.signed() >> n.unsigned().minimum(x.width - 1),
    "shift_right_logical": _shift(operator.rshift),
    "sign": _sign,
    "sqrt": _square_root,
    "square": lambda x: _on_parts("square", x) if x.kind == "c" else x * x,
    "subtract": operator.sub,
    "xor": operator.xor,
    "erf_inv": _in(ir.F32, special.inverse_erf),
    "logistic": _in(ir.F32, lambda x: 1 / (1 + (-x).op("math.exp"))),
    "bessel_i1e": _in(ir.F64, special.scaled_bessel_i1),
    "digamma": _in(ir.F64, special.digamma),
    "lgamma": _in(ir.F64, special.log_gamma),
    "polygamma": _in(ir.F64, special.polygamma),
    "zeta": _in(ir.F64, special.hurwitz_zeta),
}
