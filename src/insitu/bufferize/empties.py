"""What may stand in for `tensor.empty`, whose contents mean nothing."""

from __future__ import annotations

from ..analysis.effects import is_pure
from ..dialects import tensor
from ..dialects.common.slices import Slice
from ..ir import WRAPPER, BaseMemRefType, Builder, Operation, Use, Value
from ..ir.dominance import is_available
from .copies import views
from .copies.guards import Guards, holds_between
from .effects import updated_operand

_MATERIALIZE = "bufferization.materialize_in_destination"


def empties_to_allocations(root: Operation) -> None:
    for op in root.walk():
        if op.name == "tensor.empty":
            builder = Builder.before(op)
            new = builder.value("bufferization.alloc_tensor", [op.operands], op.result.type)
            op.replace_with([new])


def eliminate_empties(root: Operation) -> None:
    """Start from the part of its destination where a tensor ends up, in place of an empty one.

    %e = tensor.empty()                     %e = tensor.extract_slice %d[2] [4] [1]
    %f = linalg.fill outs(%e)         =>    %f = linalg.fill outs(%e)
    tensor.insert_slice %f into %d[2]       tensor.insert_slice %f into %d[2]
    """
    seen: set[Value] = set()
    guards = Guards()
    # Last first, so that a slice of a slice is cut from the final destination.
    for op in reversed(root.walk()):
        if op.name in (*tensor.SLICE_INSERTIONS, _MATERIALIZE) and (use := _first_update(op, seen)):
            user, position = use
            empty = user.operands[position]
            is_static = all(value.type.is_static for value in (empty, *op.operands[:2]))
            is_fixed = is_static and len(op.operands) == 2
            if not is_fixed and guards.stand_between(user, op):
                continue
            if (part := _destination(op, user, empty)) is not None:
                user.set_operand(position, tensor.cast(Builder.before(user), part, empty.type))
                if empty.op is not None and not empty.uses:
                    empty.op.erase()


def _first_update(sink: Operation, seen: set[Value]) -> Use | None:
    """The use of an empty tensor from which updates in place lead to the sink's source."""
    user, position = sink, 0
    while (value := user.operands[position]).op is not None and value not in seen:
        if value.op.name == "tensor.empty":
            return None if user is sink else (user, position)
        seen.add(value)
        if (updated := updated_operand(value)) is None:
            return None
        user, position = value.op, updated
    return None


def _destination(sink: Operation, user: Operation, empty: Value) -> Value | None:
    """The part that `sink` writes, as a tensor in front of `user`."""
    target = sink.operands[1]
    is_buffer = isinstance(target.type, BaseMemRefType)
    if is_buffer and not (sink.props["restrict"] and holds_between(user, sink, is_pure)):
        return None
    needed = [views.ops_to_hoist(value, user) for value in sink.operands[1:]]
    moved = [op for ops in needed for op in ops or ()]
    if None in needed or user.block.owner.has(WRAPPER):
        return None
    for op in moved:
        if not is_available(op.results[0], user):
            op.move_before(user)
    builder = Builder.before(user)
    if sink.name in tensor.SLICE_INSERTIONS:
        return tensor.extract_slice(builder, target, Slice.of(sink), empty.type.shape)
    if not is_buffer:
        return target
    sink.props["restrict"] = False  # Only one op may make that promise for a buffer.
    type = empty.type.with_shape(target.type.shape)
    return builder.value("bufferization.to_tensor", [target], type, restrict=True, writable=True)
