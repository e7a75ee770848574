"""Vectorization of the ops that only move a tensor's elements: a read, a rearrangement, a write."""

from __future__ import annotations

from collections.abc import Sequence

from ..analysis.indices import Prover, lane_count
from ..dialects import tensor, vector
from ..dialects.common.slices import (
    Index,
    Slice,
    constant_int,
    folded,
    index_value,
    kept_dimensions,
    merge,
)
from ..dialects.vector.building import broadcast, lanes_along, reshape, transpose, undefined
from ..dialects.vector.types import Dimension, dimensions, vector_of
from ..ir import I1, AffineMap, Builder, Operation, TensorType, Value
from .lanes import ELEMENTS
from .nest import Refusal
from .shaped import replace, sizes_of
from .vectorize import assert_fits, refuse_under_set_vl


def vectorize_move(op: Operation, dims: Sequence[Dimension] = ()) -> None:
    """`dims` may be left out where the sizes are static."""
    for type in (op.operands[0].type, *(result.type for result in op.results)):
        if not isinstance(type, TensorType) or type.encoding or type.element not in ELEMENTS:
            raise Refusal("vectorize", op, f"no vector can hold the elements of {type}")
    if any(size < 1 for size, _ in dims):
        raise Refusal("vectorize", op, "its vectors would be empty")
    refuse_under_set_vl(op, dims)
    replace(op, [MOVES[op.name](Builder.before(op), op, list(dims))])


def _covering(op: Operation, shape: Sequence[int | None], dims: list[Dimension]) -> list[Dimension]:
    if not dims:
        if not all(shape):
            raise Refusal("vectorize", op, "it is empty, or dynamic and has no vector sizes")
        return [(size or 0, False) for size in shape]
    if len(dims) != len(shape):
        raise Refusal("vectorize", op, f"it needs {len(shape)} vector sizes, not {len(dims)}")
    for extent, (size, is_scalable) in zip(shape, dims):
        if extent is not None and extent > size and not is_scalable:
            raise Refusal("vectorize", op, f"it has a size of {extent}, more than {size}")
    return dims


def _mask(builder: Builder, sizes: Sequence[Index], dims: Sequence[Dimension]) -> Value | None:
    if [(size, False) for size in sizes] == list(dims):
        return None
    bounds = [index_value(builder, size) for size in sizes]
    return builder.value("vector.create_mask", bounds, vector_of(dims, I1))


def _read(
    builder: Builder, source: Value, dims: Sequence[Dimension], padding: Value | None = None
) -> Value:
    sizes, element = sizes_of(builder, source), source.type.element
    for size, dim in zip(sizes, dims):
        assert_fits(builder, size, dim)
    origin, padding = [index_value(builder, 0)] * len(dims), padding or undefined(builder, element)
    layout = None, [True] * len(dims), _mask(builder, sizes, dims)
    return vector.transfer_read(builder, source, origin, vector_of(dims, element), padding, *layout)


def _write(
    builder: Builder,
    value: Value,
    dest: Value,
    sizes: Sequence[Index],
    offsets: Sequence[Index] | None = None,
    map: AffineMap | None = None,
) -> Value:
    starts = [index_value(builder, offset) for offset in offsets or [0] * dest.type.rank]
    mask = _mask(builder, sizes, dimensions(value.type))
    return vector.transfer_write(
        builder, value, dest, starts, map, [True] * len(sizes), mask
    ).result


def _write_whole(builder: Builder, value: Value, dest: Value) -> Value:
    sizes = sizes_of(builder, dest)
    for size, dim in zip(sizes, dimensions(value.type)):
        assert_fits(builder, size, dim)
    return _write(builder, value, dest, sizes)


def _pad(builder: Builder, op: Operation, dims: list[Dimension]) -> Value:
    source, type, (low, _) = op.operands[0], op.result.type, tensor.pad_amounts(op)
    dims = _covering(op, type.shape, dims)
    if (padding := tensor.uniform_padding(builder, op)) is None:
        raise Refusal("vectorize", op, "its padding is not the same everywhere")
    inner, sizes = sizes_of(builder, source), sizes_of(builder, op.result)
    dest, values = tensor.empty(builder, sizes, type.element), _read(builder, source, dims, padding)
    if all(constant_int(amount) == 0 for amount in low):
        return tensor.cast(builder, _write_whole(builder, values, dest), type)
    filled = _write_whole(builder, broadcast(builder, padding, dims), dest)
    return tensor.cast(builder, _write(builder, values, filled, inner, low), type)


