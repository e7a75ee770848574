"""Slices, gathers and scatters. Slices clamp their bounds, and every other index is checked."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .... import ir, limits
from ....analysis.indices import Linear, Size, maximum, minimum
from ....analysis.indices.linear import lifted
from ....dialects.stablehlo.elementwise import kind_of
from ... import arrays as xp
from ...arrays import Array
from ...arrays.folding import MOST_FOLDED, Known
from ...nodes import Listed
from ..site import Site, rule

_COMBINERS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def checked(site: Site, at: Array, size: Size) -> Array:
    """Indices that may count from the end of an axis, as ones that do not."""
    if isinstance(at, Known) and at.entries.dtype.kind in "iu" and at.entries.size:
        low, high = int(at.entries.min()), int(at.entries.max())
        site.at_most(max(-low, high + 1), size, "has an index that is out of bounds")
        if low >= 0:
            return at
    return xp.checked(at, size, wraps=True)


@rule("Slice")
def _slice(
    site: Site,
    x: Array,
    starts: Listed,
    ends: Listed,
    axes: Listed | None = None,
    steps: Listed | None = None,
) -> Array:
    firsts, lasts = site.sizes(starts, "its starts"), site.sizes(ends, "its ends")
    listed = x.axes(range(len(firsts)) if axes is None else site.ints(axes, "its axes"))
    strides = [1] * len(firsts) if steps is None else site.ints(steps, "its steps")
    site.require(len(firsts) == len(lasts) == len(listed) == len(strides), "has uneven lists")
    site.require(0 not in strides, "has a step of zero")
    key, backwards = [slice(None)] * x.ndim, [slice(None)] * x.ndim
    for axis, start, end, step in zip(listed, firsts, lasts, strides):
        size, step = (
            x.shape[axis],
            max(min(step, limits.ADDRESSABLE_BYTES), -limits.ADDRESSABLE_BYTES),
        )
        if step > 0:
            low, high = (site.slice_bound(bound, size, 0, size) for bound in (start, end))
        else:
            low = site.slice_bound(end, size, -1, size - 1) + 1
            high = minimum(maximum(site.slice_bound(start, size, 0, size - 1), 0) + 1, size)
            backwards[axis] = slice(None, None, step)
        length = high - low
        if low != Linear() and not site.builder.is_natural(length):
            length = maximum(length, 0)
        stop = low + length
        bounds = (low, stop) if low.terms or stop.terms else (low.constant, stop.constant)
        key[axis] = slice(bounds[0], bounds[1], max(step, 1))
    return x[tuple(key)][tuple(backwards)]


@rule("Split")
def _split(
    site: Site, x: Array, split: Listed | None = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Array, ...]:
    count, size = len(site.outputs), x.shape[x.axes(axis)[0]]
    site.require(num_outputs in (0, count), f"has {count} outputs, not {num_outputs}")
    lengths = [] if split is None else site.shape(split, "its lengths")
    if not lengths and num_outputs:
        lengths = [(size + count - 1) // count] * (count - 1)
        lengths.append(size - sum(lengths))
        site.at_most(0, lengths[-1], f"cannot make {count} parts")
    lengths = lengths or [size // count] * count
    site.require(len(lengths) == count, f"has {len(lengths)} lengths for {count} outputs")
    return tuple(xp.split(x, lengths, axis))


@rule("Gather")
def _gather(site: Site, x: Array, indices: Array, *, axis: int = 0) -> Array:
    (axis,) = x.axes(axis)
    at = checked(site, indices, x.shape[axis])
    shape = [*x.shape[:axis], *at.shape, *x.shape[axis + 1 :]]
    if 0 in shape:
        return site.builder.zeros(shape, x.element)
    if isinstance(at, Known) and not at.is_symbolic and isinstance(size := x.shape[axis], int):
        is_inside = bool(np.all((at.entries >= 0) & (at.entries < size)))
        if is_inside and at.size == 1:
            return x[xp.along(x, axis, int(at.entries.item()))].reshape(shape)
        if (
            is_inside
            and isinstance(x, Known)
            and x.entries.size * at.entries.size <= MOST_FOLDED**2
        ):
            return Known(site.builder, x.entries.take(at.entries, axis), x.element)
    return xp.take(x, at, axis)


def _element_indices(site: Site, x: Array, indices: Array, axis: int) -> Array:
    """They may be shorter than `x` along the other axes."""
    site.require(x.ndim == indices.ndim, "needs indices of the rank of its data")
    for other, (own, size) in enumerate(zip(indices.shape, x.shape)):
        if other != axis:
            site.at_most(own, size, f"has more indices than elements along axis {other}")
    return checked(site, indices, x.shape[axis])


@rule("GatherElements")
def _gather_elements(site: Site, x: Array, indices: Array, *, axis: int = 0) -> Array:
    (axis,) = x.axes(axis)
    at = _element_indices(site, x, indices, axis)
    if 0 in indices.shape:
        return site.builder.zeros(indices.shape, x.element)
    used = x[tuple(slice(None if i == axis else lifted(n)) for i, n in enumerate(indices.shape))]
    return xp.take_along_axis(used, at, axis)


def _tuple_places(site: Site, x: Array, indices: Array, batch: int) -> dict[int, Array]:
    site.require(0 <= batch < indices.ndim, f"cannot have {batch} batch axes")
    (count,) = site.static(indices.shape[-1:], "the length of an index")
    site.require(batch + count <= x.ndim, f"has {count} indices for {x.ndim - batch} axes")
    indices = indices.with_shape([*x.shape[:batch], *indices.shape[batch:]], "batch sizes")
    at = {axis: site.builder.iota(indices.shape[:-1], axis, ir.I64) for axis in range(batch)}
    return at | {
        batch + i: checked(site, indices[..., i], x.shape[batch + i]) for i in range(count)
    }


@rule("GatherND")
def _gather_tuples(site: Site, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    site.require(indices.shape[-1:] != (0,), "has indices of no length")
    return xp.pick(x, _tuple_places(site, x, indices, batch_dims))


def _scatter(site: Site, x: Array, at: Mapping[int, Array], new: Array, reduction: str) -> Array:
    site.one_of(reduction, "reduction", *_COMBINERS, "mean")
    if 0 in new.shape:
        return x
    if reduction != "mean":
        return xp.put(x, at, new, _COMBINERS[reduction])
    is_float = kind_of(x.element) == "f"
    # Each term is divided first, so that no sum overflows where the mean does not.
    element = (
        x.widened().element if is_float else x.element if ir.bit_width(x.element) == 64 else ir.I64
    )
    counts = xp.put(site.builder.full(x.shape, 1, element), at, 1, "add")
    old, added, shares = x.astype(element), new.astype(element), xp.pick(counts, at)
    if is_float:
        return xp.put(old / counts, at, added / shares, "add").astype(x.element)
    rests = xp.put(old % counts, at, added % shares, "add")
    return (xp.put(old // counts, at, added // shares, "add") + rests // counts).astype(x.element)


@rule("Scatter", "ScatterElements")
def _scatter_elements(
    site: Site, x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    updates = updates.with_shape(indices.shape, "sizes of the indices and the updates")
    (axis,) = x.axes(axis)
    at = xp.places_along(_element_indices(site, x, indices, axis), axis)
    return _scatter(site, x, at, updates, reduction)


@rule("ScatterND")
def _scatter_tuples(
    site: Site, x: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array:
    at = _tuple_places(site, x, indices, 0)
    updates = updates.with_shape([*indices.shape[:-1], *x.shape[len(at) :]], "sizes of the updates")
    if at:
        return _scatter(site, x, at, updates, reduction)
    whole = {0: site.builder.zeros(indices.shape[:-1], ir.I64)}
    return _scatter(site, x[None], whole, updates, reduction)[0]


@rule("TensorScatter")
def _update_cache(
    site: Site,
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    site.one_of(mode, "mode", "linear", "circular")
    (axis,), builder = cache.axes(axis), site.builder
    site.require(axis and update.ndim == cache.ndim, "needs a batch axis, and operands of one rank")
    batch, size, length = cache.shape[0], cache.shape[axis], update.shape[axis]
    update = update.with_shape([*cache.shape[:axis], length, *cache.shape[axis + 1 :]])
    site.at_most(length, size, "has an update that is longer than the cache")
    if starts is None:
        return cache.updated(xp.along(cache, axis, slice(lifted(length))), update)
    starts = starts.with_shape([batch], "batch sizes")
    if mode == "circular":
        places = (starts[:, None] % size + builder.iota([length], 0, ir.I64)) % size
        rows = builder.iota([batch, length], 0, ir.I64)
        return xp.put(cache, {0: rows, axis: places}, update.moveaxis(axis, 1))
    builder.require_within(starts, 0, size - length + 1)

    def write(row: Linear, cache: Array) -> Array:
        start = maximum(minimum(starts[row].as_size(), size - length), 0)
        return cache.updated(
            (row, *xp.along(cache, axis, slice(start, start + length))[1:]), update[row]
        )

    return xp.fori(0, batch, write, cache)


@rule("ReverseSequence")
def _reverse_sequence(
    site: Site, x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0
) -> Array:
    site.require({batch_axis, time_axis} == {0, 1} and x.ndim > 1, "needs the axes 0 and 1")
    lengths = lengths.with_shape([x.shape[batch_axis]], "batch sizes")
    site.builder.require_within(lengths, 0, x.shape[time_axis] + 1)
    times, rows = (site.builder.iota(x.shape[:2], a, ir.I64) for a in (time_axis, batch_axis))
    ends = lengths.broadcast_to(x.shape[:2], [batch_axis])
    return xp.pick(
        x, {batch_axis: rows, time_axis: xp.where(times < ends, ends - 1 - times, times)}
    )
