"""Special functions. At their poles and at infinity, they give what eager's formulas give."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

from .... import ir
from ....analysis.indices import Linear
from ... import arrays as xp
from ...arrays import Array, Operand
from ...stablehlo.special import polynomial
from ..table import Call, rule
from .elementwise import copysign

_EULER = 0.5772156649015329


def _is_whole(x: Array) -> Array:
    return x == x.builder.apply("floor", x)


@rule("digamma")
def _digamma(call: Call, x: Array) -> Array:
    (x,) = call.operands(x)
    return xp.where(x == 0, -1 / x, call.arrays.apply("chlo.digamma", x))


def _zeta(s: Array, q: Array) -> Array:
    def is_negative(a: Array) -> Array:
        return (a < 0) & ~_is_whole(a)

    def step(state: Sequence[Array]) -> list[Array]:
        a, total = state
        return [xp.where(is_negative(a), a + 1, a), total + xp.where(is_negative(a), a**-s, 0)]

    # The op is only exact for a positive `q`, so the terms before that are summed here.
    s, q = s.builder.broadcast(s.astype(ir.F64), q.astype(ir.F64))
    start = [q, s.builder.zeros(q.shape, ir.F64)]
    rest, total = xp.while_loop(lambda state: is_negative(state[0]).any(), step, start)
    found = total + s.builder.apply("chlo.zeta", s, rest)
    found = xp.where(s == math.inf, xp.where(q == 1, 1, xp.where(q < 1, s, math.nan)), found)
    found = xp.where((q <= 0) & _is_whole(q), math.inf, xp.where(q == math.inf, math.nan, found))
    return xp.where(s == 1, math.inf, xp.where(s < 1, math.nan, found))


@rule("special_zeta")
def _special_zeta(call: Call, s: Operand, q: Operand) -> Array:
    return _zeta(*call.operands(s, q))


@rule("polygamma")
def _polygamma(call: Call, order: int, x: Array) -> Array:
    if order == 0:
        return _digamma(call, x)
    x, s = call.operands(x, order + 1)
    if order > 1:
        factorial = call.arrays.apply("chlo.lgamma", s).exp()
        return _zeta(s, x) * (factorial if order % 2 else -factorial)
    is_reflected, sine = x < 0.5, call.arrays.apply("sine", math.pi * x)
    z = xp.where(is_reflected, 1 - x, x)
    found = xp.where(z == math.inf, 0, call.arrays.apply("chlo.zeta", s, z))
    return xp.where(is_reflected, math.pi**2 / (sine * sine) - found, found)


@rule("special_erfcx")
def _erfcx(call: Call, x: Array) -> Array:
    """`exp(x * x) * erfc(x)`, from its asymptotic series where that product would overflow."""
    x = x.astype(ir.F64)
    terms = [math.prod(range(1, 2 * k, 2)) * (-0.5) ** k for k in range(9)]
    far = polynomial(1 / (x * x), terms) / (x * math.sqrt(math.pi))
    return xp.where(x > 25, far, (x * x).exp() * call.arrays.apply("chlo.erfc", x))


@rule("special_ndtri")
def _ndtri(call: Call, p: Array) -> Array:
    """`erfinv` loses the far tail, so a guess is refined by Newton's method on `log(ndtr(x))`."""
    p = p.astype(ir.F64)
    tail = xp.minimum(p, 1 - p)
    central, depth = math.sqrt(2) * call.arrays.apply("chlo.erf_inv", 2 * p - 1), -2 * tail.log()
    x = (depth - (math.tau * depth).log()).sqrt()
    for _ in range(3):
        scaled = _erfcx(call, x * math.sqrt(0.5)) * 0.5
        x += (scaled.log() + (depth - x * x) * 0.5) * scaled * math.sqrt(math.tau)
    return xp.where((tail > 0) & (tail < 1e-3), copysign(x, p - 0.5), central)


