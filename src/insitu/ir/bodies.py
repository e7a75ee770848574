"""Putting the ops of a block, but for its terminator, in another place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .builder import Builder
from .core import Block, Value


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
