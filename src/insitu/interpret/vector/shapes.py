"""Building vectors, taking them apart, rearranging and printing them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects.arm_sme import is_tile
from ...dialects.insitu import FORMAT
from ...dialects.vector import POISON_INDEX, position
from ...dialects.vector.types import dimensions
from ...ir import Operation, StringAttr, Type, VectorType, bit_width
from ..machine import Frame
from ..printing import format_as_c, format_scalar
from ..rules import Fault, Unsupported, computes, rule
from ..values import Array, check_same_shape, dtype_of, from_bits, poison, to_bits


def scaled(counts: Sequence[int], type: Type, frame: Frame) -> list[int]:
    """Counts along the leading dimensions of `type`, times vscale along the scalable ones."""
    vscale = frame.machine.vscale
    return [n * vscale if scalable else n for n, (_, scalable) in zip(counts, dimensions(type))]


def _undefined(op: Operation, frame: Frame) -> Any:
    return poison(frame.result_shape(op), op.result.type.element)[()]


def _replaced(whole: Array, where: Any, part: Any) -> Array:
    check_same_shape(np.shape(whole[where]), np.shape(part))
    result = np.array(whole)
    result[where] = part
    return result


# Making vectors.


rule("vector.vscale")(lambda op, frame: [np.int64(frame.machine.vscale)])
rule("vector.step")(lambda op, frame: [np.arange(frame.result_shape(op)[0], dtype=np.int64)])


def _shaped(name: str, function: Callable[..., Any]) -> None:
    """Register `function(shape, *operands)`, which is given the shape of its result."""
    rule(name)(lambda op, frame: [function(frame.result_shape(op), *frame.operands(op))])


_shaped("vector.broadcast", lambda shape, source: np.broadcast_to(source, shape))


@rule("vector.from_elements")
def _from_elements(op: Operation, frame: Frame) -> list[Any]:
    return [np.array(frame.operands(op), dtype_of(op.result.type)).reshape(frame.result_shape(op))]


@computes("vector.to_elements")
def _to_elements(op: Operation, source: Array) -> list[Any]:
    if source.size != len(op.results):
        raise Unsupported("cannot list the elements of a scalable vector")
    return list(np.ravel(source))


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
    return [np.reshape(source[where], frame.result_shape(op))[()]]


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
    return [frame[op.operands[0]][_window(op.props["offsets"], frame.result_shape(op))]]


@computes("vector.insert_strided_slice")
def _insert_slice(op: Operation, value: Any, dest: Array) -> list[Any]:
    offsets, leading = op.props["offsets"], dest.ndim - value.ndim
    return [_replaced(dest, (*offsets[:leading], *_window(offsets[leading:], value.shape)), value)]


# Rearranging.


@rule("vector.shuffle")
def _shuffle(op: Operation, frame: Frame) -> list[Any]:
    mask = np.array(op.props["mask"])
    result = np.concatenate(np.atleast_1d(*frame.operands(op)))[mask]
    result[mask == POISON_INDEX] = poison((), op.result.type.element)
    return [result]


_shaped("vector.shape_cast", lambda shape, source: np.reshape(source, shape))
_shaped("vector.interleave", lambda shape, *pair: np.stack(pair, axis=-1).reshape(shape))
computes("vector.deinterleave")(lambda op, source: [source[..., 0::2], source[..., 1::2]])
computes("vector.transpose")(lambda op, source: np.transpose(source, op.props["permutation"]))


@rule("vector.bitcast")
def _bitcast(op: Operation, frame: Frame) -> list[Any]:
    """Elements are packed without gaps, the first in the lowest bits."""
    types = source, result = op.operands[0].type, op.result.type
    old, new = (np.arange(bit_width(type.element), dtype=np.uint64) for type in types)
    bits = to_bits(frame[op.operands[0]], source)[..., None] >> old & np.uint64(1)
    shape = frame.result_shape(op)
    if bits.size != np.prod(shape) * len(new):
        raise Fault("has scalable dimensions that make source and result differ in size")
    return [from_bits((bits.reshape(*shape, len(new)) << new).sum(axis=-1), result)]


_PUNCTUATION = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}


def _nested(value: Any, element: Type) -> str:
    if not value.ndim:
        return format_scalar(value, element)
    return f"( {', '.join(_nested(part, element) for part in value)} )"


@rule("vector.print")
def _print(op: Operation, frame: Frame) -> list[Any]:
    text = op.props["stringLiteral"]
    if text is None:
        text = _PUNCTUATION[op.props["punctuation"]]
    if source := op.optional("source"):
        value = frame[source]
        if is_tile(source.type):  # A line for each row.
            frame.machine.write("".join(_nested(row, source.type.element) + text for row in value))
            return []
        is_vector = isinstance(source.type, VectorType)
        if isinstance(format := op.attrs.get(FORMAT), StringAttr) and not is_vector:
            frame.machine.write(format_as_c(format.value, value) + text)
            return []
        text = _nested(np.atleast_1d(value) if is_vector else value, source.type.element) + text
    frame.machine.write(text)
    return []
