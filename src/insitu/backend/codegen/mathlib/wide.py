"""The functions on f64. Their polynomials are Taylor's, cut off below the last bit."""

from __future__ import annotations

import math

from .single import decompose, with_log_limits
from .terms import Term, fma, intrinsic, polynomial

_ROUNDER = 1.5 * 2**52
_BIAS = 1023
_MANTISSA_BITS = 52
_EXPONENT_MASK = 0x7FF << _MANTISSA_BITS

# The first part has 32 bits, so that its product with an exponent is exact.
_LN2_HIGH = round(math.log(2) * 2**32) / 2**32
_LN2_LOW = float.fromhex("-0x1.718432a1b0e26p-35")
# (e^r - 1 - r) / r^2 for |r| <= ln(2)/2.
_EXPM1 = [1 / math.factorial(n) for n in range(2, 14)]
# (2 atanh(s) - 2 s) / s^3 in s^2, for |s| <= 0.1716.
_ATANH = [2 / n for n in range(3, 23, 2)]


def _reduce_by_ln2(x: Term, bias: int) -> tuple[Term, Term, Term]:
    """For x = n ln(2) + r: an integer with n + bias in its low bits, n, and e^r - 1."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER + bias)
    n = rounded - (_ROUNDER + bias)
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    square = r * r
    # Two chains of half the length overlap.
    series = fma(polynomial(square, _EXPM1[1::2]), r, polynomial(square, _EXPM1[::2]))
    return rounded.bitcast(), n, fma(square, series, r)


def exp(x: Term) -> Term:
    exponent, n, growth = _reduce_by_ln2(x.clamp(-800.0, 710.0), 2 * _BIAS)
    if x.can_scale:
        return (growth + 1.0).scaled(n)
    half = (exponent << (_MANTISSA_BITS - 1)) & _EXPONENT_MASK
    return (growth + 1.0) * half.bitcast() * ((exponent << _MANTISSA_BITS) - half).bitcast()


def tanh(x: Term) -> Term:
    exponent, _, growth = _reduce_by_ln2((abs(x) * -2.0).clamp(-80.0, 0.0), _BIAS)
    scale = (exponent << _MANTISSA_BITS).bitcast()
    expm1 = fma(scale, growth, scale - 1.0)
    return intrinsic("copysign", expm1 / (expm1 + 2.0), x)


def log(x: Term) -> Term:
    """For x = 2^n (1 + f) and s = f / (2 + f), ln(1 + f) = 2 atanh(s), and 2 s = f - s f."""
    n, f = decompose(x)
    s = f / (f + 2.0)
    small = fma(s, fma(s * s, polynomial(s * s, _ATANH), -f), n * _LN2_LOW) + f
    return with_log_limits(fma(n, _LN2_HIGH, small), x)