def _scaled_bessel_i0(x: Array) -> Array:
    z = abs(x.astype(ir.F64))
    near = polynomial(z * z * 0.25, [math.factorial(k) ** -2.0 for k in range(36)]) * (-z).exp()
    terms = [math.prod(range(1, 2 * k, 2)) ** 2 / (math.factorial(k) * 8**k) for k in range(24)]
    return xp.where(z <= 20, near, polynomial(1 / z, terms) / (math.tau * z).sqrt())


@rule("i0", "special_i0e", "special_i1", "special_i1e")
@rule("special_modified_bessel_i0", "special_modified_bessel_i1")
def _bessel_i(call: Call, x: Array) -> Array:
    (x,) = call.operands(x)
    scaled = _scaled_bessel_i0(x) if "i0" in call.name else call.arrays.apply("chlo.bessel_i1e", x)
    return scaled if call.name.endswith("e") else scaled.astype(x.element) * abs(x).exp()


def _bessel_series(x: Array, order: int, sign: int) -> tuple[Array, Array]:
    """J or, with a positive sign, I. And the part of Y or K that has no pole at 0."""
    digammas = list(accumulate((1 / k for k in range(1, 38)), initial=-_EULER))
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    weighted = [term * (digammas[k] + digammas[k + order]) / 2 for k, term in enumerate(terms)]
    first, second = (polynomial(x * x * (sign / 4), each) for each in (terms, weighted))
    if order:
        first, second = first * (x / 2), second * (x / 2)
    return first, (x / 2).log() * first - second


@rule("special_bessel_j0", "special_bessel_j1", "special_bessel_y0", "special_bessel_y1")
def _bessel(call: Call, x: Array) -> Array:
    """The power series up to 13, and Hankel's expansion beyond."""
    x, order = call.operands(x)[0].astype(ir.F64), int(call.name[-1])
    z, terms = abs(x), [1.0]
    for k in range(1, 26):
        terms.append(terms[-1] * (4 * order - (2 * k - 1) ** 2) / (8 * k))
    p, q = (polynomial(-1 / (z * z), terms[k::2]) * (2 / math.pi / z).sqrt() for k in (0, 1))
    phase = z - (2 * order + 1) * math.pi / 4
    cosine, sine = (call.arrays.apply(name, phase) for name in ("cosine", "sine"))
    near, regular = _bessel_series(z, order, -1)
    if call.name[-2] == "j":
        found = xp.where(z <= 13, near, p * cosine - q / z * sine)
        return xp.where(x < 0, -found, found) if order else found
    found = xp.where(z <= 13, (regular - order / z) * (2 / math.pi), p * sine + q / z * cosine)
    return xp.where(x == 0, -math.inf, xp.where(x < 0, math.nan, found))


@rule(*(f"special_{form}modified_bessel_k{n}" for form in ("", "scaled_") for n in (0, 1)))
def _bessel_k(call: Call, x: Array) -> Array:
    """The power series up to 2. Beyond, an integral of a Gaussian, by the trapezoidal rule."""
    x, order, step = call.operands(x)[0].astype(ir.F64), int(call.name[-1]), 0.3
    regular, far = _bessel_series(x, order, 1)[1], call.arrays.zeros(x.shape, ir.F64)
    for square in ((k * step) ** 2 for k in range(22)):
        term = (x + x + square).rsqrt() * (step * math.exp(-square) * (2 if square else 1))
        far += term * (1 + square / x) if order else term
    near = regular + 1 / x if order else -regular
    near, far = (near * x.exp(), far) if "scaled" in call.name else (near, far * (-x).exp())
    return xp.where(x == 0, math.inf, xp.where(x <= 2, near, far))


@rule("special_spherical_bessel_j0")
def _spherical_bessel_j0(call: Call, x: Array) -> Array:
    (x,) = call.operands(x)
    found = xp.where(x == 0, 1, call.arrays.apply("sine", x) / x)
    return xp.where(abs(x) == math.inf, 0, found)


