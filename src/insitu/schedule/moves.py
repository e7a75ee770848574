"""Tiles of the ops that only move elements, so that fusion can go through them.

slice(slice(%a))        =>  slice(%a)
slice(reshape(%a))      =>  reshape(slice(%a))
slice(pad(%a))          =>  pad(slice(%a)), slice(%a), or a fill
slice(concat(%a, %b))   =>  concat(slice(%a), slice(%b)), or one of those
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..analysis.indices import known_divisor
from ..dialects import affine, linalg, tensor
from ..dialects.common.slices import Slice
from ..ir import Builder, Operation, TensorType, Value
from ..ir.affine import constant, dim
from .hull import shifted_inside
from .nest import body_ops
from .shaped import box_of, keeps_rank, size_of
from .window import Range, Window, shape_of, take_window


class Part(NamedTuple):
    """How an op computes a window of its result."""

    made: Window  # At least what was asked for.
    needs: Mapping[int, Window]  # Of each operand that it reads.
    padding: Sequence[tuple[int, int]] = ()  # Before and after, for each axis of a pad.


def moved_part(builder: Builder, op: Operation, window: Window, exact: bool = False) -> Part | None:
    """None if the op is no move, or cannot make that window. Only indices are built."""
    rule = _RULES.get(op.name)
    if rule is None or any(_is_encoded(value) for value in (op.result, *op.operands)):
        return None
    part = rule(builder, op, window)
    return None if exact and part and part.made != window else part


def build_part(builder: Builder, op: Operation, part: Part) -> Value:
    type = op.result.type.with_shape(shape_of(op.result.type.shape, part.made))
    sources = [take_window(builder, op.operands[i], need) for i, need in part.needs.items()]
    if op.name == "tensor.concat" and len(sources) > 1:
        return builder.value(op.name, [sources], type, dim=op.props["dim"])
    if op.name == "tensor.collapse_shape":
        return tensor.collapse(builder, sources[0], op.props["reassociation"])
    if op.name == "tensor.expand_shape":
        sizes = box_of(builder, op.result, part.made).sizes
        return tensor.expand(builder, sources[0], op.props["reassociation"], sizes)
    if not sources:
        filler, box = tensor.uniform_padding(builder, op), box_of(builder, op.result, part.made)
        assert filler is not None
        return linalg.fill(builder, filler, tensor.empty(builder, box.sizes, type.element)).result
    if not any(map(any, part.padding)):
        return sources[0]
    pad = builder.insert(op.clone())
    pad.set_operand(0, sources[0])
    pad.props["static_low"], pad.props["static_high"] = zip(*part.padding)
    pad.result.type = type
    return pad.result


def is_uniform_pad(op: Operation) -> bool:
    """Whether it adds constant amounts of one value."""
    return (
        op.name == "tensor.pad"
        and len(op.operands) == 1
        and min((*op.props["static_low"], *op.props["static_high"]), default=0) >= 0
        and not op.props.get("nofold")
        and all(inner.name == "arith.constant" for inner in body_ops(op))
        and not any(argument.uses for argument in op.body.args)
    )


def _is_encoded(value: Value) -> bool:
    return isinstance(value.type, TensorType) and bool(value.type.encoding)


def _overlap(span: Range, start: int, extent: int | None) -> range | None:
    """The indices of an operand that lies at `start` which fall in `span`, if that is static."""
    offset, size = span
    if isinstance(offset, Value) or isinstance(size, Value) or extent is None:
        return None
    return range(max(offset - start, 0), min(offset + size - start, extent))


def _slice(builder: Builder, op: Operation, window: Window) -> Part | None:
    offsets, sizes, strides = Slice.of(op)
    if not keeps_rank(op) or set(strides) - {1}:
        return None
    need = dict(enumerate(zip(offsets, sizes)))
    for axis, (offset, size) in window.items():
        need[axis] = affine.add(builder, offsets[axis], offset), size
    return Part(window, {0: need})


def _reshape(builder: Builder, op: Operation, window: Window) -> Part | None:
    """Of the axes that are merged or split, only the outermost may be cut."""
    expands, need = op.name == "tensor.expand_shape", {}
    fine = (op.result if expands else op.operands[0]).type.shape
    if not op.props["reassociation"]:
        return None
    for merged, group in enumerate(op.props["reassociation"]):
        outer = next((axis for axis in group if fine[axis] != 1), group[0])
        if not (cut := window.keys() & (group if expands else [merged])):
            continue
        if not all(inner := [fine[axis] or 0 for axis in group if axis != outer]):
            return None
        row = math.prod(inner)
        if expands and cut == {outer}:
            offset, size = (affine.apply(builder, dim(0) * row, [n]) for n in window[outer])
            need[merged] = offset, size
        elif not expands and all(row == 1 or known_divisor(n) % row == 0 for n in window[merged]):
            offset, size = (affine.apply(builder, dim(0) // row, [n]) for n in window[merged])
            need[outer] = offset, size
        else:
            return None
    return Part(window, {0: need})


def _pad(builder: Builder, op: Operation, window: Window) -> Part | None:
    """Where the window moves, every tile gets all the padding, so that the amounts stay constant.
    The consumer's slice of it reaches that padding only at the ends of the axis."""
    if not is_uniform_pad(op):
        return None
    source, made, need = op.operands[0], dict(window), dict(window)
    padding = list(zip(op.props["static_low"], op.props["static_high"]))
    for axis, (offset, size) in window.items():
        low, high = padding[axis]
        if (inside := _overlap(window[axis], low, source.type.shape[axis])) is not None:
            assert isinstance(offset, int) and isinstance(size, int)
            if not inside:
                return Part(window, {})
            need[axis], before = (inside.start, len(inside)), inside.start + low - offset
            padding[axis] = before, size - len(inside) - before
        elif low or high:
            start = (
                affine.maximum(builder, [dim(0) - low, constant(0)], [offset]) if low else offset
            )
            need[axis] = shifted_inside(builder, start, size, size_of(builder, source, axis))
            made[axis] = need[axis][0], affine.apply(builder, dim(0) + low + high, need[axis][1:])
    return Part(made, {0: need}, padding)


def _concat(builder: Builder, op: Operation, window: Window) -> Part | None:
    axis, start, needs = op.props["dim"], 0, dict[int, Window]()
    if axis not in window:
        return Part(window, dict.fromkeys(range(len(op.operands)), window))
    for position, extent in enumerate(operand.type.shape[axis] for operand in op.operands):
        if (inside := _overlap(window[axis], start, extent)) is None:
            return None
        if inside:
            needs[position] = {**window, axis: (inside.start, len(inside))}
        start += extent or 0
    return Part(window, needs) if needs else None


_RULES = {
    "tensor.extract_slice": _slice,
    "tensor.expand_shape": _reshape,
    "tensor.collapse_shape": _reshape,
    "tensor.pad": _pad,
    "tensor.concat": _concat,
}
