"""Moving vectors from and to tensors and memrefs.

Each op comes down to `_Lanes`: an index into the base for every lane, and which lanes take part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...dialects.vector import mask_of, transferred_type
from ...ir import IntegerType, Operation, Type, VectorType
from ..lanes import grid
from ..machine import Frame
from ..memory import Buffer, contents, dense_strides
from ..rules import Unsupported, rule
from ..values import Array, check_indices, check_same_shape, poison, signed, unsigned
from .masks import active_lanes


class _Lanes(NamedTuple):
    indices: Sequence[Any]  # For each dimension of the base, what broadcasts to `active`.
    active: Array

    def select(self, shape: Sequence[int]) -> tuple[Array, ...]:
        """The indices of the active lanes, which have to lie within `shape`."""
        chosen = tuple(np.broadcast_to(i, self.active.shape)[self.active] for i in self.indices)
        check_indices(chosen, shape)
        return chosen


def _gather(base: Any, lanes: _Lanes, otherwise: Array) -> Array:
    result = np.array(otherwise)
    if lanes.active.any():
        result[lanes.active] = contents(base)[lanes.select(base.shape)]
    return result


def _scatter(base: Any, lanes: _Lanes, values: Any) -> list[Any]:
    """Returns the new tensor, if the base is one. Of lanes that collide, the last wins."""
    is_buffer = isinstance(base, Buffer)
    if not lanes.active.any():
        return [] if is_buffer else [base]
    target = base.write() if is_buffer else np.array(base)
    chosen = np.asarray(values)[lanes.active]
    target[lanes.select(base.shape)] = chosen if lanes.indices else chosen[-1]
    return [] if is_buffer else [target]


def _all_or(mask: Array | None, shape: Sequence[int]) -> Array:
    if mask is None:
        return np.ones(shape, np.bool_)
    check_same_shape(mask.shape, shape)
    return mask


# Transfers.


def _transfer_shape(op: Operation, frame: Frame) -> tuple[int, ...]:
    """The vector's shape, less the dimensions that belong to the elements of the base."""
    vector, element = transferred_type(op), op.operand("base").type.element
    shape, cell = (frame.static_shape(type) for type in (vector, element))
    rank = len(shape) - len(cell)
    if element.element is not vector.element or shape[rank:] != cell:
        raise Unsupported(f"cannot reinterpret elements of type {element} as {vector}")
    return shape[:rank]


def _spread(op: Operation, mask: Array, shape: Sequence[int]) -> Array:
    """A transfer's mask, which is laid out like the base, for each lane of the vector."""
    results = op.props["permutation_map"].results
    axes = sorted((r.value, axis) for axis, r in enumerate(results) if not r.is_constant)
    steps = grid(shape)
    return np.broadcast_to(mask[tuple(steps[axis] for _, axis in axes) or 0], shape)


def _transfer_lanes(op: Operation, frame: Frame) -> _Lanes:
    shape, sizes = _transfer_shape(op, frame), frame.operand(op, "base").shape
    indices: list[Any] = frame.ints(op.group("indices"))
    mask = active_lanes(op, frame)
    active = np.ones(shape, np.bool_) if mask is None else _spread(op, mask, shape)
    results = op.props["permutation_map"].results
    for result, step, in_bounds in zip(results, grid(shape), op.props["in_bounds"]):
        if not result.is_constant:
            index = indices[result.value] = indices[result.value] + step
            if not in_bounds:
                active = active & (index < sizes[result.value])
    return _Lanes(indices, active)


@rule("vector.transfer_read")
def _transfer_read(op: Operation, frame: Frame) -> list[Any]:
    lanes, shape = _transfer_lanes(op, frame), frame.result_shape(op)
    padding = np.broadcast_to(frame.operand(op, "padding"), shape)
    result = _gather(frame.operand(op, "base"), lanes, padding)
    mask, parent = mask_of(op), op.parent_op
    if mask and parent and (passthru := parent.optional("passthru")):
        masked_off = ~_spread(op, frame[mask], lanes.active.shape)
        result[masked_off] = frame[passthru][masked_off]
    return [result]


@rule("vector.transfer_write")
def _transfer_write(op: Operation, frame: Frame) -> list[Any]:
    return _scatter(frame.operand(op, "base"), _transfer_lanes(op, frame), frame[op.operands[0]])


# Loads and stores.


