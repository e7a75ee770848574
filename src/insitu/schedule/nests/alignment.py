"""Runs the first trips of a loop apart, so that the vectors of one access are aligned."""

from __future__ import annotations

from ...analysis.dependences import Access, Dependences, is_made_in
from ...analysis.indices import Linear
from ...analysis.indices.linear import substituted
from ...dialects import arith
from ...ir import INDEX, Builder, Operation, byte_size
from ..aliasing import comes_from_outside
from .forms import can_compute, computed


def _first_place(loop: Operation, access: Access, dependences: Dependences) -> list[Linear]:
    first = dependences.bounds(loop)[0]
    return [substituted(form, {loop.body.args[0]: first}) for form in dependences.forms(access)]


def can_align(loop: Operation, access: Access, dependences: Dependences) -> bool:
    """For an access of adjacent elements. To take an allocation's address would pin it."""
    forms = _first_place(loop, access, dependences)
    return (
        comes_from_outside(access.buffer)
        and not loop.results
        and loop.operands[0].type is INDEX
        and dependences.bounds(loop)[2].as_constant == 1
        and all(map(can_compute, forms))
        and not any(is_made_in(loop, name) for form in forms for name in form.symbols)
    )


def align(loop: Operation, access: Access, lanes: int, dependences: Dependences) -> None:
    builder, buffer = Builder.before(loop), access.buffer
    _, offset, *layout = builder.op("memref.extract_strided_metadata", [buffer]).results
    base = builder.value("memref.extract_aligned_pointer_as_index", [buffer])
    elements = arith.combine(builder, "divui", base, byte_size(buffer.type.element))
    elements = arith.combine(builder, "addi", elements, offset)
    for form, stride in zip(_first_place(loop, access, dependences), layout[buffer.type.rank :]):
        distance = arith.combine(builder, "muli", computed(builder, form), stride)
        elements = arith.combine(builder, "addi", elements, distance)
    short = arith.combine(builder, "andi", arith.combine(builder, "subi", 0, elements), lanes - 1)
    lower, upper, _ = loop.operands
    start = arith.combine(builder, "minsi", arith.combine(builder, "addi", lower, short), upper)
    builder.insert(loop.clone()).set_operand(1, start)
    loop.set_operand(0, start)
