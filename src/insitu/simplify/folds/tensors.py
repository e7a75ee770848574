"""Elements of tensors whose maker is in sight; empty tensors; padding and concatenation."""

from __future__ import annotations

from ...analysis.effects import is_pure
from ...dialects import tensor
from ...dialects.common.slices import constant_int, index_value, split
from ...ir import RESHAPE, SLICE, Operation, Value
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import same_index, static_where_known

RULES = RuleSet()

_MOST_PARTS = 64  # Of a concatenation, that are searched for one element.


def _flat_position(shaped: Value, indices: list[Value]) -> int | None:
    """The row-major position of an element, if it is known and exists."""
    position = 0
    for size, index in zip(shaped.type.shape, map(constant_int, indices)):
        if size is None or index is None or not 0 <= index < size:
            return None
        position = position * size + index
    return position


@RULES.on("tensor.extract")
def _known_element(rewriter: Rewriter, op: Operation) -> Outcome:
    source, *indices = op.operands
    producer = source.op
    if producer is None:
        return None
    if producer.name in ("tensor.splat", "linalg.fill"):
        return producer.operands[0] if producer.operands[0].type is op.result.type else None
    if producer.name == "tensor.insert":
        return (
            producer.operands[0] if all(map(same_index, indices, producer.operands[2:])) else None
        )
    if producer.name == "tensor.from_elements":
        position = _flat_position(source, indices)
        return None if position is None else producer.operands[position]
    if producer.name == "tensor.concat":
        return _element_of_part(rewriter, producer, indices)
    if producer.name == "tensor.generate" and is_pure(producer):
        return rewriter.inline(producer.regions[0].clone({}).blocks[0], indices)
    return None


def _element_of_part(rewriter: Rewriter, concat: Operation, indices: list[Value]) -> Outcome:
    """This is how exported programs compute their dynamic shapes."""
    axis = concat.props["dim"]
    position = constant_int(indices[axis])
    for part in concat.operands[:_MOST_PARTS]:
        size = part.type.shape[axis]
        if position is None or size is None:
            break
        if 0 <= position < size:
            indices[axis] = index_value(rewriter, position)
            return rewriter.value("tensor.extract", [part, indices])
        position -= size
    return None


@RULES.on("tensor.insert")
def _element_put_back(rewriter: Rewriter, op: Operation) -> Outcome:
    element, dest, *indices = op.operands
    source = element.defined_by("tensor.extract")
    is_same = (
        source and source.operands[0] is dest and all(map(same_index, indices, source.operands[1:]))
    )
    return dest if is_same else None


@RULES.on(SLICE, RESHAPE)
def _part_of_uniform(rewriter: Rewriter, op: Operation) -> Outcome:
    """A dynamic slice of an empty tensor stays: its source bounds the memory that it needs."""
    producer = op.operands[0].defined_by("tensor.empty", "tensor.splat")
    if producer is None or not op.result.type.is_static:
        return None
    operands = producer.operands[:1] if producer.name == "tensor.splat" else []
    return rewriter.value(producer.name, operands, op.result.type)


@RULES.on(*tensor.REASSOCIATIONS)
def _reshaped_elements(rewriter: Rewriter, op: Operation) -> Outcome:
    producer = op.operands[0].defined_by("tensor.from_elements")
    if producer is None or not op.result.type.is_static or len(producer.result.uses) > 1:
        return None
    return rewriter.value(producer.name, [producer.operands], op.result.type)


@RULES.on("tensor.pad")
def _static_padding(rewriter: Rewriter, op: Operation) -> Outcome:
    source, type = op.operands[0], op.result.type
    (low, lows), (high, highs) = (split(static_where_known(s)) for s in tensor.pad_amounts(op))
    if not op.props["nofold"] and {*low, *high} <= {0}:
        return rewriter.cast(source, type)
    shape = tuple(
        size if size is not None or None in parts else sum(filter(None, parts))
        for size, *parts in zip(type.shape, low, source.type.shape, high)
    )
    if (low, high, shape) == (op.props["static_low"], op.props["static_high"], type.shape):
        return None
    groups = {"low": lows, "high": highs}
    return rewriter.update(op, groups, [type.with_shape(shape)], static_low=low, static_high=high)


@RULES.on("tensor.concat")
def _single_part(rewriter: Rewriter, op: Operation) -> Outcome:
    return rewriter.cast(op.operands[0], op.result.type) if len(op.operands) == 1 else None
