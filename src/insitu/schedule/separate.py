"""Separating the case in which an op's memrefs do not overlap, by a test at run time.

scf.if (the address ranges of %a and %b are disjoint) {
  %x, %y = memref.distinct_objects %a, %b
  linalg.op ins(%x) outs(%y)
} else {
  linalg.op ins(%a) outs(%b)
}
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..dialects import arith, scf
from ..dialects.common.slices import index_value
from ..ir import I1, Builder, MemRefType, Operation, Value, byte_size
from ..ir.layouts import strided_layout
from .nest import Nest, Refusal, with_operands


def separate(op: Operation) -> Operation:
    """Returns the copy of `op` that runs when the test succeeds."""
    nest = Nest.given_to("separate", op)
    buffers = list({value: None for value in op.operands if isinstance(value.type, MemRefType)})
    if not can_separate(nest):
        raise Refusal("separate", op, "it does not work on strided memrefs")
    builder = Builder.before(op)
    disjoint = are_disjoint(builder, list(itertools.combinations(buffers, 2)))
    branch = scf.build_if(builder, disjoint, [], True)
    apart, together = (builder.inside(region.blocks[0]) for region in branch.regions)
    distinct = apart.op("memref.distinct_objects", buffers, [buffer.type for buffer in buffers])
    renamed = dict(zip(buffers, distinct.results))
    copy = with_operands(apart, op, [renamed.get(operand, operand) for operand in op.operands])
    op.detach()
    together.insert(op)
    for side in (apart, together):
        side.op("scf.yield")
    return copy


def are_disjoint(builder: Builder, pairs: Sequence[tuple[Value, Value]]) -> Value:
    """Tests that the two strided memrefs of each pair lie in separate ranges of addresses."""
    buffers = dict.fromkeys(itertools.chain(*pairs))
    ranges = {buffer: _address_range(builder, buffer) for buffer in buffers}
    disjoint = arith.constant(builder, 1, I1)
    for left, right in pairs:
        (start, end), (other_start, other_end) = ranges[left], ranges[right]
        below = builder.value("arith.cmpi", [end, other_start], predicate="ule")
        above = builder.value("arith.cmpi", [other_end, start], predicate="ule")
        either = builder.value("arith.ori", [below, above])
        disjoint = builder.value("arith.andi", [disjoint, either])
    return disjoint


def is_separated(op: Operation) -> bool:
    """Whether `op` is one of the two cases already."""
    branch = op.parent_op
    first = branch.body.first if branch is not None and branch.name == "scf.if" else None
    return first is not None and first.name == "memref.distinct_objects"


def can_separate(nest: Nest) -> bool:
    types = [value.type for value in nest.op.operands if isinstance(value.type, MemRefType)]
    return not nest.on_tensors and nest.has_plain_operands and all(map(strided_layout, types))


def _address_range(builder: Builder, buffer: Value) -> tuple[Value, Value]:
    """The first byte, and the one after the last. Strides may be negative."""

    def compute(name: str, *operands: Value | int) -> Value:
        return builder.value(f"arith.{name}", [index_value(builder, value) for value in operands])

    rank, size = buffer.type.rank, byte_size(buffer.type.element)
    _, low, *layout = builder.op("memref.extract_strided_metadata", [buffer]).results
    high = compute("addi", low, 1)
    for extent, stride in zip(layout[:rank], layout[rank:]):
        reach = compute("muli", compute("subi", extent, 1), stride)
        low = compute("addi", low, compute("minsi", reach, 0))
        high = compute("addi", high, compute("maxsi", reach, 0))
    base = builder.value("memref.extract_aligned_pointer_as_index", [buffer])
    start, end = (compute("addi", base, compute("muli", bound, size)) for bound in (low, high))
    return start, end
