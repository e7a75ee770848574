"""The memref dialect. Every view is checked against the static parts of its type."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dialects.common.slices import kept_dimensions
from ..dialects.memref.transfers import dma_parts
from ..ir import UNIT, AffineMap, MemRefType, Operation
from ..ir.layouts import strided_layout
from ..ir.symbols import lookup
from .arith import combine
from .machine import Frame, Run
from .memory import Buffer, coincide, dense_strides, overlap
from .rules import Fault, Unsupported, computes, does_nothing, returns_operands, rule
from .slices import Box, collapsed_shape, expanded_shape, requested_shape
from .values import check_indices, check_same_shape, dtype_of, from_attribute, shape_of

# Allocation.


def _requested_layout(
    type: MemRefType, shape: Sequence[int], symbols: list[int]
) -> tuple[list[int], int] | None:
    """The strides and offset that the symbols of an allocation stand for."""
    layout = strided_layout(type)
    if layout is None or not symbols:
        return None
    if isinstance(type.layout, AffineMap):
        (offset,) = type.layout.evaluate([0] * len(shape) + symbols)
        units = np.eye(len(shape), dtype=int).tolist()
        return [type.layout.evaluate(unit + symbols)[0] - offset for unit in units], offset
    given = iter(symbols)
    offset, *strides = (next(given) if n is None else n for n in (layout.offset, *layout.strides))
    return strides, offset


@rule("memref.alloc", "memref.alloca")
def _alloc(op: Operation, frame: Frame) -> list[Any]:
    type, on_heap = op.result.type, op.name == "memref.alloc"
    assert isinstance(type, MemRefType)
    shape = shape_of(type, frame.ints(op.group("dynamicSizes")))
    layout = _requested_layout(type, shape, frame.ints(op.group("symbolOperands")))
    buffer = frame.machine.memory.allocate(
        type, shape, "heap" if on_heap else "stack", op, layout, op.props["alignment"] or 1
    )
    if not on_heap:
        frame.stack.append(buffer.allocation)
    return [buffer]


@rule("memref.realloc")
def _realloc(op: Operation, frame: Frame) -> list[Any]:
    source, memory, type = frame[op.operands[0]], frame.machine.memory, op.result.type
    shape = shape_of(type, frame.ints(op.operands[1:]))
    buffer = memory.allocate(type, shape, "heap", op, alignment=op.props["alignment"] or 1)
    kept = min(shape[0], source.shape[0])
    buffer.write()[:kept] = source.read()[:kept]
    memory.free(source.allocation, op)
    return [buffer]


@rule("memref.dealloc")
def _dealloc(op: Operation, frame: Frame) -> list[Any]:
    frame.machine.memory.free(frame[op.operands[0]].allocation, op)
    return []


@rule("memref.alloca_scope")
def _alloca_scope(op: Operation, frame: Frame) -> Run:
    return (yield from frame.run_scope(op))


@rule("memref.get_global")
def _get_global(op: Operation, frame: Frame) -> list[Any]:
    machine, symbol, type = frame.machine, lookup(op, op.props["name"]), op.result.type
    assert symbol is not None
    if symbol not in machine.globals:
        initial = symbol.props["initial_value"]
        if initial is None:
            raise Unsupported(f"refers to @{op.props['name']}, which is defined elsewhere")
        alignment = symbol.props["alignment"] or 1
        buffer = machine.memory.allocate(type, type.static_shape, "global", symbol, None, alignment)
        if initial is not UNIT:
            buffer.write()[...] = from_attribute(initial)
        buffer.allocation.writable = not symbol.props["constant"]
        machine.globals[symbol] = buffer
    return [machine.globals[symbol]]


# Access.


def load(buffer: Buffer, indices: Sequence[Any]) -> Any:
    elements = buffer.read()
    check_indices(indices, buffer.shape)
    value = elements[tuple(indices)]
    if value is None:
        raise Fault("loads a memref that was never stored")
    return value.copy() if buffer.cell else value


def store(value: Any, buffer: Buffer, indices: Sequence[Any]) -> None:
    elements = buffer.write()
    check_indices(indices, buffer.shape)
    elements[tuple(indices)] = value


@rule("memref.copy")
def _copy(op: Operation, frame: Frame) -> list[Any]:
    source, target = frame.operands(op)
    check_same_shape(source.shape, target.shape)
    old, new = source.read(), target.write()
    if overlap(old, new) and not coincide(old, new):
        raise Fault("copies between buffers that overlap")
    new[...] = old
    frame.machine.memory.count_copy(old)
    return []


computes("memref.load", lanewise=True)(lambda op, buffer, *indices: load(buffer, indices))
computes("memref.store")(lambda op, value, buffer, *indices: store(value, buffer, indices))


@computes("memref.atomic_rmw")
def _atomic_rmw(op: Operation, value: Any, buffer: Buffer, *indices: Any) -> Any:
    old = load(buffer, indices)
    store(combine(op.props["kind"], old, value, op.result.type), buffer, indices)
    return old


@rule("memref.generic_atomic_rmw")
def _generic_atomic_rmw(op: Operation, frame: Frame) -> Run:
    buffer, *indices = frame.operands(op)
    (new,) = yield from frame.run_block(op.body, [load(buffer, indices)])
    store(new, buffer, indices)
    return [new]


Place = tuple[Buffer, Sequence[Any]]


def transfer(source: Place, target: Place, sizes: Sequence[Any]) -> None:
    """A DMA transfer of consecutive elements. It is over as soon as it starts."""
    if len(sizes) > 1:
        raise Unsupported("has a stride, whose meaning depends on the memory spaces of a device")
    runs = []
    for buffer, indices in (source, target):
        check_indices(indices, buffer.shape)
        start = buffer.offset + sum(int(at) * by for at, by in zip(indices, buffer.strides))
        runs.append(buffer.view([max(int(sizes[0]), 0)], None, start))
    runs[1].write()[...] = runs[0].read()


@rule("memref.dma_start")
def _dma_start(op: Operation, frame: Frame) -> list[Any]:
    source, target, count, _, *strides = ([frame[v] for v in part] for part in dma_parts(op))
    transfer((source[0], source[1:]), (target[0], target[1:]), count + strides)
    return []


does_nothing("memref.prefetch", "memref.dma_wait")


# Views.


returns_operands("memref.assume_alignment", "memref.distinct_objects", "memref.memory_space_cast")
computes("memref.cast")(lambda op, source: source.typed(op.result.type))
computes("memref.extract_aligned_pointer_as_index")(lambda op, source: np.int64(source.address))


def _subview_dimensions(op: Operation, strides: Sequence[int]) -> list[int]:
    """Which dimensions remain. Of several unit ones, those with the result's strides do."""
    type, sizes = op.result.type, op.props["static_sizes"]
    assert isinstance(type, MemRefType)
    layout = strided_layout(type)
    wanted = layout.strides if layout else (None,) * type.rank
    for kept in itertools.combinations(range(len(sizes)), type.rank):
        dropped_are_units = all(n == 1 for axis, n in enumerate(sizes) if axis not in kept)
        if dropped_are_units and all(
            sizes[axis] == size and stride in (None, strides[axis])
            for axis, size, stride in zip(kept, type.shape, wanted)
        ):
            return list(kept)
    return kept_dimensions(sizes, type.shape) or list(range(type.rank))


