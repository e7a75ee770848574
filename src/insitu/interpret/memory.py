"""Memory: allocations, the strided views of them that memrefs are, and their lifetimes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..ir import I8, BaseMemRefType, MemRefType, Operation, StridedLayout, Type
from ..ir.layouts import strided_layout
from .rules import Fault
from .values import (
    POISON_BITS,
    Array,
    DType,
    check_same_shape,
    check_shape,
    dtype_of,
    poison,
    shape_of,
)

Kind = Literal["heap", "stack", "global", "argument", "tensor"]

_OVERLAP_EFFORT = 100_000


@dataclass
class Statistics:
    """What a run did. Allocations are those on the heap; copies are of whole buffers."""

    allocations: int = 0
    allocated_bytes: int = 0
    peak_bytes: int = 0
    stack_allocations: int = 0
    copies: int = 0
    copied_bytes: int = 0


@dataclass(eq=False)
class Allocation:
    """`data` is flat: bytes, or objects where the elements are memrefs."""

    data: Array
    kind: Kind
    origin: Operation | None
    writable: bool = True
    ended_by: Operation | None = None

    def fault(self, message: str) -> Fault:
        events = (("it comes from here", self.origin), ("it ended here", self.ended_by))
        return Fault(message, notes=[(text, op.loc) for text, op in events if op and op.loc])


class Buffer:
    """A memref. Offset and strides count elements, from `shift` bytes into the allocation.

    `cell` is the shape of an element that is a vector: the last dimensions of the array.
    """

    __slots__ = ("_array", "allocation", "cell", "dtype", "offset", "shape", "shift", "strides")

    def __init__(
        self,
        allocation: Allocation,
        dtype: DType,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        offset: int = 0,
        shift: int = 0,
        cell: tuple[int, ...] = (),
    ) -> None:
        self.allocation = allocation
        self.dtype = dtype
        self.shape = tuple(shape)
        self.strides = dense_strides(shape) if strides is None else tuple(strides)
        self.offset = offset
        self.shift = shift
        self.cell = cell
        self._array: Array | None = None

    def view(self, shape: Sequence[int], strides: Sequence[int] | None, offset: int) -> Buffer:
        return Buffer(self.allocation, self.dtype, shape, strides, offset, self.shift, self.cell)

    @property
    def address(self) -> int:
        """The aligned pointer, from which the offset counts."""
        return int(self.allocation.data.ctypes.data) + self.shift

    def read(self) -> Array:
        """A view of the elements. Copy what has to outlast a later write."""
        return self._elements("reads")

    def write(self) -> Array:
        """A view of the elements, to assign to."""
        if not self.allocation.writable and 0 not in self.shape:
            raise self.allocation.fault(f"writes to a read-only {self.allocation.kind} buffer")
        return self._elements("writes to")

    def _elements(self, verb: str) -> Array:
        allocation = self.allocation
        if allocation.ended_by is not None:
            ending = "it was freed" if allocation.kind == "heap" else "its scope ended"
            raise allocation.fault(f"{verb} a buffer after {ending}")
        if self._array is None:
            self._array = self._make_array()
        return self._array

    def _make_array(self) -> Array:
        data, item = self.allocation.data, self.dtype.itemsize
        shape, size = self.shape + self.cell, item * math.prod(self.cell)
        if 0 in shape:
            return np.empty(shape, self.dtype)
        low, high = extent(self.shape, self.strides, self.offset)
        if self.shift + low * size < 0 or self.shift + high * size > data.nbytes:
            raise self.allocation.fault("uses a view that reaches outside its allocation")
        start = self.shift + self.offset * size
        strides = [n * size for n in self.strides] + [n * item for n in dense_strides(self.cell)]
        if self.dtype.hasobject:
            return as_strided(data[start // item :], shape, strides)
        return np.ndarray(shape, self.dtype, data, start, strides)

    def fits_layout(self, type: MemRefType) -> bool:
        """Whether code that trusts the static strides and offset finds the same elements."""
        layout = strided_layout(type)
        if layout is None or 0 in self.shape:
            return True
        strides = dense_strides(self.shape) if type.layout is None else layout.strides
        return layout.offset in (None, self.offset) and all(
            size == 1 or static in (None, actual)
            for size, static, actual in zip(self.shape, strides, self.strides)
        )

    def typed(self, type: Type) -> Buffer:
        """This buffer, once it is seen to be what `type` says."""
        check_shape(self.shape, type)
        if isinstance(type, MemRefType) and not self.fits_layout(type):
            layout = StridedLayout(self.strides, self.offset)
            raise Fault(f"gives the type '{type}' to a buffer whose layout is {layout}")
        return self


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def extent(shape: Sequence[int], strides: Sequence[int], offset: int) -> tuple[int, int]:
    """The first position that a view touches, and the one after its last."""
    if 0 in shape:
        return offset, offset
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    low, high = sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches)
    return offset + low, offset + high + 1


def overlap(left: Array, right: Array) -> bool:
    """Whether some element of one lies on some element of the other."""
    try:
        return bool(np.shares_memory(left, right, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def coincide(left: Array, right: Array) -> bool:
    """Whether each element of one is the element of the other at the same index."""
    return (
        (left.shape, left.itemsize) == (right.shape, right.itemsize)
        and left.ctypes.data == right.ctypes.data
        and all(n == 1 or a == b for n, a, b in zip(left.shape, left.strides, right.strides))
    )


def _fresh_layout(type: Type, shape: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """Strides and an offset that `type` admits. Dynamic strides step over all the others."""
    layout = strided_layout(type) if isinstance(type, MemRefType) and type.layout else None
    if layout is None:
        # A layout without strides cannot be viewed, so nothing can tell it from a dense one.
        return dense_strides(shape), 0
    strides = [stride or 0 for stride in layout.strides]
    for axis in reversed(range(len(shape))):
        if layout.strides[axis] is None:
            low, high = extent(shape, strides, 0)
            strides[axis] = high - low
    return tuple(strides), layout.offset or 0


class Memory:
    """Makes and frees buffers, and keeps the accounts."""

    def __init__(self, vscale: int, statistics: Statistics) -> None:
        self.vscale = vscale
        self.statistics = statistics
        self.heap: dict[Allocation, int] = {}
        self._live_bytes = 0

    def allocate(
        self,
        type: Type,
        shape: Sequence[int],
        kind: Kind,
        origin: Operation | None,
        layout: tuple[Sequence[int], int] | None = None,
        alignment: int = 1,
    ) -> Buffer:
        """A buffer of poison."""
        strides, offset = layout or _fresh_layout(type, shape)
        low, high = extent(shape, strides, offset)
        low = min(low, 0)
        nested = isinstance(type.element, BaseMemRefType)
        dtype = np.dtype(object) if nested else dtype_of(type)
        cell = () if nested else shape_of(type.element, vscale=self.vscale)
        size = dtype.itemsize * math.prod(cell)
        count = (high - low) * math.prod(cell)
        scalar = type.element.element
        data = np.full(count, None) if nested else _poisoned_bytes(count, scalar, alignment)
        allocation = Allocation(data, kind, origin)
        self._count(allocation)
        return Buffer(allocation, dtype, shape, strides, offset, -low * size, cell)

    def holding(self, contents: Array, type: Type, kind: Kind, origin: Operation | None) -> Buffer:
        """A new buffer with a copy of `contents`."""
        cell_rank = 0 if isinstance(type.element, BaseMemRefType) else type.element.rank
        shape = contents.shape[: contents.ndim - cell_rank]
        check_shape(shape, type)
        buffer = self.allocate(type, shape, kind, origin)
        buffer.write()[...] = contents
        return buffer

    def _count(self, allocation: Allocation) -> None:
        statistics, size = self.statistics, allocation.data.nbytes
        statistics.stack_allocations += allocation.kind == "stack"
        if allocation.kind == "heap":
            self.heap[allocation] = size
            self._live_bytes += size
            statistics.allocations += 1
            statistics.allocated_bytes += size
            statistics.peak_bytes = max(statistics.peak_bytes, self._live_bytes)

    def count_copy(self, contents: Array) -> None:
        self.statistics.copies += 1
        self.statistics.copied_bytes += contents.nbytes

    def free(self, allocation: Allocation, op: Operation) -> None:
        if allocation.kind != "heap":
            raise allocation.fault(f"frees a buffer that is not on the heap ({allocation.kind})")
        if allocation.ended_by is not None:
            raise allocation.fault("frees a buffer twice")
        allocation.ended_by = op
        self._live_bytes -= self.heap.pop(allocation)


def _poisoned_bytes(count: int, scalar: Type, alignment: int) -> Array:
    dtype = dtype_of(scalar)
    size = count * dtype.itemsize
    if size >= 2**48:
        raise MemoryError
    # The spare bytes also give an empty buffer an address of its own.
    block = np.empty(size + alignment, np.uint8)
    start = -block.ctypes.data % alignment if alignment > 1 else 0
    data = block[start : start + size]
    if scalar is I8:
        # Bytes may be an arena, and are then to look undefined through a view of any type.
        data[0::2], data[1::2] = POISON_BITS.to_bytes(8, "little")[:2]
    else:
        data.view(dtype)[...] = poison((), scalar)
    return data


def contents(value: Any) -> Array:
    """The elements of a tensor or of a memref."""
    return value.read() if isinstance(value, Buffer) else np.asarray(value)


def deliver(result: Array, destination: Any) -> list[Any]:
    """The results of an op that returns a new tensor, or else writes into a memref."""
    check_same_shape(result.shape, destination.shape)
    if not isinstance(destination, Buffer):
        return [result]
    destination.write()[...] = result
    return []
