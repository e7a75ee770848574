"""Elementwise operators, and reductions along one axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from ... import ir
from ...ir import FloatAttr, IntegerAttr
from .. import arrays as xp
from ..arrays import Array
from ..arrays.folding import Known
from ..layers import fixed_point
from .conversion import Site, is_zero, rule
from .types import is_float, is_integer, rounded_to

_ON_FLOATS = {
    **{name: name for name in ("ceil", "floor", "log", "rsqrt", "tanh")},
    "cos": "cosine",
    "erf": "chlo.erf",
    "exp": "exponential",
    "pow": "power",
    "sigmoid": "logistic",
    "sin": "sine",
}
_ON_INTEGERS = {
    **{f"bitwise_{name}": name for name in ("and", "not", "or", "xor")},
    "clz": "count_leading_zeros",
    "intdiv": "divide",
    "logical_left_shift": "shift_left",
    "logical_right_shift": "shift_right_logical",
}
_OPERATORS: dict[str, Callable[..., Array]] = {
    "abs": abs,
    "add": operator.add,
    "equal": operator.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "identity": lambda x: x,
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "sub": operator.sub,
}
_REDUCTIONS = {
    "reduce_all": "and",
    "reduce_any": "or",
    "reduce_product": "multiply",
    "reduce_sum": "add",
}


@rule(*_ON_FLOATS, *_ON_INTEGERS)
def _function(site: Site, *operands: Array) -> Array:
    site.require_kind("floats" if site.name in _ON_FLOATS else "integers", *operands)
    site.require_alike(*operands)
    return site.builder.apply(_ON_FLOATS.get(site.name) or _ON_INTEGERS[site.name], *operands)


@rule(*_OPERATORS)
def _operator(site: Site, *operands: Array) -> Array:
    site.require_alike(*operands)
    is_arithmetic = site.name in ("add", "sub")
    site.require(not is_arithmetic or operands[0].element is not ir.I1, "takes numbers, not 'i1'")
    return _OPERATORS[site.name](*operands)


@rule("reciprocal")
def _reciprocal(site: Site, x: Array) -> Array:
    site.require_kind("floats", x)
    return 1 / x


@rule("select")
def _select(site: Site, condition: Array, chosen: Array, otherwise: Array) -> Array:
    site.require_alike(chosen, otherwise)
    return xp.where(condition, chosen, otherwise)


@rule("arithmetic_right_shift")
def _shift(site: Site, x: Array, amount: Array, *, round: bool) -> Array:
    site.require_kind("integers", x)
    site.require_alike(x, amount)
    found = site.builder.apply("shift_right_arithmetic", x, amount)
    return found + xp.where(amount > 0, (x >> amount - 1) & 1, 0) if round else found


@rule("negate")
def _negate(site: Site, x: Array, input_zero: Array, output_zero: Array) -> Array:
    site.require_alike(x, input_zero, output_zero)
    if is_float(x):
        return -x
    site.require_kind("integers", x)
    wide = ir.I32 if ir.bit_width(x.element) < 32 else ir.I64
    offset = input_zero.reshape([]).astype(wide) + output_zero.reshape([]).astype(wide)
    return fixed_point.clamp(offset - x.astype(wide), *xp.value_range(x.element)).astype(x.element)


@rule("mul")
def _mul(site: Site, x: Array, y: Array, shift: Array) -> Array:
    site.require_alike(x, y)
    site.require_kind("integers", shift)
    if x.element is ir.I32 and not is_zero(shift):
        return fixed_point.apply_scale(x, y, shift.reshape([]))
    site.require(is_zero(shift) or not isinstance(shift, Known), "can shift only products of 'i32'")
    if is_float(x):
        return x * y
    site.require_kind("integers", x)
    return x.astype(site.element) * y.astype(site.element)


@rule("cast")
def _cast(site: Site, x: Array) -> Array:
    if is_float(x) and isinstance(site.element, ir.IntegerType) and site.element is not ir.I1:
        is_whole = site.element is site.op.result.type.element
        site.require(is_whole, f"cannot round floats to '{site.op.result.type.element}'")
        x = site.builder.apply("round_nearest_even", x)
    return rounded_to(x, site.op.result.type.element)


def _ignores_nans(x: Array, nan_mode: str) -> bool:
    return is_float(x) and nan_mode == "IGNORE"


@rule("maximum", "minimum")
def _extreme(site: Site, x: Array, y: Array, *, nan_mode: str) -> Array:
    site.require_alike(x, y)
    if _ignores_nans(x, nan_mode):
        x, y = xp.where(x != x, y, x), xp.where(y != y, x, y)
    return site.builder.apply(site.name, x, y)


@rule("clamp")
def _clamp(
    site: Site,
    x: Array,
    *,
    min_val: IntegerAttr | FloatAttr,
    max_val: IntegerAttr | FloatAttr,
    nan_mode: str,
) -> Array:
    low, high = min_val.value, max_val.value
    for bound in (min_val, max_val):
        is_alike = isinstance(bound, FloatAttr) == is_float(x)
        is_alike &= ir.bit_width(bound.type) <= ir.bit_width(x.element)
        site.require(is_alike, f"has a bound of '{bound.type}' for '{x.element}'")
    if is_integer(x) and xp.value_range(x.element).lowest == 0:
        low, high = (bound % (1 << ir.bit_width(x.element)) for bound in (low, high))
    site.require(low <= high, "needs a least value that is at most its greatest")
    return fixed_point.clamp(
        xp.where(x != x, low, x) if _ignores_nans(x, nan_mode) else x, low, high
    )


def extreme_of(x: Array, name: str, nan_mode: str, reduce: Callable[[Array], Array]) -> Array:
    """`reduce` takes the "maximum" or the "minimum". If NaNs are ignored, only NaNs give NaN."""
    if not _ignores_nans(x, nan_mode):
        return reduce(x)
    worst = -math.inf if name == "maximum" else math.inf
    has_number = reduce(xp.where(x == x, x.builder.array(0, x.element), worst)) == 0
    return xp.where(has_number, reduce(xp.where(x == x, x, worst)), math.nan)


@rule("reduce_max", "reduce_min")
def _reduce_extreme(site: Site, x: Array, *, axis: int, nan_mode: str) -> Array:
    name = f"{site.name.removeprefix('reduce_')}imum"
    return extreme_of(x, name, nan_mode, lambda y: y.reduce(name, axis, keepdims=True))


@rule(*_REDUCTIONS)
def _reduce(site: Site, x: Array, *, axis: int) -> Array:
    return x.widened().reduce(_REDUCTIONS[site.name], axis, keepdims=True).astype(x.element)


@rule("argmax")
def _argmax(site: Site, x: Array, *, axis: int, nan_mode: str) -> Array:
    site.require(isinstance(site.element, ir.IntegerType), "gives integers")
    if _ignores_nans(x, nan_mode):
        is_best = x == xp.where(x == x, x, -math.inf).max(axis, keepdims=True)
        x = is_best.astype(ir.I32)
    return xp.argmax(x, axis).astype(site.element)
