"""The functions that TFLite Micro's integer kernels are built from, to the bit.

Qm is a number in 32 bits with m of them before the point. What only tables need takes NumPy arrays.
A short number has 16 bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...interpret.values import Array as NumPy
from .. import arrays as xp
from ..arrays import Array
from ..layers.fixed_point import (
    Integers,
    clamp,
    high_product,
    interpolate,
    neighbouring_entries,
    round_half_away,
    rounding_shift,
    shift_left,
)

ONE = (1 << 31) - 1  # As near as Q0 gets.
_RAISED_ENTRIES = (
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41,
    43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
)  # fmt: skip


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


def logistic(x: NumPy) -> NumPy:
    """From Q4 to Q0."""
    upper = saturating_shift(two_over_one_plus(exp_of_negative(-np.abs(x), 4)), 1)
    return np.select([x > 0, x < 0], [upper, ONE - upper], fixed(1 / 2))


def tanh(x: NumPy) -> NumPy:
    """From Q4 to Q0. Read as Q5, the number is doubled."""
    plus_one = two_over_one_plus(exp_of_negative(-np.abs(x), 5))
    return np.asarray(np.sign(x) * saturating_shift(plus_one - fixed(1, 2), 2))


def logarithm(x: Array, whole_bits: int) -> Array:
    """In Q5, of a number from 1 on: its exponent, plus a rational function of the rest."""
    root, fourth_root = fixed(0.5**0.5), 2**0.25
    # The rest is taken at a whole exponent or at a half one, whichever brings it nearer its middle.
    zeros, later_zeros = leading_zeros(x), leading_zeros(high_product(x, root)) - 1
    first = saturating_shift(high_product(shift_left(x, zeros - 1), root), 1)
    rest = xp.where(later_zeros < zeros, xp.minimum(first, shift_left(x, later_zeros)), first)
    quarters = xp.maximum(4 * (whole_bits - zeros) + 1, 4 * (whole_bits - later_zeros) - 1)
    middle = fixed(1 / fourth_root)
    mean, offset = middle + ((rest - middle + 1) >> 1), 2 * (rest - middle)
    square = high_product(offset, offset)
    cubic = high_product(high_product(offset, square), fixed(11 / 240 * fourth_root))
    series = offset + high_product(square, fixed(fourth_root / 20))
    below = high_product(mean, series + fixed(2 / fourth_root - fourth_root))
    below += high_product(offset, fixed(fourth_root / 4))
    above = rounding_shift(high_product(offset, rest) + cubic, 6)
    ratio = high_product(above, saturating_shift(two_over_one_plus(below), 1))
    return (high_product(quarters * fixed(1 / 4, 6), fixed(math.log(2))) + ratio) << 1


def inverse_root(x: Integers) -> tuple[Integers, Integers]:
    """Of an integer, with 0 taken for 1: a Q0, and by how much to shift it right."""
    above_one = clamp(x, 2, ONE)
    pairs = (leading_zeros(above_one) - 1) >> 1
    half = rounding_shift(shift_left(above_one, 2 * pairs) >> 3, 1)
    found = half * 0 + fixed(1, 3)
    for _ in range(5):  # Of Newton's method, in Q3.
        cube = saturating_shift(high_product(high_product(found, found), found), 6)
        found = saturating_shift(high_product(found, fixed(1.5, 3)) - high_product(half, cube), 3)
    found = shift_left(high_product(found, fixed(0.5**0.5)), clamp(pairs - 12, 0, ONE))
    is_one = (x - 2) >> 31
    return found | (is_one & ONE), clamp(12 - pairs, 0, ONE) & ~is_one


def scaled_by(x: Integers, multiplier: Any, shift: Integers) -> Integers:
    """As `rescale`, by a factor that comes from data."""
    raised = shift_left(x, clamp(shift, 0, 31))
    return rounding_shift(high_product(raised, multiplier), clamp(-shift, 0, 31))


def _sigmoid_table(x: Array) -> Array:
    """`sigmoid(i / 24)` in 16 bits. Some entries are raised to offset the chords between them."""
    table = np.round(65536 / (1 + np.exp(-np.arange(256) / 24)))
    table[list(_RAISED_ENTRIES)] += 1
    return x.builder.constant(table.astype(np.uint16))


def _sigmoid_of_size(x: Array, bits: int) -> Array:
    """Of `abs(x) / 2 ** bits / 24`, with `16 + bits` bits."""
    base, slope = neighbouring_entries(_sigmoid_table(x), abs(x) >> bits)
    return (base << bits) + slope * (abs(x) & (1 << bits) - 1)


def short_logistic(x: Array) -> Array:
    """Of `x / (3 * 4096)`, with 15 bits after the point."""
    upper = xp.where(abs(x) < 255 << 9, _sigmoid_of_size(x, 9), 0x7FFF << 10)
    return (xp.where(x >= 0, upper, (1 << 25) - 1 - upper) + (1 << 9)) >> 10


def short_tanh(x: Array) -> Array:
    """As `short_logistic`."""
    upper = _sigmoid_of_size(x, 8) - (1 << 23)
    return ((upper ^ (x >> 31)) + (1 << 7)) >> 8


def short_table(function: Callable[[NumPy], NumPy], ends: Sequence[Any], span: Any) -> NumPy:
    """513 samples between two ends, all computed in f32. `span` is the width of the i16 results.

    Each is moved by half of what the chord to the next one is off by in its middle.
    """
    step, steps = (ends[1] - ends[0]) / np.float32(512), np.float32(65536) / span
    places = ends[0] + np.arange(513, dtype=np.float32) * step
    samples = function(places) * steps
    rounded = round_half_away(samples[:-1])
    chords = round_half_away((samples[1:] + rounded.astype(np.float32)) / 2)
    errors = chords - round_half_away(function(places[:-1] + step / 2) * steps)
    last = round_half_away(function(np.array(ends[1:], np.float32)) * steps)
    table = np.concatenate([rounded - round_half_away(errors / 2), last])
    return np.asarray(np.clip(table, -(1 << 15), (1 << 15) - 1), np.int16)


def short_look_up(x: Array, table: NumPy) -> Array:
    return (interpolate(x, x.builder.constant(table)) + 64) >> 7


def in_f32(function: Callable[[NumPy], NumPy]) -> Callable[[NumPy], NumPy]:
    """Correctly rounded, as the C library's are but for very few, and NumPy's in f32 are not."""
    return lambda x: function(x.astype(np.float64)).astype(np.float32)
