"""Turns `vector.get_vl` into arithmetic, and `vector.set_vl` into masks on the ops inside it.

vector.set_vl %n { vector.store %v, %m[%i] } => vector.maskedstore %m[%i], create_mask(%n), %v
"""

from __future__ import annotations

from ...dialects import arith, vector
from ...dialects.common.slices import index_value
from ...dialects.vector.building import lanes_along, select, undefined, under_mask
from ...dialects.vector.lengths import FALLIBLE, limited_lanes
from ...dialects.vector.types import dimensions
from ...ir import Builder, Operation, Value, VectorType
from ...ir.rewrite import rewrite


def lower_vector_length(root: Operation) -> None:
    masks: dict[tuple[Operation, VectorType], Value] = {}
    for op in root.walk():
        if limit := limited_lanes(op):
            if limit not in masks:
                masks[limit] = _prefix(*limit)
            _apply(op, masks[limit])
    rewrite(root, {"vector.get_vl": _grant, "vector.set_vl": lambda at, op: at.inline(op.body)})


def _grant(builder: Builder, op: Operation) -> Value:
    lanes = index_value(builder, lanes_along(builder, *dimensions(op.props["vector_type"])))
    wanted = builder.value("arith.maxsi", [op.operands[0], index_value(builder, 0)])
    return builder.value("arith.minsi", [wanted, lanes])


def _prefix(scope: Operation, type: VectorType) -> Value:
    builder, length = Builder.before(scope), scope.operands[0]
    sizes = [length if flag else index_value(builder, size) for size, flag in dimensions(type)]
    return builder.value("vector.create_mask", sizes, type)


def _apply(op: Operation, mask: Value) -> None:
    wrapper = op.parent_op if vector.mask_of(op) else None
    holder = wrapper or op
    builder = Builder.before(holder)
    if "mask" in holder.definition.operands:
        own = holder.optional("mask")
        holder.set_group("mask", [builder.value("arith.andi", [own, mask]) if own else mask])
    elif op.name in FALLIBLE:
        one = arith.constant(builder, 1, op.result.type)
        op.set_operands([select(builder, mask, operand, one) for operand in op.operands])
    elif op.name == "vector.load":
        operands = [*op.operands, mask, undefined(builder, op.result.type)]
        op.replace_with([builder.value("vector.maskedload", operands)])
    elif op.name == "vector.store":
        builder.op("vector.maskedstore", [*op.operands[1:], mask, op.operands[0]])
        op.erase()
    else:
        op.replace_with(under_mask(builder, mask, op.clone()).results)
