"""Gives convolutions their channels as the last axis, and the ops between them too.

    conv(pad(f(conv(%x))))   =>   to_nchw(conv(pad(f(conv(to_nhwc(%x))))))

Each op that is changed leaves a transpose to the order that it had. That is dead code if all its
users are changed too. `convolutions.py` says which convolutions gain by it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..dialects import linalg, tensor
from ..dialects.common.slices import Slice, merge
from ..ir import AffineMap, Builder, Operation, Value
from ..ir.affine import dim
from ..schedule.fuse_elementwise import computes_nothing, is_elementwise
from ..schedule.nest import Nest, body_ops, has_simple_body, index_ops, with_maps
from ..schedule.shaped import transposed
from ..simplify.quantized.scaled import NARROW
from .convolutions import MOVES, Convolution, better_with_channels_last, split_grouped_filter
from .problems import may_reorder
from .steps import Steps

T = TypeVar("T")
Order = list[int]  # For each axis as it is stored, the one that it is as written.


class _Stored(NamedTuple):
    value: Value
    order: Order


def put_channels_last(module: Operation, steps: Steps) -> bool:
    """Says whether anything changed."""
    has_split = sum(map(split_grouped_filter, module.walk())) > 0
    ops = module.walk()
    layouts = _Layouts(chosen := better_with_channels_last(ops, steps), steps)
    for op in ops if chosen else ():
        if op.parent and len(op.results) == 1 and (found := layouts.changed(op)):
            layouts.replace(op, found)
    return has_split or layouts.has_changed


def _permuted(entries: Sequence[T], order: Order) -> list[T]:
    return [entries[axis] for axis in order]


def _inverse(order: Order) -> Order:
    return sorted(range(len(order)), key=order.__getitem__)


class _Layouts:
    def __init__(self, chosen: Mapping[Operation, Convolution], steps: Steps) -> None:
        self.has_changed = False
        self._chosen, self._steps = chosen, steps
        self._orders = {tuple(conv.written) for conv in chosen.values()}
        self._stored: dict[Value, _Stored] = {}  # By the transposes that restore them.

    def replace(self, op: Operation, found: _Stored) -> None:
        builder, self.has_changed = Builder.before(op), True
        restored = self._in_order(builder, found.value, _inverse(found.order))
        restored = tensor.cast(builder, restored, op.result.type)
        if found.order != sorted(found.order):
            self._stored[restored] = found
        op.replace_with([restored])

    def changed(self, op: Operation) -> _Stored | None:
        builder = Builder.before(op)
        if linalg.is_structured(op):
            nest = Nest(op)
            if nest.maps[-1].positions is None or not has_simple_body(op):
                return None
            if index_ops(op):
                return self._gather(nest)
            return self._convolution(nest) if op in self._chosen else self._follower(nest)
        source = next(filter(None, map(self._stored.get, op.operands)), None)
        if source is None or (op.name == "tensor.insert_slice" and not self._is_free(op)):
            return None
        if op.name in tensor.REASSOCIATIONS:
            return _reshaped(builder, op, source)
        value = self._moved(builder, op, source.order)
        return _Stored(value, source.order) if value else None

    def _is_free(self, insertion: Operation) -> bool:
        """Whether its destination needs no transpose. Any other may be updated in place."""
        dest = insertion.operands[1]
        return dest in self._stored or bool(dest.defined_by("tensor.empty", "linalg.fill"))

    def _in_order(self, builder: Builder, value: Value, order: Order) -> Value:
        if stored := self._stored.get(value):
            value, order = stored.value, _permuted(_inverse(stored.order), order)
        if order == sorted(order):
            return value
        op = value.op
        if op and op.name in ("linalg.fill", "tensor.empty"):
            sizes = _permuted(tensor.sizes(builder, value), order)
            blank = tensor.empty(builder, sizes, value.type.element)
            is_filled = op.name == "linalg.fill"
            return linalg.fill(builder, op.operands[0], blank).result if is_filled else blank
        # A pad comes last, so that the transpose can fuse with what makes its source.
        is_pad = op and op.name == "tensor.pad" and not op.operands[0].defined_by("tensor.pad")
        return (op and is_pad and self._moved(builder, op, order)) or transposed(
            builder, value, order
        )

    def _moved(self, builder: Builder, op: Operation, order: Order) -> Value | None:
        """A pad, a slice or a concatenation, with all its tensors in this order."""
        if op.name not in MOVES:
            return None
        ranks = {value.type.rank for value in (op.operands[0], op.result)}
        if ranks != {len(order)}:
            return None
        type = op.result.type.with_shape(_permuted(op.result.type.shape, order))
        if op.name == "tensor.concat":
            parts = [self._in_order(builder, part, order) for part in op.operands]
            return builder.value(op.name, [parts], type, dim=order.index(op.props["dim"]))
        source = self._in_order(builder, op.operands[0], order)
        if op.name != "tensor.pad":
            box = Slice(*(_permuted(entries, order) for entries in Slice.of(op)))
            if op.name == "tensor.extract_slice":
                return tensor.extract_slice(builder, source, box)
            dest = self._in_order(builder, op.operands[1], order)
            return tensor.insert_slice(builder, source, dest, box)
        low, high = (_permuted(amounts, order) for amounts in tensor.pad_amounts(op))
        padding = tensor.uniform_padding(builder, op)
        return padding and tensor.pad(builder, source, low, high, padding, type)

    def _convolution(self, nest: Nest) -> _Stored:
        conv = self._chosen[nest.op]
        wanted = {nest.inputs[conv.image]: conv.read} if conv.needs_adjacent_channels else {}
        is_free = conv.needs_adjacent_channels and not (conv.is_integer or self._steps.strict_fp)
        return self._rebuilt(nest, wanted, conv.written, conv.channels if is_free else ())

    def _gather(self, nest: Nest) -> _Stored | None:
        """One that keeps the last axis as it is stored, as a resize does, copies whole rows."""
        reads = [inner for inner in body_ops(nest.op) if inner.name == "tensor.extract"]
        tables = {read.operands[0] for read in reads}
        source = self._stored.get(tables.pop()) if len(tables) == 1 else None
        if source is None or nest.reductions or len(source.order) != nest.op.result.type.rank:
            return None
        last = source.order[-1]
        for read in reads:
            counter = read.operands[1 + last].defined_by("linalg.index")
            if counter is None or nest.maps[-1].results[last] != dim(counter.props["dim"]):
                return None
        for read in reads:
            read.set_operands([source.value, *_permuted(read.operands[1:], source.order)])
        return self._rebuilt(nest, {}, source.order)

    def _follower(self, nest: Nest) -> _Stored | None:
        """An elementwise op, a pool or a sum writes in the order in which it reads."""
        read = [position for position in range(nest.input_count) if nest.reads(position)]
        if not (is_elementwise(nest) or (nest.reductions and len(read) == 1)):
            return None
        # A model may itself go to channels last and back, as around a layer norm.
        is_move = self.has_changed and computes_nothing(nest.op) and not nest.reductions
        for position in read:
            value, map = nest.inputs[position], nest.maps[position]
            stored = self._stored.get(value)
            is_stored = stored is not None
            if not is_stored and is_move:
                stored = _Stored(value, list(range(value.type.rank)))
            if stored is None or not map.dims() >= set(nest.parallels):
                continue
            exprs = _permuted(map.results, stored.order)
            places = {loop: place for place, expr in enumerate(exprs) for loop in expr.dims()}
            ranks = [places.get(loop, -1) for loop in nest.maps[-1].positions or ()]
            order = sorted(range(len(ranks)), key=ranks.__getitem__)
            if is_stored or value.type.element in NARROW or tuple(order) in self._orders:
                is_free = nest.reductions and may_reorder(nest, self._steps.strict_fp)
                return self._rebuilt(nest, {}, order, [*exprs[-1].dims()] if is_free else ())
        return None

    def _rebuilt(
        self, nest: Nest, wanted: dict[Value, Order], written: Order, innermost: Sequence[int] = ()
    ) -> _Stored:
        builder, operands, maps = Builder.before(nest.op), [], []
        loops = _permuted(nest.maps[-1].positions or (), written)
        others = (loop for loop in range(len(nest.sizes)) if loop not in loops)
        loops += sorted(others, key=innermost.__contains__)
        renumbering = AffineMap.projection(len(loops), _inverse(loops))
        for position, (value, map) in enumerate(zip(nest.op.operands, nest.maps)):
            order = self._stored[value].order if value in self._stored else None
            order = written if position == nest.input_count else wanted.get(value, order)
            if order and position == nest.input_count and nest.overwrites(position):
                sizes = _permuted(tensor.sizes(builder, value), order)
                value = tensor.empty(builder, sizes, value.type.element)
            elif order:
                value = self._in_order(builder, value, order)
            operands.append(value)
            exprs = _permuted(map.results, order) if order else map.results
            maps.append(AffineMap(len(loops), 0, exprs).compose(renumbering))
        op = with_maps(builder, nest, operands, maps, _permuted(nest.iterators, loops))
        op.attrs.update(nest.op.attrs)
        for index in index_ops(op):
            index.props["dim"] = loops.index(index.props["dim"])
        return _Stored(op.result, written)


def _reshaped(builder: Builder, op: Operation, source: _Stored) -> _Stored | None:
    """Axes that are joined have to be stored next to each other. If they are in another order, as
    in a shuffle of channels, only they are transposed."""
    groups = op.props["reassociation"]
    if op.name == "tensor.expand_shape":
        order = [axis for group in _permuted(groups, source.order) for axis in group]
        sizes = _permuted(merge(op.props["static_output_shape"], op.operands[1:]), order)
        stored = tuple(tuple(map(order.index, group)) for group in _permuted(groups, source.order))
        return _Stored(tensor.expand(builder, source.value, stored, sizes), order)
    places = [sorted(map(source.order.index, group)) for group in groups]
    if not places or any(group[-1] - group[0] >= len(group) for group in places):
        return None
    order = sorted(range(len(places)), key=places.__getitem__)
    moves = [source.order.index(axis) for group in _permuted(groups, order) for axis in group]
    value = source.value if moves == sorted(moves) else transposed(builder, source.value, moves)
    return _Stored(tensor.collapse(builder, value, tuple(map(tuple, sorted(places)))), order)
