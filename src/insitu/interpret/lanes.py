"""Scalar code on whole arrays: elementwise ops, and regions evaluated at many points at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..dialects.vector.lengths import FALLIBLE, limited_lanes
from ..ir import PURE, BaseTensorType, Block, Operation, ShapedType, Value
from .machine import Frame, Run, rule_for
from .rules import rule
from .values import Array, check_same_shape


def elementwise(name: str, function: Callable[..., Any]) -> None:
    """Register `function(op, *operands)`, which returns the result or a tuple of them."""

    def apply(op: Operation, frame: Frame) -> list[Any]:
        operands = frame.operands(op)
        if isinstance(op.results[0].type, BaseTensorType):
            tensors = (value for value in op.operands if isinstance(value.type, BaseTensorType))
            check_same_shape(*(frame[value].shape for value in tensors))
        if name in FALLIBLE and (active := within_length(op, frame)) is not None:
            operands = [np.where(active, operand, np.ones_like(operand)) for operand in operands]
        results = function(op, *operands)
        return list(results) if isinstance(results, tuple) else [results]

    rule(name, lanewise=True)(apply)


def within_length(op: Operation, frame: Frame) -> Array | None:
    """The lanes that a `vector.set_vl` around the op leaves active. None stands for all."""
    if (limit := limited_lanes(op)) is None:
        return None
    scope, type = limit
    active = np.ones(frame.static_shape(type), np.bool_)
    for index, is_scalable in zip(grid(active.shape), type.scalable):
        if is_scalable:
            active &= index < frame[scope.operands[0]]
    return active


def is_lanewise(block: Block, varying: Iterable[Value]) -> bool:
    """Whether the block can run once, with an array for each of the `varying` scalars."""
    lanes = set(varying)
    for op in block.ops:
        uniform = lanes.isdisjoint(op.operands) and op.name != "linalg.index"
        if op.regions:
            return False
        if uniform and op.has(PURE):
            continue
        if not rule_for(op).lanewise or any(isinstance(v.type, ShapedType) for v in op.results):
            return False
        lanes.update(op.results)
    return not any(isinstance(value.type, ShapedType) for value in lanes)


def grid(shape: Sequence[int]) -> list[Array]:
    """The index along each dimension, as arrays that broadcast to `shape`."""
    return list(np.indices(shape, np.int64, sparse=True))


def tabulate(frame: Frame, block: Block, result: Array, where: Array | None = None) -> Run:
    """Set the elements of `result` to what a block gives for their indices."""
    if not result.size or (where is not None and not where.any()):
        return []
    if not is_lanewise(block, block.args):
        for point in np.ndindex(result.shape):
            if where is None or where[point]:
                (result[point],) = yield from frame.run_block(block, list(map(np.int64, point)))
    elif where is None:
        (result[...],) = yield from frame.run_block(block, grid(result.shape))
    else:
        (result[where],) = yield from frame.run_block(block, np.nonzero(where))
    return []