def _insert_slice(builder: Builder, op: Operation, dims: list[Dimension]) -> Value:
    (source, dest), box = op.operands[:2], Slice.of(op)
    if any(constant_int(stride) != 1 for stride in box.strides):
        raise Refusal("vectorize", op, "its strides are not 1")
    if dims and all(rest := source.type.shape[len(dims) :]):
        dims = dims + [(size or 0, False) for size in rest]
    values = _read(builder, source, _covering(op, source.type.shape, dims))
    map = AffineMap.projection(dest.type.rank, kept_dimensions(box.shape, source.type.shape) or ())
    return _write(builder, values, dest, sizes_of(builder, source), box.offsets, map)


class _Tiles:
    """The vectors of a pack or an unpack: packed, with each tile beside its count, and plain."""

    def __init__(self, op: Operation, packed: Value, rank: int, dims: list[Dimension]) -> None:
        """`dims` are those of the packed tensor, or of its outer part."""
        tiled = op.props["inner_dims_pos"]
        sizes = [*map(folded, merge(op.props["static_inner_tiles"], op.group("inner_tiles")))]
        if len(dims) == rank:
            if not all(isinstance(size, int) for size in sizes):
                raise Refusal("vectorize", op, "its dynamic tiles need vector sizes too")
            dims = dims + [(constant_int(size) or 0, False) for size in sizes]
        self.packed = _covering(op, packed.type.shape, dims)
        inner = self.packed[rank:]
        for size, dim in zip(sizes, inner):
            if isinstance(size, int) and dim != (size, False):
                raise Refusal(
                    "vectorize", op, f"the vector size for a tile of {size} must be {size}"
                )
        outer = list(op.props["outer_dims_perm"] or range(rank))
        self.order: list[int] = []  # The packed dimensions, in the plain tensor's order.
        self.plain: list[Dimension] = []
        for axis in range(rank):
            group = [outer.index(axis), *([rank + tiled.index(axis)] if axis in tiled else [])]
            count, scalable = self.packed[group[0]]
            size, scalable_tile = self.packed[group[1]] if axis in tiled else (1, False)
            if scalable and scalable_tile:
                raise Refusal("vectorize", op, "a tile and its count cannot both be scalable")
            self.order += group
            self.plain.append((count * size, scalable or scalable_tile))
        builder, prover = Builder.before(op), Prover()
        for size, dim in zip(sizes, inner):
            if prover.form(size) != lane_count(*dim):
                pair = [index_value(builder, n) for n in (size, lanes_along(builder, dim))]
                is_exact = builder.value("arith.cmpi", pair, predicate="eq")
                builder.op("cf.assert", [is_exact], msg="a tile differs from its vector size")


def _pack(builder: Builder, op: Operation, dims: list[Dimension]) -> Value:
    source, dest = op.operands[:2]
    tiles = _Tiles(op, dest, source.type.rank, dims)
    values = _read(builder, source, tiles.plain, op.optional("padding_value"))
    values = reshape(builder, values, [tiles.packed[axis] for axis in tiles.order])
    inverse = sorted(range(len(tiles.order)), key=tiles.order.__getitem__)
    return _write_whole(builder, transpose(builder, values, inverse), dest)


def _unpack(builder: Builder, op: Operation, dims: list[Dimension]) -> Value:
    source, dest = op.operands[:2]
    rank = dest.type.rank
    if len(dims) == rank:  # Sizes of the result, which become counts of tiles.
        sizes = dict(zip(op.props["inner_dims_pos"], op.props["static_inner_tiles"]))
        counts = [(-(-n // (sizes.get(axis) or 1)), flag) for axis, (n, flag) in enumerate(dims)]
        dims = [counts[axis] for axis in op.props["outer_dims_perm"] or range(rank)]
    tiles = _Tiles(op, source, rank, dims)
    values = transpose(builder, _read(builder, source, tiles.packed), tiles.order)
    return _write(builder, reshape(builder, values, tiles.plain), dest, sizes_of(builder, dest))


MOVES = {
    "tensor.pad": _pad,
    "tensor.insert_slice": _insert_slice,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
}
