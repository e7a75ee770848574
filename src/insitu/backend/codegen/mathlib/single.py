"""The functions that are evaluated in f32 throughout.

Each polynomial minimizes the largest relative error of the final result, given beside it.
"""

from __future__ import annotations

import math

from .terms import Term, fma, polynomial

# Adding this rounds a small number to an integer, which then stands in the low bits of the sum.
ROUNDER = 1.5 * 2**23
_BIAS = 127
_MANTISSA_BITS = 23
_EXPONENT_MASK = 0xFF << _MANTISSA_BITS

_LN2 = math.log(2)
_LOG2_E = 1 / _LN2


def _split(value: float) -> tuple[float, float]:
    """Two parts, the first so short that its product with an exponent is exact."""
    high = round(value * 2**15) / 2**15
    return high, value - high


# Exponentials.

# e^r for |r| <= ln(2)/2: 9.2e-8.
_EXP = (1.0, 0.9999997, 0.4999915, 0.16667649, 0.041897852, 0.00828959)
# 2^r for |r| <= 1/2: 9.4e-8.
_EXP2 = (1.0, 0.693147, 0.24022247, 0.05550711, 0.009671292, 0.0013269535)
# (e^r - 1 - r) / r^2 for |r| <= ln(2)/2: 1.4e-8.
_EXPM1 = (0.49999997, 0.16666546, 0.04166744, 0.008366256, 0.0013870323)


def _reduce_by_ln2(x: Term, bias: int) -> tuple[Term, Term, Term]:
    """For x = n ln(2) + r: an integer with n + bias in its low bits, n, and r."""
    rounded = fma(x, _LOG2_E, ROUNDER + bias)
    n = rounded - (ROUNDER + bias)
    high, low = _split(_LN2)
    return rounded.bitcast(), n, fma(n, -low, fma(n, -high, x))


def _scale(value: Term, exponent: Term, n: Term) -> Term:
    """value * 2^n, from n + 2 * bias. Two factors reach the subnormals and infinity."""
    if value.can_scale:
        return value.scaled(n)
    half = (exponent << (_MANTISSA_BITS - 1)) & _EXPONENT_MASK
    rest = (exponent << _MANTISSA_BITS) - half
    return value * half.bitcast() * rest.bitcast()


def exp(x: Term) -> Term:
    exponent, n, r = _reduce_by_ln2(x.clamp(-170.0, 89.0), 2 * _BIAS)
    return _scale(polynomial(r, _EXP), exponent, n)


def exp2(x: Term) -> Term:
    x = x.clamp(-250.0, 128.0)
    rounded = x + (ROUNDER + 2 * _BIAS)
    n = rounded - (ROUNDER + 2 * _BIAS)
    return _scale(polynomial(x - n, _EXP2), rounded.bitcast(), n)


def expm1(x: Term) -> Term:
    # Half of the result comes first, since 2^n itself may overflow.
    exponent, _, r = _reduce_by_ln2(x.clamp(-20.0, 89.0), _BIAS - 1)
    scale = (exponent << _MANTISSA_BITS).bitcast()
    half = fma(scale, fma(r * r, polynomial(r, _EXPM1), r), scale - 0.5)
    return (half + half).where(abs(x) < 2.0**-25, x)


# Sigmoids.

# tanh(r) / r in r^2, for |r| <= ln(2)/4: 5.6e-8.
_TANH = (1.0, -0.33331272, 0.13110611)
# y / x - 1 in x^2, where erf(x) = y - 4/27 y^3, for |x| <= 3.93: 4.1e-8.
_ERF = (
    0.12837912,
    -0.16328153,
    0.020436415,
    -0.0019266227,
    0.00013831354,
    -7.5527237e-06,
    3.0113196e-07,
    -7.798103e-09,
    9.666856e-11,
)
# Where the approximation is exactly 1, fused or not.
_ERF_LIMIT = 3.87


