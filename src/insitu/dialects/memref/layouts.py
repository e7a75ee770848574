"""The types of views: what slicing, reshaping and casting do to strides and offsets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from ... import ir
from ...ir import Type
from ...ir.layouts import product, strided_layout
from ..common.reshapes import Reassociation, collapsed_shape
from ..common.slices import Slice, kept_dimensions, split


def has_identity_layout(type: ir.MemRefType) -> bool:
    """MLIR counts `strided<[1]>`, since its affine map is `(d0) -> (d0)`, and no other strides."""
    return type.layout is None or type.layout is ir.StridedLayout((1,))


def subview_type(
    source: ir.MemRefType, slice: Slice, shape: Iterable[int | None] | None = None
) -> ir.MemRefType:
    """Of a strided `source`. `shape` is that of the result, if it drops unit dimensions."""
    layout = strided_layout(source)
    assert layout is not None, f"{source} has no strides"
    offsets, sizes, steps = (split(entries)[0] for entries in slice)
    terms = [layout.offset, *map(product, offsets, layout.strides)]
    offset = None if None in terms else sum(filter(None, terms))
    kept = range(len(sizes)) if shape is None else kept_dimensions(sizes, tuple(shape))
    assert kept is not None, f"{shape} is not {sizes} less some unit dimensions"
    strides = [product(steps[axis], layout.strides[axis]) for axis in kept]
    return source.with_shape(sizes[axis] for axis in kept).with_layout(
        ir.StridedLayout(strides, offset)
    )


def expanded_type(
    source: ir.MemRefType, shape: Sequence[int | None], reassociation: Reassociation
) -> ir.MemRefType | None:
    """None if `source` has no strides."""
    if has_identity_layout(source):
        return source.with_shape(shape).with_layout(None)
    layout = strided_layout(source)
    if layout is None:
        return None
    strides: list[int | None] = [1] * len(shape)
    for group, stride in zip(reassociation, layout.strides):
        for axis in reversed(group):
            strides[axis], stride = stride, product(stride, shape[axis])
    return source.with_shape(shape).with_layout(ir.StridedLayout(strides, layout.offset))


def collapsed_type(
    source: ir.MemRefType, reassociation: Reassociation, assume_contiguous: bool = False
) -> ir.MemRefType | None:
    """None unless each group is known to be contiguous, or else is assumed so and may be."""
    collapsed = source.with_shape(collapsed_shape(source.shape, reassociation))
    if has_identity_layout(source):
        return collapsed.with_layout(None)
    layout = strided_layout(source)
    if layout is None:
        return None
    strides = []
    for group in reassociation:
        moving = [axis for axis in group if source.shape[axis] != 1] or [group[0]]
        # A dynamic size may turn out to be 1, and its stride then means nothing.
        is_certain = source.shape[moving[-1]] is not None or moving[-1] == group[0]
        stride = layout.strides[moving[-1]] if is_certain else None
        strides.append(stride)
        for inner, outer in pairwise(reversed(moving)):
            stride = product(stride, source.shape[inner])
            if stride is None or layout.strides[outer] is None:
                if not assume_contiguous:
                    return None
            elif stride != layout.strides[outer]:
                return None
    return collapsed.with_layout(ir.StridedLayout(strides, layout.offset))


def _may_equal(left: int | None, right: int | None) -> bool:
    return left is None or right is None or left == right


def can_cast(source: Type, result: Type) -> bool:
    """Whether `memref.cast` takes the one to the other: nothing known of them disagrees."""
    if not (isinstance(source, ir.BaseMemRefType) and isinstance(result, ir.BaseMemRefType)):
        return False
    if source.element is not result.element or source.space is not result.space:
        return False
    if not (isinstance(source, ir.MemRefType) and isinstance(result, ir.MemRefType)):
        return isinstance(source, ir.MemRefType) or isinstance(result, ir.MemRefType)
    if not ir.compatible_shapes(source, result):
        return False
    if source.layout is result.layout:
        return True
    old, new = strided_layout(source), strided_layout(result)
    if old is None or new is None or not _may_equal(old.offset, new.offset):
        return False
    return all(
        1 in sizes or _may_equal(left, right)
        for left, right, *sizes in zip(old.strides, new.strides, source.shape, result.shape)
    )