def _along_rows(base: Any, indices: list[Any]) -> list[Any]:
    """In a dense base, lanes that pass the end of a row go on in the next one."""
    is_dense = not isinstance(base, Buffer) or base.strides == dense_strides(base.shape)
    if is_dense and 0 not in base.shape:
        for axis in range(len(indices) - 1, 0, -1):
            carry, indices[axis] = divmod(indices[axis], base.shape[axis])
            indices[axis - 1] = indices[axis - 1] + carry
    return indices


def _offset_lanes(
    op: Operation, frame: Frame, start: str, steps: Sequence[Array], active: Array
) -> _Lanes:
    """Lanes that lie `steps` from the start, along the last dimensions of the base."""
    base = frame.operand(op, "base")
    indices: list[Any] = frame.ints(op.group(start))
    if len(steps) > len(indices):
        raise Unsupported(f"cannot step along {len(steps)} dimensions of a base of {len(indices)}")
    for axis, step in enumerate(steps, len(indices) - len(steps)):
        indices[axis] = indices[axis] + step
    return _Lanes(_along_rows(base, indices), active)


def _block_lanes(op: Operation, frame: Frame, shape: Sequence[int]) -> _Lanes:
    if isinstance(op.operand("base").type.element, VectorType):
        shape = ()
    if op.name == "vector.store":  # Only its later lanes may go on in the next row.
        check_indices(frame.ints(op.group("indices")), frame.operand(op, "base").shape)
    return _offset_lanes(op, frame, "indices", grid(shape), _all_or(active_lanes(op, frame), shape))


def read_block(op: Operation, frame: Frame, otherwise: Array) -> Array:
    """For any op with a `base`, `indices` and a `mask`."""
    return _gather(frame.operand(op, "base"), _block_lanes(op, frame, otherwise.shape), otherwise)


def write_block(op: Operation, frame: Frame, values: Array) -> list[Any]:
    return _scatter(frame.operand(op, "base"), _block_lanes(op, frame, values.shape), values)


def _packed_lanes(op: Operation, frame: Frame, shape: Sequence[int]) -> _Lanes:
    active = _all_or(active_lanes(op, frame), shape)
    steps = [*grid(shape)[:-1], np.cumsum(active, axis=-1) - 1]
    return _offset_lanes(op, frame, "indices", steps, active)


def _indexed_lanes(op: Operation, frame: Frame, shape: Sequence[int]) -> _Lanes:
    type: Type = op.operand("indices").type.element
    read = unsigned if isinstance(type, IntegerType) and type.signedness == "u" else signed
    steps = read(frame.operand(op, "indices"), type).astype(np.int64)
    check_same_shape(steps.shape, shape)
    return _offset_lanes(op, frame, "offsets", [steps], _all_or(active_lanes(op, frame), shape))


@rule("vector.load")
def _load(op: Operation, frame: Frame) -> list[Any]:
    """It may reach out of bounds, where the lanes are undefined."""
    base, shape = frame.operand(op, "base"), frame.result_shape(op)
    indices, active = _block_lanes(op, frame, shape)
    for index, size in zip(indices, base.shape):
        active = active & (index >= 0) & (index < size)
    return [_gather(base, _Lanes(indices, active), poison(shape, op.result.type.element))]


def _access_rules(load: str, stores: Sequence[str], lanes: Callable[..., _Lanes]) -> None:
    @rule(load)
    def read(op: Operation, frame: Frame) -> list[Any]:
        otherwise = frame.operand(op, "pass_thru")
        return [_gather(frame.operand(op, "base"), lanes(op, frame, otherwise.shape), otherwise)]

    @rule(*stores)
    def write(op: Operation, frame: Frame) -> list[Any]:
        values = frame.operand(op, "valueToStore")
        return _scatter(frame.operand(op, "base"), lanes(op, frame, values.shape), values)


_access_rules("vector.maskedload", ["vector.maskedstore", "vector.store"], _block_lanes)
_access_rules("vector.expandload", ["vector.compressstore"], _packed_lanes)
_access_rules("vector.gather", ["vector.scatter"], _indexed_lanes)


@rule("vector.type_cast")
def _type_cast(op: Operation, frame: Frame) -> list[Any]:
    source: Buffer = frame[op.operands[0]]
    type = op.result.type
    cell = frame.static_shape(type.element)
    shift = source.shift + source.offset * math.prod(source.cell) * source.dtype.itemsize
    return [Buffer(source.allocation, source.dtype, type.static_shape, shift=shift, cell=cell)]
