"""Elements of tensors whose maker is in sight; empty tensors; padding and concatenation."""

from __future__ import annotations

from ...analysis.effects import is_pure
from ...dialects import tensor
from ...dialects.common.slices import Slice, constant_int, index_value, split
from ...ir import RESHAPE, SLICE, Operation, Value
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import same_index, static_where_known

RULES = RuleSet()

_MOST_PARTS = 64  # Of a concatenation, that are searched for one element.


@RULES.on_pair("tensor.extract", producer=("tensor.splat", "linalg.fill"))
def _element_of_uniform(rewriter: Rewriter, op: Operation, fill: Operation) -> Outcome:
    return fill.operands[0] if fill.operands[0].type is op.result.type else None


@RULES.on_pair("tensor.extract", producer="tensor.insert")
def _inserted_element(rewriter: Rewriter, op: Operation, insertion: Operation) -> Outcome:
    element, _, *indices = insertion.operands
    return element if all(map(same_index, indices, op.operands[1:])) else None


@RULES.on_pair("tensor.extract", producer="tensor.from_elements")
def _listed_element(rewriter: Rewriter, op: Operation, listing: Operation) -> Outcome:
    position = 0
    for size, index in zip(listing.result.type.static_shape, map(constant_int, op.operands[1:])):
        if index is None or not 0 <= index < size:
            return None
        position = position * size + index
    return listing.operands[position]


@RULES.on_pair("tensor.extract", producer="tensor.generate")
def _generated_element(rewriter: Rewriter, op: Operation, maker: Operation) -> Outcome:
    return is_pure(maker) and rewriter.inline(maker.regions[0].clone({}).blocks[0], op.operands[1:])


@RULES.on_pair("tensor.extract", producer="tensor.concat")
def _element_of_part(rewriter: Rewriter, op: Operation, concat: Operation) -> Outcome:
    """This is how exported programs compute their dynamic shapes."""
    axis, indices = concat.props["dim"], op.operands[1:]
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


@RULES.on_pair("tensor.insert", producer="tensor.extract")
def _element_put_back(rewriter: Rewriter, op: Operation, extraction: Operation) -> Outcome:
    source, *indices = extraction.operands
    is_same = source is op.operands[1] and all(map(same_index, indices, op.operands[2:]))
    return source if is_same else None


@RULES.on_pair(SLICE, RESHAPE, producer=("tensor.empty", "tensor.splat"))
def _part_of_uniform(rewriter: Rewriter, op: Operation, producer: Operation) -> Outcome:
    """A dynamic slice of an empty tensor stays: its source bounds the memory that it needs."""
    if not op.result.type.is_static:
        return None
    operands = producer.operands[:1] if producer.name == "tensor.splat" else []
    return rewriter.value(producer.name, operands, op.result.type)


@RULES.on_pair(*tensor.REASSOCIATIONS, producer="tensor.from_elements")
def _reshaped_elements(rewriter: Rewriter, op: Operation, producer: Operation) -> Outcome:
    if not op.result.type.is_static or len(producer.result.uses) > 1:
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


@RULES.on("tensor.concat")
def _adjacent_slices(rewriter: Rewriter, op: Operation) -> Outcome:
    """Parts that a split left in their order are joined again, so that neither is copied.

    concat(x[:4], x[4:], y)   =>   concat(x[:], y)
    """
    axis, parts = op.props["dim"], [*op.operands[:1]]
    for part in op.operands[1:]:
        if joined := _joined(rewriter, parts[-1], part, axis):
            parts[-1] = joined
        else:
            parts.append(part)
    if len(parts) == len(op.operands):
        return None
    return rewriter.value(op.name, [parts], op.result.type, dim=axis)


def _joined(rewriter: Rewriter, left: Value, right: Value, axis: int) -> Value | None:
    first, second = (part.defined_by("tensor.extract_slice") for part in (left, right))
    if not (first and second) or (source := first.operands[0]) is not second.operands[0]:
        return None
    if source.type.rank != left.type.rank:
        return None
    offsets, sizes, strides = (list(entries) for entries in Slice.of(first))
    start, size, stride, more = offsets[axis], sizes[axis], strides[axis], right.type.shape[axis]
    if not (isinstance(start, int) and isinstance(size, int) and stride == 1 and more):
        return None
    offsets[axis], sizes[axis] = start + size, more
    if [offsets, sizes, strides] != list(map(list, Slice.of(second))):
        return None
    offsets[axis], sizes[axis] = start, size + more
    return tensor.extract_slice(rewriter, source, Slice(offsets, sizes, strides))
