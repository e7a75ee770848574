"""Making and reading tensor ops whose sizes mix constants and values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...ir import Builder, Operation, TensorType, Type, Value
from .. import arith
from ..common.shapes import sizes_by
from ..common.slices import Index, Slice, merge, split


def empty(builder: Builder, sizes: Sequence[Index], element: Type) -> Value:
    shape, dynamic = split(sizes)
    return builder.value("tensor.empty", [dynamic], TensorType(shape, element))


def sizes(builder: Builder, value: Value) -> list[Index]:
    return sizes_by("tensor.dim", builder, value)


def extract_slice(
    builder: Builder, source: Value, slice: Slice, shape: Iterable[int | None] | None = None
) -> Value:
    """`shape` is that of the result, if it drops unit dimensions."""
    type = source.type.with_shape(slice.shape if shape is None else shape)
    return builder.value("tensor.extract_slice", [source, *slice.operands()], type, **slice.props())


def insert_slice(builder: Builder, source: Value, dest: Value, slice: Slice) -> Value:
    operands = [[source], [dest], *slice.operands()]
    return builder.value("tensor.insert_slice", operands, dest.type, **slice.props())


def cast(builder: Builder, value: Value, type: Type) -> Value:
    return value if value.type is type else builder.value("tensor.cast", [value], type)


def pad_amounts(op: Operation) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
    """What a `tensor.pad` adds before and after each dimension."""
    low, high = (merge(op.props[f"static_{side}"], op.group(side)) for side in ("low", "high"))
    return low, high


def uniform_padding(builder: Builder, pad: Operation) -> Value | None:
    """The value of a `tensor.pad` outside its body, if that is the same everywhere."""
    (value,) = pad.body.terminator.operands
    if not pad.defines(value):
        return value
    number = arith.constant_attr(value)
    return None if number is None else arith.constant(builder, number)
