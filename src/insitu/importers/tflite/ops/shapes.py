"""Ops that make, join, split and rearrange tensors. Their results keep the input's scale."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....analysis.indices import Size, folded, maximum
from ... import arrays as xp
from ...arrays import Array
from ...layers.fixed_point import round_half_away
from ...layers.padding import extend
from ..site import NONE, U8, Scaled, Site, rule


@rule("RESHAPE")
def _reshape(site: Site, x: Array, shape: Array | None, *, new_shape: Sequence[int] = ()) -> Array:
    if (stored := site.stored_shape(x.size)) is not None:
        return x.reshape(stored)
    sizes = site.sizes(new_shape if shape is None or shape.ndim != 1 else shape, "its new shape")
    site.require(sizes.count(-1) < 2, "has more than one size of -1")
    for size in sizes:
        if size != -1:
            site.at_most(0, size, "has a negative size in its new shape")
    return x.reshape(sizes)


@rule("SQUEEZE")
def _squeeze(site: Site, x: Array, *, squeeze_dims: Sequence[int] = ()) -> Array:
    axes = {x.axes(axis)[0] for axis in squeeze_dims}
    axes = axes or {axis for axis, size in enumerate(x.shape) if size == 1}
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


def _new_axis(site: Site, x: Array, axis: int) -> int:
    site.require(-x.ndim - 1 <= axis <= x.ndim, f"cannot add the axis {axis} to rank {x.ndim}")
    return axis % (x.ndim + 1)


@rule("EXPAND_DIMS")
def _expand_dims(site: Site, x: Array, axis: Array) -> Array:
    at = _new_axis(site, x, site.integer(axis, "its axis"))
    return x.reshape([*x.shape[:at], 1, *x.shape[at:]])


@rule("TRANSPOSE")
def _transpose(site: Site, x: Array, order: Array) -> Array:
    axes = site.ints(order, "its permutation")
    site.require(len(axes) == x.ndim, f"needs a permutation of {x.ndim} axes")
    return x.transpose(axes)


@rule("REVERSE_V2")
def _reverse(site: Site, x: Array, axes: Array) -> Array:
    return x.flip(site.ints(axes, "its axes"))


@rule("DENSIFY")
def _densify(site: Site, x: Array) -> Array:
    """A sparse constant is made dense as it is read."""
    return x


@rule("SHAPE")
def _shape(site: Site, x: Array) -> Array:
    return site.builder.of_sizes(x.shape).astype(site.result.element)


@rule("RANK")
def _rank(site: Site, x: Array) -> Array:
    return site.builder.array(x.ndim, site.result.element)


@rule("BROADCAST_ARGS")
def _broadcast_args(site: Site, left: Array, right: Array) -> Array:
    shapes = (site.shape(each, "its shapes") for each in (left, right))
    return site.builder.of_sizes(site.builder.common_shape(*shapes)).astype(site.result.element)


@rule("BROADCAST_TO")
def _broadcast_to(site: Site, x: Array, shape: Array) -> Array:
    return x.broadcast_to(site.shape(shape, "its new shape"))


@rule("FILL")
def _fill(site: Site, shape: Array, value: Array) -> Array:
    return value.reshape([]).broadcast_to(site.shape(shape, "its shape"))


@rule("ZEROS_LIKE")
def _zeros_like(site: Site, x: Array) -> Array:
    return site.builder.zeros(x.shape, x.element)


@rule("RANGE")
def _range(site: Site, start: Array, limit: Array, delta: Array) -> Array:
    step = site.constant(delta, "its step").item()
    site.require(step, "has the step 0")
    count: Size
    if isinstance(step, int):
        span = site.size(limit, "its limit") - site.size(start, "its start")
        count = folded(maximum((span if step > 0 else -span) + abs(step) - 1, 0) // abs(step))
    else:
        count = max(math.ceil(site.constant((limit - start) / delta, "its bounds").item()), 0)
    return start.reshape([]) + site.builder.iota([count], 0, start.element) * delta.reshape([])


@rule("TILE")
def _tile(site: Site, x: Array, multiples: Array) -> Array:
    counts = site.shape(multiples, "its multiples")
    site.require(len(counts) == x.ndim, f"needs {x.ndim} multiples, not {len(counts)}")
    return xp.tile(x, counts)


def _in_result_scale(x: Scaled) -> Array:
    """Only in uint8 may the parts of a concatenation have scales of their own."""
    out = x.site.result
    if not (x.is_quantized and out.is_quantized) or (x.scale, x.zero) == (out.scale, out.zero):
        return x.values
    x.site.require(x.element is U8, "needs inputs with the scale and the zero point of its result")
    ratio = np.float32(x.scale) * (1 / np.float32(out.scale))
    return x.tabulated(
        lambda q: round_half_away((q + x.zero).astype("f") * ratio - x.zero * ratio) + out.zero
    )


@rule("CONCATENATION")
def _concatenation(
    site: Site, *parts: Scaled, axis: int = 0, fused_activation_function: int = NONE
) -> Array:
    site.require(fused_activation_function == NONE, "cannot fuse an activation")
    arrays = list(map(_in_result_scale, parts))
    return xp.concatenate([x if x.ndim else x.reshape([1]) for x in arrays], axis)


@rule("PACK")
def _pack(site: Site, *parts: Array, axis: int = 0) -> Array:
    return xp.stack(parts, _new_axis(site, parts[0], axis))


@rule("UNPACK")
def _unpack(site: Site, x: Array, *, axis: int = 0) -> list[Array]:
    (axis,), count = x.axes(axis), len(site.op.outputs)
    site.builder.require_equal(x.shape[axis], count, "a size and a number of outputs")
    return [x[xp.along(x, axis, index)] for index in range(count)]


@rule("SPLIT")
def _split(site: Site, axis: Array, x: Array) -> list[Array]:
    (along,), count = x.axes(site.integer(axis, "its axis")), len(site.op.outputs)
    return xp.split(x, [x.shape[along] // count] * count, along)


@rule("SPLIT_V")
def _split_v(site: Site, x: Array, sizes: Array, axis: Array) -> list[Array]:
    (along,), given = x.axes(site.integer(axis, "its axis")), site.sizes(sizes, "its sizes")
    rest = x.shape[along] - sum(size for size in given if size != -1)
    given = [rest if size == -1 else size for size in given]
    for size in given:
        site.at_most(0, size, "has a part of a negative size")
    return xp.split(x, given, along)


def _widths(site: Site, amounts: Array, count: int) -> list[Sequence[Size]]:
    found = site.shape(amounts, "its padding")
    site.require(len(found) == 2 * count, f"needs two amounts for each of {count} axes")
    return list(zip(found[::2], found[1::2]))


def _nothing(site: Site) -> int:
    """The element that stands for 0."""
    return site.result.zero if site.result.is_quantized else 0


@rule("PAD", "PADV2")
def _pad(site: Site, x: Array, amounts: Array, value: Array | None) -> Array:
    fill = _nothing(site) if value is None else value.reshape([])
    return xp.pad(x, _widths(site, amounts, x.ndim), fill)


@rule("MIRROR_PAD")
def _mirror_pad(site: Site, x: Array, amounts: Array, *, mode: int = 0) -> Array:
    return extend(x, _widths(site, amounts, x.ndim), "symmetric" if mode else "reflect")


@rule("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _space_and_depth(site: Site, x: Array, *, block_size: int = 0) -> Array:
    site.require(x.ndim == 4 and block_size > 0, "needs an input of rank 4, and a positive block")
    (batch, height, width, depth), n = x.shape, block_size
    if site.name == "SPACE_TO_DEPTH":
        blocks = x.reshape([batch, height // n, n, width // n, n, depth])
        shape = [batch, height // n, width // n, depth * n * n]
    else:
        blocks = x.reshape([batch, height, width, n, n, depth // (n * n)])
        shape = [batch, height * n, width * n, depth // (n * n)]
    return blocks.moveaxis(2, 3).reshape(shape)


def _block(site: Site, x: Array, block: Array) -> tuple[list[int], list[int]]:
    """Its sizes, and the order that makes `[block, batch, rows]` of `[batch, rows, block]`."""
    sizes = site.ints(block, "its block")
    end = 1 + 2 * len(sizes)
    site.require(len(sizes) < x.ndim and min(sizes) > 0, f"cannot have the block {sizes}")
    return sizes, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.ndim + len(sizes))]


@rule("SPACE_TO_BATCH_ND")
def _space_to_batch(site: Site, x: Array, block: Array, amounts: Array) -> Array:
    sizes, order = _block(site, x, block)
    batch, rest = x.shape[0], x.shape[1 + len(sizes) :]
    x = xp.pad(
        x, [(0, 0), *_widths(site, amounts, len(sizes)), *[(0, 0)] * len(rest)], _nothing(site)
    )
    counts = [extent // size for extent, size in zip(x.shape[1:], sizes)]
    blocks = x.reshape([batch, *(n for pair in zip(counts, sizes) for n in pair), *rest])
    return blocks.transpose(order).reshape([batch * math.prod(sizes), *counts, *rest])


@rule("BATCH_TO_SPACE_ND")
def _batch_to_space(site: Site, x: Array, block: Array, crops: Array) -> Array:
    sizes, order = _block(site, x, block)
    batch, rest = x.shape[0] // math.prod(sizes), x.shape[1 + len(sizes) :]
    blocks = x.reshape([*sizes, batch, *x.shape[1:]]).transpose(np.argsort(order).tolist())
    extents = [count * size for count, size in zip(x.shape[1:], sizes)]
    kept = [slice(None)]
    for extent, (low, high) in zip(extents, _widths(site, crops, len(sizes))):
        site.at_most(low + high, extent, "crops more than there is")
        kept.append(slice(low, extent - high))
    return blocks.reshape([batch, *extents, *rest])[tuple(kept)]
