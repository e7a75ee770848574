"""Making memref ops whose sizes mix constants and values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...ir import Builder, MemRefType, Type, Value
from ..common.shapes import sizes_by
from ..common.slices import Index, Slice
from .layouts import subview_type


def alloc(builder: Builder, type: Type, dynamic_sizes: Sequence[Value] = ()) -> Value:
    return builder.value("memref.alloc", [dynamic_sizes], type)


def sizes(builder: Builder, value: Value) -> list[Index]:
    return sizes_by("memref.dim", builder, value)


def subview(
    builder: Builder, source: Value, slice: Slice, shape: Iterable[int | None] | None = None
) -> Value:
    """`shape` is that of the result, if it drops unit dimensions."""
    assert isinstance(source.type, MemRefType)
    type = subview_type(source.type, slice, shape)
    return builder.value("memref.subview", [source, *slice.operands()], type, **slice.props())


def cast(builder: Builder, value: Value, type: Type) -> Value:
    return value if value.type is type else builder.value("memref.cast", [value], type)
