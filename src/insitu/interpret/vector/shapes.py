"""Building vectors, taking them apart and rearranging them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects.vector import POISON_INDEX, position
from ...dialects.vector.types import dimensions
from ...ir import Operation, Type, bit_width
from ..machine import Frame
from ..rules import Fault, Unsupported, rule
from ..values import Array, check_same_shape, dtype_of, from_bits, poison, shape_of, to_bits


def result_shape(op: Operation, frame: Frame) -> tuple[int, ...]:
    return shape_of(op.results[0].type, vscale=frame.machine.vscale)


def scaled(counts: Sequence[int], type: Type, frame: Frame) -> list[int]:
    """Counts along the leading dimensions of `type`, times vscale along the scalable ones."""
    vscale = frame.machine.vscale
    return [n * vscale if scalable else n for n, (_, scalable) in zip(counts, dimensions(type))]


def _undefined(op: Operation, frame: Frame) -> Any:
    return poison(result_shape(op, frame), op.result.type.element)[()]


def _replaced(whole: Array, where: Any, part: Any) -> Array:
    check_same_shape(np.shape(whole[where]), np.shape(part))
    result = np.array(whole)
    result[where] = part
    return result


# Making vectors.


@rule("vector.broadcast")
def _broadcast(op: Operation, frame: Frame) -> list[Any]:
    return [np.broadcast_to(frame[op.operands[0]], result_shape(op, frame))]


@rule("vector.from_elements")
def _from_elements(op: Operation, frame: Frame) -> list[Any]:
    return [np.array(frame.operands(op), dtype_of(op.result.type)).reshape(result_shape(op, frame))]


@rule("vector.to_elements")
def _to_elements(op: Operation, frame: Frame) -> list[Any]:
    elements = list(np.ravel(frame[op.operands[0]]))
    if len(elements) != len(op.results):
        raise Unsupported("cannot list the elements of a scalable vector")
    return elements


@rule("vector.step")
def _step(op: Operation, frame: Frame) -> list[Any]:
    return [np.arange(result_shape(op, frame)[0], dtype=np.int64)]


@rule("vector.vscale")
def _vscale(op: Operation, frame: Frame) -> list[Any]:
    return [np.int64(frame.machine.vscale)]


# Elements and subvectors.


def _position_in(whole: Array, op: Operation, frame: Frame) -> tuple[int, ...] | None:
    """None if the position is poison or out of bounds, which makes the result poison."""
    indices = tuple(frame.ints(position(op)))
    return indices if all(0 <= i < size for i, size in zip(indices, whole.shape)) else None


@rule("vector.extract")
def _extract(op: Operation, frame: Frame) -> list[Any]:
    source = frame[op.operands[0]]
    where = _position_in(source, op, frame)
    if where is None:
        return [_undefined(op, frame)]
    return [np.reshape(source[where], result_shape(op, frame))[()]]


@rule("vector.insert")
def _insert(op: Operation, frame: Frame) -> list[Any]:
    value, dest = frame.operands(op)[:2]
    where = _position_in(dest, op, frame)
    return [_undefined(op, frame) if where is None else _replaced(dest, where, value)]


def _scalable_part(op: Operation, frame: Frame, whole: Array, part: Type) -> slice:
    """As in LLVM, the position of a scalable part is itself scaled."""
    (start,), (size,) = (scaled(n, part, frame) for n in ([op.props["pos"]], part.static_shape))
    if not 0 <= start <= len(whole) - size:
        raise Fault(f"is out of bounds: {size} elements at {start} in a vector of {len(whole)}")
    return slice(start, start + size)


@rule("vector.scalable.extract")
def _scalable_extract(op: Operation, frame: Frame) -> list[Any]:
    (source,) = frame.operands(op)
    return [source[_scalable_part(op, frame, source, op.result.type)]]


@rule("vector.scalable.insert")
def _scalable_insert(op: Operation, frame: Frame) -> list[Any]:
    value, dest = frame.operands(op)
    return [_replaced(dest, _scalable_part(op, frame, dest, op.operands[0].type), value)]


def _window(offsets: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, shape))


@rule("vector.extract_strided_slice")
def _extract_slice(op: Operation, frame: Frame) -> list[Any]:
    return [frame[op.operands[0]][_window(op.props["offsets"], result_shape(op, frame))]]


@rule("vector.insert_strided_slice")
def _insert_slice(op: Operation, frame: Frame) -> list[Any]:
    value, dest = frame.operands(op)
    offsets, leading = op.props["offsets"], dest.ndim - value.ndim
    return [_replaced(dest, (*offsets[:leading], *_window(offsets[leading:], value.shape)), value)]


# Rearranging.


@rule("vector.shuffle")
def _shuffle(op: Operation, frame: Frame) -> list[Any]:
    mask = np.array(op.props["mask"])
    result = np.concatenate(np.atleast_1d(*frame.operands(op)))[mask]
    result[mask == POISON_INDEX] = poison((), op.result.type.element)
    return [result]


@rule("vector.interleave")
def _interleave(op: Operation, frame: Frame) -> list[Any]:
    return [np.stack(frame.operands(op), axis=-1).reshape(result_shape(op, frame))]


@rule("vector.deinterleave")
def _deinterleave(op: Operation, frame: Frame) -> list[Any]:
    (source,) = frame.operands(op)
    return [source[..., 0::2], source[..., 1::2]]


@rule("vector.transpose")
def _transpose(op: Operation, frame: Frame) -> list[Any]:
    return [np.transpose(frame[op.operands[0]], op.props["permutation"])]


@rule("vector.shape_cast")
def _shape_cast(op: Operation, frame: Frame) -> list[Any]:
    return [np.reshape(frame[op.operands[0]], result_shape(op, frame))]


@rule("vector.bitcast")
def _bitcast(op: Operation, frame: Frame) -> list[Any]:
    """Elements are packed without gaps, the first in the lowest bits."""
    types = source, result = op.operands[0].type, op.result.type
    old, new = (np.arange(bit_width(type.element), dtype=np.uint64) for type in types)
    bits = to_bits(frame[op.operands[0]], source)[..., None] >> old & np.uint64(1)
    shape = result_shape(op, frame)
    if bits.size != np.prod(shape) * len(new):
        raise Fault("has scalable dimensions that make source and result differ in size")
    return [from_bits((bits.reshape(*shape, len(new)) << new).sum(axis=-1), result)]
