"""Reductions and running sums."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

from .... import ir
from ....analysis.indices import Size
from ... import arrays as xp
from ...arrays import Array
from ...layers.fixed_point import Factor, clamp, rescale
from ..integer_math import leading_zeros, scaled_by
from ..site import QUANTIZED, Scaled, Site, rule
from .arithmetic import rescaled_total

_AS_THEY_ARE = {
    "REDUCE_MAX": "maximum",
    "REDUCE_MIN": "minimum",
    "REDUCE_ALL": "and",
    "REDUCE_ANY": "or",
}


def _axes(site: Site, x: Array, listed: Array) -> list[int]:
    """One may be named twice."""
    return sorted({x.axes(axis)[0] for axis in site.ints(listed, "its axes")}) if x.ndim else []


@rule(*_AS_THEY_ARE)
def _reduce(site: Site, x: Array, axes: Array, *, keep_dims: bool = False) -> Array:
    return x.reduce(_AS_THEY_ARE[site.name], _axes(site, x, axes), keep_dims)


@rule("REDUCE_PROD")
def _product(site: Site, x: Scaled, axes: Array, *, keep_dims: bool = False) -> Array:
    return x.plain().prod(_axes(site, x.values, axes), keep_dims)


@rule("SUM", "MEAN")
def _sum(site: Site, x: Scaled, axes: Array, *, keep_dims: bool = False) -> Array:
    out, summed = site.result, _axes(site, x.values, axes)
    if not x.is_quantized:
        return (x.values.mean if site.name == "MEAN" else x.values.sum)(summed, keep_dims)
    site.require_types(QUANTIZED, x, out)
    sizes, total = (
        [x.shape[axis] for axis in summed],
        x.values.astype(ir.I32).sum(summed, keep_dims),
    )
    multiplier, shift = factor = Factor.of(x.scale / out.scale)
    if not all(isinstance(size, int) for size in sizes):
        return _rescaled_open_sum(x, total, sizes, factor)
    count = math.prod(site.static(sizes, "the sizes that it sums"))
    if site.name == "MEAN" and count:
        extra = min(count.bit_length() - 1, 32, 31 + int(shift))
        multiplier, shift = (multiplier << extra) // count, shift - extra
    total -= x.zero * count
    least, most = (count * float(end) for end in x.centered_range)
    found = rescale(total, Factor(multiplier, shift), out.zero, out.range, (least, most))
    return found.astype(out.element)


def _rescaled_open_sum(x: Scaled, total: Array, sizes: Sequence[Size], factor: Factor) -> Array:
    """The same steps, for a number of terms that only the call knows."""
    builder, out = x.site.builder, x.site.result
    count = reduce(operator.mul, (builder.array(size, ir.I32) for size in sizes))
    multiplier, shift = (builder.array(int(part), ir.I32) for part in factor)
    if x.site.name == "MEAN":
        divisor = xp.maximum(count, 1)
        extra = xp.minimum(31 - leading_zeros(divisor), 31 + shift)
        raised = multiplier.astype(ir.I64) << extra.astype(ir.I64)
        multiplier, shift = builder.apply("divide", raised, divisor.astype(ir.I64)), shift - extra
    found = scaled_by(total - count * x.zero, multiplier.astype(ir.I32), shift)
    return clamp(found + out.zero, *out.range).astype(out.element)


@rule("ARG_MAX", "ARG_MIN")
def _arg_max(site: Site, x: Array, axis: Array) -> Array:
    """A NaN wins only in the first place."""
    along, is_max = site.integer(axis, "its axis"), site.name == "ARG_MAX"
    if isinstance(x.element, ir.FloatType):
        is_passed_over = (x != x) & (site.builder.iota(x.shape, x.axes(along)[0]) > 0)
        x = xp.where(is_passed_over, -math.inf if is_max else math.inf, x)
    return (xp.argmax if is_max else xp.argmin)(x, along).astype(site.result.element)


@rule("CUMSUM")
def _cumsum(
    site: Site, x: Scaled, axis: Array, *, exclusive: bool = False, reverse: bool = False
) -> Array:
    terms = x.centered() if x.is_quantized else x.values
    totals = xp.cumulative(terms, "add", site.integer(axis, "its axis"), reverse, exclusive)
    return rescaled_total(totals, x) if x.is_quantized else totals
