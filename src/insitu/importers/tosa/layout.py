"""Operators that move elements, and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...analysis.indices import Size, folded, maximum
from .. import arrays as xp
from ..arrays import Array
from ..arrays.folding import Known
from .conversion import Shape, Site, rule
from .types import is_float

_REST = -1  # As a size: whatever is left.


def reshaped(x: Array, shape: Sequence[Size]) -> Array:
    """Weights stay known."""
    sizes = [size for size in shape if isinstance(size, int) and size >= 0]
    if isinstance(x, Known) and len(sizes) == len(shape) and math.prod(sizes) == x.size:
        return x.builder.constant(x.entries.reshape(sizes), x.element)
    return x.reshape(shape)


def _require_entries(site: Site, shape: Shape, count: int, what: str) -> None:
    site.require(len(shape) == count, f"needs {count} {what}, not {len(shape)}")


@rule("concat")
def _concat(site: Site, *arrays: Array, axis: int) -> Array:
    site.require(arrays, "needs an operand")
    site.require_alike(*arrays)
    return xp.concatenate(arrays, axis)


@rule("pad")
def _pad(site: Site, x: Array, padding: Shape, fill: Array) -> Array:
    site.require_alike(x, fill)
    _require_entries(site, padding, 2 * x.ndim, "amounts of padding")
    for amount in padding:
        site.require_at_most(0, amount, "has negative padding")
    return xp.pad(x, list(zip(padding[::2], padding[1::2])), fill.reshape([]))


@rule("reshape")
def _reshape(site: Site, x: Array, shape: Shape) -> Array:
    if not ir.is_unranked(type := site.op.result.type) and type.rank == len(shape):
        stated = zip(shape, type.shape)
        shape = tuple(n if size == _REST and n is not None else size for size, n in stated)
    site.require(shape.count(_REST) < 2, "can infer only one size")
    for size in shape:
        site.require_at_most(0, 0 if size == _REST else size, "has a negative size")
    return reshaped(x, shape)


@rule("reverse")
def _reverse(site: Site, x: Array, *, axis: int) -> Array:
    return x.flip(axis)


@rule("slice")
def _slice(site: Site, x: Array, starts: Shape, sizes: Shape) -> Array:
    _require_entries(site, starts, x.ndim, "starts")
    _require_entries(site, sizes, x.ndim, "sizes")
    key, shape = [], []
    for start, size, whole in zip(starts, sizes, x.shape):
        end = whole if size == _REST else folded(start + size)
        for low, high in ((0, start), (start, end), (end, whole)):
            site.require_at_most(low, high, "reaches outside of its input")
        key.append(slice(start, end))
        shape.append(end - start)
    return x[tuple(key)].with_shape(shape)


@rule("tile")
def _tile(site: Site, x: Array, multiples: Shape) -> Array:
    _require_entries(site, multiples, x.ndim, "multiples")
    for axis, count in enumerate(multiples):
        site.require_at_most(0, count, "has a negative multiple")
        if count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            along = [each + (each >= axis) for each in range(x.ndim)]
            spread = x.broadcast_to([*before, count, size, *after], along)
            x = spread.reshape([*before, count * size, *after])
    return x


@rule("transpose")
def _transpose(site: Site, x: Array, *, perms: tuple[int, ...]) -> Array:
    site.require(sorted(perms) == list(range(x.ndim)), f"needs an order of {x.ndim} axes")
    return x.transpose(perms)


def _checked_indices(site: Site, values: Array, indices: Array) -> Array:
    site.require_kind("integers", indices)
    indices = indices.with_shape([values.shape[0], indices.shape[1]], "batch sizes")
    site.builder.require_within(indices, 0, values.shape[1])
    return indices


@rule("gather")
def _gather(site: Site, values: Array, indices: Array) -> Array:
    return xp.take(values, _checked_indices(site, values, indices), 1, batch_rank=1)


@rule("scatter")
def _scatter(site: Site, values: Array, indices: Array, updates: Array) -> Array:
    site.require_alike(values, updates)
    indices = _checked_indices(site, values, indices)
    batches = site.builder.iota(indices.shape, 0, indices.element)
    updates = updates.with_shape([*indices.shape, values.shape[2]])
    return xp.put(values, {0: batches, 1: indices}, updates)


@rule("resize")
def _resize(
    site: Site, x: Array, scale: Shape, offset: Shape, border: Shape, *, mode: str
) -> Array:
    """Result `i` lies at `(i * step + offset) / unit`. Integers are not divided by the units."""
    fractions, element = site.integers(scale, "a scale"), x.element
    site.require(0 < min(fractions) <= max(fractions) < 1 << 15, "needs scales from 1 to 32767")
    if mode == "BILINEAR":
        is_alike = is_float(x) == isinstance(site.element, ir.FloatType)
        site.require(is_alike, f"cannot give '{site.element}' for '{element}'")
        x = x.widened() if is_float(x) else x.astype(site.element)
    for axis, unit, step, start, end in zip(
        (1, 2), fractions[::2], fractions[1::2], offset, border
    ):
        site.require_at_most(1, x.shape[axis], "needs an image that is not empty")
        count = folded(maximum(((x.shape[axis] - 1) * unit - start + end) // step + 1, 0))
        places = site.builder.iota([count], 0, ir.I64) * step + start
        before, rest = places // unit, places % unit
        if mode != "BILINEAR":
            x = xp.take(x, before + (2 * rest >= unit).astype(ir.I64), axis)
            continue
        low, high = xp.take(x, before, axis), xp.take(x, before + 1, axis)
        weight = rest.astype(x.element) / unit if is_float(x) else rest.astype(x.element)
        weights = (1 if is_float(x) else unit) - weight, weight
        near, far = (each.broadcast_to(low.shape, [axis]) for each in weights)
        x = low * near + high * far
    return x.astype(element) if is_float(x) else x
