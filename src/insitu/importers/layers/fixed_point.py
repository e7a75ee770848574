"""Products of integers and real numbers, in integers alone, as TFLite and TOSA define them.

A real number is `multiplier * 2 ** (shift - 31)`. Multipliers and shifts are NumPy arrays that
broadcast to the integers, so that each channel may have its own.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

import numpy as np

from ... import ir
from ...interpret.values import Array as NumPy
from .. import arrays as xp
from ..arrays import Array

# An array of i32, or at compile time a NumPy array of i64.
Integers = TypeVar("Integers", Array, NumPy)
Range = tuple[Any, Any]  # The least and the most, for all elements or for each channel.

WORD: Range = (-(1 << 31), (1 << 31) - 1)


class Factor(NamedTuple):
    multiplier: NumPy
    shift: NumPy

    @classmethod
    def of(cls, real: Any) -> Factor:
        """The nearest one whose multiplier has 31 bits. What is under 2 ** -32 becomes 0."""
        fraction, shift = np.frexp(np.asarray(real, np.float64))
        multiplier = round_half_away(fraction * (1 << 31))
        carries = multiplier == 1 << 31
        multiplier, shift = multiplier >> carries, shift.astype(np.int64) + carries
        return cls(np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, shift))

    @property
    def short_multiplier(self) -> NumPy:
        """Rounded to 15 bits."""
        return np.asarray(np.minimum((self.multiplier + (1 << 15)) >> 16, (1 << 15) - 1))


def round_half_away(real: Any) -> NumPy:
    """As C's `round`, to i64."""
    wide = np.clip(np.asarray(real, np.float64), -(2.0**52), 2.0**52)
    whole = np.trunc(wide)
    return np.asarray(whole + np.trunc(2 * (wide - whole)), np.int64)


def _like(x: Any, numbers: Any) -> Any:
    """As an operand beside `x`. Numbers that are all the same become one."""
    if not isinstance(x, Array) or isinstance(numbers, Array):
        return numbers
    numbers = np.asarray(numbers, np.int64)
    is_uniform = numbers.size and np.all(numbers == numbers.flat[0])
    return x.builder.constant(numbers.flat[0] if is_uniform else numbers, x.element)


def _shifted(name: str, x: Any, amount: Any) -> Any:
    """The amounts are less than the width, so they need none of StableHLO's tests."""
    if not isinstance(amount, Array) and not np.any(amount):
        return x
    if not isinstance(x, Array):
        return x << amount if name == "shli" else x >> amount
    amount = _like(x, amount)
    if amount.ndim and x.ndim:
        return x.builder.apply(f"arith.{name}", x, amount)
    return x << amount if name == "shli" else x >> amount


def shift_left(x: Integers, amount: Any) -> Integers:
    found: Integers = _shifted("shli", x, amount)
    return found


def shift_right(x: Integers, amount: Any) -> Integers:
    found: Integers = _shifted("shrsi", x, amount)
    return found


def clamp(x: Integers, lowest: float, highest: float) -> Integers:
    if isinstance(x, Array):
        least, most = xp.value_range(x.element)
        x = xp.maximum(x, lowest) if lowest > least else x
        return xp.minimum(x, highest) if highest < most else x
    return np.clip(x, lowest, highest)


def _wide_product(x: Array, other: Any) -> Array:
    """In i64. A constant is widened after it is broadcast, and so stays an i32 in memory.

    Only then can LLVM tell that one multiplication of 32 bits will do.
    """
    factors = x.builder.broadcast(x, _like(x, other))
    left, right = (Array(x.builder, f.value, f.shape) if f.ndim else f for f in factors)
    return left.astype(ir.I64) * right.astype(ir.I64)


def high_product(x: Integers, other: Any) -> Integers:
    """`x * other / 2 ** 31`, with halves rounded up. Not both may be -2 ** 31."""
    if isinstance(x, Array):
        return ((_wide_product(x, other) + (1 << 30)) >> 31).astype(ir.I32)
    return np.asarray((x * other + (1 << 30)) >> 31)


def rounding_shift(x: Integers, amount: Any) -> Integers:
    """`x / 2 ** amount`, with halves rounded away from zero. `amount` is from 0 to 31."""
    mask: Any
    if isinstance(amount, Array):
        mask = shift_left(amount.builder.full(amount.shape, 1, ir.I32), amount) - 1
    elif np.any(amount):
        mask = (1 << np.asarray(amount, np.int64)) - 1
    else:
        return x
    # The difference is negative just if what is shifted out rounds up.
    rounds_up = (_like(x, mask >> 1) - (x >> 31) - (x & _like(x, mask))) >> 31
    found: Integers = shift_right(x, amount) - rounds_up
    return found


