"""Rules for the vector ops that read and write memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..dialects import vector
from ..ir import Operation, Type, VectorType, byte_size
from .access import address, element_size, load_value, store_value
from .emitter import TRUE
from .function import Function, rule
from .lanes import known_lanes, numbered, rearrange, splat
from .rows import masked_read, masked_write, read_row, write_row
from .values import Held, Reg, Term, Unsupported, as_reg, element_of, rows_of
from .vectors import box_mask, mask_around


class _Box(NamedTuple):
    """The elements that an op touches, as a vector whose rows run along the last axis."""

    start: Reg
    scalar: Type
    shape: Sequence[int]
    strides: Sequence[Term]
    room: Sequence[Term]  # How many indices are in bounds, along each axis.
    mask: list[Reg] | None
    may_be_dense: bool = True  # Whether a dynamic last stride is likely to be 1.


_Access = Callable[[int, Reg, Term, Reg | None], list[Reg]]  # (row, pointer, stride, mask)


def _each_row(fn: Function, box: _Box, access: _Access, masks_are_slow: bool) -> list[Reg]:
    def rows(stride: Term, masks: Sequence[Reg] | None) -> list[Reg]:
        results = []
        for row, index in enumerate(np.ndindex(*box.shape[:-1])):
            offset: Term = 0
            for i, step in zip(index, box.strides):
                offset = fn.add(offset, fn.multiply(i, step))
            pointer = fn.advance(box.start, offset, byte_size(box.scalar), masks is None)
            results += access(row, pointer, stride, masks[row] if masks else None)
        return results

    def any_stride(masks: Sequence[Reg] | None) -> list[Reg]:
        stride = box.strides[-1] if box.shape[-1] > 1 else 1
        if not box.may_be_dense:
            return rows(stride, masks)
        is_dense = fn.test("eq", stride, 1)
        return fn.choose(is_dense, lambda: rows(1, masks), lambda: rows(stride, masks))

    def masks() -> list[Reg]:
        inside = box_mask(fn, box.shape, box.room)
        return inside if box.mask is None else list(map(fn.both, inside, box.mask))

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


def _read(fn: Function, box: _Box, others: Sequence[Reg]) -> list[Reg]:
    def access(row: int, pointer: Reg, stride: Term, mask: Reg | None) -> list[Reg]:
        return [read_row(fn, pointer, stride, box.scalar, mask, others[row])]

    is_quick = box.strides[-1] == 1 and box.shape[-1] > 1 and fn.target.has("avx")
    return _each_row(fn, box, access, not (is_quick and byte_size(box.scalar) in (4, 8)))


def _write(fn: Function, box: _Box, rows: Sequence[Reg]) -> None:
    def access(row: int, pointer: Reg, stride: Term, mask: Reg | None) -> list[Reg]:
        write_row(fn, pointer, stride, box.scalar, mask, rows[row])
        return []

    _each_row(fn, box, access, not (box.strides[-1] == 1 and fn.target.has("avx512bw")))


def _transfer_box(fn: Function, op: Operation) -> tuple[_Box, list[int]]:
    """The box, and the dimension of the vector that each of its axes is."""
    base, type = op.operand("base"), vector.transferred_type(op)
    buffer, indices, cell = fn.buffer(base), fn.indices(op.group("indices")), base.type.element
    rows_of(type)
    results = op.props["permutation_map"].results
    axis_of = {d: result.value for d, result in enumerate(results) if result.kind == "dim"}
    in_memory_order = sorted(axis_of, key=axis_of.__getitem__)
    strides: dict[int, Term] = {}
    room: dict[int, Term] = dict(enumerate(type.shape))
    scalars_in_cell = element_size(cell) // byte_size(type.element)
    for d, axis in axis_of.items():
        strides[d] = fn.multiply(buffer.strides[axis], scalars_in_cell)
        if not op.props["in_bounds"][d]:
            room[d] = fn.subtract(buffer.sizes[axis], indices[axis])
    # In a memref of vectors, the last dimensions lie inside one element.
    inner = range(len(results), type.rank)
    for d in inner:
        strides[d] = (
            1 if d == inner[-1] else scalars_in_cell // int(np.prod(type.shape[inner[0] : d + 1]))
        )
    dims = [*in_memory_order, *inner]
    long = [d for d in dims if type.shape[d] > 1]
    along = ([d for d in long if strides[d] == 1] or long or dims)[-1:]
    dims = [d for d in dims if d not in along] + along

    mask = mask_around(fn, op)
    if (operand := op.optional("mask")) is not None:
        mask = fn.rows(operand)
    if mask is not None and dims:
        numbers = numbered([type.shape[d] for d in in_memory_order])
        mask = rearrange(fn, mask, numbers.transpose([in_memory_order.index(d) for d in dims]))
    is_inside = mask is None and all(op.props["in_bounds"])
    start = address(fn, buffer, indices, cell, is_inside)
    if not dims:
        return _Box(start, type.element, [1], [1], [1], mask), dims
    shape = [type.shape[d] for d in dims]
    steps, limits = [strides[d] for d in dims], [room[d] for d in dims]
    along_last_axis = axis_of.get(dims[-1]) == base.type.rank - 1
    return _Box(start, type.element, shape, steps, limits, mask, along_last_axis), dims


@rule("vector.transfer_read")
def _transfer_read(fn: Function, op: Operation) -> Held:
    (box, dims), shape, padding = (
        _transfer_box(fn, op),
        op.result.type.static_shape,
        op.operand("padding"),
    )
    filled = np.broadcast_to(numbered(padding.type.static_shape), shape)
    absent = [d for d in range(len(shape)) if d not in dims]
    filled = filled.transpose([*absent, *dims])[(0,) * len(absent) + (...,)]
    rows = _read(fn, box, rearrange(fn, fn.rows(padding), filled))
    numbers = numbered([1] * len(absent) + [shape[d] for d in dims])
    numbers = numbers.transpose(np.argsort([*absent, *dims]))
    return rearrange(fn, rows, np.broadcast_to(numbers, shape))


@rule("vector.transfer_write")
def _transfer_write(fn: Function, op: Operation) -> None:
    (box, dims), value = _transfer_box(fn, op), op.operands[0]
    numbers = numbered(value.type.static_shape)
    numbers = numbers.transpose(dims) if dims else numbers
    _write(fn, box, rearrange(fn, fn.rows(value), numbers))


def _start(fn: Function, op: Operation, inbounds: bool, group: str = "indices") -> Reg:
    base = op.operand("base")
    return address(fn, fn.buffer(base), fn.indices(op.group(group)), base.type.element, inbounds)


def _plain_box(fn: Function, op: Operation, type: Type) -> _Box:
    """Along the last dimensions of the memref."""
    shape, mask = type.static_shape or (1,), op.groups().get("mask")
    strides = [*[1] * len(shape), *fn.buffer(op.operand("base")).strides][-len(shape) :]
    rows = fn.rows(mask[0]) if mask else None
    return _Box(_start(fn, op, not mask), type.element, shape, strides, shape, rows)


@rule("vector.load", "vector.maskedload")
def _load(fn: Function, op: Operation) -> Held:
    type = op.result.type
    if isinstance(op.operand("base").type.element, VectorType):
        return load_value(fn, _start(fn, op, True), type)
    count, lanes = rows_of(type)
    unused = [Reg(element_of(type), lanes, "poison")] * count
    others = unused if op.name == "vector.load" else fn.rows(op.operand("pass_thru"))
    return _read(fn, _plain_box(fn, op, type), others)


@rule("vector.store", "vector.maskedstore")
def _store(fn: Function, op: Operation) -> None:
    value = op.operand("valueToStore")
    if isinstance(op.operand("base").type.element, VectorType):
        store_value(fn, _start(fn, op, True), fn.rows(value), value.type)
    else:
        _write(fn, _plain_box(fn, op, value.type), fn.rows(value))


def _check_dense_row(fn: Function, op: Operation) -> None:
    if op.operand("mask").type.rank != 1:
        raise Unsupported("this op on a vector of several dimensions")
    strides = fn.buffer(op.operand("base")).strides
    fn.check(fn.test("eq", strides[-1] if strides else 1, 1), "the last stride must be 1")


@rule("vector.expandload")
def _expand(fn: Function, op: Operation) -> Held:
    _check_dense_row(fn, op)
    mask, other = fn.scalar(op.operand("mask")), fn.scalar(op.operand("pass_thru"))
    return [
        masked_read(fn, "expandload", _start(fn, op, False), op.result.type.element, mask, other)
    ]


@rule("vector.compressstore")
def _compress(fn: Function, op: Operation) -> None:
    _check_dense_row(fn, op)
    mask, value = fn.scalar(op.operand("mask")), op.operand("valueToStore")
    start = _start(fn, op, False)
    masked_write(fn, "compressstore", start, value.type.element, mask, fn.scalar(value))


def _indexed_pointers(fn: Function, op: Operation) -> list[Reg]:
    base, start = op.operand("base"), _start(fn, op, False, "offsets")
    stride = [1, *fn.buffer(base).strides][-1]
    pointers = []
    for row in fn.rows(op.operand("indices")):
        steps = fn.resize(row, 64, signed=True)
        if stride != 1:
            steps = fn.binary("mul", steps, splat(fn, as_reg(stride), row.lanes))
        size = element_size(base.type.element)
        pointers.append(fn.emit("ptr", row.lanes, f"getelementptr [{size} x i8], {start}, {steps}"))
    return pointers


@rule("vector.gather")
def _gather(fn: Function, op: Operation) -> Held:
    masks, others = fn.rows(op.operand("mask")), fn.rows(op.operand("pass_thru"))
    if outer := mask_around(fn, op):
        masks = list(map(fn.both, masks, outer))
    rows = zip(_indexed_pointers(fn, op), masks, others)
    return [masked_read(fn, "gather", p, op.result.type.element, m, o) for p, m, o in rows]


@rule("vector.scatter")
def _scatter(fn: Function, op: Operation) -> None:
    value, masks = op.operand("valueToStore"), fn.rows(op.operand("mask"))
    for pointers, mask, row in zip(_indexed_pointers(fn, op), masks, fn.rows(value)):
        masked_write(fn, "scatter", pointers, value.type.element, mask, row)
