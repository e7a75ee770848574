"""Special functions without branches. Other than `inverse_erf`, they take and give f64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from ..arrays import Array
from .scalars import Scalar

_Number = TypeVar("_Number", Scalar, Array)

# B(2), B(4), ...
_BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510),
    *(43867 / 798, -174611 / 330),
)
# From here on, the asymptotic series in those numbers are exact to f64.
_LARGE = 10

# The polynomials of M. Giles's single-precision erfinv, lowest power first.
_ERF_CENTRE = (
    *(1.50140941, 0.246640727, -4.17768164e-3, -1.25372503e-3, 2.1858087e-4),
    *(-4.39150654e-6, -3.5233877e-6, 3.43273939e-7, 2.81022636e-8),
)
_ERF_TAIL = (
    *(2.83297682, 1.00167406, 9.43887047e-3, -7.6224613e-3, 5.73950773e-3),
    *(-3.67342844e-3, 1.34934322e-3, 1.00950558e-4, -2.00214257e-4),
)


_log, _exp, _sqrt = (partial(Scalar.op, name=f"math.{name}") for name in ("log", "exp", "sqrt"))


def _is_whole(x: Scalar) -> Scalar:
    return x.equals(x.op("math.floor"))


def polynomial(x: _Number, coefficients: Sequence[float]) -> _Number:
    """The lowest power comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def inverse_erf(x: Scalar) -> Scalar:
    size = abs(x)
    # In f32, the roundings are XLA's, so that normal random numbers agree with it.
    w = -(-x * x).op("math.log1p") if x.width == 32 else -_log((1 - size) * (1 + size))
    factor = (w < 5).select(polynomial(w - 2.5, _ERF_CENTRE), polynomial(_sqrt(w) - 3, _ERF_TAIL))
    root = factor * size
    if x.width == 64:
        # Beyond the range of f32, erfc(y) is close to exp(-y * y) / (y * sqrt(pi)).
        depth = -_log(1 - size)
        root = (w < 16).select(root, _sqrt(depth - 0.5 * _log(math.pi * depth)))
        for _ in range(2):  # Halley's method.
            central, far = root.op("math.erf") - size, (1 - size) - root.op("math.erfc")
            step = (size < 0.5).select(central, far) * _exp(root * root) * (math.pi**0.5 / 2)
            root -= step / (1 + root * step)
    return size.equals(1).select(math.inf, root).op("math.copysign", x)


def _half_turns(x: Scalar) -> Scalar:
    """Pi times the distance from the nearest integer, which is exact to take."""
    return math.pi * (x - x.op("math.roundeven"))


def log_gamma(x: Scalar) -> Scalar:
    is_reflected = x < 0
    z = abs(x)
    rising, is_small = math.prod((z + n for n in range(1, _LARGE)), start=z), z < _LARGE
    y = is_small.select(z + _LARGE, z)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (y - 0.5) * (_log(y) - 1) + (
        polynomial(1 / (y * y), terms) / y + 0.5 * (math.log(math.tau) - 1)
    )
    positive = (z.equals(1) | z.equals(2)).select(0, stirling - _log(is_small.select(rising, 1)))
    reflected = math.log(math.pi) - _log(abs(_half_turns(x).op("math.sin"))) - _log(z) - positive
    return z.equals(math.inf).select(math.inf, is_reflected.select(reflected, positive))


def digamma(x: Scalar) -> Scalar:
    is_reflected = x <= 0
    z = is_reflected.select(1 - x, x)
    y, skipped = z + _LARGE, sum((1 / (z + n) for n in range(1, _LARGE)), start=1 / z)
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    positive = _log(y) - 0.5 / y - polynomial(1 / (y * y), terms) - skipped
    reflected = _is_whole(x).select(math.nan, positive - math.pi / _half_turns(x).op("math.tan"))
    return is_reflected.select(reflected, positive)


def hurwitz_zeta(s: Scalar, q: Scalar) -> Scalar:
    """The first terms of the sum, and the Euler-Maclaurin formula for the others."""
    *first, last = ((q + n).op("math.powf", -s) for n in range(_LARGE + 1))
    a = q + _LARGE
    rest, factor, inverse_square = a / (s - 1) + 0.5, s / a, 1 / (a * a)
    for k, b in enumerate(_BERNOULLI, 1):
        rest += factor * (b / math.factorial(2 * k))
        factor *= (s + (2 * k - 1)) * (s + 2 * k) * inverse_square
    total = sum(reversed(first), start=last.equals(0).select(0, last * rest))
    at_pole = _is_whole(s * 0.5).select(s.like(math.inf), math.nan)
    total = (q <= 0).select(
        _is_whole(q).select(at_pole, _is_whole(s).select(total, math.nan)), total
    )
    return s.equals(1).select(math.inf, (s < 1).select(math.nan, total))


def polygamma(n: Scalar, x: Scalar) -> Scalar:
    size = _exp(log_gamma(n + 1)) * hurwitz_zeta(n + 1, x)
    found = n.equals(0).select(digamma(x), _is_whole(n * 0.5).select(-size, size))
    return (_is_whole(n) & (n >= 0)).select(found, math.nan)


def scaled_bessel_i1(x: Scalar) -> Scalar:
    """`exp(-|x|) * I1(x)`, from its power series up to 20, and its asymptotic series beyond."""
    z = abs(x)
    series = [1 / (math.factorial(k) * math.factorial(k + 1)) for k in range(36)]
    asymptotic = [1.0]
    for k in range(1, 24):
        asymptotic.append(asymptotic[-1] * ((2 * k - 1) ** 2 - 4) / (8 * k))
    near = polynomial(z * z * 0.25, series) * (z * 0.5) * _exp(-z)
    far = polynomial(1 / z, asymptotic) / _sqrt(math.tau * z)
    return (z <= 20).select(near, far).op("math.copysign", x)
