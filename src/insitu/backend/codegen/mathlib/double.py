"""The f32 functions whose intermediate results need the precision of f64.

Each polynomial minimizes the largest relative error of the final result, given beside it.
"""

from __future__ import annotations

import math

from ..soft_float import round_to_even
from .single import decompose, with_log_limits
from .terms import Term, fma, intrinsic, polynomial


def _widen(x: Term) -> Term:
    return x.convert("fpext", "double")


def _narrow(x: Term) -> Term:
    return x.convert("fptrunc", "float")


def _nearest(x: Term) -> Term:
    return Term(x.fn, round_to_even(x.fn, x.reg))


# Powers.

# 2^r for |r| <= 1/2: 4.7e-11.
_EXP2 = (
    1.0,
    0.6931471807045325,
    0.24022651066562073,
    0.055504103659882585,
    0.009618038131950005,
    0.0013333935058149635,
    0.0001546675634687816,
    1.5196155900533705e-05,
)
# log2((1 + s) / (1 - s)) / s in s^2, for |s| <= 0.1716: 4.3e-12.
_LOG2 = (
    2.8853900817901414,
    0.9617966732663931,
    0.5770835987973822,
    0.4116719242289794,
    0.3407442615626161,
)
# e^(x^2) erfc(x) / t in t = 1 / (x + 3), for 0 <= x <= 10.2: 2.2e-9.
_ERFC = (
    0.5641093401301962,
    1.698050879760601,
    4.6316115924685795,
    15.519834094119032,
    -0.0900748034975887,
    292.07830004651,
    -957.4344690698906,
    3498.3912101050164,
    -5729.476768273854,
    3278.6162566930925,
)
# Adding this leaves the biased exponent of the nearest power of two in the low bits.
_ROUNDER = 1.5 * 2**52 + 1023


def _exp2(x: Term) -> Term:
    """For a result that will be narrowed, so that the range is clamped well beyond f32's."""
    x = x.clamp(-200.0, 200.0)
    rounded = x + _ROUNDER
    return polynomial(x - (rounded - _ROUNDER), _EXP2) * (rounded.bitcast() << 52).bitcast()


def _log2(size: Term) -> Term:
    n, f = decompose(size)
    s = _widen(f) / (_widen(f) + 2.0)
    return fma(s, polynomial(s * s, _LOG2), _widen(with_log_limits(n, size)))


def cbrt(x: Term) -> Term:
    return intrinsic("copysign", _narrow(_exp2(_log2(abs(x)) * (1 / 3))), x)


def cosh(x: Term) -> Term:
    growth = _exp2(_widen(x) * math.log2(math.e))
    return _narrow((growth + 1.0 / growth) * 0.5)


def sinh(x: Term) -> Term:
    """Near zero the difference cancels, and two terms of the series are enough."""
    growth = _exp2(_widen(x) * math.log2(math.e))
    far = _narrow((growth - 1.0 / growth) * 0.5)
    return far.where(abs(x) < 2.0**-6, fma(x * x, x * (1 / 6), x))


def powf(x: Term, y: Term) -> Term:
    size = abs(x)
    result = _narrow(_exp2(_widen(y) * _log2(size)))
    is_integer = _nearest(y).equals(y)
    is_odd = is_integer & ~_nearest(y * 0.5).equals(y * 0.5)
    result = result.where(is_odd, intrinsic("copysign", result, x))
    result = result.where((x < 0.0) & (x > -math.inf) & ~is_integer, math.nan)
    is_one = y.equals(0.0) | x.equals(1.0) | (size.equals(1.0) & abs(y).equals(math.inf))
    return result.where(is_one, 1.0)


def erfc(x: Term) -> Term:
    size = _widen(abs(x))
    t = 1.0 / (size + 3.0)
    tail = _narrow(_exp2(size * size * -math.log2(math.e)) * (t * polynomial(t, _ERFC)))
    return tail.where(x < 0.0, 2.0 - tail)


# Sine and cosine.

# sin(2 pi v) / v in v^2, for |v| <= 1/4: 5.4e-9.
_SINE = (
    6.283185273422053,
    -41.34167724314342,
    81.60220959776746,
    -76.57436829607349,
    39.70537436535421,
)
# 2^196 / (2 pi). An f32 times 28 of these bits is exact in f64.
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107
_PRECISION, _PIECE = 196, 28
_EXACT_PIECES = 5


def _turns(x: Term) -> Term:
    """x / (2 pi) less its whole turns, which are dropped piece by piece and so never round."""
    wide, bits = _widen(x), _TURNS_PER_RADIAN
    turns = wide.like(-0.0)
    for piece in range(1, _EXACT_PIECES + 1):
        leading, bits = divmod(bits, 1 << (_PRECISION - piece * _PIECE))
        turns = fma(wide, math.ldexp(leading, -piece * _PIECE), turns)
        turns -= _nearest(turns)
    return fma(wide, math.ldexp(bits, -_PRECISION), turns)


def _sine_of_turns(turns: Term) -> Term:
    return _narrow(turns * polynomial(turns * turns, _SINE))


def _sine(x: Term, turns: Term) -> Term:
    mirrored = intrinsic("copysign", 0.5, turns) - turns
    return _sine_of_turns(turns.where(abs(turns) > 0.25, mirrored)).where(x.equals(0.0), x)


def sin(x: Term) -> Term:
    return _sine(x, _turns(x))


def tan(x: Term) -> Term:
    turns = _turns(x)
    return _sine(x, turns) / _sine_of_turns(0.25 - abs(turns))


def cos(x: Term) -> Term:
    return _sine_of_turns(0.25 - abs(_turns(x)))
