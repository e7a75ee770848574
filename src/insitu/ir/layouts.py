"""Where the elements of a memref lie."""

from __future__ import annotations

from .affine import AffineMap, dim
from .types import MemRefType, Shape, StridedLayout


def product(left: int | None, right: int | None) -> int | None:
    """Multiplication in which None is unknown."""
    if left == 0 or right == 0:
        return 0
    return None if left is None or right is None else left * right


def row_major_strides(shape: Shape) -> Shape:
    strides: list[int | None] = []
    stride: int | None = 1
    for size in reversed(shape):
        strides.append(stride)
        stride = None if size is None or stride is None else stride * size
    return tuple(reversed(strides))


def strided_layout(type: MemRefType) -> StridedLayout | None:
    """The strides and offset of any layout that has them."""
    layout = type.layout
    if layout is None:
        return StridedLayout(row_major_strides(type.shape))
    if isinstance(layout, StridedLayout):
        return layout
    if not isinstance(layout, AffineMap) or len(layout.results) != 1:
        return None
    terms, constant = layout.results[0].linear_terms()
    offset: int | None = constant
    strides: list[int | None] = [terms.pop(dim(i), 0) for i in range(type.rank)]
    for term in terms:
        if not term.dims():
            offset = None
        elif term.kind == "*" and term.lhs.kind == "dim" and not term.rhs.dims():
            strides[term.lhs.value] = None
        else:
            return None
    return StridedLayout(strides, offset)


def is_contiguous(type: MemRefType) -> bool:
    """Whether the elements are known to follow each other in row-major order, at any offset."""
    if type.layout is None:
        return True
    layout = strided_layout(type)
    return layout is not None and all(
        size == 1 or (stride is not None and stride == dense)
        for size, stride, dense in zip(type.shape, layout.strides, row_major_strides(type.shape))
    )


def with_dynamic_layout(type: MemRefType) -> MemRefType:
    """The type to which every strided memref of this shape can be cast."""
    return type.with_layout(StridedLayout([None] * type.rank, None))
