"""The math dialect. Float functions are computed in float64, and then rounded."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import FloatType, Operation
from ..ir.types import bit_width
from .arith import BINARY
from .lanes import elementwise
from .rounding import fused_multiply_add, round_to
from .rules import Fault
from .values import signed, unsigned, wrap


def _each(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x), np.float64)


def _round_half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_SAME_NAME = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "sin", "sinh"),
    *("tan", "tanh", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "sqrt", "cbrt"),
    *("ceil", "floor", "trunc", "copysign"),
)
_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    "absf": np.abs,
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    # A scalar exponent of 0.5 would make NumPy take a square root, which differs at -inf and -0.
    "powf": np.float_power,
    "round": _round_half_away,
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, *operands: round_to(
        function(*(x.astype(np.float64) for x in operands)), operands[0].dtype
    )


for _name, _function in _FLOAT_FUNCTIONS.items():
    elementwise(f"math.{_name}", _in_double(_function))


def _is_normal(op: Operation, x: Any) -> Any:
    type = op.operands[0].type.element
    assert isinstance(type, FloatType)
    magnitude = np.abs(x.astype(np.float64))
    return np.isfinite(magnitude) & (magnitude >= 2.0 ** (1 - type.format.bias))


def _clamp(op: Operation, x: Any, low: Any, high: Any) -> Any:
    type = op.result.type
    return BINARY["arith.maximumf"](BINARY["arith.minimumf"](x, high, type), low, type)


def _float_power(op: Operation, base: Any, exponent: Any) -> Any:
    power, wide = signed(exponent, op.operands[1].type), base.astype(np.float64)
    magnitude = np.float_power(np.abs(wide), power.astype(np.float64))
    return round_to(np.where(power & 1, np.copysign(magnitude, wide), magnitude), base.dtype)


def _integer_power(op: Operation, base: Any, exponent: Any) -> Any:
    type = op.result.type
    base, exponent = signed(base, type), signed(exponent, type)
    if ((base == 0) & (exponent < 0)).any():
        raise Fault("divides by zero: it raises 0 to a negative power")
    # Only 1 and -1 have a negative power that is not zero, and its parity decides it.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return wrap(np.where((exponent < 0) & (np.abs(base) != 1), 0, power), type)


def _leading_zeros(bits: Any, width: int) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return width - np.bitwise_count(bits)


def _trailing_zeros(bits: Any, width: int) -> Any:
    return np.minimum(np.bitwise_count(~bits & (bits - 1)), width)


def _counting(count: Callable[[Any, int], Any]) -> Callable[..., Any]:
    def apply(op: Operation, x: Any) -> Any:
        type = op.result.type
        return wrap(count(unsigned(x, type), bit_width(type.element)), type)

    return apply


elementwise("math.fma", lambda op, a, b, c: fused_multiply_add(a, b, c))
elementwise("math.sincos", lambda op, x: (_in_double(np.sin)(op, x), _in_double(np.cos)(op, x)))
elementwise("math.clampf", _clamp)
elementwise("math.fpowi", _float_power)
elementwise("math.isnan", lambda op, x: np.isnan(x))
elementwise("math.isinf", lambda op, x: np.isinf(x))
elementwise("math.isfinite", lambda op, x: np.isfinite(x))
elementwise("math.isnormal", _is_normal)
elementwise("math.ipowi", _integer_power)
elementwise("math.absi", lambda op, x: wrap(np.abs(signed(x, op.result.type)), op.result.type))
elementwise("math.ctpop", _counting(lambda bits, width: np.bitwise_count(bits)))
elementwise("math.ctlz", _counting(_leading_zeros))
elementwise("math.cttz", _counting(_trailing_zeros))
