"""Tensors that are zero but for a few slices, and how to add one to another tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ...analysis.effects import is_pure
from ...dialects import arith, linalg, tensor
from ...dialects.common.slices import Slice
from ...ir import Builder, Operation, Value
from ..folds.matching import same_index
from ..folds.slices import same_box

_ADDITIONS = ("arith.addf", "arith.addi")
_DEEPEST = 24  # Bounds the work for each sum.
_LARGEST_SHARE = 0.5  # Of a slice. For a larger one, a single pass over everything is as quick.


def elementwise(value: Value, *names: str) -> list[Value] | None:
    """The operands, if `value` is made by one such scalar op, or by one for each element."""
    if (op := value.op) is None or op.name in names:
        return op.operands if op else None
    if not linalg.is_structured(op) or len(op.results) != 1:
        return None
    inner = op.body.terminator.operands[0].defined_by(*names)
    if inner is None or op.body.first is not inner or inner.next is not op.body.terminator:
        return None
    is_plain = all(indexing.is_identity for indexing in linalg.indexing_maps(op))
    operands = [op.operands[x.index] if op.defines(x) else x for x in inner.operands]
    return operands if is_plain else None


def summands(value: Value) -> list[Value] | None:
    found = elementwise(value, *_ADDITIONS)
    return found if found and all(x.type is value.type for x in found) else None


def uniform_number(value: Value) -> float | None:
    fill = value.defined_by("linalg.fill", "tensor.splat")
    if fill and fill.operands[0].type is value.type.element:
        value = fill.operands[0]
    number = arith.uniform(value)
    return None if number is None else number.value


def _is_zero(value: Value) -> bool:
    """A float has to be +0.0."""
    number = uniform_number(value)
    return number is not None and number == 0 and not is_negative_zero(number)


def is_negative_zero(number: float) -> bool:
    return number == 0 and math.copysign(1, number) < 0


def _is_small(part: Value, whole: Value) -> bool:
    """A size that is open in both is taken to be the same, and one open in `whole` to be large."""
    ours, theirs = ([n for n in x.type.shape if n is not None] for x in (part, whole))
    more_open = whole.type.shape.count(None) - part.type.shape.count(None)
    return more_open > 0 if more_open else math.prod(ours) <= _LARGEST_SHARE * math.prod(theirs)


class Increment(NamedTuple):
    added: Value
    insertion: Operation


def _increment(value: Value) -> Increment | None:
    """`insert(extract(%t, place) + %added, %t, place)`, where nothing else sees the old part."""
    op = value.defined_as(ir.INSERTION)
    if op is None or len(op.operands[0].uses) > 1 or not (pair := summands(op.operands[0])):
        return None
    for old, added in (pair, pair[::-1]):
        read = old.defined_by(op.name.replace("insert", "extract"))
        if read is None or read.operands[0] is not op.operands[1] or len(old.uses) > 1:
            continue
        if op.name == "tensor.insert":
            is_same = all(map(same_index, read.operands[1:], op.operands[2:]))
        else:
            is_same = same_box(read, op)
        if is_same:
            return Increment(added, op)
    return None


def _incremented(value: Value, depth: int) -> tuple[Value, int] | None:
    """The tensor to parts of which the op of `value` adds, and how often it uses it for that."""
    if increment := _increment(value):
        return increment.insertion.operands[1], 2
    op = value.defined_by("scf.if", "scf.for")
    if op is None or len(op.results) > 1 or not depth or not is_pure(op):
        return None
    starts = [_start(region.blocks[0], depth - 1) for region in op.regions]
    start = starts[0][0]
    if any(other is not start for other, _ in starts):
        return None
    uses = sum(count for _, count in starts)
    if op.name == "scf.for":
        is_carried = start is op.body.args[1] and len(start.uses) == uses
        start, uses = op.operands[-1], 1
        if not is_carried:
            return None
    is_only_updated = sum(inner.operands.count(start) for inner in op.walk()) == uses
    return (start, uses) if is_only_updated and not op.defines(start) else None


def _start(block: ir.Block, depth: int) -> tuple[Value, int]:
    """Follows increments back from what the block yields."""
    value, uses = block.terminator.operands[0], 1
    while value.op and value.block is block and len(value.uses) == uses:
        if (step := _incremented(value, depth)) is None:
            break
        value, uses = step
    return value, uses


def _adds_once(value: Value) -> bool:
    ops = value.op.walk() if value.op else []
    return sum(op.has(ir.INSERTION) or op.has(ir.LOOP) for op in ops) == 1


def _patch(value: Value) -> Value | None:
    """What is put among zeros."""
    if (op := value.defined_as(ir.INSERTION)) and _is_zero(op.operands[1]):
        return op.operands[0] if _is_small(op.operands[0], value) else None
    if (op := value.defined_by("tensor.pad")) and _is_zero(op.body.terminator.operands[0]):
        return op.operands[0] if _is_small(op.operands[0], value) else None
    return None


def add(builder: Builder, left: Value, right: Value, into: Value | None = None) -> Value:
    """`right` may be a scalar. The sum is written `into` a tensor, by default `left`."""
    name = _ADDITIONS[not isinstance(left.type.element, ir.FloatType)]
    if not isinstance(left.type, ir.TensorType):
        return builder.value(name, [left, right])
    inputs = [left] * (into is not None) + [right] * isinstance(right.type, ir.TensorType)

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        by_tensor = dict(zip([*inputs, into or left], elements))
        return [inner.value(name, [by_tensor[left], by_tensor.get(right, right)])]

    maps = [ir.AffineMap.identity(left.type.rank)] * (len(inputs) + 1)
    iterators = ["parallel"] * left.type.rank
    return linalg.build_generic(builder, inputs, [into or left], maps, iterators, body).result


class Adder:
    """`add_zero` stands for adding +0.0 to every element, if that could change any."""

    def __init__(self, may_reorder: bool) -> None:
        self.may_reorder = may_reorder
        self.add_zero: Callable[[Builder, Value], Value] | None = None

    def is_sparse(self, value: Value) -> bool:
        reorders = self.may_reorder or not isinstance(value.type.element, ir.FloatType)
        pending = [value]
        for _ in range(_DEEPEST):
            if not pending:
                return True
            value = pending.pop()
            if _is_zero(value) or _patch(value):
                continue
            if step := _incremented(value, _DEEPEST):
                if not (reorders or (_is_zero(step[0]) and _adds_once(value))):
                    return False
                pending.append(step[0])
            elif branches := _branches(value):
                pending += branches
            elif reorders and (pair := summands(value)):
                pending += pair
            else:
                return False
        return not pending

    def plus(self, builder: Builder, dense: Value, sparse: Value) -> Value:
        op = sparse.op
        assert op is not None
        if _is_zero(sparse):
            return self.add_zero(builder, dense) if self.add_zero else dense
        if part := _patch(sparse):
            return self._add_part(builder, dense, part, op, self.add_zero)
        if step := _incremented(sparse, _DEEPEST):
            dense = self.plus(builder, dense, step[0])
            if increment := _increment(sparse):
                return self._add_part(builder, dense, increment.added, op, None)
            return builder.insert(op.clone({step[0]: dense})).result
        if _branches(sparse):
            copy = builder.insert(op.clone({}))
            for end in (region.blocks[0].terminator for region in copy.regions):
                end.set_operand(0, self.plus(Builder.before(end), dense, end.operands[0]))
            return copy.result
        for term in summands(sparse) or ():
            dense = self.plus(builder, dense, term)
        return dense

    def _add_part(
        self,
        builder: Builder,
        dense: Value,
        part: Value,
        place: Operation,
        add_zero: Callable[[Builder, Value], Value] | None,
    ) -> Value:
        """The zeros go to the other elements only, so the part is read first."""
        if place.name == "tensor.insert":
            indices = place.operands[2:]
            total = add(builder, builder.value("tensor.extract", [dense, indices], part.type), part)
            dense = add_zero(builder, dense) if add_zero else dense
            return builder.value("tensor.insert", [total, dense, indices], dense.type)
        sizes = tensor.sizes(builder, part)
        if place.name == "tensor.pad":
            box = Slice(tensor.pad_amounts(place)[0], sizes, [1] * len(sizes))
        else:
            box = Slice.of(place)
        old = tensor.extract_slice(builder, dense, box, part.type.shape)
        if add_zero is None:
            return tensor.insert_slice(builder, add(builder, old, part), dense, box)
        total = add(builder, old, part, tensor.empty(builder, sizes, part.type.element))
        return tensor.insert_slice(builder, total, add_zero(builder, dense), box)


def _branches(value: Value) -> Sequence[Value]:
    op = value.defined_by("scf.if")
    if op is None or len(op.results) > 1 or not is_pure(op):
        return ()
    return [region.blocks[0].terminator.operands[0] for region in op.regions]
