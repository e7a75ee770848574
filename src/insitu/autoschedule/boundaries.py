"""Looks through static slices, paddings and concatenations, to where the elements come from."""

from __future__ import annotations

from ..dialects import tensor
from ..ir import Builder, Operation, Value
from ..schedule.fuse import fuse_producers
from ..schedule.moves import is_uniform_pad, moved_part
from ..schedule.shaped import keeps_rank
from ..schedule.window import Window, shape_of

# The work of looking grows as a power of these.
_DEPTH = 6  # How many ops are looked through.
_MOST_JOINED = 8  # Operands of one concatenation.


def is_static_slice(op: Operation) -> bool:
    """At constant offsets, without strides or dropped axes. Its sizes may be open."""
    if (
        op.name != "tensor.extract_slice"
        or None in op.props["static_offsets"]
        or not keeps_rank(op)
    ):
        return False
    return set(op.props["static_strides"]) == {1} and _is_dense(op.operands[0])


def is_joint(op: Operation) -> bool:
    """Whether it is a concatenation or uniform padding along static axes."""
    if op.name == "tensor.concat" and len(op.operands) <= _MOST_JOINED:
        axes = [op.props["dim"]]
    elif is_uniform_pad(op):
        axes = tensor.padded_axes(op)
    else:
        return False
    values = (*op.operands, op.result)
    return all(_is_dense(v) and all(v.type.shape[axis] for axis in axes) for v in values)


def _is_dense(value: Value) -> bool:
    return 0 not in value.type.shape and not getattr(value.type, "encoding", None)


def _mover_of(value: Value) -> Operation | None:
    return value.op if value.op and (is_static_slice(value.op) or is_joint(value.op)) else None


def boundaries(value: Value, window: Window, axis: int, depth: int = _DEPTH) -> set[int]:
    """Where along an axis the source of the elements changes, counted from a window's start."""
    op = _mover_of(value) if depth else None
    if op is None or (part := moved_part(Builder.before(op), op, window)) is None:
        return set()
    found, start = set(), part.padding[axis][0] if part.padding else 0
    for position, need in part.needs.items():
        source = op.operands[position]
        size = shape_of(source.type.shape, need)[axis] or 0
        found |= {start + at for at in (0, size, *boundaries(source, need, axis, depth - 1))}
        start += size if op.props.get("dim") == axis else 0
    return found


def slice_at_the_source(op: Operation) -> None:
    """Take each input of a structured op that is a static slice from where its elements lie."""
    movers: set[Operation] = set()
    values = [value for value in op.group("inputs") if value.op and is_static_slice(value.op)]
    for _ in range(_DEPTH):
        level = set(filter(None, map(_mover_of, values)))
        values = [operand for mover in level - movers for operand in mover.operands]
        movers |= level
    fuse_producers(op, movers.__contains__, exact=True)
