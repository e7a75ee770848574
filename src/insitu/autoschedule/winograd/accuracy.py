"""Estimates at run time whether a panel's rounding errors stay within what is promised.

The error of a result grows with the products that it is interpolated from, which cancel. So the
largest sum of their squares is compared with the largest result. The maxima are taken of the bits,
as integers, where a NaN or an infinity exceeds every number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dialects import arith
from ...ir import F32, I32, Builder, Value, VectorType
from .transforms import GAINS, Transforms

# The largest error, over the root of the largest sum of squares and of the additions in a row.
# The most that was measured, with 16 to 1,024 channels of varied data, is 3.7e-8.
_ROUNDING = 5e-8
_OWN_ADDITIONS = 64  # The errors of the transforms themselves count as so many.
_ALLOWED_ERROR = 1e-5  # Of the largest result.
_TINY = 1e-30  # Smaller sums of squares may have underflowed, and tell nothing.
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
    """Of a tile's products. Each counts as much as the interpolation may make of it."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._sums = builder, dict[float, Value]()

    def add(self, product: Value, row: int, column: int) -> Value:
        """Returns the product."""
        operands, gain = [product, product], GAINS[row] * GAINS[column]
        if gain in self._sums:
            self._sums[gain] = self._builder.value("vector.fma", [*operands, self._sums[gain]])
        else:
            self._sums[gain] = self._builder.value("arith.mulf", operands)
        return product

    def total(self) -> Value:
        factors = [arith.constant(self._builder, g * g, sum.type) for g, sum in self._sums.items()]
        return Transforms(self._builder).dot(factors, [*self._sums.values()])


def is_accurate(builder: Builder, maxima: Sequence[Value], additions: int) -> Value:
    """From those of the sums of squares, and of the results."""
    bits = (builder.value("vector.reduction", [each], I32, kind="maxsi") for each in maxima)
    squares, result = (builder.value("arith.bitcast", [each], F32) for each in bits)
    excess = (_ALLOWED_ERROR / _ROUNDING) ** 2 / (additions + _OWN_ADDITIONS)
    most = builder.value("arith.mulf", [result, arith.constant(builder, excess, F32)])
    most = builder.value("arith.mulf", [most, result])
    squares = builder.value("arith.addf", [squares, arith.constant(builder, _TINY, F32)])
    is_small = builder.value("arith.cmpf", [squares, most], predicate="ole")
    infinity = arith.constant(builder, math.inf, F32)
    is_finite = builder.value("arith.cmpf", [most, infinity], predicate="olt")
    return builder.value("arith.andi", [is_small, is_finite])
