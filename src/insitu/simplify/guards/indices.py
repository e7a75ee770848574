"""Assertions that an access stays inside its tensor or memref."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...analysis.indices import lane_count
from ...analysis.reaches import Reach, Span
from ...dialects.common.slices import Index, constant_int
from ...dialects.vector.lengths import limited_lanes
from ...dialects.vector.types import dimensions, vector_of
from ...ir import I1, INDEX, IntegerType, Type, Value
from .guard import Facts, Guard

Message = Callable[[str], str]  # From "dimension 1 of ", or from nothing.


def require_inside(guard: Guard, reach: Reach, axes: Sequence[int], message: Message) -> None:
    unproved = [axis for axis in axes if not is_proved(guard.facts, reach, axis)]
    axes = axes if reach.wraps and unproved else unproved
    if not axes:
        return
    spans = reach.spans
    if reach.map is not None:
        starts = guard.expand(reach.map, reach.inputs)
        spans = [span._replace(start=start) for span, start in zip(spans, starts)]
    sizes = guard.sizes(reach.whole)
    counts = _mask_counts(guard, reach)
    if reach.mask is not None and counts is None:
        _check_lanes(guard, reach, sizes, axes, message)
        return
    spans = [_active(guard, span, size, counts) for span, size in zip(spans, sizes)]
    if reach.wraps:
        # Only the later lanes may go on in the next row. Under a mask, any may be such a lane.
        first = unproved if reach.mask is None and len(spans) > 1 else ()
        parts = {f"dimension {i} of ": (Span(spans[i].start), sizes[i]) for i in first}
        parts[""] = _flat(guard, spans, sizes)
    else:
        parts = {f"dimension {i} of ": (spans[i], sizes[i]) for i in axes}
    is_empty = [
        guard.compare("sle", count, 0)
        for count in (*(span.length for span in spans), *(counts or ()))
        if isinstance(count, Value) or count <= 0
    ]
    for part, (span, size) in parts.items():
        guard.require(_fits(guard, span, size), message(part), unless=is_empty)


def is_proved(facts: Facts, reach: Reach, axis: int) -> bool:
    prover, span = facts.prover, reach.spans[axis]
    start, stride = prover.exact(span.start), constant_int(span.stride)
    if reach.map is not None:
        start = prover.of_map(reach.map, reach.inputs)[axis]
    if stride is None or stride < 0 or not prover.at_least(start, 0):
        return False
    if reach.steps is not None and span is reach.spans[-1]:
        return False
    if span.is_clipped:
        return True
    size = prover.size(reach.whole, axis)
    counts = [prover.exact(span.length) * lane_count(1, span.is_scalable)]
    maker = reach.mask and not reach.is_packed and reach.mask.defined_by("vector.create_mask")
    if maker and span.mask_axis is not None:
        counts.append(prover.exact(maker.operands[span.mask_axis]))
    return any(prover.at_least(size, start + (count - 1) * stride + 1) for count in counts)


def _mask_counts(guard: Guard, reach: Reach) -> Sequence[Value] | None:
    """How many leading lanes are active along each dimension, if the mask has that form."""
    if reach.is_packed and reach.mask is not None and reach.mask.type.rank == 1:
        ones = guard.builder.value("arith.index_castui", [reach.mask], _like_mask(reach, INDEX))
        return [guard.builder.value("vector.reduction", [ones], INDEX, kind="add")]
    maker = reach.mask and reach.steps is None and reach.mask.defined_by("vector.create_mask")
    return maker.operands if maker else None


def _active(guard: Guard, span: Span, size: Index, counts: Sequence[Value] | None) -> Span:
    count = span.length
    if span.is_scalable:
        count = guard.arith("muli", count, guard.builder.value("vector.vscale"))
        if limit := limited_lanes(guard.op):
            count = guard.arith("minsi", count, limit[0].operands[0])
    if counts is not None and span.mask_axis is not None:
        count = guard.arith("minsi", count, counts[span.mask_axis])
    if span.is_clipped:
        count = guard.arith("minsi", count, guard.arith("subi", size, span.start))
    return Span(span.start, count, span.stride)


def _flat(guard: Guard, spans: Sequence[Span], sizes: Sequence[Index]) -> tuple[Span, Index]:
    """From the first element to the last, among all of a dense buffer."""
    start: Index = 0
    distance: Index = 0
    for span, size in zip(spans, sizes):
        start = guard.arith("addi", guard.arith("muli", start, size), span.start)
        distance = guard.arith("addi", guard.arith("muli", distance, size), span.length, -1)
    return Span(start, guard.arith("addi", distance, 1)), guard.arith("muli", 1, *sizes)


def _fits(guard: Guard, span: Span, size: Index) -> Value:
    """If it is not empty. Compared without a sign, whatever is negative is too large."""
    start, count, stride = span.start, span.length, span.stride
    if count == 1 or stride == 0:
        return guard.compare("ult", start, size)
    is_short = guard.compare("ule", count, size)
    if stride == 1:
        ends_inside = guard.compare("ule", start, guard.arith("subi", size, count))
        return guard.arith("andi", is_short, ends_inside)
    distance = guard.arith("muli", guard.arith("subi", count, 1), stride)
    last = guard.arith("addi", start, distance)
    # These two keep the distance from wrapping around.
    step = guard.arith("maxsi", stride, guard.arith("subi", 0, stride))
    is_near = guard.arith("ori", guard.compare("ule", step, size), guard.compare("eq", count, 1))
    is_short = guard.arith("ori", is_short, guard.compare("eq", stride, 0))
    ends = [guard.compare("ult", end, size) for end in (start, last)]
    return guard.arith("andi", *ends, is_near, is_short)


# Under any other mask, each lane is checked.


def _like_mask(reach: Reach, element: Type) -> Type:
    assert reach.mask is not None
    return vector_of(dimensions(reach.mask.type), element)


def _lane_indices(guard: Guard, reach: Reach, span: Span) -> Value:
    builder, type = guard.builder, _like_mask(reach, INDEX)
    start = builder.value("vector.broadcast", [guard.value(span.start)], type)
    steps = _steps(guard, reach, span)
    return start if steps is None else guard.arith("addi", start, steps)


def _steps(guard: Guard, reach: Reach, span: Span) -> Value | None:
    builder, type = guard.builder, _like_mask(reach, INDEX)
    if reach.steps is not None:
        element = reach.steps.type.element
        if span is not reach.spans[-1]:
            return None
        if element is INDEX:
            return reach.steps
        is_unsigned = isinstance(element, IntegerType) and element.signedness == "u"
        return builder.value(f"arith.index_cast{'ui' * is_unsigned}", [reach.steps], type)
    if span.mask_axis is None:
        return None
    shape = list(dimensions(type))
    order = [axis for axis in range(len(shape)) if axis != span.mask_axis] + [span.mask_axis]
    steps = builder.value("vector.step", [], vector_of([shape[span.mask_axis]], INDEX))
    steps = builder.value("vector.broadcast", [steps], vector_of([shape[i] for i in order], INDEX))
    if order == sorted(order):
        return steps
    back = tuple(map(order.index, range(len(order))))
    return builder.value("vector.transpose", [steps], type, permutation=back)


def _splat(guard: Guard, index: Index, like: Value) -> Value:
    return guard.builder.value("vector.broadcast", [guard.value(index)], like.type)


def _check_lanes(
    guard: Guard, reach: Reach, sizes: Sequence[Index], axes: Sequence[int], message: Message
) -> None:
    assert reach.mask is not None
    builder, active = guard.builder, reach.mask
    along = [_lane_indices(guard, reach, span) for span in reach.spans]
    lanes = {f"dimension {axis} of ": (along[axis], sizes[axis]) for axis in axes}
    if reach.wraps:
        flat = along[0]
        for indices, size in zip(along[1:], sizes[1:]):
            rows = guard.arith("muli", flat, _splat(guard, size, flat))
            flat = guard.arith("addi", rows, indices)
        lanes = {"": (flat, guard.arith("muli", 1, *sizes))}
    for span, indices, size in zip(reach.spans, along, sizes):
        if span.is_clipped:
            is_kept = guard.compare("slt", indices, _splat(guard, size, indices))
            active = guard.arith("andi", active, is_kept)
    no = builder.value("arith.index_cast", [guard.value(0)], I1)
    for part, (indices, size) in lanes.items():
        is_outside = guard.compare("uge", indices, _splat(guard, size, indices))
        strays, axes = guard.arith("andi", is_outside, active), tuple(range(active.type.rank))
        found = builder.value(
            "vector.multi_reduction", [strays, no], I1, kind="or", reduction_dims=axes
        )
        guard.require(guard.compare("eq", found, no), message(part))
