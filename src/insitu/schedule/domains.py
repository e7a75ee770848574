"""What tiling and fusion need of an op: its loops, and the op restricted to a box of them.

Besides the structured ops, those that pad, pack, unpack and normalize have such loops: one for
each dimension of the result, or each outer one of a packed result.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..analysis.indices import Prover, known_divisor
from ..dialects import affine, linalg, memref, tensor
from ..dialects.common.slices import Index, Slice, folded, index_value, merge, split
from ..ir import Builder, MemRefType, Operation, Value
from ..ir.affine import constant, dim
from .aliasing import may_overlap
from .nest import Nest, Refusal, plain_axes, with_operands
from .shaped import box_of, empty_like, scratch, size_of, take, unit_slice
from .window import Window, obstacle, restrict, shift_uses

_ZERO = constant(0)


class Piece(NamedTuple):
    op: Operation
    values: Sequence[Value]  # A tile of each result,
    boxes: Sequence[Slice | None]  # and where it belongs; None if it is the whole.

    def inserted(self, builder: Builder, outputs: Sequence[Value]) -> list[Value]:
        return [
            tensor.insert_slice(builder, value, output, box) if box else value
            for value, output, box in zip(self.values, outputs, self.boxes)
        ]


class Domain(ABC):
    def __init__(self, op: Operation, sizes: Sequence[int | None]) -> None:
        self.op = op
        self.sizes = sizes

    def size(self, builder: Builder, loop: int) -> Index:
        return size_of(builder, self.outputs(builder)[0], loop)

    def outputs(self, builder: Builder) -> list[Value]:
        """The tensors or memrefs that the tiles are written into."""
        return [self.op.operands[1]]

    def is_reduction(self, loop: int) -> bool:
        return False

    def result_axes(self, number: int) -> Mapping[int, int] | None:
        """For each loop, the axis along which it sweeps a result, if that is all the loops do."""
        return {loop: loop for loop in range(len(self.sizes))}

    def obstacle(self, starts: Mapping[int, Index]) -> str | None:
        return None

    @abstractmethod
    def restrict(self, builder: Builder, window: Window, outputs: Sequence[Value]) -> Piece: ...


class Structured(Domain):
    def __init__(self, op: Operation) -> None:
        self.nest = Nest(op)
        super().__init__(op, self.nest.sizes)

    def size(self, builder: Builder, loop: int) -> Index:
        return self.nest.size(builder, loop)

    def outputs(self, builder: Builder) -> list[Value]:
        return self.nest.outputs

    def is_reduction(self, loop: int) -> bool:
        return self.nest.iterators[loop] == "reduction"

    def result_axes(self, number: int) -> Mapping[int, int] | None:
        position = self.nest.input_count + number
        return plain_axes(self.nest.maps[position]) if self.nest.covers(position) else None

    def obstacle(self, starts: Mapping[int, Index]) -> str | None:
        return obstacle(self.nest, starts)

    def restrict(self, builder: Builder, window: Window, outputs: Sequence[Value]) -> Piece:
        op, boxes = restrict(builder, self.nest, window, outputs)
        return Piece(op, op.results, boxes)


class _Softmax(Domain):
    """A tile that cuts the normalized dimension computes whole rows, and keeps its part of them."""

    def __init__(self, op: Operation) -> None:
        super().__init__(op, op.operands[1].type.shape)

    def restrict(self, builder: Builder, window: Window, outputs: Sequence[Value]) -> Piece:
        (source, output), axis = self.op.operands, self.op.props["dimension"]
        rows = box_of(builder, output, {i: span for i, span in window.items() if i != axis})
        if axis not in window:
            operands = [take(builder, value, rows) for value in (source, *outputs)]
            op = with_operands(builder, self.op, operands)
            return Piece(op, op.results, [rows])
        spans = {i: (0, size) for i, size in enumerate(rows.sizes)} | {axis: window[axis]}
        box, element = box_of(builder, output, window), output.type.element
        if self.op.results:
            blank = tensor.empty(builder, rows.sizes, element)
            op = with_operands(builder, self.op, [take(builder, source, rows), blank])
            return Piece(op, [take(builder, op.result, box_of(builder, op.result, spans))], [box])
        shape, dynamic = split(rows.sizes)
        blank = memref.alloc(builder, MemRefType(shape, element), dynamic)
        op = with_operands(builder, self.op, [take(builder, self._snapshot(builder), rows), blank])
        part = take(builder, blank, box_of(builder, blank, spans))
        builder.op("memref.copy", [part, take(builder, output, box)])
        builder.op("memref.dealloc", [blank])
        return Piece(op, [], [])

    def _snapshot(self, builder: Builder) -> Value:
        """The source as it was before the loops, which may overwrite it."""
        source, output = self.op.operands
        loop = builder.block.parent_op and builder.block.parent_op.ancestor_in(self.op.block)
        if loop is None or not may_overlap(source, output):
            return source
        copy = scratch(loop, memref.sizes(Builder.before(loop), source), source.type.element)
        Builder.before(loop).op("memref.copy", [source, copy])
        return copy


class _Relayout(Domain):
    def __init__(self, op: Operation) -> None:
        rank = min(value.type.rank for value in op.operands[:2])
        super().__init__(op, op.operands[1].type.shape[:rank])
        sizes = merge(op.props["static_inner_tiles"], op.group("inner_tiles"))
        self.tiles = dict(zip(op.props["inner_dims_pos"], map(folded, sizes)))
        # For each outer dimension of the packed tensor, that of the plain one.
        self.order = list(op.props["outer_dims_perm"] or range(rank))

    def on(self, builder: Builder, source: Value, dest: Value) -> Operation:
        op = builder.insert(self.op.clone())
        op.set_operands([source, dest, *op.operands[2:]])
        op.result.type = dest.type
        return op

    def packed_box(self, builder: Builder, packed: Value, spans: Window) -> Slice:
        """The sizes of the inner tiles are static in the slice just if they are in the op."""
        tiles = merge(self.op.props["static_inner_tiles"], self.op.group("inner_tiles"))
        inner = {len(self.order) + i: (0, tile) for i, tile in enumerate(tiles)}
        return box_of(builder, packed, {**spans, **inner})


class _Pack(_Relayout):
    def restrict(self, builder: Builder, window: Window, outputs: Sequence[Value]) -> Piece:
        source, spans = self.op.operands[0], {}
        for loop, (offset, size) in window.items():
            if (axis := self.order[loop]) in self.tiles:
                tile, whole = self.tiles[axis], size_of(builder, source, axis)
                offset = affine.multiply(builder, offset, tile)
                size = affine.multiply(builder, size, tile)
                divides = isinstance(tile, int) and known_divisor(whole) % tile == 0
                if self.op.optional("padding_value") and not divides:
                    size = affine.minimum(builder, [dim(0), dim(1) - dim(2)], [size, whole, offset])
            spans[axis] = offset, size
        box = self.packed_box(builder, self.op.operands[1], window)
        part = take(builder, source, box_of(builder, source, spans))
        op = self.on(builder, part, take(builder, outputs[0], box))
        return Piece(op, op.results, [box])


class _Unpack(_Relayout):
    """A tile that starts inside an inner tile unpacks all that it touches, and keeps its part."""

    def restrict(self, builder: Builder, window: Window, outputs: Sequence[Value]) -> Piece:
        (source, dest), spans = self.op.operands[:2], {}
        box = box_of(builder, dest, window)
        skipped, room = list[Index]([0] * len(self.order)), list(box.sizes)
        for axis, (offset, size) in window.items():
            if (tile := self.tiles.get(axis)) is not None:
                if not (isinstance(tile, int) and known_divisor(offset) % tile == 0):
                    skipped[axis] = affine.apply(builder, dim(0) % dim(1), [offset, tile])
                    room[axis] = affine.add(builder, skipped[axis], size)
                count = affine.apply(builder, dim(0).ceildiv(dim(1)), [room[axis], tile])
                size = 1 if _is_in_one_tile(offset, size, tile) else count
                offset = affine.apply(builder, dim(0) // dim(1), [offset, tile])
            spans[self.order.index(axis)] = offset, size
        part = take(builder, source, self.packed_box(builder, source, spans))
        if room == list(box.sizes):
            op = self.on(builder, part, take(builder, outputs[0], box))
            return Piece(op, op.results, [box])
        op = self.on(builder, part, tensor.empty(builder, room, dest.type.element))
        return Piece(op, [take(builder, op.result, unit_slice(skipped, box.sizes))], [box])


def _is_in_one_tile(offset: Index, size: Index, tile: Index) -> bool:
    prover, aligned = Prover(), math.gcd(known_divisor(offset), known_divisor(tile))
    return prover.at_least(prover.form(size), 1) and prover.at_least(
        prover.form(aligned), prover.form(size)
    )


class _Pad(Domain):
    """A tile pads the part of the source that it overlaps, which may be empty."""

    def __init__(self, op: Operation) -> None:
        super().__init__(op, op.result.type.shape)

    def size(self, builder: Builder, loop: int) -> Index:
        return size_of(builder, self.op.result, loop)

    def outputs(self, builder: Builder) -> list[Value]:
        return [empty_like(builder, self.op.result)]

    def restrict(self, builder: Builder, window: Window, outputs: Sequence[Value]) -> Piece:
        source, spans = self.op.operands[0], {}
        lows, highs = map(list, tensor.pad_amounts(self.op))

        def clamped(value: Index, limit: Index) -> Index:
            value = affine.maximum(builder, [dim(0), _ZERO], [value])
            return affine.minimum(builder, [dim(0), dim(1)], [value, limit])

        less = partial(affine.subtract, builder)
        for axis, (offset, size) in window.items():
            if lows[axis] == highs[axis] == 0:
                spans[axis] = offset, size
                continue
            whole = size_of(builder, source, axis)
            start = clamped(less(offset, lows[axis]), whole)
            lows[axis] = clamped(less(lows[axis], offset), size)
            rest = less(size, lows[axis])
            length = affine.minimum(builder, [dim(0), dim(1) - dim(2)], [rest, whole, start])
            spans[axis], highs[axis] = (0 if length == 0 else start, length), less(rest, length)
        box = box_of(builder, self.op.result, window)
        (static_low, low), (static_high, high) = split(lows), split(highs)
        op = builder.op(
            "tensor.pad",
            [take(builder, source, box_of(builder, source, spans)), low, high],
            [source.type.with_shape(box.shape)],
            regions=[self.op.regions[0].clone({})],
            **self.op.props | {"static_low": static_low, "static_high": static_high},
        )
        op.attrs.update(self.op.attrs)
        inside = Builder(op.body, op.body.first, op.loc)
        for axis, (offset, _) in window.items():
            if op.body.args[axis].uses:
                shift_uses(inside, op.body.args[axis], index_value(inside, offset))
        return Piece(op, op.results, [box])


_OTHERS: dict[str, Callable[[Operation], Domain]] = {
    "linalg.softmax": _Softmax,
    "linalg.pack": _Pack,
    "linalg.unpack": _Unpack,
    "tensor.pad": _Pad,
}


def has_domain(op: Operation) -> bool:
    return linalg.is_structured(op) or op.name in _OTHERS


def domain_of(primitive: str, op: Operation) -> Domain:
    if not has_domain(op):
        raise Refusal(primitive, op, "it is not a structured linalg op, nor another with loops")
    return Structured(op) if linalg.is_structured(op) else _OTHERS[op.name](op)
