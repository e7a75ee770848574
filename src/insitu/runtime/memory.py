"""NumPy arrays and raw addresses."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import ExecutionError
from ..targets import Target

Array = np.ndarray[Any, Any]

_read_word = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def address_of(array: Array) -> int:
    """What NumPy's C macro `PyArray_DATA` reads. `array.ctypes.data` takes five times as long."""
    return _read_word(id(array) + _DATA_FIELD).value


def word_of(target: Target) -> np.dtype[Any]:
    return np.dtype(f"int{target.pointer_bits}")


def aligned_bytes(size: int, alignment: int = 64, zeroed: bool = True) -> Array:
    try:
        block = (np.zeros if zeroed else np.empty)(size + alignment, np.uint8)
    except (MemoryError, ValueError):
        raise ExecutionError(f"out of memory: cannot allocate {size} bytes") from None
    start = -address_of(block) % alignment
    return block[start : start + size]


def fill(zeros: Array, content: Array) -> None:
    """Both are bytes. `content` is all of them, or one element that is repeated."""
    if len(content) == len(zeros):
        zeros[:] = content
    elif content.any():
        cell = np.dtype(f"u{len(content)}" if len(content) <= 8 else f"V{len(content)}")
        zeros.view(cell)[:] = content.view(cell)


class Memory:
    """What generated code addresses: this process, unless a subclass says otherwise."""

    word: np.dtype[Any] = np.dtype(np.intp)  # Of an index or an address.

    def bytes_at(self, address: int, size: int) -> memoryview:
        return memoryview((ctypes.c_char * size).from_address(address))

    def write(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def array_at(
        self,
        address: int,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
    ) -> Array:
        """A view that does not keep the memory alive. Strides are in bytes."""
        if 0 in shape:
            return np.empty(shape, dtype)
        if strides is None:
            low, size = 0, int(np.prod(shape)) * dtype.itemsize
        else:
            low, high = byte_range(shape, strides, dtype.itemsize)
            size = high - low
        return np.ndarray(shape, dtype, self.bytes_at(address + low, size), -low, strides)


OWN_MEMORY = Memory()
Reader = Callable[[Memory], None]


def byte_range(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """Where the elements start and end, counted from the first one."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches) + itemsize


def span_of(array: Array) -> tuple[int, int]:
    """The addresses at which its elements start and end."""
    low, high = byte_range(array.shape, array.strides, array.itemsize) if array.size else (0, 0)
    return address_of(array) + low, address_of(array) + high
