"""Moves broadcasts and transposes after elementwise ops, and extractions before them.

broadcast(%a) + broadcast(%b)   =>   broadcast(%a + %b)
(%a + %b)[2]                    =>   %a[2] + %b[2]
"""

from __future__ import annotations

from ...dialects import arith, vector
from ...dialects.arith import uniform
from ...dialects.vector.building import extract, like
from ...dialects.vector.types import dimensions, is_scalable, vector_or_scalar
from ...ir import Operation, Value, VectorType, bit_width
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import ELEMENTWISE_OPS, plus

SINK_OPS, SINK_MEMORY_OPS = RuleSet(), RuleSet()


@SINK_OPS.on(*ELEMENTWISE_OPS)
def _rearrange_afterwards(rewriter: Rewriter, op: Operation) -> Outcome:
    varying = [operand for operand in op.operands if uniform(operand) is None]
    first = varying[0].defined_by("vector.broadcast", "vector.transpose") if varying else None
    if first is None or not all(isinstance(value.type, VectorType) for value in op.operands):
        return None
    before = first.operands[0].type
    if op.name == "vector.fma" and not isinstance(before, VectorType):
        return None
    operands = []
    for operand in op.operands:
        element, producer = operand.type.element, operand.defined_by(first.name)
        type = before.with_element(element) if isinstance(before, VectorType) else element
        if number := uniform(operand):
            operands.append(arith.constant(rewriter, number, type))
        elif producer and producer.props == first.props and producer.operands[0].type is type:
            operands.append(producer.operands[0])
        else:
            return None
    return [
        rewriter.value(first.name, [narrow], result.type, **first.props)
        for narrow, result in zip(like(rewriter, op, operands), op.results)
    ]


def _static_position(op: Operation) -> tuple[int, ...] | None:
    """Of an extraction that is its source's only user."""
    position, source = op.props["static_position"], op.operands[0]
    type = vector_or_scalar(dimensions(source.type)[len(position) :], source.type.element)
    is_plain = None not in position and vector.POISON_INDEX not in position
    is_only_use = len(source.uses) == 1 and type is op.result.type
    return position if position and is_plain and is_only_use else None


@SINK_OPS.on("vector.extract")
def _extract_first(rewriter: Rewriter, op: Operation) -> Outcome:
    producer, position = op.operands[0].defined_by(*ELEMENTWISE_OPS), _static_position(op)
    if producer is None or position is None or len(producer.results) > 1:
        return None
    if producer.name == "vector.fma" and not isinstance(op.result.type, VectorType):
        return None
    parts = [
        extract(rewriter, value, *position) if isinstance(value.type, VectorType) else value
        for value in producer.operands
    ]
    return like(rewriter, producer, parts)


def _has_whole_bytes(base: Value) -> bool:
    element = base.type.element
    return not isinstance(element, VectorType) and bit_width(element) % 8 == 0


@SINK_MEMORY_OPS.on("vector.extract")
def _load_only_the_part(rewriter: Rewriter, op: Operation) -> Outcome:
    load, position = op.operands[0].defined_by("vector.load"), _static_position(op)
    if load is None or position is None or not _has_whole_bytes(load.operands[0]):
        return None
    rewriter.block, rewriter.anchor = load.block, load  # Memory may change in between.
    base, *indices = load.operands
    for axis, step in enumerate(position, len(indices) - load.result.type.rank):
        indices[axis] = plus(rewriter, indices[axis], step)
    if isinstance(op.result.type, VectorType):
        return rewriter.value("vector.load", [base, indices], op.result.type)
    # A vector may run past the end of its row, and a scalar may not.
    single = rewriter.value("vector.load", [base, indices], VectorType([1], op.result.type))
    return None if single.type is load.result.type else extract(rewriter, single, 0)


@SINK_MEMORY_OPS.on("vector.store")
def _store_the_scalar(rewriter: Rewriter, op: Operation) -> Outcome:
    (value, base, *indices), splat = op.operands, op.operands[0].defined_by("vector.broadcast")
    if splat is None or is_scalable(value.type) or value.type.element_count != 1:
        return None
    if splat.operands[0].type is not base.type.element or not _has_whole_bytes(base):
        return None
    rewriter.op("memref.store", [splat.operands[0], base, indices])
    return []