@rule("memref.subview")
def _subview(op: Operation, frame: Frame) -> list[Any]:
    source, box = frame[op.operands[0]], Box.of(op, frame)
    box.check_within(source.shape)
    offset = source.offset + sum(at * stride for at, stride in zip(box.offsets, source.strides))
    sizes, strides = box.sizes, [by * stride for by, stride in zip(box.strides, source.strides)]
    if op.result.type.rank < len(sizes):
        kept = _subview_dimensions(op, strides)
        sizes, strides = [sizes[axis] for axis in kept], [strides[axis] for axis in kept]
    return [source.view(sizes, strides, offset).typed(op.result.type)]


@rule("memref.reinterpret_cast")
def _reinterpret_cast(op: Operation, frame: Frame) -> list[Any]:
    (offset,), sizes, strides = Box.of(op, frame)
    return [frame[op.operands[0]].view(sizes, strides, offset).typed(op.result.type)]


@rule("memref.view")
def _view(op: Operation, frame: Frame) -> list[Any]:
    source, type = frame[op.operands[0]], op.result.type
    shift, *sizes = frame.ints(op.operands[1:])
    shape, dtype = shape_of(type, sizes), dtype_of(type)
    cell = frame.static_shape(type.element)
    end = shift + math.prod(shape + cell) * dtype.itemsize
    if end > shift and (shift < 0 or end > source.shape[0]):
        raise Fault(f"is out of bounds: bytes {shift} to {end} of {source.shape[0]}")
    start = source.shift + source.offset + shift
    return [Buffer(source.allocation, dtype, shape, shift=start, cell=cell)]


@computes("memref.transpose")
def _transpose(op: Operation, source: Buffer) -> Buffer:
    shape, strides = map(op.props["permutation"].evaluate, (source.shape, source.strides))
    return source.view(shape, strides, source.offset).typed(op.result.type)


@computes("memref.reshape")
def _reshape(op: Operation, source: Buffer, sizes: Buffer) -> Buffer:
    shape = requested_shape(op, source.shape, sizes.read())
    _collapsed_stride(source, range(len(source.shape)))
    return source.view(shape, None, source.offset).typed(op.result.type)


@rule("memref.expand_shape")
def _expand_shape(op: Operation, frame: Frame) -> list[Any]:
    source = frame[op.operands[0]]
    shape = expanded_shape(op, frame, source.shape)
    strides = [
        stride * inner
        for group, stride in zip(op.props["reassociation"], source.strides)
        for inner in dense_strides([shape[axis] for axis in group])
    ]
    return [source.view(shape, strides or None, source.offset).typed(op.result.type)]


def _collapsed_stride(source: Buffer, group: Sequence[int]) -> int:
    axes = [axis for axis in group if source.shape[axis] != 1] or list(group[:1])
    for outer, inner in itertools.pairwise(axes):
        packed = source.strides[outer] == source.strides[inner] * source.shape[inner]
        if not packed and 0 not in source.shape:
            raise Fault(f"joins dimensions {outer} and {inner}, which are not contiguous")
    return int(source.strides[axes[-1]]) if axes else 1


@computes("memref.collapse_shape")
def _collapse_shape(op: Operation, source: Buffer) -> Buffer:
    shape = collapsed_shape(op, source.shape)
    strides = [_collapsed_stride(source, group) for group in op.props["reassociation"]]
    return source.view(shape, strides, source.offset).typed(op.result.type)


@computes("memref.extract_strided_metadata")
def _extract_strided_metadata(op: Operation, source: Buffer) -> list[Any]:
    return [source.view((), (), 0), *map(np.int64, (source.offset, *source.shape, *source.strides))]
