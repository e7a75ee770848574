"""Slices and gathers. An index that is out of bounds is an error."""

from __future__ import annotations

from typing import Any

from .... import ir
from ....analysis.indices import Size, folded, maximum, minimum
from ....analysis.indices.linear import lifted
from ... import arrays as xp
from ...arrays import Array
from ..site import Scaled, Site, rule


@rule("SLICE")
def _slice(site: Site, x: Array, begin: Array, size: Array) -> Array:
    parts = []
    starts, counts = site.shape(begin, "its start"), site.sizes(size, "its size")
    for start, count, extent in zip(starts, counts, x.shape, strict=True):
        if not (isinstance(count, int) or site.builder.is_natural(count)):
            given = site.builder.array(count, ir.I64)
            count = xp.where(
                given == -1, site.builder.array(extent - start, ir.I64), given
            ).as_size()
        end = extent if count == -1 else start + count
        site.at_most(start, end, "has a negative size")
        site.at_most(end, extent, "reaches past the end")
        parts.append(slice(lifted(start), lifted(end)))
    return x[tuple(parts)]


def _strided(site: Site, start: Size | None, stop: Size | None, step: int, extent: Size) -> slice:
    """With bounds that are forms clamped, as the array builder clamps numbers."""
    if isinstance(start, int | None) and isinstance(stop, int | None):
        return slice(start, stop, step)
    first, last = (0, extent) if step > 0 else (extent - 1, -1)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    if start is not None:
        first = site.slice_bound(start, extent, low, high)
    if stop is not None:
        last = site.slice_bound(stop, extent, low, high)
    return slice(lifted(first), lifted((maximum if step > 0 else minimum)(last, first)), step)


@rule("STRIDED_SLICE")
def _strided_slice(
    site: Site,
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Array:
    """With `offset`, an end counts from its start."""
    steps, key, axis = site.ints(strides, "its strides"), list[Any](), 0
    site.require(all(steps), "has the stride 0")
    bounds = zip(site.sizes(begin, "its start"), site.sizes(end, "its end"), steps, strict=True)
    for position, (start, stop, step) in enumerate(bounds):
        bit = 1 << position
        if ellipsis_mask & bit:
            key.append(...)
            axis = x.ndim - sum(not new_axis_mask >> i & 1 for i in range(position + 1, len(steps)))
            continue
        if new_axis_mask & bit:
            key.append(None)
            continue
        extent, axis = x.shape[axis], axis + 1
        if shrink_axis_mask & bit:
            index = -(step < 0) if begin_mask & bit else start
            site.at_most(-extent, index, "indexes before the start")
            site.at_most(index + 1, extent, "indexes past the end")
            key.append(folded(site.slice_bound(index, extent, 0, extent - 1)))
            continue
        stop = folded(start + stop) if offset else stop
        ends = None if begin_mask & bit else start, None if end_mask & bit else stop
        key.append(_strided(site, *ends, step, extent))
    return x[tuple(key)]


@rule("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(site: Site, x: Array, update: Array, begin: Array) -> Array:
    """The start is moved so that the update fits."""
    parts = []
    for start, size, extent in zip(
        site.sizes(begin, "its start"), update.shape, x.shape, strict=True
    ):
        site.at_most(size, extent, "has an update that is larger than its input")
        start = minimum(maximum(start, 0), extent - size)
        parts.append(slice(start, start + size))
    return x.updated(tuple(parts), update)


@rule("GATHER")
def _gather(site: Site, x: Array, at: Array, *, axis: int = 0, batch_dims: int = 0) -> Array:
    (axis,), shared = x.axes(axis), batch_dims + at.ndim * (batch_dims < 0)
    site.require(0 <= shared <= min(axis, at.ndim), f"cannot have {batch_dims} batch axes")
    return xp.take(x, xp.checked(at, x.shape[axis]), axis, shared)


@rule("GATHER_ND")
def _gather_nd(site: Site, x: Array, at: Array) -> Array:
    (depth,) = site.static(at.shape[-1:], "the length of an index")
    site.require(0 < depth <= x.ndim, f"has indices of length {depth} for rank {x.ndim}")
    return xp.pick(x, {i: xp.checked(at[..., i], x.shape[i]) for i in range(depth)})


@rule("EMBEDDING_LOOKUP")
def _embedding_lookup(site: Site, at: Array, table: Scaled) -> Array:
    """Only the rows that are taken are dequantized."""
    rows = xp.take(table.values, xp.checked(at, table.shape[0]))
    if not site.result.is_float or table.is_float:
        return rows
    scales = site.builder.constant(table.scales(table.shape[0], 0), ir.F32)
    taken = xp.take(scales, at).broadcast_to(rows.shape, range(at.ndim))
    return table.holding(rows).signed().astype(ir.F32) * taken
