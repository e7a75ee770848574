"""The place of each memref of a function, and of each access to one."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence

from ...analysis.indices import VSCALE, Compound, Linear, LinearForms, lane_count, symbol
from ...analysis.indices.linear import compound, product
from ...dialects.common.slices import Index, Slice, constant_int, kept_dimensions, merge
from ...dialects.vector.transfers import transferred_type
from ...ir import INDEX, PURE, RESHAPE, SLICE, Operation, Type, Value, is_unranked
from . import places
from .places import ONE, Extent, Place, Range
from .pointers import Pointers, Root, is_buffer, is_view

_ELEMENT_ACCESSES = ("memref.load", "memref.store", "tensor.extract", "tensor.insert")
_TRANSFERS = ("vector.transfer_read", "vector.transfer_write")


def group(op: Operation, values: Sequence[Value], name: str) -> Sequence[Value]:
    """`values` are `op`'s operands, or what stands for them in the buffer program."""
    span = op.span(name)
    return values[span.start : span.stop]


class Locator:
    def __init__(self, pointers: Pointers) -> None:
        self._pointers = pointers
        self._linear = LinearForms()
        self._equals: dict[Hashable, Linear] = {}  # Of index values that are not linear.
        self._computed: dict[Hashable, Value] = {}
        self._places: dict[Root, Place] = {}
        for op in pointers.timeline.ops:
            if is_view(op):
                self._places[op.results[0]] = self._view(op)
            elif len(op.results) == 1 and op.results[0].type is INDEX:
                self._note_index(op)

    def __call__(self, buffer: Value) -> Place:
        if buffer in self._places:
            return self._places[buffer]
        if (first := self._pointers.first_name(buffer)) is not buffer:
            place = self(first)
            shows_rank = not is_unranked(buffer.type) and buffer.type.rank != len(place.sizes)
            place = places.with_rank(place, buffer.type.rank) if shows_rank else place
        else:
            place = Place(self._pointers.root(buffer), (places.whole_box(self._sizes_of(buffer)),))
        return self._places.setdefault(buffer, place)

    def known(self) -> Iterable[Place]:
        """The places of all views, and of what they are views of."""
        return self._places.values()

    def form(self, index: Index) -> Linear:
        return self._resolved(self._linear(index))

    def _resolved(self, form: Linear) -> Linear:
        if not any(term in self._equals or isinstance(term, Compound) for term in form.terms):
            return form
        total = Linear(form.constant)
        for term, factor in form.terms.items():
            if isinstance(term, Compound):
                operands = list(map(self._resolved, term.operands))
                part = product(operands) if term.kind == "*" else compound(term.kind, *operands)
            else:
                part = self._equals.get(term) or symbol(term)
            total += part * factor
        return total

    def slice(self, place: Place, op: Operation, values: Sequence[Value], part: Type) -> Place:
        """The part of `place` that `op`'s offsets, sizes and strides select."""
        lists = (merge(op.props[f"static_{n}"], group(op, values, n)) for n in Slice._fields)
        ranges = [Range(*map(self.form, bounds)) for bounds in zip(*lists)]
        return places.sliced(place, ranges, kept_dimensions(op.props["static_sizes"], part.shape))

    def accessed(self, place: Place, op: Operation, values: Sequence[Value]) -> Place:
        """The part of `place`, which is `op`'s only shaped operand, that it may read or write."""
        if op.name not in _ELEMENT_ACCESSES and op.name not in _TRANSFERS:
            return place
        ranges = [Range(self.form(index), ONE) for index in group(op, values, "indices")]
        if op.name in _TRANSFERS:
            vector = transferred_type(op)
            lanes = zip(op.props["permutation_map"].results, vector.shape, vector.scalable)
            for result, size, scalable in lanes:
                if result.kind == "dim":
                    extent = lane_count(size, scalable)
                    ranges[result.value] = ranges[result.value]._replace(size=extent)
        return places.sliced(place, ranges)

    def _sizes_of(self, buffer: Value) -> list[Linear]:
        shape = () if is_unranked(buffer.type) else buffer.type.shape
        if op := buffer.defined_by("memref.alloc", "memref.alloca"):
            return list(map(self.form, merge(shape, op.group("dynamicSizes"))))
        return [symbol(Extent(buffer, i)) if n is None else Linear(n) for i, n in enumerate(shape)]

    def _view(self, op: Operation) -> Place:
        source, result = self(op.operands[0]), op.results[0]
        if op.has(SLICE):
            return self.slice(source, op, op.operands, result.type)
        sizes, known = self._sizes_of(result), source.sizes
        if op.name == "memref.expand_shape":
            given = merge(op.props["static_output_shape"], op.group("output_shape"))
            sizes = list(map(self.form, given))
        elif op.name == "memref.collapse_shape" and len(known) == op.operands[0].type.rank:
            for axis, members in enumerate(op.props["reassociation"]):
                if sizes[axis].terms and sum(bool(known[i].terms) for i in members) <= 1:
                    sizes[axis] = math.prod((known[i] for i in members), start=ONE)
        if op.has(RESHAPE):
            return places.reshaped(source, sizes)
        around = source if op.name == "memref.transpose" else places.whole(source)
        return Place(around.root, (*around.boxes, places.whole_box(sizes, result)))

    def _note_index(self, op: Operation) -> None:
        """A size is the bound that it was made with, and one computation always gives one value."""
        result, operands = op.results[0], op.operands
        if op.name == "memref.dim":
            sizes, axis = self(operands[0]).sizes, constant_int(operands[1])
            if axis is not None and 0 <= axis < len(sizes):
                self._equals[result] = sizes[axis]
        elif op.name == "vector.vscale":
            self._equals[result] = symbol(VSCALE)
        elif op.has(PURE) and operands and not op.regions and not any(map(is_buffer, operands)):
            key = (op.name, *op.props.values(), *map(self.form, operands))
            if (first := self._computed.setdefault(key, result)) is not result:
                self._equals[result] = self.form(first)


def mentioned(form: Linear) -> list[Value]:
    """The values that `form` depends on."""
    return [name for name in form.symbols if isinstance(name, Value)]
