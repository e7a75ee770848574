"""Copies a slice over a part of itself, in the direction that reads each element in time.

    memref.copy %a[0:n], %a[1:n+1]    =>    for %i from n-1 down to 0 { %a[%i + 1] = %a[%i] }

Until it is expanded here, such a copy is a `memref.copy` that is marked `SHIFT`.
"""

from __future__ import annotations

from collections.abc import Callable

from ...dialects import affine, memref
from ...dialects.common.slices import Index, Slice, index_value
from ...dialects.insitu import SHIFT
from ...dialects.scf.nests import build_nest
from ...ir import (
    Builder,
    DenseArrayAttr,
    MemRefType,
    Operation,
    Value,
    VectorType,
    bit_width,
    byte_size,
)
from ...ir.affine import dim
from ...ir.layouts import strided_layout
from ...ir.rewrite import rewrite
from ...targets import can_be_a_lane

_BYTES_IN_A_STEP = 64  # All are read before any is written.


def expand_shifts(module: Operation) -> None:
    rewrite(module, {"memref.copy": _expand})


def _expand(builder: Builder, copy: Operation) -> list[Value] | None:
    if not isinstance(mark := copy.attrs.get(SHIFT), DenseArrayAttr):
        return None
    (axis, distance), (source, target) = map(int, mark.values), copy.operands
    sizes = memref.sizes(builder, source)
    count, slab = sizes[axis], sizes[axis + 1 :]
    lanes = 1 if slab else min(map(_lanes, copy.operands))

    def move(inside: Builder, point: list[Value], width: int) -> None:
        if slab:  # Those at different places along the axis are apart.
            box = Slice([*point, *[0] * len(slab)], [1] * len(point) + slab, [1] * len(sizes))
            inside.op("memref.copy", [memref.subview(inside, v, box) for v in (source, target)])
        elif width == 1:
            element = inside.value("memref.load", [source, point])
            inside.op("memref.store", [element, target, point])
        else:
            run = inside.value(
                "vector.load", [source, point], VectorType([width], source.type.element)
            )
            inside.op("vector.store", [run, target, point])

    def sweep(outer: Builder, row: list[Value], start: Index, stop: Index, width: int) -> None:
        def step(inside: Builder, point: list[Value]) -> None:
            at: Index = point[0]
            if distance > 0:
                at = affine.apply(inside, dim(0) - dim(1) - width, [count, at])
            move(inside, [*row, index_value(inside, at)], width)

        if start != stop:
            _loops(outer, [start], [stop], width, step)

    def shift_row(inside: Builder, row: list[Value]) -> None:
        whole = affine.apply(inside, dim(0) - dim(0) % lanes, [count]) if lanes > 1 else count
        sweep(inside, row, 0, whole, lanes)
        sweep(inside, row, whole, count, count % lanes if isinstance(count, int) else 1)

    _loops(builder, [0] * axis, sizes[:axis], 1, shift_row)
    return []


def _loops(
    builder: Builder,
    starts: list[Index],
    stops: list[Index],
    step: int,
    emit: Callable[[Builder, list[Value]], None],
) -> None:
    def body(inside: Builder, point: list[Value], carried: list[Value]) -> list[Value]:
        emit(inside, point)
        return carried

    build_nest(builder, starts, stops, [step] * len(stops), [], body)


def _lanes(buffer: Value) -> int:
    type = buffer.type
    layout = strided_layout(type) if isinstance(type, MemRefType) else None
    is_plain = can_be_a_lane(type.element) and bit_width(type.element) >= 8
    return (
        _BYTES_IN_A_STEP // byte_size(type.element)
        if is_plain and layout and layout.strides[-1] == 1
        else 1
    )
