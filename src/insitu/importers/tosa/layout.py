"""Operators that move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...analysis.indices import Size, folded
from .. import arrays as xp
from ..arrays import Array
from ..arrays.folding import Known
from .conversion import Shape, Site, rule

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
    for count in multiples:
        site.require_at_most(0, count, "has a negative multiple")
    return xp.tile(x, multiples)


@rule("transpose")
def _transpose(site: Site, x: Array, *, perms: tuple[int, ...]) -> Array:
    site.require(sorted(perms) == list(range(x.ndim)), f"needs an order of {x.ndim} axes")
    return x.transpose(perms)


def _checked_indices(site: Site, values: Array, indices: Array) -> Array:
    site.require_kind("integers", indices)
    indices = indices.with_shape([values.shape[0], indices.shape[1]], "batch sizes")
    return xp.checked(indices, values.shape[1])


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
