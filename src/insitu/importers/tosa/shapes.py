"""Ops on shapes. A shape is a tuple of sizes, and never a tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ... import ir, limits
from ...analysis.indices import Size, maximum, minimum
from ...dialects.tosa.shapes import shape_rank
from ...ir import DenseAttr
from ..arrays import Array
from .conversion import Shape, Site, rule

_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "add_shape": operator.add,
    "sub_shape": operator.sub,
    "mul_shape": operator.mul,
    "max_shape": maximum,
    "min_shape": minimum,
}
_DIVISIONS: dict[str, Callable[[Size, Size], Size]] = {
    "div_floor_shape": operator.floordiv,
    "div_ceil_shape": lambda a, b: (a + b - 1) // b,
    "mod_shape": operator.mod,
}


def _require_short(site: Site) -> int:
    rank = shape_rank(site.op.result.type) or 0
    site.require(rank <= 2 * limits.RANK, f"gives more than {2 * limits.RANK} sizes")
    return rank


@rule("const_shape")
def _const(site: Site, *, values: DenseAttr) -> Shape:
    rank = _require_short(site)
    return tuple(int(value.real) for value in values.values()[:rank])


@rule("dim")
def _dim(site: Site, x: Array, *, axis: int) -> Shape:
    return (x.shape[x.axes(axis)[0]],)


@rule("concat_shape")
def _concat(site: Site, *shapes: Shape) -> Shape:
    _require_short(site)
    return tuple(size for shape in shapes for size in shape)


@rule("slice_shape")
def _slice(site: Site, shape: Shape, start: Array, size: Array) -> Shape:
    (first,), (count,) = site.integers(start, "a start"), site.integers(size, "a size")
    site.require(0 <= first <= first + count <= len(shape), "reaches outside of its shape")
    return shape[first : first + count]


@rule(*_ARITHMETIC, *_DIVISIONS)
def _binary(site: Site, left: Shape, right: Shape) -> Shape:
    site.require(len(left) == len(right), "needs shapes of one rank")
    for dividend, divisor in zip(left, right) if site.name in _DIVISIONS else ():
        site.require_at_most(0, dividend, "divides a negative size")
        site.require_at_most(1, divisor, "needs positive divisors")
    found = tuple(map((_ARITHMETIC | _DIVISIONS)[site.name], left, right))
    site.require(all(abs(n) < 1 << 63 for n in found if isinstance(n, int)), "overflows")
    return found


@rule("exp2_shape")
def _exp2(site: Site, shape: Shape) -> Shape:
    def power(size: Size) -> Size:
        for low, high in ((0, size), (size, 62)):
            site.require_at_most(low, high, "needs exponents from 0 to 62")
        if isinstance(size, int):
            return 1 << size
        return (site.builder.array(1, ir.I64) << site.builder.array(size, ir.I64)).as_size()

    return tuple(map(power, shape))


@rule("log2_ceil_shape", "log2_floor_shape")
def _log2(site: Site, shape: Shape) -> Shape:
    def bit_length(size: Size) -> Size:
        if isinstance(size, int):
            return size.bit_length()
        zeros = site.builder.apply("count_leading_zeros", site.builder.array(size, ir.I64))
        return (64 - zeros).as_size()

    for size in shape:
        site.require_at_most(1, size, "needs positive sizes")
    is_ceil = site.name == "log2_ceil_shape"
    return tuple(bit_length(size - 1) if is_ceil else bit_length(size) - 1 for size in shape)
