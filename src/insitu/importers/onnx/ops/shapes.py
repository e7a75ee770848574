"""Ops that make tensors or rearrange them, and those that read their shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .... import ir
from ....analysis.indices import Linear, Size, folded, maximum
from ....analysis.indices.linear import factors_of, product
from ....dialects.stablehlo.check import without
from ....dialects.stablehlo.elementwise import kind_of
from ... import arrays as xp
from ...arrays import Array
from ...nodes import Listed
from ..site import Item, Site, rule


@rule("Identity")
def _identity(_: Site, x: Item) -> Item:
    return x


@rule("Constant")
def _constant(site: Site, **attributes: Any) -> Array:
    site.require(len(attributes) == 1, "needs one value")
    ((name, value),) = attributes.items()
    if isinstance(value, Array):
        return value
    site.require("string" not in name, "is not supported with strings")
    return site.builder.constant(value, ir.F32 if "float" in name else ir.I64)


@rule("ConstantOfShape")
def _constant_of_shape(site: Site, shape: Array, *, value: Array | None = None) -> Array:
    fill = site.builder.array(0, ir.F32) if value is None else value.reshape([])
    return fill.broadcast_to(site.shape(shape, "its shape"))


@rule("EyeLike")
def _eye_like(site: Site, x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    site.require(x.ndim == 2, "needs a matrix")
    rows, columns = (site.builder.iota(x.shape, axis, ir.I64) for axis in (0, 1))
    return (columns - rows == k).astype(x.element if dtype is None else site.element(dtype))


@rule("Range")
def _range(site: Site, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    element, builder = start.element, site.builder
    start, limit, delta = (x.reshape([]) for x in (start, limit, delta))
    if kind_of(element) == "f":
        if ir.bit_width(element) < 32:
            start, limit, delta = (
                x.astype(site.element(stash_type)) for x in (start, limit, delta)
            )
        steps = builder.apply("ceil", ((limit - start) / delta))
        builder.require(abs(steps) < math.inf, "has no end")
    else:
        builder.require(delta != 0, "has a step of zero")
        span, stride = limit.astype(ir.I64) - start, abs(delta.astype(ir.I64))
        span = xp.maximum(xp.where(delta < 0, -span, span), 0)
        steps = builder.apply("divide", span + (stride - 1), stride)
    count = site.size(steps.astype(ir.I64), "its length")
    count = count if builder.is_natural(count) else folded(maximum(count, 0))
    return (start + builder.iota([count], 0, start.element) * delta).astype(element)


@rule("OneHot")
def _one_hot(site: Site, at: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    (count,) = site.shape(depth.astype(ir.I64), "its depth")
    at = _unsqueeze(site, at.astype(ir.I64), [axis])
    (axis,) = at.axes(axis)
    if site.version >= 11:
        at = xp.where(at < 0, at + count, at)
    classes = site.builder.iota([*at.shape[:axis], count, *at.shape[axis + 1 :]], axis, ir.I64)
    values = values.reshape([2])
    return xp.where(at == classes, values[1], values[0])


@rule("Shape")
def _shape(site: Site, x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return site.builder.of_sizes(x.shape[start:end])


@rule("Size")
def _size(site: Site, x: Array) -> Array:
    site.builder.note_natural(x.size)
    return site.builder.of_sizes([x.size])[0]


def _exact_quotient(shape: Sequence[Size], divisor: Linear) -> Size | None:
    """Of the number of elements, where the forms show it: `batch * tokens` by `batch`."""
    total = product(shape)
    if not divisor.terms:
        return None
    if found := next((size for size in shape if divisor * size == total), None):
        return found
    if divisor.constant or total.constant or len(divisor.terms) > 1:
        return None
    ((term, scale),), quotient = divisor.terms.items(), Linear()
    for each, count in total.terms.items():
        factors = list(factors_of(each))
        for factor in factors_of(term):
            if factor not in factors:
                return None
            factors.remove(factor)
        quotient += product(factors) * count
    return folded(quotient // scale)


@rule("Reshape")
def _reshape(site: Site, x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    builder, sizes = site.builder, site.sizes(shape, "its shape")
    site.require(sizes.count(-1) <= 1, "has more than one size of -1")
    if any(isinstance(size, Linear) and not builder.is_natural(size) for size in sizes):
        return x.reshape(_shape_from_data(site, x, sizes, bool(allowzero)))
    for axis, size in enumerate(sizes):
        site.require(isinstance(size, Linear) or size >= -1, f"cannot have the size {size}")
        if size == 0 and not allowzero:
            site.require(axis < x.ndim, f"has no size to copy along axis {axis}")
            sizes[axis] = x.shape[axis]
        elif isinstance(size, Linear) and not allowzero and axis < x.ndim and size != x.shape[axis]:
            # An open size of 0 would stand for the operand's. To allow that would hide its form.
            is_plain = (builder.array(size, ir.I64) > 0) | (
                builder.array(x.shape[axis], ir.I64) == 0
            )
            builder.require(is_plain, f"is not supported with an open size of 0 along axis {axis}")
    if -1 in sizes:
        rest = product(size for size in sizes if size != -1)
        if (found := _exact_quotient(x.shape, rest)) is not None:
            sizes[sizes.index(-1)] = found
    return x.reshape(sizes)


def _shape_from_data(site: Site, x: Array, sizes: list[Size], allows_zero: bool) -> list[Size]:
    """Only a run tells which of the open entries are 0 or -1."""
    builder, entries = site.builder, []
    for axis, size in enumerate(sizes):
        site.at_most(-1, size, "has a size below -1")
        entry = builder.array(size, ir.I64)
        if not allows_zero and axis < x.ndim:
            entry = xp.where(entry == 0, x.shape[axis], entry)
        entries.append(entry)
    missing = sum((entry < 0).astype(ir.I64) for entry in entries)
    builder.require(builder.array(missing, ir.I64) <= 1, "has more than one size of -1")
    # In f64 the product cannot wrap around to the right one.
    stated = math.prod(abs(entry).astype(ir.F64) for entry in entries)
    builder.require(builder.array(stated, ir.F64) <= float(1 << 53), "has too many elements")
    rest = xp.maximum(builder.array(stated, ir.I64), 1)
    inferred = builder.apply("divide", builder.array(x.size, ir.I64), rest)
    return [
        folded(entry.as_size())
        if isinstance(size, int) and size >= 0
        else folded(maximum(xp.where(entry < 0, inferred, entry).as_size(), 0))
        for size, entry in zip(sizes, entries)
    ]


@rule("Flatten")
def _flatten(site: Site, x: Array, *, axis: int = 1) -> Array:
    site.require(-x.ndim <= axis <= x.ndim, f"has no axis {axis} in a tensor of rank {x.ndim}")
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


@rule("Squeeze")
def _squeeze(site: Site, x: Array, axes: Listed | None = None) -> Array:
    listed = [] if axes is None else site.ints(axes, "its axes")
    if not listed:
        return x.reshape(
            [size for size in site.static(x.shape, "its operand's shape") if size != 1]
        )
    dropped = x.axes(listed)
    ones = [1 if axis in dropped else size for axis, size in enumerate(x.shape)]
    return x.with_shape(ones, "sizes to squeeze").reshape(without(x.shape, dropped))


@rule("Unsqueeze")
def _unsqueeze(site: Site, x: Array, axes: Listed) -> Array:
    listed = site.ints(axes, "its axes")
    rank, sizes = x.ndim + len(listed), iter(x.shape)
    added = {axis % rank for axis in listed if -rank <= axis < rank}
    site.require(len(added) == len(listed), f"needs distinct axes of {rank}, not {listed}")
    return x.reshape([1 if axis in added else next(sizes) for axis in range(rank)])


@rule("Transpose")
def _transpose(site: Site, x: Array, *, perm: Sequence[int] | None = None) -> Array:
    site.require(perm is None or len(perm) == x.ndim, f"needs a permutation of {x.ndim} axes")
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


@rule("Expand")
def _expand(site: Site, x: Array, shape: Array) -> Array:
    sizes = site.shape(shape, "its shape")
    x = site.builder.aligned(x, sizes)
    return x.broadcast_to(site.builder.common_shape(x.shape, sizes))


@rule("Tile")
def _tile(site: Site, x: Array, repeats: Array) -> Array:
    counts = site.shape(repeats, "its repeats")
    site.require(len(counts) == x.ndim, f"needs {x.ndim} repeats, not {len(counts)}")
    return xp.tile(x, counts)


@rule("Concat")
def _concat(_: Site, *xs: Array, axis: int) -> Array:
    # ONNX Runtime lets an empty operand have any other sizes, and exporters rely on that.
    parts = [x for x in xs if x.shape[x.axes(axis)[0]] != 0] or list(xs[:1])
    return xp.concatenate(parts, axis) if len(parts) > 1 else parts[0]


@rule("Trilu")
def _triangle(site: Site, x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    site.require(x.ndim >= 2, "needs a tensor of rank 2 or more")
    rows, columns = (site.builder.iota(x.shape[-2:], axis) for axis in (0, 1))
    diagonal = 0 if k is None else xp.clip(k, -(1 << 31), (1 << 31) - 1)
    if isinstance(diagonal, Array):
        diagonal = diagonal.reshape([]).astype(ir.I32)
    return xp.where(columns - rows >= diagonal if upper else columns - rows <= diagonal, x, False)


@rule("DepthToSpace")
def _depth_to_space(site: Site, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    site.one_of(mode, "mode", "DCR", "CRD")
    site.require(x.ndim == 4 and blocksize > 0, "needs images and a positive block size")
    (n, c, h, w), b = x.shape, blocksize
    depth = c // (b * b)
    if mode == "DCR":
        blocks = x.reshape([n, b, b, depth, h, w]).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([n, depth, b, b, h, w]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([n, depth, h * b, w * b])


@rule("SpaceToDepth")
def _space_to_depth(site: Site, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    site.one_of(mode, "mode", "DCR", "CRD")
    site.require(x.ndim == 4 and blocksize > 0, "needs images and a positive block size")
    (n, c, h, w), b = x.shape, blocksize
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = x.reshape([n, c, h // b, b, w // b, b]).transpose(order)
    return blocks.reshape([n, c * b * b, h // b, w // b])
