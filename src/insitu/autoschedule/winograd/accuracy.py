"""Estimates at run time whether a panel's rounding errors stay within what is promised.

A result loses its digits where it is much smaller than what it is summed from:

1. The products, which cancel in the interpolation. Their squares are summed.
2. Their partial sums after each round of channels. The largest is kept.
3. The terms within a round. A 37th product is made like the others, of the squares of a tile's
   points and the squares of a window's taps.

The largest of these is compared with the largest result. The maxima are taken of the bits, as
integers, where a NaN or an infinity exceeds every number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dialects import arith
from ...ir import F32, I32, Builder, Value, VectorType
from .transforms import LIFT, Transforms

# The largest errors, measured with 16 to 1,024 channels. The first is over the roots of the sum of
# squares and of the additions in a row. The second is over the root of the 37th product and the
# length of a round, for terms that are sorted, so that they cancel as late as they can.
_ROUNDING_OF_PRODUCTS = 5e-8
_ROUNDING_OF_TERMS = 1.1e-8
LONGEST_ROUND = 32  # With more channels, ordinary layers would often fail the test.
_PARTIAL_SUM = 0.7  # The largest counts as the root of a sum of squares, times this.
_OWN_ADDITIONS = 64  # The errors of the transforms themselves count as so many.
_ALLOWED_ERROR = 1e-5  # Of the largest result.
_TINY = 1e-30  # Smaller sums of squares may have underflowed, and tell nothing.
_LEAST_NORMAL = 2.0**-126
LEAST_OF_IMAGE = 2.0**-80  # Its products are not subnormal, which is slow on some processors.
_MAGNITUDE = (1 << 31) - 1


def bits_type(type: VectorType) -> VectorType:
    return VectorType(type.static_shape, I32)


def magnitude_mask(builder: Builder, counts: Value | None, type: VectorType) -> Value:
    """For `larger`. A value that does not count is taken as zero."""
    if counts is None:
        return arith.constant(builder, _MAGNITUDE, bits_type(type))
    masks = [arith.constant(builder, mask, I32) for mask in (_MAGNITUDE, 0)]
    mask = builder.value("arith.select", [counts, *masks])
    return builder.value("vector.broadcast", [mask], bits_type(type))


def larger(builder: Builder, so_far: Value, value: Value, mask: Value) -> Value:
    bits = builder.value("arith.bitcast", [value], so_far.type)
    return builder.value("arith.maxsi", [so_far, builder.value("arith.andi", [bits, mask])])


class Squares:
    """A sum of them. It is never less than they are, even if they underflow."""

    def __init__(self, builder: Builder, least: float = _LEAST_NORMAL) -> None:
        self._builder, self._least, self._sums = builder, least, dict[float, Value]()

    def add(self, value: Value, factor: float = 1) -> Value:
        """Counts the value times a factor, and returns it."""
        total = self._sums.get(factor) or arith.constant(self._builder, self._least, value.type)
        self._sums[factor] = self._builder.value("vector.fma", [value, value, total])
        return value

    def total(self) -> Value:
        factors = [arith.constant(self._builder, f * f, sum.type) for f, sum in self._sums.items()]
        return Transforms(self._builder).dot(factors, [*self._sums.values()])


def of_terms(builder: Builder, terms: Value, depth: int, rounds: int) -> Value:
    """The 37th product, in the units of the others' squares."""
    rounding = _ROUNDING_OF_TERMS * max(depth, LONGEST_ROUND // 2)
    factor = (rounding / _rounding(depth, rounds) / LIFT) ** 2
    return builder.value("arith.mulf", [terms, arith.constant(builder, factor, terms.type)])


def of_partial_sums(builder: Builder, largest: Value, type: VectorType) -> Value:
    """From the bits of the largest, those of what it counts as among the sums of squares."""
    factor = arith.constant(builder, _PARTIAL_SUM / LIFT**2, type)
    root = builder.value("arith.mulf", [builder.value("arith.bitcast", [largest], type), factor])
    return builder.value("arith.bitcast", [builder.value("arith.mulf", [root, root])], largest.type)


def _rounding(depth: int, rounds: int) -> float:
    return _ROUNDING_OF_PRODUCTS * math.sqrt(depth + rounds + _OWN_ADDITIONS)


def is_accurate(builder: Builder, maxima: Sequence[Value], depth: int, rounds: int) -> Value:
    """From those of the sums of squares, and of the results."""

    def number(value: float) -> Value:
        return arith.constant(builder, value, F32)

    def holds(predicate: str, *operands: Value) -> Value:
        return builder.value("arith.cmpf", operands, predicate=predicate)

    bits = (builder.value("vector.reduction", [each], I32, kind="maxsi") for each in maxima)
    squares, result = (builder.value("arith.bitcast", [each], F32) for each in bits)
    excess = (_ALLOWED_ERROR / _rounding(depth, rounds)) ** 2
    most = builder.value(
        "arith.mulf", [builder.value("arith.mulf", [result, number(excess)]), result]
    )
    is_small = holds("ole", builder.value("arith.addf", [squares, number(_TINY)]), most)
    is_close = builder.value("arith.andi", [is_small, holds("olt", most, number(math.inf))])
    is_blank = [holds("oeq", result, number(0)), holds("olt", squares, number(_TINY))]
    return builder.value("arith.ori", [is_close, builder.value("arith.andi", is_blank)])
