"""Reads a tensor before it is updated, so that the update need not keep a copy of all of it.

    %new = insert_slice %row into %table[%i]        %view = extract_slice %table[%j]
    %view = extract_slice %table[%j]           =>   %old = alloc_tensor() copy(%view)
    use(%view)                                      %new = insert_slice %row into %table[%i]
                                                    use(%old)

A framework writes ops in the order in which it traced them, which says nothing about memory. This
runs before the schedule, which would take the slices apart, and could fuse their readers into
later ops.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from .. import ir
from ..analysis.effects import NO_EFFECTS, nested, own_effects
from ..analysis.indices import LinearForms
from ..analysis.parts import Path, may_overlap, slice_path
from ..dialects import func, linalg
from ..dialects.common.slices import Slice
from ..ir import CONDITIONAL, LOOP, PARALLEL_LOOP, SHAPE_QUERY, SLICE, VIEW, Operation, Value
from ..ir.dominance import is_available

# These bound the work for each update.
_MOST_USES = 32
_MOST_OPS = 512
# Slices are copied only if, together, they are at most this share of the tensor.
_LARGEST_SHARE = 0.25

_ALLOCATION = "bufferization.alloc_tensor"


def read_before_updates(module: Operation) -> None:
    for op in module.walk():
        if op.has(ir.INSERTION) or (op.has(LOOP) and not op.has(PARALLEL_LOOP)):
            for tensor in op.operands[1:2] if op.has(ir.INSERTION) else op.operands:
                if 1 < len(tensor.uses) <= _MOST_USES and _may_be_overwritten(tensor):
                    for anchor in _branches_around(op, tensor):
                        if not _move_reads_up(tensor, op, anchor):
                            break


def _may_be_overwritten(tensor: Value) -> bool:
    if not isinstance(tensor.type, ir.TensorType) or not tensor.type.is_static:
        return False
    owner = tensor.op or tensor.block.parent_op
    if owner and owner.name == "func.func" and tensor.block is owner.body:
        marks = func.argument_attributes(owner)[tensor.index]
        is_private = owner.props["sym_visibility"] == "private"
        return is_private or "bufferization.writable" in marks or "tf.aliasing_output" in marks
    return not tensor.defined_by("arith.constant", "tensor.empty")


def _branches_around(update: Operation, tensor: Value) -> list[Operation]:
    """Outermost first, ending with the update. Empty if it repeats while the tensor stays."""
    found = [update]
    while found[-1].parent is not tensor.block:
        outer = found[-1].parent_op
        if outer is None or not outer.has(CONDITIONAL) or len(found) > _MOST_USES:
            return []
        found.append(outer)
    return found[::-1]


def _move_reads_up(tensor: Value, update: Operation, anchor: Operation) -> bool:
    """`anchor` is or holds the update. Says whether no read of the tensor now follows it."""
    late: list[Operation] = []
    slices: list[Operation] = []
    for user, position in tensor.uses:
        reader = user.ancestor_in(anchor.block)
        if reader is None or reader is anchor or user.has(SHAPE_QUERY):
            continue
        if user is reader and user.has(SLICE):
            slices += [user] * _is_overwritten_early(user, update, anchor)
        elif anchor.is_before(reader):
            if reader is anchor.block.last or not _only_reads(user, position):
                return False
            late.append(reader)
    if not all(op.result.type.is_static for op in slices):
        return False
    copied = sum(op.result.type.element_count for op in slices)
    moved = _needed_before(late + slices, anchor)
    if moved is None or copied > _LARGEST_SHARE * tensor.type.element_count:
        return False
    for op in moved:
        op.move_before(anchor)
    for op in slices:
        copy = ir.Builder.after(op).op(_ALLOCATION, [[], op.result, None], [op.result.type])
        op.result.replace_uses(copy.result)
        copy.set_operand(0, op.result)
    return True


def _only_reads(user: Operation, position: int) -> bool:
    if linalg.is_structured(user):
        return position < len(linalg.inputs(user))
    return user.name == "tensor.extract" or user.has(SLICE)


def _is_overwritten_early(slice: Operation, update: Operation, anchor: Operation) -> bool:
    """Whether this update or a later one of the same buffer may change a slice that is in use."""
    forms = LinearForms()
    part = _part(forms, slice, slice.operands[0])
    last = max(_readers(slice), key=lambda op: op.order, default=None)
    for _ in range(_MOST_USES):
        if last is None or last.is_before(anchor) or (last is anchor and not anchor.regions):
            return False
        if update.has(LOOP) or may_overlap(part, _part(forms, update, update.operands[1])):
            return True
        uses = (
            use
            for result in anchor.results
            if result.type is slice.operands[0].type
            for use in islice(result.uses, _MOST_USES)
        )
        following = next((op for op, place in uses if op.has(ir.INSERTION) and place == 1), None)
        if following is None or (outer := following.ancestor_in(anchor.block)) is None:
            return False
        update, anchor = following, outer
    return False


def _part(forms: LinearForms, op: Operation, whole: Value) -> Path:
    if op.name == "tensor.insert":
        ones = [1] * whole.type.rank
        return slice_path(forms, Slice(op.operands[2:], ones, ones), whole.type.shape)
    return slice_path(forms, Slice.of(op), whole.type.shape)


def _readers(slice: Operation) -> Iterator[Operation]:
    """The ops of its block that read a slice, or that would once their producers are fused."""
    pending = [slice.result]
    for _ in range(_MOST_USES):
        for user, position in islice(pending.pop().uses, _MOST_USES) if pending else ():
            if (reader := user.ancestor_in(slice.block)) is None:
                continue
            yield reader
            if user.has(VIEW) or (_only_reads(user, position) and _may_be_fused(user)):
                pending += user.results


def _may_be_fused(op: Operation) -> bool:
    """A result that anything else uses is stored where it is computed."""
    if not linalg.is_structured(op) or "reduction" in linalg.iterator_types(op):
        return False
    users = (user for result in op.results for user, _ in islice(result.uses, _MOST_USES))
    return all(user.has(VIEW) or linalg.is_structured(user) for user in users)


def _needed_before(ops: list[Operation], anchor: Operation) -> list[Operation] | None:
    """Those that come after `anchor`, with what they need, if all can move in front of it."""
    found: set[Operation] = set()
    pending = [op for op in ops if anchor.is_before(op)]
    if pending:
        if (checks := _checks_up_to(anchor, max(pending, key=lambda op: op.order))) is None:
            return None
        pending += checks
    while pending:
        if (op := pending.pop()) in found:
            continue
        if op is anchor:
            return None
        found.add(op)
        for value in (value for inner in nested(op) for value in inner.operands):
            if value.op and value.op.parent is anchor.block and not is_available(value, anchor):
                pending.append(value.op)
    return sorted(found, key=lambda op: op.order)


def _checks_up_to(first: Operation, last: Operation) -> list[Operation] | None:
    """The ops after `first` that assert, since no read may pass the check of its indices.

    None if an op has another effect, such as a write to the memref behind the tensor.
    """

    def between() -> Iterator[Operation]:
        op: Operation | None = first
        while op is not None and op is not last.next:
            yield from nested(op)
            op = op.next

    ops = list(islice(between(), _MOST_OPS + 1))
    effects = [op for op in ops if own_effects(op) is not NO_EFFECTS and op.name != _ALLOCATION]
    if len(ops) > _MOST_OPS or any(op.name != "cf.assert" for op in effects):
        return None
    return [top for op in effects if (top := op.ancestor_in(first.block)) and top is not first]
