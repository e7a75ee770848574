"""The f32 sine and cosine, and the inverse functions.

Each polynomial minimizes the largest relative error of the final result, given beside it.
"""

from __future__ import annotations

import math
from fractions import Fraction

from . import double
from .single import ROUNDER
from .terms import Term, fma, intrinsic, polynomial

# sin(r) / r in r^2, for |r| <= pi/2: 6.3e-9.
_SINE = (1.0, -0.1666666, 0.008333068, -0.00019809666, 2.6057837e-06)
# (atan(a) - a) / a^3 in a^2, for |a| <= 1: 1.7e-8.
_ATAN = (
    -0.33333153,
    0.19993769,
    -0.14211024,
    0.10665892,
    -0.07551989,
    0.04320933,
    -0.01636643,
    0.0029203282,
)
# (asin(a) - a) / a^3 in a^2, for |a| <= 1/2: 4.9e-9.
_ASIN = (0.16666752, 0.074953094, 0.045469157, 0.024184704, 0.04215849)

# Up to this angle, twice the number of half turns has 12 bits. Larger ones are reduced in f64.
_LARGEST_ANGLE = 6400.0
_PI = Fraction("3.14159265358979323846264338327950288")


def _pieces_of_pi() -> list[float]:
    """Three of 12 bits, whose products with a number of half turns are exact, and the rest."""
    pieces, rest = [], _PI
    for _ in range(3):
        unit = Fraction(2) ** (math.frexp(rest)[1] - 12)
        pieces.append(rest // unit * unit)
        rest -= pieces[-1]
    return [float(piece) for piece in (*pieces, rest)]


def _sine_beyond(x: Term, half_turns: Term, flips: Term) -> Term:
    """sin(x - half_turns * pi), negated where the lowest bit of `flips` is set."""
    for piece in _pieces_of_pi():
        x = fma(half_turns, -piece, x)
    r = (x.bitcast() ^ (flips.bitcast() << 31)).bitcast()
    return (r * polynomial(r * r, _SINE)).clamp(-1.0, 1.0)


def sin(x: Term) -> Term:
    rounded = fma(x, 1 / math.pi, ROUNDER)
    near = _sine_beyond(x, rounded - ROUNDER, rounded)
    return near.where_seldom(abs(x) > _LARGEST_ANGLE, lambda: double.sin(x))


def cos(x: Term) -> Term:
    rounded = fma(x, 1 / math.pi, 0.5) + ROUNDER
    near = _sine_beyond(x, rounded - ROUNDER - 0.5, rounded)
    return near.where_seldom(abs(x) > _LARGEST_ANGLE, lambda: double.cos(x))


def _odd(a: Term, square: Term, coefficients: tuple[float, ...]) -> Term:
    return fma(a * square, polynomial(square, coefficients), a)


def atan(x: Term) -> Term:
    size = abs(x)
    a = size.where(size > 1.0, 1.0 / size)
    angle = _odd(a, a * a, _ATAN)
    return intrinsic("copysign", angle.where(size > 1.0, math.pi / 2 - angle), x)


def atan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    a = rise.where(is_steep, run) / run.where(is_steep, rise)
    # Two zeros or two infinities have no quotient.
    a = a.where(rise.equals(run), a.like(1.0).where(rise.equals(0.0), 0.0))
    angle = _odd(a, a * a, _ATAN)
    angle = angle.where(is_steep, math.pi / 2 - angle)
    angle = angle.where(intrinsic("copysign", 1.0, x) < 0.0, math.pi - angle)
    return intrinsic("copysign", angle, y)


def _small_arc(x: Term) -> tuple[Term, Term]:
    """Whether |x| > 1/2; there half of acos(|x|), and elsewhere asin(|x|)."""
    size = abs(x)
    is_large = size > 0.5
    square = (x * x).where(is_large, fma(size, -0.5, 0.5))
    return is_large, _odd(size.where(is_large, intrinsic("sqrt", square)), square, _ASIN)


def asin(x: Term) -> Term:
    is_large, arc = _small_arc(x)
    return intrinsic("copysign", arc.where(is_large, fma(arc, -2.0, math.pi / 2)), x)


def acos(x: Term) -> Term:
    is_large, arc = _small_arc(x)
    far = (arc + arc).where(x < 0.0, fma(arc, -2.0, math.pi))
    return (math.pi / 2 - intrinsic("copysign", arc, x)).where(is_large, far)
