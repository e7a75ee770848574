"""Transfers between vectors and tensors, on buffers."""

from __future__ import annotations

from ...dialects.common.slices import Slice
from ...ir import Operation, Value, VectorType
from ..effects import Effects, Read, Update, reads_all, teach
from ..site import on_buffers


def _window(op: Operation, vector: Value) -> Slice | None:
    """The box that a transfer stays within."""
    type, indices = vector.type, op.group("indices")
    assert isinstance(type, VectorType)
    if any(type.scalable) or isinstance(op.operand("base").type.element, VectorType):
        return None
    sizes = [1] * len(indices)
    for axis, size in zip(op.props["permutation_map"].results, type.shape):
        if axis.kind == "dim":
            sizes[axis.value] = size
    return Slice(indices, sizes, [1] * len(indices))


def _write_effects(op: Operation) -> Effects:
    window, parent = _window(op, op.operands[0]), op.block.owner
    masked = op.optional("mask") or parent.name == "vector.mask"
    overwrites = window is not None and not masked and all(op.props["in_bounds"])
    return Effects(updates=[Update(1, 0, window, overwrites)])


teach("vector.transfer_read", lambda op: Effects([Read(0, _window(op, op.result))]), on_buffers)
teach("vector.transfer_write", _write_effects, on_buffers)
teach("vector.gather", reads_all, on_buffers)
teach("vector.scatter", lambda op: Effects(updates=[Update(0, 0)]), on_buffers)
