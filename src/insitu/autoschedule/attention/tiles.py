"""Computes terms as structured ops on one tile of the axes."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from ...dialects import affine, arith, linalg, tensor
from ...dialects.common.slices import Index, Slice, index_value
from ...ir import INDEX, AffineMap, Builder, Value
from ...ir.affine import dim
from ...provenance import fused
from ...schedule.shaped import unit_slice
from ..prefetches import fetch_box
from .axes import Axis, expanded, spread
from .terms import Carried, Computed, Number, Position, Read, Reduced, Scalar, Term, walk


class Span(NamedTuple):
    offset: Index
    size: Index


class Tile(NamedTuple):
    value: Value
    spans: dict[Axis, Span]  # For its axes, in their order.


class Tiles:
    """`spans` has the part of each axis that is computed, and tiles lie in that order. An axis of
    which one index is taken is in no tile. The terms of `shared` get tiles of their own."""

    def __init__(
        self,
        builder: Builder,
        spans: Mapping[Axis, Span],
        shared: Container[Term],
        stored: Mapping[Term, Tile] | None = None,
    ) -> None:
        self.builder, self.spans, self.shared = builder, dict(spans), shared
        self.stored = dict(stored or {})
        self._sizes: dict[Axis, Index] = {}  # Computed ahead of the body that needs them.

    def within(self, builder: Builder, spans: Mapping[Axis, Span]) -> Tiles:
        return Tiles(builder, self.spans | dict(spans), self.shared, self.stored)

    def axes_of(self, axes: Container[Axis]) -> list[Axis]:
        return [axis for axis, span in self.spans.items() if axis in axes and span.size != 1]

    def box(self, axes: Sequence[Axis | None]) -> Slice:
        spans = [self.spans[axis] if axis else Span(0, 1) for axis in axes]
        return unit_slice([span.offset for span in spans], [span.size for span in spans])

    def store(self, term: Term) -> Tile:
        if term not in self.stored:
            axes = self.axes_of(term.axes)
            if isinstance(term, Reduced):
                value = self._generic(term.operands[1], self._start(term, axes), axes, term)
            else:
                value = self.computed(term, axes)
            self.keep(term, value, axes)
        return self.stored[term]

    def in_order(self, term: Term, axes: Sequence[Axis]) -> Value:
        """Its tile, with the axes in that order."""
        if list(axes) == self.axes_of(term.axes):
            return self.store(term).value
        return self.computed(term, axes)

    def fetch(self, term: Term, line_bytes: int) -> None:
        """Ask the caches for what the term reads."""
        for read in walk(term):
            if isinstance(read, Read) and self.axes_of(read.axes):
                source = expanded(self.builder, read.source, read.layout)
                fetch_box(self.builder, source, self.box(spread(read.layout)), line_bytes)

    def after(self, axes: Sequence[Axis]) -> Tiles:
        """The tile of the next trip of nested loops over these axes."""
        spans, carry = dict[Axis, Span](), self.spans[axes[-1]].size
        for axis in reversed(axes):
            offset, size = self.spans[axis]
            moved = affine.add(self.builder, offset, carry)
            if axis is axes[0] or axis.static is None:
                return self.within(self.builder, spans | {axis: Span(moved, size)})
            spans[axis] = Span(affine.apply(self.builder, dim(0) % axis.static, [moved]), size)
            carry = affine.apply(self.builder, dim(0) // axis.static, [moved])
        return self

    def keep(self, term: Term, value: Value, axes: Sequence[Axis]) -> None:
        self.stored[term] = Tile(value, {axis: self.spans[axis] for axis in axes})

    def computed(self, term: Term, axes: Sequence[Axis]) -> Value:
        blank = tensor.empty(self.builder, [self.spans[axis].size for axis in axes], term.type)
        if isinstance(term, Number | Scalar):
            return linalg.fill(self.builder, _scalar(self.builder, term), blank).result
        return self._generic(term, blank, axes, None)

    def _start(self, term: Reduced, axes: Sequence[Axis]) -> Value:
        """A sum that a loop carries is scaled in place."""
        start = term.operands[0]
        if start.operands and isinstance(carried := start.operands[0], Carried):
            return self._generic(start, self.stored[carried].value, axes, None)
        return self.computed(start, axes)

    def _generic(self, term: Term, dest: Value, axes: Sequence[Axis], sum: Reduced | None) -> Value:
        loops = [*axes, *(self.axes_of([sum.axis]) if sum else ())]
        inputs: dict[Term, tuple[Value, list[Axis]]] = {}
        inlined: dict[Term, None] = {}

        def gather(part: Term) -> None:
            if part in inputs or part in inlined:
                return
            is_root = part is term and sum is None
            if isinstance(part, Reduced) or (not is_root and self._stands_apart(part, loops)):
                self.store(part)
            if part in self.stored or isinstance(part, Read):
                inputs[part] = self._input(part)
            else:
                for operand in part.operands:
                    gather(operand)
                for axis in part.group[1:] if isinstance(part, Position) else ():
                    self._sizes[axis] = axis.size(self.builder)
                inlined[part] = None

        def body(inner: Builder, arguments: list[Value]) -> list[Value]:
            values = dict(zip(inputs, arguments))
            for part in inlined:
                values[part] = self._element(inner, part, [values[t] for t in part.operands], loops)
            if sum is None:
                return [values[term]]
            return [inner.value(sum.name, [arguments[-1], values[term]], sum.type)]

        gather(term)
        operands = [value for value, _ in inputs.values()]
        read = [own for _, own in inputs.values()]
        if len(loops) > len(axes) and not any(loops[-1] in own for own in read):
            # Only an operand can tell the size of a loop.
            operands.append(tensor.empty(self.builder, [self.spans[loops[-1]].size], term.type))
            read.append(loops[-1:])
        maps = [
            AffineMap(len(loops), 0, [dim(loops.index(a)) for a in own]) for own in (*read, axes)
        ]
        iterators = ["parallel" if axis in axes else "reduction" for axis in loops]
        op = linalg.build_generic(self.builder, operands, [dest], maps, iterators, body)
        places = [part.loc for part in inlined if isinstance(part, Computed) and part.loc]
        if sum and sum.origin:
            op.loc = sum.origin.loc
        elif places:
            op.loc = fused(*reversed(places))
        return op.result

    def _stands_apart(self, term: Term, loops: Sequence[Axis]) -> bool:
        is_repeated = len(self.axes_of(term.axes)) < len(loops)
        is_widening = term.is_op("arith.extf", *arith.INTEGER_EXTENSIONS)
        is_work = isinstance(term, Computed) and not is_widening and bool(term.axes)
        return term in self.shared or (is_repeated and is_work)

    def _input(self, term: Term) -> tuple[Value, list[Axis]]:
        builder = self.builder
        if tile := self.stored.get(term):
            source, axes = tile.value, list[Axis | None](tile.spans)
            if all(self.spans[axis] == span for axis, span in tile.spans.items()):
                return source, list(tile.spans)
            box = self.box(axes)
            pairs = zip(box.offsets, tile.spans.values())
            offsets = [affine.subtract(builder, at, span.offset) for at, span in pairs]
            box = box._replace(offsets=tuple(offsets))
        else:
            assert isinstance(term, Read)
            source = expanded(builder, term.source, term.layout)
            box = self.box(axes := spread(term.layout))
        kept = [i for i, size in enumerate(box.sizes) if size != 1]
        value = tensor.extract_slice(builder, source, box, [box.shape[i] for i in kept])
        return value, [axis for i, axis in enumerate(axes) if axis and i in kept]

    def _element(
        self, inner: Builder, term: Term, operands: list[Value], loops: list[Axis]
    ) -> Value:
        if isinstance(term, Computed):
            return inner.value(term.name, operands, term.type, **term.props)
        if not isinstance(term, Position):
            return _scalar(inner, term)
        total: Index = 0
        for axis in term.group:
            parts = [self.spans[axis].offset]
            if axis in loops:
                parts.append(inner.value("linalg.index", [], INDEX, dim=loops.index(axis)))
            if total != 0:
                parts.append(arith.combine(inner, "muli", total, self._sizes[axis]))
            total = arith.combine(inner, "addi", *([part for part in parts if part != 0] or [0]))
        return index_value(inner, total)


def needed_twice(*roots: Term) -> set[Term]:
    """The terms that several ops would compute, were they not stored."""
    owners: dict[Term, set[Term]] = {root: {root} for root in roots}
    found = set[Term]()
    for term in reversed(walk(*roots)):
        if isinstance(term, Computed) and term.axes and len(owners[term]) > 1:
            found.add(term)
        for operand in term.operands:
            is_stored = term in found or isinstance(term, Reduced)
            owners.setdefault(operand, set()).update([term] if is_stored else owners[term])
    return found


def _scalar(builder: Builder, term: Term) -> Value:
    if isinstance(term, Number):
        return arith.constant(builder, term.value, term.type)
    assert isinstance(term, Scalar)
    number = arith.uniform(term.value)
    return term.value if number is None else arith.constant(builder, number)
