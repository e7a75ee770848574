"""The functions that TFLite Micro's integer kernels take from gemmlowp, to the bit.

Qm is a number in 32 bits with m of them before the point. What only tables need takes NumPy arrays.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...interpret.values import Array as NumPy
from ..arrays import Array
from ..layers.fixed_point import Integers, clamp, high_product, rounding_shift, shift_left

ONE = (1 << 31) - 1  # As near as Q0 gets.


def fixed(real: float, whole_bits: int = 0) -> int:
    return round(real * (1 << 31 - whole_bits))


def saturating_shift(x: Integers, amount: int) -> Integers:
    """`x * 2 ** amount`, or the nearest i32."""
    most = ONE >> amount
    shifted = clamp(x, -most - 1, most) << amount
    # What was too large has to end in ones too.
    found: Integers = shifted | (((most - clamp(x, 0, ONE)) >> 31) & ONE)
    return found


def leading_zeros(x: Any) -> Any:
    """Of an i32 that is not negative."""
    if isinstance(x, Array):
        return x.builder.apply("count_leading_zeros", x)
    return 32 - np.frexp(x)[1].astype(np.int64)


def exp_of_negative(x: NumPy, whole_bits: int) -> NumPy:
    """In Q0: a polynomial on the last quarter, times a constant for each higher bit."""
    quarter = 1 << 29 - whole_bits
    last = (x & quarter - 1) - quarter
    y = saturating_shift(last, whole_bits) + fixed(1 / 8)
    square = high_product(y, y)
    cube, fourth = high_product(square, y), high_product(square, square)
    higher = high_product(rounding_shift(fourth, 2) + cube, fixed(1 / 3)) + square
    middle = fixed(math.exp(-1 / 8))
    found = middle + high_product(y + rounding_shift(higher, 1), middle)
    for exponent in range(-2, min(whole_bits, 5)):
        scaled = high_product(found, fixed(math.exp(-(2.0**exponent))))
        found = np.where((last - x) & (quarter << exponent + 2), scaled, found)
    if whole_bits > 5:
        found = np.where(x < fixed(-32, whole_bits), 0, found)
    return np.where(x == 0, ONE, found)


def two_over_one_plus(x: Integers) -> Integers:
    """In Q2, for a Q0 that is not negative, by three steps of Newton's method."""
    half = (x >> 1) + (1 << 30)
    found: Integers = high_product(half, fixed(-32 / 17, 2)) + fixed(48 / 17, 2)
    for _ in range(3):
        # The error is under 1/17, so its shift never saturates.
        found = found + (high_product(found, fixed(1, 2) - high_product(half, found)) << 2)
    return found


def reciprocal(x: Integers) -> tuple[Integers, Integers]:
    """Of a positive integer: a Q0 above a half, and the leading zeros that were shifted out."""
    zeros = leading_zeros(x)
    return saturating_shift(two_over_one_plus(shift_left(x, zeros) & ONE), 1), zeros
