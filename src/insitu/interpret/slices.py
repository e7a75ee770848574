"""What tensors and memrefs share: slices, reshapes and size queries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dialects.common.slices import kept_dimensions
from ..ir import Operation, Type
from ..ir.types import is_unranked
from .machine import Frame
from .rules import Fault, computes
from .values import Array, check_indices, check_same_shape, check_scalar, check_sizes, signed


class Box(NamedTuple):
    offsets: list[int]
    sizes: list[int]
    strides: list[int]

    @classmethod
    def of(cls, op: Operation, frame: Frame) -> Box:
        box = cls(*(frame.mixed(op, name, f"static_{name}") for name in cls._fields))
        check_sizes(box.sizes)
        return box

    def check_within(self, shape: Sequence[int]) -> None:
        if 0 not in self.sizes:
            check_indices(self.offsets, shape)
            check_indices([at + (size - 1) * by for at, size, by in zip(*self)], shape)

    def subscript(self, shape: Sequence[int]) -> tuple[Any, ...]:
        """What selects the box from an array of `shape`."""
        self.check_within(shape)
        if 0 not in self.sizes and all(by > 0 for by in self.strides):
            return (*(slice(at, at + size * by, by) for at, size, by in zip(*self)), ...)
        return np.ix_(*(at + np.arange(size) * by for at, size, by in zip(*self)))

    def reduced(self, op: Operation, type: Type) -> list[int]:
        """The sizes that remain in a slice of `type`, which may lack unit dimensions."""
        kept = kept_dimensions(op.props["static_sizes"], type.shape)
        if kept is not None:
            return [self.sizes[axis] for axis in kept]
        # The type is more or less static than the op, so only the rank tells what is dropped.
        sizes = list(self.sizes)
        while len(sizes) > type.rank and 1 in sizes:
            sizes.remove(1)
        return sizes


def insert_slice(op: Operation, frame: Frame, destination: Array) -> None:
    source, box = op.operand("source"), Box.of(op, frame)
    check_scalar(source.type.element)
    check_same_shape(frame[source].shape, box.reduced(op, source.type))
    destination[box.subscript(destination.shape)] = frame[source].reshape(box.sizes)


def collapsed_shape(op: Operation, shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis] for axis in group) for group in op.props["reassociation"]]


def expanded_shape(op: Operation, frame: Frame, source: Sequence[int]) -> list[int]:
    shape = frame.mixed(op, "output_shape", "static_output_shape")
    check_sizes(shape)
    check_same_shape(source, collapsed_shape(op, shape))
    check_same_count(source, shape)
    return shape


def requested_shape(op: Operation, source: Sequence[int], sizes: Array) -> list[int]:
    """The shape that a `reshape` reads from its second operand."""
    shape: list[int] = signed(sizes, op.operands[1].type).tolist()
    check_sizes(shape)
    check_same_count(source, shape)
    return shape


def check_same_count(source: Sequence[int], result: Sequence[int]) -> None:
    if math.prod(source) != math.prod(result):
        raise Fault(f"cannot reshape {list(source)} to {list(result)}")


@computes("tensor.dim", "memref.dim")
def _dim(op: Operation, source: Any, axis: Any) -> Any:
    if not 0 <= axis < len(source.shape):
        raise Fault(f"asks for dimension {axis} of a value of rank {len(source.shape)}")
    return np.int64(source.shape[int(axis)])


@computes("tensor.rank", "memref.rank")
def _rank(op: Operation, source: Any) -> Any:
    type = op.operands[0].type
    return np.int64(len(source.shape) if is_unranked(type) else type.rank)
