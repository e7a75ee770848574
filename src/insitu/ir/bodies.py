"""Moving and copying the ops of a block, and the values that cross an op's boundary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .builder import Builder
from .core import Block, Operation, Value


def move_body(builder: Builder, block: Block, arguments: Sequence[Value]) -> list[Value]:
    """Move a block's ops to the builder. Returns the operands of its dropped terminator."""
    for argument, value in zip(block.args, arguments, strict=True):
        argument.replace_uses(value)
    passed = list(block.terminator.operands)
    block.terminator.erase()
    block.move_ops_to(builder.block, builder.anchor)
    return passed


def copy_body(builder: Builder, body: Block, arguments: Mapping[Value, Value]) -> list[Value]:
    """Copy a block's ops to the builder, and return what the copy would yield."""
    mapping = dict(arguments)
    for op in body.ops[:-1]:
        builder.insert(op.clone(mapping))
    return [mapping.get(value, value) for value in body.terminator.operands]


def outer_values(*ops: Operation) -> list[Value]:
    """What the ops and those inside them use but do not define, in order of first use."""
    inside = dict.fromkeys(inner for op in ops for inner in op.walk())
    used = dict.fromkeys(value for op in inside for value in op.operands)
    return [value for value in used if (value.op or value.block.parent_op) not in inside]


def defined_values(op: Operation) -> list[Value]:
    """Its results, and the arguments of its own blocks."""
    blocks = (block for region in op.regions for block in region.blocks)
    return [*op.results, *(argument for block in blocks for argument in block.args)]


def inner_ops(op: Operation) -> list[Operation]:
    """Those directly in its regions."""
    return [inner for region in op.regions for block in region.blocks for inner in block.ops]
