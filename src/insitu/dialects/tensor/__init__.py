"""The tensor dialect, with builders of the ops whose sizes mix constants and values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...ir import INDEX, Block, Builder, Operation, Region, TensorType, Type, Value
from ...ir.views import cast as cast
from .. import arith
from ..common.reshapes import Reassociation, collapsed_shape
from ..common.shapes import sizes as sizes
from ..common.slices import Index, Slice, merge, split
from . import ops as ops

SLICE_INSERTIONS = ("tensor.insert_slice", "tensor.parallel_insert_slice")
REASSOCIATIONS = ("tensor.expand_shape", "tensor.collapse_shape")


def empty(builder: Builder, sizes: Sequence[Index], element: Type) -> Value:
    shape, dynamic = split(sizes)
    return builder.value("tensor.empty", [dynamic], TensorType(shape, element))


def extract_slice(
    builder: Builder, source: Value, slice: Slice, shape: Iterable[int | None] | None = None
) -> Value:
    """`shape` is that of the result, if it drops unit dimensions."""
    type = source.type.with_shape(slice.shape if shape is None else shape)
    return builder.value("tensor.extract_slice", [source, *slice.operands()], type, **slice.props())


def insert_slice(builder: Builder, source: Value, dest: Value, slice: Slice) -> Value:
    operands = [[source], [dest], *slice.operands()]
    return builder.value("tensor.insert_slice", operands, dest.type, **slice.props())


def collapse(builder: Builder, source: Value, groups: Reassociation) -> Value:
    type = source.type.with_shape(collapsed_shape(source.type.shape, groups))
    return builder.value("tensor.collapse_shape", [source], type, reassociation=groups)


def expand(builder: Builder, source: Value, groups: Reassociation, sizes: Sequence[Index]) -> Value:
    shape, dynamic = split(sizes)
    source = cast(builder, source, source.type.with_shape(collapsed_shape(shape, groups)))
    type, props = source.type.with_shape(shape), {"static_output_shape": shape}
    return builder.value(
        "tensor.expand_shape", [source, dynamic], type, reassociation=groups, **props
    )


def pad(
    builder: Builder,
    source: Value,
    low: Iterable[Index],
    high: Iterable[Index],
    padding: Value,
    type: Type,
) -> Value:
    (static_low, lows), (static_high, highs) = split(low), split(high)
    block = Block([INDEX] * type.rank)
    builder.inside(block).op("tensor.yield", [padding])
    props = {"static_low": static_low, "static_high": static_high}
    return builder.value(
        "tensor.pad", [source, lows, highs], type, regions=[Region([block])], **props
    )


def pad_amounts(op: Operation) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
    """What a `tensor.pad` adds before and after each dimension."""
    low, high = (merge(op.props[f"static_{side}"], op.group(side)) for side in ("low", "high"))
    return low, high


def padded_axes(op: Operation) -> list[int]:
    return [axis for axis, ends in enumerate(zip(*pad_amounts(op))) if ends != (0, 0)]


def padding_of(pad: Operation) -> Value | None:
    """The value of a `tensor.pad`, if that is the same everywhere. A constant may be its own."""
    (value,) = pad.body.terminator.operands
    return value if not pad.defines(value) or value.defined_by("arith.constant") else None


def padding_number(pad: Operation) -> int | float | None:
    number = arith.uniform(pad.body.terminator.operands[0])
    return None if number is None else number.value


def uniform_padding(builder: Builder, pad: Operation) -> Value | None:
    """As `padding_of`, for use outside its body."""
    value = padding_of(pad)
    number = arith.constant_attr(value) if value and pad.defines(value) else None
    return value if number is None else arith.constant(builder, number)
