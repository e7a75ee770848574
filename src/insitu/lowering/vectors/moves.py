"""What the ops that only move lanes do. Nothing else in the compiler knows them one by one.

The pattern sets spell a move as extractions and insertions, the code generator renumbers the lanes
of its registers, and SME renames the axes of its tiles.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects.vector.building import UNIT
from ...dialects.vector.types import Dimension, dimensions
from ...ir import Operation, Type

Numbers = np.ndarray[Any, np.dtype[np.intp]]
Axes = list[int | None]

AXIS_MOVES = ("vector.broadcast", "vector.transpose", "vector.shape_cast")


def followed_axes(op: Operation) -> Axes | None:
    """For each axis of the source, that of the result which it follows, or None for a unit axis.

    Of the `AXIS_MOVES`, a shape cast that regroups lanes has no such answer.
    """
    before, after = dimensions(op.operands[0].type), dimensions(op.result.type)
    if op.name == "vector.transpose":
        return [*map(op.props["permutation"].index, range(len(before)))]
    if op.name == "vector.broadcast":
        return trailing_axes(before, len(after))
    if [dim for dim in before if dim != UNIT] != [dim for dim in after if dim != UNIT]:
        return None
    axes = (axis for axis, dim in enumerate(after) if dim != UNIT)
    return [None if dim == UNIT else next(axes) for dim in before]


def trailing_axes(dims: Sequence[Dimension], rank: int) -> Axes:
    return [None if dim == UNIT else axis for axis, dim in enumerate(dims, rank - len(dims))]


def numbered(shape: Sequence[int], start: int = 0) -> Numbers:
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def _box(offsets: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes))


def _inserted(op: Operation, source: Numbers, dest: Numbers) -> Numbers:
    dest[_box(op.props["offsets"], (1,) * (dest.ndim - source.ndim) + source.shape)] = source
    return dest


# Each does to arrays of lane numbers what the op does to its operands.
LANE_MOVES: dict[str, Any] = {
    "vector.broadcast": lambda op, source: np.broadcast_to(source, op.result.type.shape),
    "vector.transpose": lambda op, source: source.transpose(op.props["permutation"]),
    "vector.shape_cast": lambda op, source: source,
    "vector.from_elements": lambda op, *elements: np.stack(elements),
    "vector.interleave": lambda op, *pair: np.stack(pair, axis=-1),
    "vector.deinterleave": lambda op, source: np.stack([source[..., ::2], source[..., 1::2]]),
    # The poison index, -1, may pick anything.
    "vector.shuffle": lambda op, *pair: np.concatenate(np.atleast_1d(*pair))[[*op.props["mask"]]],
    "vector.extract_strided_slice": lambda op, source: source[
        _box(op.props["offsets"], op.props["sizes"])
    ],
    "vector.insert_strided_slice": _inserted,
}


def in_row_major_order(type: Type, start: int) -> Numbers:
    return numbered(type.static_shape, start)


def lane_sources(
    op: Operation, numbering: Callable[[Type, int], Numbers] = in_row_major_order
) -> Numbers:
    """For each result, the number of the lane that each of its elements comes from.

    The operands' lanes are numbered end to end, as if `vscale` were 1.
    """
    numbers, start = [], 0
    for operand in op.operands:
        numbers.append(numbering(operand.type, start))
        start += numbers[-1].size
    shape = len(op.results), *op.results[0].type.static_shape
    moved: Numbers = LANE_MOVES[op.name](op, *numbers)
    return moved.reshape(shape)
