"""Ops on each element by itself: arithmetic, logic and casts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from .... import ir
from ....dialects.stablehlo.elementwise import kind_of
from ... import arrays as xp
from ...arrays import Array, Operand
from ...arrays.folding import Known
from ..elements import CODES
from ..site import Site, rule

_MOST_MULTIPLIED = 4  # A power up to this is a product.


def _named(name: str) -> Callable[..., Array]:
    def apply(site: Site, *operands: Array) -> Array:
        x, builder = operands[0], site.builder
        if len(operands) == 1 and not isinstance(x, Known) and x.value in builder.unrounded:
            return builder.apply(name, builder.unrounded[x.value]).astype(x.element)
        return builder.apply(name, *operands)

    return apply


def _computed(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda _, *operands: function(*operands)


def _rounding(name: str) -> Callable[..., Array]:
    return lambda site, x: site.builder.apply(name, x) if kind_of(x.element) == "f" else x


def _folded(name: str) -> Callable[..., Array]:
    return lambda site, *xs: reduce(lambda a, b: site.builder.apply(name, a, b), xs)


for _op, _name in {
    **{
        op: f"chlo.{op.lower()}"
        for op in ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh"]
    },
    **{op: op.lower() for op in ["Add", "And", "Log", "Not", "Or", "Sqrt", "Tan", "Tanh", "Xor"]},
    **{f"Bitwise{op}": op.lower() for op in ("And", "Not", "Or", "Xor")},
    "Cos": "cosine",
    "Exp": "exponential",
    "Expm1": "exponential_minus_one",
    "Log1p": "log_plus_one",
    "Mul": "multiply",
    "Neg": "negate",
    "Sigmoid": "logistic",
    "Sin": "sine",
    "Sub": "subtract",
}.items():
    rule(_op)(_named(_name))
for _op, _name in {"Ceil": "ceil", "Floor": "floor", "Round": "round_nearest_even"}.items():
    rule(_op)(_rounding(_name))
for _op, _name in {"Max": "maximum", "Min": "minimum", "Sum": "add"}.items():
    rule(_op)(_folded(_name))
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Abs": abs,
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": lambda x: x != x,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Reciprocal": lambda x: 1 / x,
    "Sign": lambda x: xp.minimum(x, 1) if kind_of(x.element) == "u" else x.sign(),
    "Where": xp.where,
}
for _op, _function in _FUNCTIONS.items():
    rule(_op)(_computed(_function))


@rule("Mean")
def _mean(_: Site, *xs: Array) -> Array:
    return (reduce(operator.add, map(Array.widened, xs)) / len(xs)).astype(xs[0].element)


@rule("Div")
def _divide(site: Site, a: Array, b: Array) -> Array:
    return site.builder.apply("divide", a, site.builder.require_divisor(b))


@rule("Mod")
def _modulo(site: Site, a: Array, b: Array, *, fmod: int = 0) -> Array:
    site.builder.require_divisor(b)
    if fmod:
        return site.builder.apply("remainder", a, b)
    rest = a % b
    if kind_of(a.element) != "f":
        return rest
    return xp.where(rest == 0, b.sign() * 0.0, rest)  # A zero too has the sign of the divisor.


@rule("Pow")
def _power(site: Site, x: Array, y: Array) -> Array:
    known = site.known(y) if y.size == 1 and y.ndim <= x.ndim else None
    if known is not None and (count := known.item()) in range(1, _MOST_MULTIPLIED + 1):
        return reduce(operator.mul, [x.widened()] * int(count)).astype(x.element)
    if kind_of(x.element) == "f":
        wide = x.astype(ir.F64) if y.element is ir.F64 else x.widened()
        return (wide ** y.astype(wide.element)).astype(x.element)
    element = (
        ir.F64 if kind_of(y.element) == "f" else x.element if y.element is x.element else ir.I64
    )
    return (x.astype(element) ** y.astype(element)).astype(x.element)


@rule("Erf")
def _erf(site: Site, x: Array) -> Array:
    real = x if kind_of(x.element) == "f" else x.astype(ir.F64)
    return site.builder.apply("chlo.erf", real).astype(x.element)


@rule("BitShift")
def _shift(site: Site, x: Array, y: Array, *, direction: str) -> Array:
    site.one_of(direction, "direction", "LEFT", "RIGHT")
    return x << y if direction == "LEFT" else x >> y


@rule("IsInf")
def _is_inf(_: Site, x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


@rule("Clip")
def _clip(site: Site, x: Array, min: Operand | None = None, max: Operand | None = None) -> Array:
    if site.version < 11:  # The defaults of its attributes are finite.
        largest = float(np.finfo(np.float32).max)
        min, max = -largest if min is None else min, largest if max is None else max
    for name, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            x = site.builder.apply(
                name, x, bound.reshape([]) if isinstance(bound, Array) else bound
            )
    return x


# Casts. `saturate` and `round_mode` bear only on 8-bit floats, which no cast may give.


@rule("Cast")
def _cast(site: Site, x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return x.astype(site.element(to))


@rule("CastLike")
def _cast_like(
    site: Site, x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up"
) -> Array:
    return x.astype(site.element(CODES[like.element]))


@rule("BitCast")
def _bit_cast(site: Site, x: Array, *, to: int) -> Array:
    element, byte = site.element(to), ir.IntegerType(8)
    x = x.astype(byte) if x.element is ir.I1 else x
    held = byte if element is ir.I1 else element
    site.require(ir.bit_width(held) == ir.bit_width(x.element), "needs types of one width")
    return x.view(held).astype(element)
