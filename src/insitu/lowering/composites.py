"""`linalg.softmax`, `linalg.pack` and `linalg.unpack`, in structured ops, reshapes and slices."""

from __future__ import annotations

import math

from ..dialects import affine, arith, linalg, memref, tensor
from ..dialects.common.slices import Index, Slice, folded, merge, split
from ..ir import AffineMap, Builder, FloatType, MemRefType, Operation, Value
from ..ir.affine import constant, dim
from ..ir.rewrite import Rules
from .tensors import Body


def _softmax(builder: Builder, op: Operation) -> list[Value]:
    """`exp(x - max(x)) / sum(exp(x - max(x)))`, with the powers held in the output."""
    (source, output), axis = op.operands, op.props["dimension"]
    rank, element = source.type.rank, source.type.element
    if not isinstance(element, FloatType) or output.type.element is not element:
        raise op.error("is supported only from floats to floats of the same type")
    on_tensors = bool(op.results)
    sizes = tensor.sizes(builder, source)
    del sizes[axis]
    whole = AffineMap.identity(rank)
    row = AffineMap.projection(rank, (loop for loop in range(rank) if loop != axis))

    def outcome(structured: Operation) -> Value:
        return structured.result if on_tensors else structured.operands[-1]

    def reduction(name: str, start: float, values: Value) -> Value:
        if on_tensors:
            totals = tensor.empty(builder, sizes, element)
        else:
            totals = memref.alloc(builder, MemRefType(split(sizes)[0], element), split(sizes)[1])
        totals = outcome(linalg.fill(builder, arith.constant(builder, start, element), totals))
        iterators = ["reduction" if loop == axis else "parallel" for loop in range(rank)]

        def step(inner: Builder, elements: list[Value]) -> list[Value]:
            return [inner.value(name, elements)]

        maps = [whole, row]
        return outcome(linalg.build_generic(builder, [values], [totals], maps, iterators, step))

    def by_row(values: Value, totals: Value, body: Body) -> Value:
        maps, iterators = [whole, row, whole], ["parallel"] * rank
        generic = linalg.build_generic(builder, [values, totals], [output], maps, iterators, body)
        if not on_tensors:
            builder.op("memref.dealloc", [totals])
        return outcome(generic)

    largest = reduction("arith.maximumf", -math.inf, source)
    powers = by_row(
        source, largest, lambda b, x: [b.value("math.exp", [b.value("arith.subf", x[:2])])]
    )
    total = reduction("arith.addf", 0.0, powers)
    result = by_row(powers, total, lambda b, x: [b.value("arith.divf", x[:2])])
    return [result] if on_tensors else []


class _Tiling:
    """Relates the packed dimensions to the split ones: the plain ones, each tiled one as two."""

    def __init__(self, op: Operation, rank: int) -> None:
        sizes = merge(op.props["static_inner_tiles"], op.group("inner_tiles"))
        self.tiles = dict(zip(op.props["inner_dims_pos"], map(folded, sizes)))
        self.groups: tuple[tuple[int, ...], ...] = ()
        for axis in range(rank):
            start = axis + sum(tiled < axis for tiled in self.tiles)
            self.groups += (tuple(range(start, start + 1 + (axis in self.tiles))),)
        outer = [self.groups[axis][0] for axis in op.props["outer_dims_perm"] or range(rank)]
        self.split_of_packed = outer + [self.groups[axis][1] for axis in self.tiles]
        self.packed_of_split = list(map(self.split_of_packed.index, range(rank + len(sizes))))

    def split_sizes(self, builder: Builder, packed: Value) -> list[Index]:
        sizes = tensor.sizes(builder, packed)
        return [sizes[axis] for axis in self.packed_of_split]


def _transpose(builder: Builder, source: Value, dest: Value, order: list[int]) -> Operation:
    return linalg.build_named(builder, "linalg.transpose", [source], [dest], permutation=order)


def _pack(builder: Builder, op: Operation) -> list[Value]:
    source, dest = op.operand("source"), op.operand("dest")
    tiling = _Tiling(op, source.type.rank)
    sizes = tiling.split_sizes(builder, dest)
    if padding := op.optional("padding_value"):
        products = [math.prod(map(dim, group), start=constant(1)) for group in tiling.groups]
        padded = [affine.apply(builder, product, sizes) for product in products]
        pairs = zip(padded, tensor.sizes(builder, source))
        if any(high := [affine.subtract(builder, *pair) for pair in pairs]):
            type = source.type.with_shape(split(padded)[0])
            source = tensor.pad(builder, source, [0] * len(high), high, padding, type)
    if tiling.tiles:
        source = tensor.expand(builder, source, tiling.groups, sizes)
    else:
        source = tensor.cast(builder, source, source.type.with_shape(split(sizes)[0]))
    return _transpose(builder, source, dest, tiling.split_of_packed).results


def _unpack(builder: Builder, op: Operation) -> list[Value]:
    source, dest = op.operand("source"), op.operand("dest")
    rank = dest.type.rank
    tiling = _Tiling(op, rank)
    empty = tensor.empty(builder, tiling.split_sizes(builder, source), source.type.element)
    padded = _transpose(builder, source, empty, tiling.packed_of_split).result
    if tiling.tiles:
        padded = tensor.collapse(builder, padded, tiling.groups)
    if padded.type is not dest.type or not dest.type.is_static:
        box = Slice([0] * rank, tensor.sizes(builder, dest), [1] * rank)
        padded = tensor.extract_slice(builder, padded, box)
    return linalg.build_named(builder, "linalg.copy", [padded], [dest]).results


LOWERINGS: Rules = {"linalg.softmax": _softmax, "linalg.pack": _pack, "linalg.unpack": _unpack}
