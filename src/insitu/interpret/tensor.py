"""The tensor dialect."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import Operation
from .lanes import grid, tabulate
from .machine import Frame, Run
from .rules import Fault, computes, rule
from .slices import Box, collapsed_shape, expanded_shape, insert_slice, requested_shape
from .values import (
    Array,
    check_indices,
    check_same_shape,
    check_scalar,
    check_shape,
    dtype_of,
    from_bits,
    poison,
    shape_of,
    signed,
    to_bits,
)


def _result(op: Operation, array: Array) -> list[Any]:
    check_scalar(op.result.type.element)
    check_shape(array.shape, op.result.type)
    return [array]


@rule("tensor.empty")
def _empty(op: Operation, frame: Frame) -> list[Any]:
    type = op.result.type
    return [poison(shape_of(type, frame.ints(op.operands)), type.element)]


@rule("tensor.splat")
def _splat(op: Operation, frame: Frame) -> list[Any]:
    check_scalar(op.result.type.element)
    shape = shape_of(op.result.type, frame.ints(op.operands[1:]))
    return [np.broadcast_to(frame[op.operands[0]], shape)]


@rule("tensor.from_elements")
def _from_elements(op: Operation, frame: Frame) -> list[Any]:
    type = op.result.type
    result = np.array(poison(type.static_shape, type.element))
    result.reshape(-1)[:] = np.array(frame.operands(op), dtype_of(type))
    return [result]


@rule("tensor.generate")
def _generate(op: Operation, frame: Frame) -> Run:
    result = np.array(_empty(op, frame)[0])
    yield from tabulate(frame, op.body, result)
    return [result]


computes("tensor.cast")(_result)


@computes("tensor.bitcast")
def _bitcast(op: Operation, source: Array) -> list[Any]:
    return _result(op, from_bits(to_bits(source, op.operands[0].type), op.result.type))


@computes("tensor.extract", lanewise=True)
def _extract(op: Operation, source: Array, *indices: Any) -> Any:
    check_indices(indices, source.shape)
    return source[indices]


@computes("tensor.insert")
def _insert(op: Operation, scalar: Any, destination: Array, *indices: Any) -> list[Any]:
    check_indices(indices, destination.shape)
    result = np.array(destination)
    result[tuple(indices)] = scalar
    return [result]


@rule("tensor.extract_slice")
def _extract_slice(op: Operation, frame: Frame) -> list[Any]:
    check_scalar(op.result.type.element)
    source, box = frame[op.operands[0]], Box.of(op, frame)
    return _result(op, source[box.subscript(source.shape)].reshape(box.reduced(op, op.result.type)))


@rule("tensor.insert_slice")
def _insert_slice(op: Operation, frame: Frame) -> list[Any]:
    result = np.array(frame.operand(op, "dest"))
    insert_slice(op, frame, result)
    return [result]


@computes("tensor.collapse_shape")
def _collapse_shape(op: Operation, source: Array) -> list[Any]:
    return _result(op, source.reshape(collapsed_shape(op, source.shape)))


@rule("tensor.expand_shape")
def _expand_shape(op: Operation, frame: Frame) -> list[Any]:
    source = frame[op.operands[0]]
    return _result(op, source.reshape(expanded_shape(op, frame, source.shape)))


@computes("tensor.reshape")
def _reshape(op: Operation, source: Array, sizes: Array) -> list[Any]:
    return _result(op, source.reshape(requested_shape(op, source.shape, sizes)))


@rule("tensor.concat")
def _concat(op: Operation, frame: Frame) -> list[Any]:
    parts, axis = frame.operands(op), op.props["dim"]
    check_same_shape(*(part.shape[:axis] + part.shape[axis + 1 :] for part in parts))
    return _result(op, np.concatenate(parts, axis))


@rule("tensor.pad")
def _pad(op: Operation, frame: Frame) -> Run:
    source = frame[op.operands[0]]
    low, high = (frame.mixed(op, side, f"static_{side}") for side in ("low", "high"))
    if any(amount < 0 for amount in low + high):
        raise Fault(f"pads by a negative amount: low {low}, high {high}")
    shape = [sum(sizes) for sizes in zip(low, source.shape, high)]
    inside = tuple(slice(start, start + size) for start, size in zip(low, source.shape))
    result, border = np.empty(shape, source.dtype), np.ones(shape, bool)
    result[inside], border[inside] = source, False
    yield from tabulate(frame, op.body, result, border)
    return _result(op, result)


def _coordinates(op: Operation, frame: Frame, axes: tuple[int, ...], whole: Array) -> Array:
    """For a gather or scatter, the flat position in `whole` of each element that it moves."""
    indices = signed(frame.operand(op, "indices"), op.operand("indices").type)
    point = grid(whole.shape)
    for column, axis in enumerate(axes):
        point[axis] = indices[(..., column, *[None] * whole.ndim)]
    check_indices(point, whole.shape)
    return np.asarray(np.ravel_multi_index(tuple(point), whole.shape))


def _moved_shape(positions: Array, axes: tuple[int, ...], rank: int, type_rank: int) -> list[int]:
    """The shape of the moved elements, with or without the indexed dimensions."""
    leading = positions.ndim - rank
    dropped = axes if type_rank < positions.ndim else ()
    return [size for axis, size in enumerate(positions.shape, -leading) if axis not in dropped]


@rule("tensor.gather")
def _gather(op: Operation, frame: Frame) -> list[Any]:
    source, axes = frame.operand(op, "source"), op.props["gather_dims"]
    positions = _coordinates(op, frame, axes, source)
    shape = _moved_shape(positions, axes, source.ndim, op.result.type.rank)
    return _result(op, source.reshape(-1)[positions].reshape(shape))


@rule("tensor.scatter")
def _scatter(op: Operation, frame: Frame) -> list[Any]:
    source, axes = frame.operand(op, "source"), op.props["scatter_dims"]
    result = np.array(frame.operand(op, "dest"), order="C")
    positions = _coordinates(op, frame, axes, result)
    check_same_shape(source.shape, _moved_shape(positions, axes, result.ndim, source.ndim))
    result.reshape(-1)[positions] = source.reshape(positions.shape)
    return [result]
