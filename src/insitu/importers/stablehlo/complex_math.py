"""Complex functions in terms of the real and imaginary parts, without branches.

No step overflows unless the result does, On a branch cut, the sign of a zero chooses the side,
except in the inverse sines and cosines, where JAX counts -0 as 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ... import ir
from .scalars import Operand, Scalar

_LN2 = math.log(2)


class Pair(NamedTuple):
    x: Scalar
    y: Scalar


Formula = Callable[..., Pair | Scalar]


def _math(name: str) -> Callable[..., Scalar]:
    return lambda x, *rest: x.op(f"math.{name}", *rest)


_atan2, _copysign, _cos, _exp, _log, _log1p, _sin, _sqrt = map(
    _math, ("atan2", "copysign", "cos", "exp", "log", "log1p", "sin", "sqrt")
)


def _format(x: Scalar) -> ir.floats.FloatFormat:
    assert isinstance(x.type, ir.FloatType)
    return x.type.format


def _either(condition: Scalar, chosen: tuple[Operand, Operand], otherwise: Pair) -> Pair:
    return Pair(*map(condition.select, chosen, otherwise))


def _larger(x: Scalar, y: Scalar) -> Scalar:
    """Of the magnitudes. It need not keep NaN."""
    x, y = abs(x), abs(y)
    return (x > y).select(x, y)


def _is_infinite(z: Pair) -> Scalar:
    return abs(z.x).equals(math.inf) | abs(z.y).equals(math.inf)


def _is_finite(z: Pair) -> Scalar:
    return (abs(z.x) < math.inf) & (abs(z.y) < math.inf)


def _equals(z: Pair, w: tuple[Operand, Operand]) -> Scalar:
    return z.x.equals(w[0]) & z.y.equals(w[1])


def _swapped(z: Pair) -> Pair:
    return Pair(z.y, z.x)


def _mirrored(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """`f(i z) / i`, for an odd `f` that is real on the real axis: tan from tanh."""
    return lambda z: _swapped(function(_swapped(z)))


class _Scaled:
    """A number times a power of two, such that its parts can be squared."""

    def __init__(self, z: Pair) -> None:
        self._step, larger, self._like = _format(z.x).bias // 3, _larger(*z), z.x.like
        self._is_large, self._is_small = larger > 2.0**self._step, larger < 2.0**-self._step
        factor = self.factor(-1)
        self.z = x, y = Pair(z.x * factor, z.y * factor)
        self.length = _is_infinite(z).select(math.inf, _sqrt(x * x + y * y))

    def _choose(self, large: float, small: float, usual: float) -> Scalar:
        return self._is_large.select(large, self._is_small.select(small, self._like(usual)))

    def factor(self, power: float) -> Scalar:
        """What undoes the scaling, to this power."""
        exponent = 2 * self._step * power
        return self._choose(2.0**exponent, 2.0**-exponent, 1)

    def log_of_factor(self) -> Scalar:
        return self._choose(2 * self._step * _LN2, -2 * self._step * _LN2, 0)


def _abs(z: Pair) -> Scalar:
    scaled = _Scaled(z)
    return scaled.length * scaled.factor(1)


def _angle(z: Pair) -> Scalar:
    return _atan2(z.y, z.x)


def _sign(z: Pair) -> Pair:
    scaled = _Scaled(z)
    return _either(_equals(z, (0, 0)), z, Pair(*(part / scaled.length for part in scaled.z)))


def _add(z: Pair, w: Pair) -> Pair:
    return Pair(z.x + w.x, z.y + w.y)


def _multiply(z: Pair, w: Pair) -> Pair:
    return Pair(z.x * w.x - z.y * w.y, z.x * w.y + z.y * w.x)


def _square(z: Pair) -> Pair:
    x, y = z
    return Pair((abs(x).equals(abs(y)) & _is_finite(z)).select(0, (x - y) * (x + y)), x * y * 2)


def _smith_quotient(z: Pair, w: Pair) -> Pair:
    """R. L. Smith's method, after a common scaling that keeps its sums in range."""
    bias, largest = _format(z.x).bias, _larger(_larger(*z), _larger(*w))
    factor = (largest < 2.0 ** -(bias // 2)).select(2.0 ** (bias // 2), z.x.like(1))
    factor = (largest >= 2.0**bias).select(0.5, factor)
    is_steep = abs(w.x) < abs(w.y)
    (a, b), (c, d) = ((p * factor for p in _either(is_steep, _swapped(v), v)) for v in (z, w))
    ratio = d / c
    divisor, cross = c + d * ratio, a * ratio
    return Pair((a + b * ratio) / divisor, is_steep.select(cross - b, b - cross) / divisor)


def _divide(z: Pair, w: Pair) -> Pair:
    """Where that gives two NaNs, zeros and infinities are as in Annex G of the C standard."""

    def direction(v: Pair) -> Pair:
        ones = (abs(part).equals(math.inf).select(1, part.like(0)) for part in v)
        return _either(_is_infinite(v), Pair(*map(_copysign, ones, v)), v)

    found = _smith_quotient(z, w)
    (a, b), (c, d) = direction(z), direction(w)
    size = _is_infinite(w).select(0, a.like(math.inf))
    limit = size * (a * c + b * d), size * (b * c - a * d)
    has_limit = _is_infinite(z) & _is_finite(w) | _is_finite(z) & _is_infinite(w)
    infinity = _copysign(c.like(math.inf), w.x)
    pole = infinity * z.x, infinity * z.y
    special = _either(_equals(w, (0, 0)), pole, _either(has_limit, limit, found))
    return _either(found.x.is_nan() & found.y.is_nan(), special, found)


def _root(z: Pair, scaled: _Scaled) -> Pair:
    larger = _sqrt((abs(scaled.z.x) + scaled.length) * 0.5) * scaled.factor(0.5)
    smaller = larger.equals(0).select(0, abs(z.y) / (larger + larger))
    x, y = _either(z.x < 0, (smaller, larger), Pair(larger, smaller))
    return _either(abs(z.y).equals(math.inf), (math.inf, z.y), Pair(x, _copysign(y, z.y)))


def _square_root(z: Pair) -> Pair:
    return _root(z, _Scaled(z))


def _inverse_square_root(z: Pair) -> Pair:
    """`conj(sqrt(z)) / abs(z)`"""
    scaled = _Scaled(z)
    x, y = (part / scaled.length * scaled.factor(-1) for part in _root(z, scaled))
    found = _either(_equals(z, (0, 0)), (math.inf, math.nan), Pair(x, -y))
    return _either(_is_infinite(z), (0, _copysign(y.like(0), -z.y)), found)


def _cube_root(z: Pair) -> Pair:
    scaled, third = _Scaled(z), _angle(z) / 3
    length = scaled.length.op("math.cbrt") * scaled.factor(1).op("math.cbrt")
    return Pair(length * _cos(third), _times(_sin(third), length))


def _times(wave: Scalar, growth: Scalar, rest: Operand = 1) -> Scalar:
    """The product, in which a `wave` of zero outweighs an infinity."""
    return wave.equals(0).select(wave, wave * growth * rest)


def _halved_if_large(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether `exp(x)` is near overflow; and then half of `x`, else all of it."""
    is_large = x > (_format(x).bias - 1) * _LN2
    return is_large, is_large.select(x * 0.5, x)


def _exponential(z: Pair) -> Pair:
    is_large, x = _halved_if_large(z.x)
    growth = _exp(x)
    rest = is_large.select(growth, 1)
    return Pair(_cos(z.y) * growth * rest, _times(_sin(z.y), growth, rest))


def _exponential_minus_one(z: Pair) -> Pair:
    whole, half_sine = _exponential(z), _sin(z.y * 0.5)
    near = z.x.op("math.expm1") * _cos(z.y) - 2 * half_sine * half_sine
    return Pair((z.x > 1).select(whole.x - 1, near), whole.y)


def _log_of_abs(z: Pair) -> Scalar:
    scaled, (x, y) = _Scaled(z), map(abs, z)
    larger, smaller = _either(x > y, (x, y), Pair(y, x))
    near = _log1p((larger - 1) * (larger + 1) + smaller * smaller) * 0.5
    far = _log(scaled.length) + scaled.log_of_factor()
    return ((larger > 0.5) & (larger < 2) & (smaller < 2)).select(near, far)


def _logarithm(z: Pair) -> Pair:
    return Pair(_log_of_abs(z), _angle(z))


def _logarithm_plus_one(z: Pair) -> Pair:
    x, y = z
    far, is_near = _logarithm(Pair(x + 1, y)), (abs(x) < 0.5) & (abs(y) < 0.5)
    return Pair(is_near.select(_log1p(x * (x + 2) + y * y) * 0.5, far.x), far.y)


def _power(z: Pair, w: Pair) -> Pair:
    found, is_real = _exponential(_multiply(w, _logarithm(z))), w.y.equals(0)
    is_zero, is_infinity = _equals(z, (0, 0)), _equals(z, (math.inf, 0))
    found = _either(is_real & (w.x > 0) & (is_zero | is_infinity), (abs(z.x), 0), found)
    found = _either(is_real & (w.x < 0) & is_infinity, (0, 0), found)
    return _either(_equals(w, (0, 0)) | _equals(z, (1, 0)), (1, 0), found)


def _hyperbolic(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """`sinh(abs(x))` and `cosh(x)`, and a factor that both leave out so as not to overflow."""
    is_large, size = _halved_if_large(abs(x))
    less = size.op("math.expm1")
    growth = less + 1
    sine = is_large.select(growth, less + less / growth) * 0.5
    return sine, (growth + 1 / growth) * 0.5, is_large.select(growth, 1)


def _sinh(z: Pair) -> Pair:
    sine, cosine, rest = _hyperbolic(z.x)
    x = z.x.equals(0).select(z.x, _cos(z.y) * _copysign(sine, z.x) * rest)
    return Pair(x, _times(_sin(z.y), cosine, rest))


def _cosh(z: Pair) -> Pair:
    sine, cosine, rest = _hyperbolic(z.x)
    wave = _sin(z.y) * _copysign(sine.like(1), z.x)
    return Pair(_cos(z.y) * cosine * rest, _times(wave, sine, rest))


def _tanh(z: Pair) -> Pair:
    """`(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y)`, whose divisor cannot cancel."""
    (sine, cosine, rest), wave = _hyperbolic(z.x), _cos(z.y)
    divisor, cross = sine * sine + wave * wave, _sin(z.y) * wave
    is_flat = abs(z.x) > _format(z.x).mantissa_bits
    is_infinite = abs(z.x).equals(math.inf)
    x = _copysign((is_infinite | is_flat & ~wave.is_nan()).select(1, sine * cosine / divisor), z.x)
    tail = is_infinite.select(0, cross / cosine / cosine / rest)
    y = is_flat.select(tail, cross / divisor)
    return Pair(x, z.y.equals(0).select(z.y, y))


def _is_huge(z: Pair) -> Scalar:
    """Whether 1 is nothing beside it."""
    limit = 2.0 ** _format(z.x).mantissa_bits
    return (abs(z.x) > limit) | (abs(z.y) > limit)


def _arc(z: Pair) -> tuple[Scalar, Scalar, Scalar]:
    """The real parts of asin and acos, and the imaginary part of asin, by W. Kahan's formulas."""
    x, y = z.x, z.y + 0.0
    below, above = _square_root(Pair(1 - x, -y)), _square_root(Pair(1 + x, y))
    is_huge = _is_huge(z)
    sine = _atan2(x, is_huge.select(abs(y), below.x * above.x - below.y * above.y))
    cosine = _atan2(*_either(is_huge, (abs(y), x), Pair(below.x, above.x)))
    height = (below.x * above.y - below.y * above.x).op("math.asinh")
    height = _copysign(is_huge.select(_log_of_abs(z) + _LN2, height), y)
    return sine, is_huge.select(cosine, cosine * 2), height


def _asin(z: Pair) -> Pair:
    sine, _, height = _arc(z)
    return Pair(sine, height)


def _acos(z: Pair) -> Pair:
    _, cosine, height = _arc(z)
    return Pair(cosine, -height)


def _acosh(z: Pair) -> Pair:
    _, cosine, height = _arc(z)
    return Pair(abs(height), _copysign(cosine, height))


def _atanh(z: Pair) -> Pair:
    x, y = abs(z.x), z.y
    gap, scaled = 1 - x, _Scaled(z)
    real = _log1p(4 * x / (gap * gap + y * y)) * 0.25
    is_at_pole = x.equals(1) & (abs(y) < 2.0 ** -_format(x).mantissa_bits)
    real = is_at_pole.select((_LN2 - _log(abs(y))) * 0.5, real)
    near = Pair(real, _atan2(y + y, gap * (1 + x) - y * y) * 0.5)
    inverse = abs(scaled.z.x) / scaled.length / scaled.length * scaled.factor(-1)
    far = _is_infinite(z).select(0, inverse), y.is_nan().select(y, math.pi / 2)
    sides = z.x, _is_huge(z).select(y + 0.0, y)  # As in JAX.
    return Pair(*map(_copysign, _either(_is_huge(z), far, near), sides))


def _two_argument_arctangent(z: Pair, w: Pair) -> Pair:
    """`-i log((w + i z) / sqrt(w² + z²))`"""
    length = _square_root(_add(_multiply(w, w), _multiply(z, z)))
    x, y = _logarithm(_divide(Pair(w.x - z.y, w.y + z.x), length))
    return Pair(y, -x)


# By the name of the op in the complex or math dialect.
FORMULAS: dict[str, Formula] = {
    "abs": _abs,
    "acos": _acos,
    "acosh": _acosh,
    "add": _add,
    "angle": _angle,
    "asin": _asin,
    "asinh": _mirrored(_asin),
    "atan": _mirrored(_atanh),
    "atan2": _two_argument_arctangent,
    "atanh": _atanh,
    "cbrt": _cube_root,
    "conj": lambda z: Pair(z.x, -z.y),
    "cos": lambda z: _cosh(Pair(-z.y, z.x)),
    "cosh": _cosh,
    "div": _divide,
    "eq": _equals,
    "exp": _exponential,
    "exp2": lambda z: _exponential(Pair(z.x * _LN2, z.y * _LN2)),
    "expm1": _exponential_minus_one,
    "im": lambda z: z.y,
    "log": _logarithm,
    "log1p": _logarithm_plus_one,
    "log2": lambda z: Pair(*(part / _LN2 for part in _logarithm(z))),
    "mul": _multiply,
    "neg": lambda z: Pair(-z.x, -z.y),
    "neq": lambda z, w: ~_equals(z, w),
    "pow": _power,
    "powi": lambda z, n: _power(z, Pair(n.to(z.x.type), z.x.like(0))),
    "re": lambda z: z.x,
    "rsqrt": _inverse_square_root,
    "sign": _sign,
    "sin": _mirrored(_sinh),
    "sinh": _sinh,
    "sqrt": _square_root,
    "square": _square,
    "sub": lambda z, w: Pair(z.x - w.x, z.y - w.y),
    "tan": _mirrored(_tanh),
    "tanh": _tanh,
}


def evaluate(name: str, first: Pair, *rest: Pair | Scalar) -> Pair | Scalar:
    """Half-precision parts are computed on as f32."""
    narrow = first.x.type
    if first.x.width >= 32 or name in ("re", "im"):
        return FORMULAS[name](first, *rest)

    def convert(value: Pair | Scalar, type: ir.Type) -> Pair | Scalar:
        if isinstance(value, Pair):
            return Pair(value.x.to(type), value.y.to(type))
        return value.to(type) if value.kind == "f" else value

    return convert(FORMULAS[name](*(convert(z, ir.F32) for z in (first, *rest))), narrow)
