"""The rest of the elementwise ops: rounding, division, bits, logic and complex numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from .... import ir
from ....dialects.stablehlo.elementwise import kind_of
from ... import arrays as xp
from ...arrays import Array, Operand
from ...arrays.elements import real_type
from ...linear_algebra.scaling import bits, float_info
from ..table import Call, rule

_CHLO = ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh", "erfc", "lgamma")
_FUNCTIONS = {
    **{name: f"chlo.{name}" for name in _CHLO},
    **{name: name for name in ("tan", "exp2", "log2")},
    "erfinv": "chlo.erf_inv",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "round": "round_nearest_even"}
_BITWISE = {
    **{f"bitwise_{name}": getattr(operator, f"__{name}__") for name in ("and", "or", "xor")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), operator.lshift),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), operator.rshift),
}


def is_inexact(x: Array) -> bool:
    return kind_of(x.element) in "fc"


def is_infinite(x: Array) -> Array:
    return is_infinite(x.real) | is_infinite(x.imag) if x.is_complex else abs(x) == math.inf


def copysign(x: Array, sign: Array) -> Array:
    return x.builder.apply("math.copysign", x, sign)


def _truncated(x: Array) -> Array:
    return x.builder.apply("math.trunc", x)


@rule(*_FUNCTIONS)
def _function(call: Call, x: Array) -> Array:
    return call.arrays.apply(_FUNCTIONS[call.name], *call.operands(x))


@rule("log10")
def _log10(call: Call, x: Array) -> Array:
    (x,) = call.operands(x)
    return x.log() / math.log(10) if x.is_complex else call.arrays.apply("math.log10", x)


@rule("atan2")
def _atan2(call: Call, y: Array, x: Array) -> Array:
    return call.arrays.apply("atan2", *call.operands(y, x))


@rule("hypot")
def _hypot(call: Call, x: Array, y: Array) -> Array:
    return abs(call.arrays.apply("complex", *call.operands(x, y)))


@rule("nextafter")
def _nextafter(call: Call, x: Array, y: Array) -> Array:
    return call.arrays.apply("chlo.next_after", call.array(x), call.array(y))


@rule("elu")
def _elu(call: Call, x: Array, alpha: Operand, scale: Operand, input_scale: Operand) -> Array:
    x, alpha, scale, input_scale = call.operands(x, alpha, scale, input_scale)
    below = call.arrays.apply("exponential_minus_one", x * input_scale) * (alpha * scale)
    return xp.where(x > 0, x * scale, below)


@rule("abs")
def _abs(call: Call, x: Array) -> Array:
    return abs(x)


@rule("sign")
def _sign(call: Call, x: Array) -> Array:
    """That of NaN is 0."""
    return x if x.element is ir.I1 else call.array(x > 0) - call.array(x < 0)


@rule("signbit")
def _signbit(call: Call, x: Array) -> Array:
    return (bits(x) if is_inexact(x) else x) < 0


@rule("copysign.Tensor", "copysign.Scalar")
def _copysign(call: Call, x: Array, sign: Operand) -> Array:
    return copysign(*call.operands(x, sign))


@rule("isnan")
def _isnan(call: Call, x: Array) -> Array:
    return x != x


@rule("isinf")
def _isinf(call: Call, x: Array) -> Array:
    return is_infinite(x) if is_inexact(x) else call.arrays.zeros(x.shape, ir.I1)


@rule("fmax", "fmin")
def _extreme_number(call: Call, x: Array, y: Array) -> Array:
    x, y = call.array(x), call.array(y)
    return xp.where((x > y if call.name == "fmax" else x < y) | (y != y), x, y)


@rule(*_ROUNDINGS, "trunc")
def _round(call: Call, x: Array, digits: int = 0) -> Array:
    if not is_inexact(x):
        return x
    if call.name == "trunc":
        return _truncated(x.widened())
    x, name, scale = x.widened(), _ROUNDINGS[call.name], 10.0 ** min(abs(digits), 308)
    if digits > 0:
        return call.arrays.apply(name, x * scale) / scale
    return call.arrays.apply(name, x / scale) * scale if digits else call.arrays.apply(name, x)


@rule("frac")
def _frac(call: Call, x: Array) -> Array:
    return x.widened() - _truncated(x.widened())


@rule("frexp.Tensor")
def _frexp(call: Call, x: Array) -> tuple[Array, Array]:
    x = x.widened()
    info = float_info(x)
    is_tiny, half = abs(x) < float(info.tiny), info.maxexp - 2
    word, field = bits(xp.where(is_tiny, x * 2.0**info.nmant, x)), (1 << info.nexp) - 1
    exponent = (word >> info.nmant & field) - half - is_tiny.astype(word.element) * info.nmant
    fraction = (word & ~(field << info.nmant) | half << info.nmant).view(x.element)
    is_plain = (x != 0) & (abs(x) < math.inf)
    return xp.where(is_plain, fraction, x), xp.where(is_plain, exponent, 0)


@rule("ldexp.Tensor")
def _ldexp(call: Call, x: Array, exponent: Array) -> Array:
    """A whole exponent may be one whose power alone would overflow."""
    x, power = call.operands(x, exponent)
    if is_inexact(exponent) or x.is_complex:
        return x * 2.0**power
    reach = 3 * (float_info(x).maxexp - 2)
    power = xp.clip(power, -reach, reach)
    third = _truncated(power / 3)
    for part in (power - 2 * third, third, third):
        x *= call.arrays.apply("exp2", part)
    return x


# Division.


def _dividing(call: Call, x: Operand, y: Operand) -> list[Array]:
    """As in eager, an integer must not be divided by zero."""
    left, right = call.operands(x, y)
    if not (isinstance(y, int) and y) and 0 not in call.shape:
        call.arrays.require_divisor(right)
    return [left, right]


@rule("div.Tensor_mode", "div.Scalar_mode", "floor_divide")
def _divide(call: Call, x: Operand, y: Operand, mode: str | None = "floor") -> Array:
    left, right = _dividing(call, x, y)
    if not is_inexact(left):
        return left // right if mode == "floor" else call.arrays.apply("divide", left, right)
    quotient = left / right
    if mode != "floor":
        return _truncated(quotient.astype(call.element).widened()) if mode else quotient
    return xp.where(right == 0, quotient, copysign(left // right, quotient))


@rule("remainder", "fmod")
def _remainder(call: Call, x: Operand, y: Operand) -> Array:
    left, right = _dividing(call, x, y)
    return left % right if call.name == "remainder" else call.arrays.apply("remainder", left, right)


@rule("gcd", "lcm")
def _gcd(call: Call, x: Array, y: Array) -> Array:
    def step(pair: Sequence[Array]) -> list[Array]:
        a, b = pair
        rest = call.arrays.apply("remainder", a, b)
        return [xp.where(b == 0, a, b), xp.where(b == 0, b, rest)]

    x, y = call.arrays.broadcast(*map(abs, call.operands(x, y)))
    divisor = xp.while_loop(lambda pair: (pair[1] != 0).any(), step, [x, y])[0]
    return divisor if call.name == "gcd" else abs(call.arrays.apply("divide", x, divisor) * y)


# Bits and logic.


@rule(*_BITWISE)
def _bitwise(call: Call, x: Operand, y: Operand) -> Array:
    found: Array = _BITWISE[call.name](*call.operands(x, y))
    return found


@rule("bitwise_not", "logical_not")
def _not(call: Call, x: Array) -> Array:
    return ~x if call.name == "bitwise_not" else ~truth(x)


@rule("logical_and", "logical_or", "logical_xor")
def _logical(call: Call, x: Array, y: Array) -> Array:
    return call.arrays.apply(call.name.removeprefix("logical_"), truth(x), truth(y))


def truth(x: Array) -> Array:
    return x if x.element is ir.I1 else x != 0


# Complex numbers. PyTorch's lazy conjugates and negatives are computed like any other.


@rule("complex")
def _complex(call: Call, real: Array, imaginary: Array) -> Array:
    return call.arrays.apply("complex", real, imaginary)


@rule("polar")
def _polar(call: Call, size: Array, angle: Array) -> Array:
    parts = (size * call.arrays.apply(name, angle) for name in ("cosine", "sine"))
    return call.arrays.apply("complex", *parts)


@rule("angle")
def _angle(call: Call, x: Array) -> Array:
    if x.is_complex:
        return call.arrays.apply("atan2", x.imag, x.real)
    x = call.array(x)
    return xp.where(x != x, x, call.array(x < 0) * math.pi)


@rule("_conj", "_conj_physical")
def _conj(call: Call, x: Array) -> Array:
    return x.conj()


@rule("_neg_view")
def _neg_view(call: Call, x: Array) -> Array:
    return -x


@rule("view_as_real")
def _view_as_real(call: Call, x: Array) -> Array:
    return xp.stack([x.real, x.imag], -1)


@rule("view_as_complex")
def _view_as_complex(call: Call, x: Array) -> Array:
    return call.arrays.apply("complex", x[..., 0], x[..., 1])


@rule("view.dtype")
def _view_as_type(call: Call, x: Array) -> Array:
    """Where the widths differ, the last axis makes up for it."""
    if x.is_complex:
        x = _view_as_real(call, x)
    target = real_type(call.element)
    if target is ir.I1:
        target = ir.IntegerType(8, "u")
    x = x.astype(ir.IntegerType(8, "u")) if x.element is ir.I1 else x
    is_complex = isinstance(call.element, ir.ComplexType)
    shape, old, new = call.shape + [2] * is_complex, ir.bit_width(x.element), ir.bit_width(target)
    if old == new:
        x = x.view(target)
    elif old > new:
        x = call.arrays.make("bitcast_convert", [x], [*x.shape, old // new], target)
    else:
        x = call.arrays.make("bitcast_convert", [x.reshape([*shape, new // old])], shape, target)
    return _view_as_complex(call, x.reshape(shape)) if is_complex else x.reshape(shape)