def rescale(
    x: Integers, factor: Factor, zero: int = 0, limits: Range = WORD, within: Range = WORD
) -> Integers:
    """`x * factor + zero`, clamped to `limits`. It rounds twice: `high_product`, `rounding_shift`.

    `within` is what is known of `x`. A factor above 1 shifts `x` first, which may wrap around.
    """
    left, right = np.maximum(factor.shift, 0), np.maximum(-factor.shift, 0)
    if isinstance(x, Array):
        short = _rescale_short(x, factor, zero, limits, within)
        if short is not None:
            return short
    raised = shift_left(x, np.minimum(left, 31))
    if not isinstance(raised, Array):
        raised = np.asarray(raised).astype(np.int32).astype(np.int64)
    found = rounding_shift(high_product(raised, factor.multiplier), right)
    return clamp(found + zero if zero else found, *limits)


def _rescale_short(
    x: Array, factor: Factor, zero: int, limits: Range, within: Range
) -> Array | None:
    """If `4 * x` fits, the high word of one product holds all that both roundings need:

        (high_word(4 * x * multiplier) + 1 + 2 ** right - 2 * (x < 0)) >> right + 1

    The zero point joins the constants. Under a ReLU, the term for the sign is not needed.
    """
    multiplier, shift, least, most = np.broadcast_arrays(*factor, *within)
    left, right = np.clip(shift, 0, 31), np.maximum(-shift, 0)
    largest = np.maximum(np.abs(least), np.abs(most)).astype(np.float64) * 2.0**left
    if np.any(largest > WORD[1]) or np.any(multiplier < 0):
        return None
    low, high = (rescale(end.astype(np.int64), factor, zero, limits) for end in (least, most))
    # A channel whose weights are next to nothing has a huge bias, and only one result.
    varies = low != high
    multiplier, left, right = multiplier * varies, left * varies, np.where(varies, right, 1)
    half = np.where(varies, 1 + (right > 0) * (1 << right), 2)
    if np.any(largest[varies] >= 1 << 29) or np.any(right > 29):
        return None
    offset = half + (np.where(varies, zero, low) << right + 1)
    if not (holds_zero := np.all(np.abs(offset) < 1 << 30)):
        offset = half + (np.where(varies, 0, low - zero) << right + 1)
    if np.any(np.abs(offset) >= 1 << 30):
        return None
    if np.all(multiplier == 1 << 30):
        word = shift_left(x, left)
    else:
        word = (_wide_product(shift_left(x, left + 2), multiplier) >> 32).astype(ir.I32)
    total: Array = word + _like(x, offset)
    if limits[0] < zero and np.any((right > 0) & (least < 0)):
        total += (word >> 31) & _like(x, np.where(right > 0, -2, 0))
    found = shift_right(total, right + 1)
    return clamp(found if holds_zero else found + zero, *limits)


def rescale_once(x: Array, multiplier: Any, right: Any) -> Array:
    """`x * multiplier >> right` in i64, with halves rounded up, as i32. `right` is from 1 to 62."""
    product: Array = (
        x * _like(x, multiplier)
        if x.element is ir.I64
        else _wide_product(x.astype(ir.I32), multiplier)
    )
    total: Array = product + _like(product, 1 << np.asarray(right, np.int64) - 1)
    return shift_right(total, right).astype(ir.I32)


def apply_scale(x: Array, multiplier: Array, right: Array, is_double: bool = False) -> Array:
    """As `rescale_once`, by amounts from 0 to 63 that may be known only at run time.

    If `is_double`, it rounds as `rescale` does where the amount is above 31.
    """
    multiplier, right = multiplier.astype(ir.I32), right.astype(ir.I64)
    is_wide = x.element is ir.I64
    total = x * multiplier if is_wide else _wide_product(x.astype(ir.I32), multiplier)
    total += xp.where(right > 0, x.builder.array(1, ir.I64) << right - 1, 0)
    if is_double:
        nudge = xp.where(right > 31, x.builder.array(1 << 30, ir.I64), 0)
        total += xp.where(x < 0, -nudge, nudge)
    return (total >> right).astype(ir.I32)


def sum_range(terms: Range, weights: NumPy, zero: int, axis: int) -> Range:
    """For each index along `axis`, all that a sum of such terms times `weights - zero` can be."""
    least, most = terms
    others = tuple(each for each in range(weights.ndim) if each != axis % weights.ndim)
    count = weights.size // max(weights.shape[axis], 1)
    above = np.maximum(weights, zero).sum(others, np.int64) - count * zero
    below = np.minimum(weights, zero).sum(others, np.int64) - count * zero
    return least * above + most * below, most * above + least * below


def look_up(x: Array, table: NumPy) -> Array:
    """The table has an entry for each value of the element type, from the lowest on."""
    lowest = int(xp.value_range(x.element).lowest)
    return xp.take(x.builder.constant(table), x.astype(ir.I32) - lowest)


def neighbouring_entries(table: Array, at: Array) -> tuple[Array, Array]:
    """The entry at each index, and how much more the next one is, both in i32."""
    base = xp.take(table, at).astype(ir.I32)
    return base, xp.take(table, at + 1).astype(ir.I32) - base


def interpolate(x: Array, table: Array) -> Array:
    """Between the 513 entries of a table that spans i16. The result has 7 bits of fraction."""
    wide = x.astype(ir.I32)
    base, slope = neighbouring_entries(table, (wide >> 7) + 256)
    return (base << 7) + slope * (wide & 127)
