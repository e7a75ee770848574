"""The linalg dialect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dialects.linalg import STRUCTURED
from ..ir import Operation
from .machine import Frame
from .memory import contents, deliver
from .rounding import round_to
from .rules import Fault, computes, rule
from .structured import run_structured
from .values import check_same_shape

rule(*STRUCTURED)(run_structured)


@rule("linalg.index", lanewise=True)
def _index(op: Operation, frame: Frame) -> list[Any]:
    return [frame.loop_indices[op.block][op.props["dim"]]]


@computes("linalg.softmax")
def _softmax(op: Operation, source: Any, destination: Any) -> list[Any]:
    check_same_shape(destination.shape, source.shape)
    wide, axis = contents(source).astype(np.float64), op.props["dimension"]
    powers = np.exp(wide - wide.max(axis, keepdims=True, initial=-np.inf))
    return deliver(round_to(powers / powers.sum(axis, keepdims=True), source.dtype), destination)


class _Tiling:
    """How `pack` and `unpack` relate a plain shape to a packed one."""

    def __init__(self, op: Operation, frame: Frame, plain: Sequence[int], packed: Sequence[int]):
        sizes = frame.mixed(op, "inner_tiles", "static_inner_tiles")
        if any(size <= 0 for size in sizes):
            raise Fault(f"has the tile sizes {sizes}, which are not all positive")
        tiles = dict(zip(op.props["inner_dims_pos"], sizes))
        outer = list(op.props["outer_dims_perm"] or range(len(plain)))
        counts = [-(-size // tiles.get(axis, 1)) for axis, size in enumerate(plain)]
        check_same_shape(packed, [counts[axis] for axis in outer] + sizes)
        # Each plain dimension is split in two; the second of an untiled one has size 1.
        self.split = [n for axis, count in enumerate(counts) for n in (count, tiles.get(axis, 1))]
        inner = [*tiles, *(axis for axis in range(len(plain)) if axis not in tiles)]
        self.order = [2 * axis for axis in outer] + [2 * axis + 1 for axis in inner]
        self.padded = tuple(count * tiles.get(axis, 1) for axis, count in enumerate(counts))
        self.inside = tuple(map(slice, plain))


@rule("linalg.pack")
def _pack(op: Operation, frame: Frame) -> list[Any]:
    source, destination = contents(frame.operand(op, "source")), frame.operand(op, "dest")
    tiling = _Tiling(op, frame, source.shape, destination.shape)
    padding = frame.operand(op, "padding_value")
    if padding is None and tiling.padded != source.shape:
        raise Fault(f"has no padding value, but its tiles do not divide {list(source.shape)}")
    padded = np.empty(tiling.padded, source.dtype)
    if padding is not None:
        padded[...] = padding
    padded[tiling.inside] = source
    tiles = padded.reshape(tiling.split).transpose(tiling.order)
    return deliver(tiles.reshape(destination.shape), destination)


@rule("linalg.unpack")
def _unpack(op: Operation, frame: Frame) -> list[Any]:
    source, destination = contents(frame.operand(op, "source")), frame.operand(op, "dest")
    tiling = _Tiling(op, frame, destination.shape, source.shape)
    tiles = source.reshape([tiling.split[axis] for axis in tiling.order])
    padded = tiles.transpose(np.argsort(tiling.order)).reshape(tiling.padded)
    return deliver(padded[tiling.inside], destination)
