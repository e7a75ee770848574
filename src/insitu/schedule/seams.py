"""Static parts of tensors, taken from where their elements come from.

    slice(concat(%a, %b))  =>  slice(%a), or concat(slice(%a), slice(%b))
    slice(pad(%a))         =>  slice(%a), a fill, or pad(slice(%a))

A *seam* is a place along an axis where the elements start to come from another tensor.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..dialects import linalg, tensor
from ..ir import Builder, Operation, TensorType, Value
from .nest import body_ops
from .shaped import erase_unused, keeps_rank, unit_slice

Ranges = Sequence[range]  # One for each axis.

_MOST_VIEWS = 6
_MOST_JOINED = 8


def all_of(value: Value) -> list[range]:
    return list(map(range, value.type.static_shape))


def static_ranges(op: Operation) -> list[range] | None:
    """What an op takes, if it is a slice without run-time numbers, strides or dropped axes."""
    if op.name != "tensor.extract_slice" or len(op.operands) > 1 or not keeps_rank(op):
        return None
    if set(op.props["static_strides"]) - {1} or not _is_dense(op.operands[0]):
        return None
    pairs = zip(op.props["static_offsets"], op.props["static_sizes"])
    return [range(start, start + size) for start, size in pairs]


def is_joint(op: Operation) -> bool:
    """Whether the op is a concatenation or a uniform padding that `part_of` sees through."""
    if op.name not in ("tensor.concat", "tensor.pad") or len(op.operands) > _MOST_JOINED:
        return False
    if not all(map(_is_dense, (*op.operands, op.result))):
        return False
    return op.name == "tensor.concat" or (
        min(*op.props["static_low"], *op.props["static_high"], 0, 0) == 0
        and not op.props.get("nofold")
        and all(inner.name == "arith.constant" for inner in body_ops(op))
        and not any(argument.uses for argument in op.body.args)
    )


def _is_dense(value: Value) -> bool:
    type = value.type
    return (
        isinstance(type, TensorType)
        and type.is_static
        and not type.encoding
        and 0 not in type.shape
    )


def _origins(op: Operation | None) -> list[tuple[Value, list[int]]]:
    """The tensors that an op only moves, each with where it starts in the op's result."""
    if op is None:
        return []
    if (taken := static_ranges(op)) is not None:
        return [(op.operands[0], [-span.start for span in taken])]
    if not is_joint(op):
        return []
    if op.name == "tensor.pad":
        return [(op.operands[0], list(op.props["static_low"]))]
    found, start, axis = [], 0, op.props["dim"]
    for part in op.operands:
        found.append((part, [start * (other == axis) for other in range(part.type.rank)]))
        start += part.type.static_shape[axis]
    return found


def _overlaps(op: Operation | None, ranges: Ranges) -> Iterator[tuple[Value, Ranges, list[int]]]:
    """The origins that a part of the result reaches: what of each, and where each starts."""
    for source, starts in _origins(op):
        shared = [
            range(max(span.start - start, 0), min(span.stop - start, size))
            for span, start, size in zip(ranges, starts, source.type.static_shape)
        ]
        if all(shared):
            yield source, shared, starts


def seams(value: Value, ranges: Ranges, axis: int, depth: int = _MOST_VIEWS) -> set[int]:
    """Those inside a part of the value."""
    found = set()
    for source, shared, starts in _overlaps(value.op, ranges) if depth else ():
        inner = {shared[axis].start, shared[axis].stop} | seams(source, shared, axis, depth - 1)
        found |= {place + starts[axis] for place in inner}
    return found - {ranges[axis].start, ranges[axis].stop}


def part_of(builder: Builder, value: Value, ranges: Ranges, depth: int = _MOST_VIEWS) -> Value:
    """A view if there is no seam in the part."""
    op, shape = value.op, list(map(len, ranges))
    if op is None or not depth or not _origins(op):
        box = unit_slice([span.start for span in ranges], shape)
        return value if ranges == all_of(value) else tensor.extract_slice(builder, value, box)
    overlaps, type = list(_overlaps(op, ranges)), value.type.with_shape(shape)
    parts = [part_of(builder, source, shared, depth - 1) for source, shared, _ in overlaps]
    if parts and parts[0].type is type:
        return parts[0]
    if op.name == "tensor.concat":
        return builder.value("tensor.concat", [parts], type, dim=op.props["dim"])
    if not parts:
        padding = tensor.uniform_padding(builder, op)
        assert padding is not None
        return linalg.fill(builder, padding, tensor.empty(builder, shape, type.element)).result
    pad, (_, shared, starts) = builder.insert(op.clone()), overlaps[0]
    spans = list(zip(ranges, shared, starts))
    pad.props["static_low"] = tuple(inner.start + at - outer.start for outer, inner, at in spans)
    pad.props["static_high"] = tuple(outer.stop - inner.stop - at for outer, inner, at in spans)
    pad.set_operand(0, parts[0])
    pad.result.type = type
    return pad.result


def slice_at_the_source(op: Operation) -> None:
    """Take each input of a structured op that is a static slice from where its elements lie."""
    for position in op.span("inputs"):
        view = op.operands[position]
        if view.op and static_ranges(view.op) and _origins(view.op.operands[0].op):
            op.set_operand(position, part_of(Builder.before(op), view, all_of(view)))
            erase_unused([view])