def tanh(x: Term) -> Term:
    """The addition theorem for x = n ln(2)/2 + r, as tanh(n ln(2)/2) = (2^n - 1) / (2^n + 1)."""
    x = x.clamp(-10.0, 10.0)
    rounded = fma(x, 2 * _LOG2_E, ROUNDER + _BIAS)
    # One step is enough: the error grows with n, but the curve flattens faster.
    r = fma(rounded - (ROUNDER + _BIAS), -_LN2 / 2, x)
    t = r * polynomial(r * r, _TANH)
    power = (rounded.bitcast() << _MANTISSA_BITS).bitcast()
    # Negated like this, the difference is -0 for n = 0, and so keeps the sign of a zero.
    below, above = -(1.0 - power), power + 1.0
    return fma(above, t, below) / fma(below, t, above)


def erf(x: Term) -> Term:
    """A cubic that is flat at 1 hides the polynomial's error just where that is large."""
    x = x.clamp(-_ERF_LIMIT, _ERF_LIMIT)
    y = fma(x, polynomial(x * x, _ERF), x)
    return y * fma(y * y, -4 / 27, 1.0)


# Logarithms.

# (ln(1 + f) - f) / f^2 for sqrt(1/2) <= 1 + f <= sqrt(2): 3.1e-8.
_LOG = (
    -0.4999999,
    0.33333948,
    -0.25001785,
    0.19962156,
    -0.16570048,
    0.1491682,
    -0.14309664,
    0.087400086,
)
# The width of the mantissa, the least normal number, and the bits of sqrt(1/2).
_FORMATS = {"float": (23, 2.0**-126, 0x3F3504F3), "double": (52, 2.0**-1022, 0x3FE6A09E667F3BCD)}
_FOUR_BITS = 0x40800000


def _exponent_bits(x: Term) -> Term:
    """n in the exponent's place, for the n that brings x / 2^n between sqrt(1/2) and sqrt(2)."""
    mantissa_bits, _, sqrt_half = _FORMATS[x.reg.element]
    return (x.bitcast() - sqrt_half) & (-1 << mantissa_bits)


def decompose(x: Term) -> tuple[Term, Term]:
    """n and f, for a positive and finite x = 2^n (1 + f). It takes f64 too."""
    mantissa_bits, least_normal, _ = _FORMATS[x.reg.element]
    is_subnormal = x < least_normal
    normal = x.where(is_subnormal, x * 2.0**mantissa_bits)
    shift = _exponent_bits(normal)
    n = (shift >> mantissa_bits).convert("trunc", "i32").convert("sitofp", x.reg.element)
    correction = x.like(0.0).where(is_subnormal, mantissa_bits)
    return n - correction, (normal.bitcast() - shift).bitcast() - 1.0


def with_log_limits(result: Term, x: Term) -> Term:
    """Put in the logarithm of each x that is not positive and finite."""
    result = x.where(x < math.inf, result)
    return result.where(x < 0.0, math.nan).where(x.equals(0.0), -math.inf)


def _log1p_near_zero(f: Term) -> Term:
    return fma(f * f, polynomial(f, _LOG), f)


def log(x: Term) -> Term:
    n, f = decompose(x)
    return with_log_limits(fma(n, _LN2, _log1p_near_zero(f)), x)


def log2(x: Term) -> Term:
    n, f = decompose(x)
    return with_log_limits(fma(_log1p_near_zero(f), _LOG2_E, n), x)


def log10(x: Term) -> Term:
    """The split constant makes the logarithm of a power of ten exact."""
    n, f = decompose(x)
    high, low = _split(math.log10(2))
    small = fma(_log1p_near_zero(f), math.log10(math.e), n * low)
    return with_log_limits(fma(n, high, small), x)


def log1p(x: Term) -> Term:
    """The rounded sum only chooses n; f = x / 2^n - (1 - 1 / 2^n) loses nothing of x."""
    total = x + 1.0
    shift = _exponent_bits(total)
    # 4 / 2^n is a normal number for every n.
    rest = fma((_FOUR_BITS - shift).bitcast(), -0.25, 1.0)
    f = (x.bitcast() - shift).bitcast() - rest
    n = (shift >> _MANTISSA_BITS).convert("sitofp", "float")
    result = fma(n, _LN2, _log1p_near_zero(f))
    return with_log_limits(result.where(x.equals(0.0), x), total)