# Of each family: the polynomial of degree 1, and that of degree k + 1 from those of k - 1 and k.
_Next = Callable[[Array, Array, Array, Array], Array]


def _chebyshev(x: Array, _: Array, before: Array, last: Array) -> Array:
    return (x + x) * last - before


_FAMILIES: dict[str, tuple[Callable[[Array], Array], _Next]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev),
    "chebyshev_polynomial_u": (lambda x: x + x, _chebyshev),
    "chebyshev_polynomial_v": (lambda x: x + x - 1, _chebyshev),
    "chebyshev_polynomial_w": (lambda x: x + x + 1, _chebyshev),
    "hermite_polynomial_h": (lambda x: x + x, lambda x, k, p, q: (x + x) * q - (k + k) * p),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * q - k * p),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda x, k, p, q: ((k + k + (1 - x)) * q - k * p) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda x, k, p, q: ((k + k + 1) * x * q - k * p) / (k + 1),
    ),
}


@rule(*(f"special_{name}" for name in _FAMILIES))
@rule(*(f"special_shifted_{name}" for name in _FAMILIES if "chebyshev" in name))
def _orthogonal_polynomial(call: Call, at: Operand, degree: Operand) -> Array:
    first, following = _FAMILIES[call.name.removeprefix("special_").removeprefix("shifted_")]
    x, n = call.arrays.broadcast(*call.operands(at, degree))
    x = x + x - 1 if "shifted" in call.name else x
    n = xp.where(abs(n) < 2.0**63, n, -1).astype(ir.I64)
    if "hermite" not in call.name:  # Eager then returns a variable that it has not set.
        call.arrays.require(((x == x) | (n < 2)).all(), "is not defined for NaN")

    def step(k: Linear, pair: Sequence[Array]) -> list[Array]:
        found = following(x, call.array(k, x.element), *pair)
        return [pair[1], xp.where(n > k, found, pair[1])]

    start = [call.arrays.full(x.shape, 1, x.element), first(x)]
    found = xp.fori(1, n.max().as_size(), step, start)[1]
    return xp.where(n > 0, found, (n == 0).astype(x.element))


@rule("igamma", "igammac")
def _incomplete_gamma(call: Call, a: Array, x: Array) -> Array:
    """The lower one's series where `x < a + 1`, and else the upper one's continued fraction."""
    a, x = call.arrays.broadcast(*(each.astype(ir.F64) for each in call.operands(a, x)))
    is_lower, is_plain = x < a + 1, (a > 0) & (x > 0) & (a + x < math.inf)

    def step(state: Sequence[Array]) -> list[Array]:
        k, total, term, c, d, goes_on = state
        numerator, denominator = k * (a - k), x + 1 - a + 2 * k
        term, c, d = (
            term * x / (a + k),
            denominator + numerator / c,
            1 / (denominator + numerator * d),
        )
        new = xp.where(goes_on, xp.where(is_lower, total + term, total * c * d), total)
        return [k + 1, new, term, c, d, goes_on & (abs(new - total) > 1e-15 * abs(new))]

    first, unbounded = (
        1 / xp.where(is_lower, a, x + 1 - a),
        call.arrays.full(x.shape, 1e300, ir.F64),
    )
    start = [call.arrays.array(1, ir.F64), first, first, unbounded, first, is_plain]
    total = xp.while_loop(lambda state: state[-1].any(), step, start)[1]
    found = total * (a * x.log() - x - call.arrays.apply("chlo.lgamma", a)).exp()
    is_all, is_none = (a == 0) | (x == math.inf), (x == 0) | (a == math.inf)
    is_undefined = (is_all == is_none) | (a < 0) | (x < 0) | ((a == 0) & (x != x))
    limit = xp.where(is_undefined, math.nan, is_all.astype(ir.F64))
    found, is_lower = xp.where(is_plain, found, limit), is_lower | ~is_plain
    return xp.where(is_lower == (call.name == "igamma"), found, 1 - found)
