"""How the layouts of memrefs order by generality, and moving contents between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from ...dialects import memref, scf
from ...dialects.common.slices import Index, Slice, constant_int, dim_query, index_value, merge
from ...ir import (
    CAST,
    INDEX,
    RESHAPE,
    SLICE,
    Attribute,
    BaseMemRefType,
    Builder,
    MemRefType,
    Operation,
    StridedLayout,
    Type,
    UnrankedMemRefType,
    Value,
    is_unranked,
)
from ...ir.layouts import row_major_strides, strided_layout, with_dynamic_layout


def dense_type(like: Type, space: Attribute | None = None) -> BaseMemRefType:
    """The row-major memref for a tensor, or for a memref, whose memory space it then keeps."""
    if isinstance(like, BaseMemRefType):
        space = like.space
    if is_unranked(like):
        return UnrankedMemRefType(like.element, space)
    return MemRefType(like.shape, like.element, None, space)


def general_type(like: Type, space: Attribute | None = None) -> BaseMemRefType:
    """The type that takes any strided view of that shape."""
    type = dense_type(like, space)
    return with_dynamic_layout(type) if isinstance(type, MemRefType) else type


def cast_type(source: BaseMemRefType, like: Type) -> BaseMemRefType:
    """The type of a buffer after a cast to the shape of `like`."""
    if is_unranked(like):
        return dense_type(like, source.space)
    if isinstance(source, MemRefType):
        return source.with_shape(like.shape)
    return general_type(like, source.space)


def view_type(op: Operation, source: BaseMemRefType) -> BaseMemRefType | None:
    """What a view op, of tensors or of memrefs, gives for a buffer of the type `source`. None if
    that layout does not admit the view."""
    result = op.results[0].type
    if op.has(CAST):
        return cast_type(source, result)
    if isinstance(source, MemRefType) and strided_layout(source):
        if op.has(SLICE):
            return memref.subview_type(source, Slice.of(op), result.shape)
        if op.name.endswith(".expand_shape"):
            return memref.expanded_type(source, result.shape, op.props["reassociation"])
        if op.name.endswith(".collapse_shape"):
            return memref.collapsed_type(source, op.props["reassociation"])
    # An unranked source is dense too: whatever may not be is copied first.
    is_row_major = op.has(RESHAPE) and (is_dense(source) or is_unranked(source))
    return dense_type(result, source.space) if is_row_major else None


def is_dense(type: Type) -> bool:
    return isinstance(type, MemRefType) and type.layout is None


def fits(source: Type, target: Type) -> bool:
    """Whether all that `target` says of a layout is known to hold for `source`."""
    if source is target:
        return True
    if not memref.can_cast(source, target):
        return False
    if not isinstance(target, MemRefType):
        return True
    if not isinstance(source, MemRefType):
        return target is with_dynamic_layout(target)
    if source.layout is target.layout:
        return True
    have, want = strided_layout(source), strided_layout(target)
    assert have is not None and want is not None
    if target.layout is None and None in want.strides:
        return False
    pairs = zip((have.offset, *have.strides), (want.offset, *want.strides))
    return all(wanted in (None, known) for known, wanted in pairs)


def join(types: Iterable[BaseMemRefType]) -> BaseMemRefType | None:
    """The most exact type that all fit, if there is one. They have one shape."""
    first, *others = distinct = list(dict.fromkeys(types))
    if not others:
        return first
    layouts = [strided_layout(type) for type in distinct if isinstance(type, MemRefType)]
    known = [(layout.offset, *layout.strides) for layout in layouts if layout]
    if len(known) < len(distinct) or any(other.space is not first.space for other in others):
        return None
    offset, *strides = (column[0] if len(set(column)) == 1 else None for column in zip(*known))
    is_row_major = None not in strides and (*strides,) == row_major_strides(first.shape)
    layout = None if is_row_major and offset == 0 else StridedLayout(strides, offset)
    return MemRefType(first.shape, first.element, layout, first.space)


def sizes(builder: Builder, buffer: Value) -> list[Index]:
    """The shape, taken from the op that states it, so that it does not depend on the buffer."""
    op = buffer.op
    if op is not None and op.name == "memref.alloc":
        return list(merge(buffer.type.shape, op.group("dynamicSizes")))
    if op and op.name == "memref.subview" and len(op.props["static_sizes"]) == buffer.type.rank:
        return list(merge(op.props["static_sizes"], op.group("sizes")))
    return memref.sizes(builder, buffer)


def shape_key(buffer: Value) -> Hashable | None:
    """Equal for buffers that surely have one shape."""
    if buffer.type.is_static:
        return buffer.type
    allocation = buffer.defined_by("memref.alloc")
    return allocation and (buffer.type, *(dim_query(size) or size for size in allocation.operands))


def allocate(builder: Builder, type: Type, shape: Sequence[Index], alignment: int | None) -> Value:
    dynamic = [index_value(builder, n) for n, known in zip(shape, type.shape) if known is None]
    return builder.value("memref.alloc", [dynamic], type, alignment=alignment)


def allocate_like(builder: Builder, buffer: Value, type: Type, alignment: int | None) -> Value:
    """A new buffer of the dense `type`, with the shape that `buffer` has at run time."""
    if isinstance(type, MemRefType):
        return allocate(builder, type, sizes(builder, buffer), alignment)
    assert isinstance(type, UnrankedMemRefType)
    if (cast := buffer.defined_by("memref.cast")) and not is_unranked(cast.operands[0].type):
        ranked = cast.operands[0]
        new = allocate_like(builder, ranked, type.with_shape(ranked.type.shape), alignment)
        return memref.cast(builder, new, type)
    rank = builder.value("memref.rank", [buffer])
    shape = allocate(builder, MemRefType([None], INDEX), [rank], None)
    loop = scf.build_for(builder, 0, rank, 1, [index_value(builder, 1)])
    inner, (axis, count) = builder.inside(loop.body), loop.body.args
    size = inner.value("memref.dim", [buffer, axis])
    inner.op("memref.store", [size, shape, axis])
    inner.op("scf.yield", [inner.value("arith.muli", [count, size])])
    flat = allocate(builder, type.with_shape([None]), [loop.result], alignment)
    return builder.value("memref.reshape", [flat, shape], type)


def is_empty(shape: Iterable[Index]) -> bool:
    return any(constant_int(size) == 0 for size in shape)
