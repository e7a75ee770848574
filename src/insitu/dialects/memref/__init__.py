"""The memref dialect, with builders of the ops whose sizes mix constants and values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...ir import Builder, MemRefType, Type, Value
from ...ir.layouts import strided_layout
from ...ir.views import cast as cast
from ..common.shapes import sizes as sizes
from ..common.slices import Index, Slice, index_value
from . import ops as ops
from . import transfers as transfers
from . import views as views
from .layouts import can_cast as can_cast
from .layouts import collapsed_type as collapsed_type
from .layouts import expanded_type as expanded_type
from .layouts import subview_type as subview_type


def alloc(builder: Builder, type: Type, dynamic_sizes: Sequence[Value] = ()) -> Value:
    return builder.value("memref.alloc", [dynamic_sizes], type)


def subview(
    builder: Builder, source: Value, slice: Slice, shape: Iterable[int | None] | None = None
) -> Value:
    """`shape` is that of the result, if it drops unit dimensions."""
    assert isinstance(source.type, MemRefType)
    type = subview_type(source.type, slice, shape)
    return builder.value("memref.subview", [source, *slice.operands()], type, **slice.props())


def alloc_in_layout(builder: Builder, type: MemRefType, extents: Sequence[Index]) -> Value:
    """A new buffer of a strided type. It has gaps where static strides or an offset call for it."""
    dense = type.with_layout(None)
    have, want = strided_layout(dense), strided_layout(type)
    assert have is not None and want is not None
    pairs = zip((have.offset, *have.strides), (want.offset, *want.strides))
    if all(wanted in (None, known) for known, wanted in pairs):
        unknown = [e for e, size in zip(extents, type.shape) if size is None]
        return cast(
            builder, alloc(builder, dense, [index_value(builder, e) for e in unknown]), type
        )

    def compute(name: str, *operands: Index) -> Value:
        return builder.value(f"arith.{name}", [index_value(builder, value) for value in operands])

    # Each dynamic stride steps over all that the axes before it reach, below the offset and above.
    below: Index = 0
    above: Index = 1
    strides: dict[int, Index] = {}
    inner_first = range(type.rank)[::-1]
    for axis in sorted(inner_first, key=lambda axis: want.strides[axis] is None):
        stride = want.strides[axis]
        strides[axis] = compute("addi", below, above) if stride is None else stride
        last = compute("maxsi", compute("subi", extents[axis], 1), 0)
        reach = compute("muli", last, strides[axis])
        if stride is not None and stride < 0:
            below = compute("subi", below, reach)
        else:
            above = compute("addi", above, reach)
    offset = below if want.offset is None else want.offset
    flat = alloc(builder, dense.with_shape([None]), [compute("addi", offset, above)])
    shape = [e if size is None else size for e, size in zip(extents, type.shape)]
    box = Slice([offset], shape, [strides[axis] for axis in range(type.rank)])
    return builder.value("memref.reinterpret_cast", [flat, *box.operands()], type, **box.props())
