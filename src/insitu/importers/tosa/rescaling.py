"""Rescaling and tables, to the bit."""

from __future__ import annotations

import numpy as np

from ... import ir
from ...ir import IntegerType
from .. import arrays as xp
from ..arrays import Array
from ..arrays.folding import Known
from ..layers import fixed_point
from ..layers.fixed_point import WORD, Factor, Range
from .conversion import Site, is_zero, rule

_TABLE_SIZES = {8: 256, 16: 513}


def _read_as(x: Array, is_unsigned: bool) -> Array:
    element = IntegerType(ir.bit_width(x.element), "u" if is_unsigned else "")
    return x.builder.constant(x.entries, element) if isinstance(x, Known) else x.view(element)


def centered(x: Array, zero: Array, element: ir.Type) -> Array:
    return (
        x.astype(element) if is_zero(zero) else x.astype(element) - zero.reshape([]).astype(element)
    )


def centered_range(x: Array, zero: Array) -> Range:
    lowest, highest = xp.value_range(x.element)
    zeros = [zero.entries.item()] * 2 if isinstance(zero, Known) else (highest, lowest)
    return lowest - zeros[0], highest - zeros[1]


def _in_words(
    x: Array, factors: tuple[Array, Array, Array], limits: Range, within: Range
) -> Array | None:
    """Double rounding by constants is TFLite's, unless shifting `x` up could overflow."""
    multiplier, shift, zero = factors
    if not (isinstance(multiplier, Known) and isinstance(shift, Known) and isinstance(zero, Known)):
        return None
    factor = Factor(multiplier.entries.astype(np.int64), 31 - shift.entries.astype(np.int64))
    largest = np.maximum(np.abs(within[0]), np.abs(within[1])) * 2.0**factor.shift
    if np.any(factor.multiplier < 0) or np.any((factor.shift > 0) & (largest > WORD[1])):
        return None
    return fixed_point.rescale(x, factor, zero.entries.item(), limits, within)


@rule("rescale")
def _rescale(
    site: Site,
    x: Array,
    multiplier: Array,
    shift: Array,
    input_zero: Array,
    output_zero: Array,
    *,
    scale32: bool,
    rounding_mode: str,
    per_channel: bool,
    input_unsigned: bool,
    output_unsigned: bool,
) -> Array:
    site.require_kind("integers", x, multiplier, shift, input_zero, output_zero)
    width, is_double = 32 if scale32 else 16, rounding_mode == "DOUBLE_ROUND"
    site.require(multiplier.element is IntegerType(width), f"needs multipliers of 'i{width}'")
    site.require(scale32 or not is_double, "can round twice only with scale32")
    site.require(x.ndim or not per_channel, "needs an axis of channels")
    gives_integers = isinstance(site.element, IntegerType) and 8 <= site.element.width <= 32
    site.require(gives_integers, "gives integers of 8 to 32 bits")
    for zero, element in ((input_zero, x.element), (output_zero, site.element)):
        fits = ir.bit_width(zero.element) == ir.bit_width(element)
        site.require(fits, f"has a zero point of '{zero.element}' for '{element}'")
    channels = [x.shape[-1] if per_channel else 1]
    multiplier, shift = (
        each.with_shape(channels, "numbers of channels").reshape(channels[:per_channel])
        for each in (multiplier, shift)
    )
    if isinstance(shift, Known):
        is_valid = np.all((shift.entries >= 0) & (shift.entries <= 63))
        site.require(is_valid, "needs shifts from 0 to 63")
        is_usual = bool(np.all((shift.entries >= 2) & (shift.entries <= 62)))
    else:
        is_usual = False

    x, input_zero = (_read_as(each, input_unsigned) for each in (x, input_zero))
    zero = _read_as(output_zero, output_unsigned).reshape([])
    is_wide = ir.bit_width(x.element) + input_unsigned > 32
    site.require(not (is_wide and scale32), "takes at most 32 bits with scale32")
    lowest, highest = xp.value_range(zero.element)
    site.require(highest <= WORD[1], "gives no unsigned integers of 32 bits")
    value = centered(x, input_zero, ir.I64 if is_wide else ir.I32)
    within = WORD if ir.bit_width(x.element) >= 32 else centered_range(x, input_zero)
    if is_zero(input_zero) and not input_unsigned:
        within = site.ranges.get(site.op.operands[0], within)
    found = None
    if is_double and is_usual:
        found = _in_words(value, (multiplier, shift, zero), (lowest, highest), within)
    if found is None:
        found = fixed_point.apply_scale(value, multiplier, shift, is_double)
        found = fixed_point.clamp(found + zero.astype(ir.I32), lowest, highest)
    return found.astype(site.element)


@rule("apply_scale")
def _apply_scale(
    site: Site, x: Array, multiplier: Array, shift: Array, *, rounding_mode: str
) -> Array:
    """What MLIR's own lowering leaves of a `rescale`, in the body of a linalg op."""
    site.require(ir.bit_width(multiplier.element) <= 32, "needs multipliers of at most 32 bits")
    found = fixed_point.apply_scale(x, multiplier, shift, rounding_mode == "DOUBLE_ROUND")
    return found.astype(site.element)


@rule("table")
def _table(site: Site, x: Array, table: Array) -> Array:
    site.require_kind("integers", x, table)
    width = ir.bit_width(x.element)
    site.require(width in _TABLE_SIZES, "takes 'i8' or 'i16'")
    x, table = _read_as(x, False), table.with_shape([_TABLE_SIZES[width]], "numbers of entries")
    return (
        xp.take(table, x.astype(ir.I32) + 128) if width == 8 else fixed_point.interpolate(x, table)
    )
