"""Rules for the vector ops that read and write memory.

A transfer, load or store becomes one access for each row, along the axis of unit stride if there is
one. Its permutation and broadcasts only renumber lanes, and its bounds become a mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...dialects import vector
from ...ir import Operation, Type, VectorType, byte_size
from .access import address, element_size, load_value, masked_read, masked_write, store_value
from .emitter import TRUE
from .function import Function, rule
from .gathers import Scattered
from .lanes import as_held, known_lanes, numbered, numbering, rearrange
from .predicates import live
from .rows import Row, row_offsets
from .values import Held, Reg, Scalable, Term, Unsupported, constant, element_of, scalable_axis
from .vectors import box_mask

_SHORT_ROW = 4


class _Box(NamedTuple):
    """The elements that an op touches, as a vector whose rows run along the last axis."""

    start: Reg
    scalar: Type
    shape: Sequence[int]
    strides: Sequence[Term]
    room: Sequence[Term]  # How many indices are in bounds, along each axis.
    mask: list[Reg] | None
    may_be_dense: bool = True  # Whether a dynamic last stride is likely to be 1.


_Access = Callable[[Row, Reg | None, Reg], Reg | None]  # `Row.read` or `Row.write`.


def _each_row(
    fn: Function, box: _Box, access: _Access, values: Sequence[Reg], masks_are_slow: bool
) -> list[Reg]:
    def rows(stride: Term, masks: Sequence[Reg] | None) -> list[Reg]:
        results = []
        for row, offset in enumerate(row_offsets(fn, box.shape[:-1], box.strides)):
            pointer = fn.advance(box.start, offset, byte_size(box.scalar), masks is None)
            place = Row(fn, pointer, stride, box.scalar)
            if result := access(place, masks[row] if masks else None, values[row]):
                results.append(result)
        return results

    def any_stride(masks: Sequence[Reg] | None) -> list[Reg]:
        stride = 1 if box.shape[-1] == 1 else box.strides[-1]
        if not box.may_be_dense:
            return rows(stride, masks)
        is_dense = fn.test("eq", stride, 1)
        return fn.choose(is_dense, lambda: rows(1, masks), lambda: rows(stride, masks))

    def masks() -> list[Reg]:
        inside = box_mask(fn, box.shape, box.room)
        return inside if box.mask is None else list(map(fn.both, inside, box.mask))

    if isinstance(box.shape[-1], Scalable):  # Where vectors scale, predicates cost nothing.
        return any_stride(masks())
    whole = TRUE
    for size, room in zip(box.shape, box.room):
        whole = fn.both(whole, fn.test("sge", room, size))
    if box.mask is None and whole.known == 1:
        return any_stride(None)
    if not masks_are_slow or (box.mask and known_lanes(box.mask[0]) is not None):
        return any_stride(masks())
    # Most runs of a masked access in a loop are not at its edge.
    for mask in dict.fromkeys(box.mask or ()):
        whole = fn.both(whole, fn.every_lane(mask))
    return fn.choose(whole, lambda: any_stride(None), lambda: any_stride(masks()))


def _transfer_box(fn: Function, op: Operation, type: Type) -> tuple[_Box, list[int]]:
    """The box, and the dimension of the vector that each of its axes is."""
    base, (map, in_bounds) = op.operand("base"), vector.window_of(op, type)
    buffer, indices, cell = fn.buffer(base), fn.indices(op.group("indices")), base.type.element
    lanes, scaled = fn.rows_of(type)[1], scalable_axis(type)
    shape = [lanes if axis == scaled else size for axis, size in enumerate(type.static_shape)]
    if scalable_axis(cell) is not None:
        raise Unsupported("a transfer on a memref of scalable vectors")
    results = map.results
    if cell.element is not type.element or type.shape[len(results) :] != cell.shape:
        raise Unsupported(f"a transfer that takes elements of type '{cell}' for '{type}'")
    axis_of = vector.moving_axes(map)
    in_memory_order = list(axis_of)
    strides: dict[int, Term] = {}
    room: dict[int, Term] = dict(enumerate(shape))
    scalars_in_cell = element_size(cell) // byte_size(type.element)
    base_strides = [*[1] * (map.dim_count - base.type.rank), *buffer.strides]
    for d, axis in axis_of.items():
        strides[d] = fn.multiply(base_strides[axis], scalars_in_cell)
        if not in_bounds[d]:
            room[d] = fn.subtract(buffer.sizes[axis], indices[axis])
    # In a memref of vectors, the last dimensions lie inside one element.
    inner = range(len(results), type.rank)
    for d in inner:
        strides[d] = 1 if d == inner[-1] else scalars_in_cell // math.prod(shape[inner[0] : d + 1])
    dims = [*in_memory_order, *inner]
    long = [d for d in dims if shape[d] > 1]
    along = ([d for d in long if strides[d] == 1] or long or dims)[-1:]
    along = [d for d in dims if d == scaled] or along
    dims = [d for d in dims if d not in along] + along

    masks = op.groups().get("mask")
    mask = fn.rows(masks[0]) if masks else None
    if masks and mask and dims:
        numbers = numbering(masks[0].type).transpose([in_memory_order.index(d) for d in dims])
        mask = rearrange(fn, mask, numbers, shape[dims[-1]])
    is_inside = mask is None and all(in_bounds)
    start = address(fn, buffer, indices, cell, is_inside)
    if not dims:
        return _Box(start, type.element, [1], [1], [1], mask), dims
    shape = [shape[d] for d in dims]
    steps, limits = [strides[d] for d in dims], [room[d] for d in dims]
    along_last_axis = axis_of.get(dims[-1]) == base.type.rank - 1
    if is_inside and scaled is None and _are_short_neighbours(shape, steps):
        shape = [*shape[:-2], shape[-2] * shape[-1]]
        return _Box(start, type.element, shape, [*steps[:-2], 1], shape, None), dims
    return _Box(start, type.element, shape, steps, limits, mask, along_last_axis), dims


def _are_short_neighbours(shape: Sequence[int], steps: Sequence[Term]) -> bool:
    """Whether there are many short rows end to end, which move quicker as one."""
    if len(shape) < 2 or not shape[-1] <= _SHORT_ROW < shape[-2]:
        return False
    return list(steps[-2:]) == [shape[-1], 1]


@rule("vector.transfer_read", "vector.load", "vector.maskedload")
def _transfer_read(fn: Function, op: Operation) -> Held:
    type, shape = op.result.type, op.result.type.static_shape
    if _is_one_element(op):
        return load_value(fn, _start(fn, op, True), type)
    box, dims = _transfer_box(fn, op, type)
    padding, filled = [constant(element_of(type), 0, 0)], numbered([])
    for other in op.groups().get("padding") or op.groups().get("pass_thru") or []:
        padding, filled = fn.rows(other), numbering(other.type)
    filled = np.broadcast_to(filled, shape)
    absent = [d for d in range(len(shape)) if d not in dims]
    filled = filled.transpose([*absent, *dims])[(0,) * len(absent) + (...,)]
    filled = filled.reshape(box.shape) if len(box.shape) < len(dims) else filled
    others = rearrange(fn, padding, filled, box.shape[-1])
    is_quick = box.strides[-1] == 1 and box.shape[-1] > 1 and fn.target.has("avx")
    rows = _each_row(fn, box, Row.read, others, not (is_quick and byte_size(box.scalar) in (4, 8)))
    numbers = numbered([1] * len(absent) + [shape[d] for d in dims])
    numbers = numbers.transpose(np.argsort([*absent, *dims]))
    numbers = as_held(np.broadcast_to(numbers, shape), type)
    return rearrange(fn, rows, numbers, fn.rows_of(type)[1])


@rule("vector.transfer_write", "vector.store", "vector.maskedstore")
def _transfer_write(fn: Function, op: Operation) -> None:
    value = op.operand("valueToStore")
    if _is_one_element(op):
        store_value(fn, _start(fn, op, True), fn.rows(value), value.type)
        return
    (box, dims), numbers = _transfer_box(fn, op, value.type), numbering(value.type)
    numbers = numbers.transpose(dims) if dims else numbers
    numbers = numbers.reshape(box.shape) if len(box.shape) < len(dims) else numbers
    rows = rearrange(fn, fn.rows(value), numbers, box.shape[-1])
    _each_row(fn, box, Row.write, rows, not (box.strides[-1] == 1 and fn.target.has("avx512bw")))


def _start(fn: Function, op: Operation, inbounds: bool, group: str = "indices") -> Reg:
    base = op.operand("base")
    return address(fn, fn.buffer(base), fn.indices(op.group(group)), base.type.element, inbounds)


def _is_one_element(op: Operation) -> bool:
    """Whether this is a plain load or store in a memref of vectors."""
    cell = op.operand("base").type.element
    return op.name not in vector.TRANSFERS and isinstance(cell, VectorType)


def _check_dense_row(fn: Function, op: Operation) -> None:
    if op.operand("mask").type.rank != 1:
        raise Unsupported("this op on a vector of several dimensions")
    strides = fn.buffer(op.operand("base")).strides
    fn.check(fn.test("eq", strides[-1] if strides else 1, 1), "the last stride must be 1")


@rule("vector.expandload")
def _expand(fn: Function, op: Operation) -> Held:
    _check_dense_row(fn, op)
    mask, other = fn.scalar(op.operand("mask")), fn.scalar(op.operand("pass_thru"))
    start, scalar = _start(fn, op, False), op.result.type.element
    return [masked_read(fn, "expandload", start, scalar, mask, other)]


@rule("vector.compressstore")
def _compress(fn: Function, op: Operation) -> None:
    _check_dense_row(fn, op)
    mask, value = fn.scalar(op.operand("mask")), op.operand("valueToStore")
    start = _start(fn, op, False)
    masked_write(fn, "compressstore", start, value.type.element, mask, fn.scalar(value))


def _scattered(fn: Function, op: Operation, scalar: Type) -> Iterator[tuple[Scattered, Reg | None]]:
    """The place and the mask of each row of a gather or a scatter."""
    start = _start(fn, op, False, "offsets")
    stride = [1, *fn.buffer(op.operand("base")).strides][-1]
    for indices, mask in zip(fn.rows(op.operand("indices")), fn.rows(op.operand("mask"))):
        wide = fn.resize(indices, fn.index_bits, signed=True)
        yield Scattered(fn, start, stride, scalar, wide), live(fn, mask.lanes, mask)


@rule("vector.gather")
def _gather(fn: Function, op: Operation) -> Held:
    rows = zip(_scattered(fn, op, op.result.type.element), fn.rows(op.operand("pass_thru")))
    return [place.read(mask, other) for (place, mask), other in rows]


@rule("vector.scatter")
def _scatter(fn: Function, op: Operation) -> None:
    value = op.operand("valueToStore")
    for (place, mask), row in zip(_scattered(fn, op, value.type.element), fn.rows(value)):
        place.write(mask, row)
