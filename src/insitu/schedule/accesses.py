"""Reads and writes of vectors and of single elements, seen alike."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ..dialects.common.slices import folded
from ..ir import Operation, Value

READS = frozenset({"vector.transfer_read", "tensor.extract", "memref.load"})
WRITES = frozenset({"vector.transfer_write", "tensor.insert", "memref.store"})


class Access(NamedTuple):
    base: Value
    value: Value  # What is read or written.
    indices: list[Value]
    mask: Value | None
    place: Hashable  # Equal for accesses to the same elements of a base, in the same arrangement.


def access(op: Operation) -> Access | None:
    """None unless a read of the place gives just what a write to it stored."""
    is_write = op.name in WRITES
    if not is_write and op.name not in READS:
        return None
    if op.parent_op is not None and op.parent_op.name == "vector.mask":
        return None
    base, value = op.operands[is_write], op.operands[0] if is_write else op.result
    indices, mask = op.group("indices"), None
    if op.name.startswith("vector."):
        mask = op.optional("mask")
        if not all(op.props["in_bounds"]):
            return None
        # Lanes that are masked off read the padding, unless that is left undefined.
        if mask and not is_write and not op.operand("padding").defined_by("ub.poison"):
            return None
    sizes = mask and mask.defined_by("vector.create_mask")
    lanes = tuple(map(folded, sizes.operands)) if sizes else mask
    place = (value.type, op.props.get("permutation_map"), tuple(map(folded, indices)), lanes)
    return Access(base, value, indices, mask, place)


def redirect(op: Operation, base: Value, indices: list[Value]) -> None:
    """Make an access go to another base of the same rank."""
    op.set_operand(op.name in WRITES, base)
    for position, index in zip(op.span("indices"), indices):
        op.set_operand(position, index)
    if op.name in WRITES and op.results:
        op.result.type = base.type
