"""Checking what a caller passes against the types of a program, and laying it out for the call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend.codegen.access import alignment_of
from ..backend.lowered import EXCLUSIVE, dynamic_only
from ..errors import CompileError, InputError, Location
from ..interpret import Unsupported, dtype_of
from ..ir import (
    F32,
    F64,
    I32,
    I64,
    INDEX,
    BaseMemRefType,
    FloatType,
    IntegerType,
    MemRefType,
    Type,
    bit_width,
    byte_size,
    is_unranked,
)
from ..ir.attributes import wrap_integer
from ..ir.layouts import strided_layout
from ..runtime.host import cell_strides
from ..runtime.memory import Array, address_of, aligned_bytes, byte_range, span_of
from .dlpack import as_array

_MOST_DIMENSIONS = 64
_NO_NUMBERS: tuple[Any, float] = (None, 0)
_USUAL: dict[Type, tuple[Any, float]] = {
    **dict.fromkeys([F32, F64], (float, 1e38)),
    **dict.fromkeys([I32, I64, INDEX], (int, (1 << 31) - 1)),
}


class Parameter:
    """An argument or a result, and the arrays that fit it."""

    def __init__(self, name: str, type: Type, location: Location | None = None) -> None:
        self.name = name
        self.type = type
        try:
            self.dtype = dtype_of(type)
        except Unsupported:
            message = f"{name} has the type '{type}', which no NumPy array can hold"
            raise CompileError(message, location) from None
        self.cell = type.element.static_shape  # Of a memref of vectors.
        self.shape = None if is_unranked(type) else (*type.shape, *self.cell)
        self.static_shape = (*type.static_shape, *self.cell) if type.is_static else None
        # The Python numbers that need no more checks than of their size.
        usual = _USUAL.get(type.element, _NO_NUMBERS) if self.shape == () else _NO_NUMBERS
        self._number, self._largest = usual
        if len(self.shape or ()) > _MOST_DIMENSIONS:
            message = f"{name} has more dimensions than a NumPy array can: {_MOST_DIMENSIONS}"
            raise CompileError(message, location)

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return not self.cell or shape[-len(self.cell) :] == self.cell
        return len(shape) == len(self.shape) and all(
            want in (None, have) for want, have in zip(self.shape, shape)
        )

    def array(self, value: Any, name: str | None = None) -> Array:
        """`value` as an array of the right dtype, in either byte order, and shape. No copy."""
        name = name or self.name
        if not isinstance(value, np.ndarray):
            value = self._convert(value, name)
        if value.dtype != self.dtype and _native(value.dtype) != self.dtype:
            message = f"{name} has dtype {value.dtype}, but '{self.type}' needs {self.dtype}"
            raise InputError(message)
        if value.shape != self.shape and not self.fits(value.shape):
            raise InputError(f"{name} has shape {value.shape}, but its type is '{self.type}'")
        array: Array = value
        return array

    def _convert(self, value: Any, name: str) -> Array:
        if isinstance(value, np.generic) and (
            value.dtype == self.dtype or type(value) is not np.float64
        ):
            return np.asarray(value)
        if type(value) is self._number and -self._largest <= value <= self._largest:
            return np.array(value, self.dtype)
        if isinstance(value, bool | int | float | complex) and self.shape == ():
            return self.from_numbers(value, name)
        if hasattr(value, "__dlpack__"):
            return as_array(value, name)
        kind = "a number" if self.shape == () else "a NumPy or DLPack array"
        raise InputError(f"{name} must be {kind}, but is of type {type(value).__name__}")

    def from_numbers(self, numbers: Any, name: str) -> Array:
        """A Python number or nested lists of them. Only floats may be rounded."""
        scalar = self.type.element.element
        given = np.array(numbers, dtype=object)
        is_complex, is_float = self.dtype.kind == "c", isinstance(scalar, FloatType)
        allowed = (int, float, complex) if is_complex else (int, float) if is_float else int
        for number in given.flat:
            if not isinstance(number, allowed) or (allowed is int and not _holds(scalar, number)):
                raise InputError(f"{name} has type '{self.type}', which cannot hold {number!r}")
        if allowed is int:
            wrapped = [wrap_integer(number, scalar) for number in given.flat]
            return np.array(wrapped, dtype=object).reshape(given.shape).astype(self.dtype)
        try:
            with np.errstate(over="ignore"):
                return given.astype(complex if is_complex else float).astype(self.dtype)
        except OverflowError:
            raise InputError(f"{name} is too large for '{self.type}'") from None


def parameters_of(noun: str, types: Sequence[Type], location: Location | None) -> list[Parameter]:
    return [Parameter(f"{noun} {position}", type, location) for position, type in enumerate(types)]


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _holds(scalar: Type, number: Any) -> bool:
    """A signless integer takes both signed and unsigned values."""
    width, sign = bit_width(scalar), scalar.signedness if isinstance(scalar, IntegerType) else "s"
    low = 0 if sign == "u" or width == 1 else -(1 << width - 1)
    return bool(low <= number < 1 << width - (sign == "s"))


class Layout:
    """How an array is passed for one argument of the lowered entry function."""

    def __init__(self, type: Type, max_rank: int) -> None:
        self.type = type
        self.max_rank = max_rank
        self.alignment = alignment_of(type.element.element)
        self.size = byte_size(type.element)
        is_strided = isinstance(type, MemRefType) and type.layout is not None
        self.strided = strided_layout(type) if is_strided and isinstance(type, MemRefType) else None
        self.cell_strides = cell_strides(type.element) if isinstance(type, BaseMemRefType) else []
        # Whether a dense array's address is all that it takes.
        self.is_plain = type.is_static and not is_strided and not self.cell_strides
        # Whether that and the dynamic sizes are.
        self.is_dense = not (is_strided or self.cell_strides or is_unranked(type))

    def words(self, array: Array) -> list[int] | None:
        """The words of the frame, or None if the program cannot use this memory as it lies."""
        address = address_of(array)
        if address % self.alignment or not array.dtype.isnative:
            return None
        if self.is_plain:
            return [address] if array.flags.c_contiguous else None
        rank = array.ndim - len(self.cell_strides)
        sizes = list(array.shape[:rank])
        strides = self._strides(sizes, [stride // self.size for stride in array.strides[:rank]])
        wanted = [stride * self.size for stride in strides] + self.cell_strides
        lies = zip(array.shape, array.strides, wanted)
        if array.size and any(size > 1 and have != want for size, have, want in lies):
            return None
        if not isinstance(self.type, MemRefType):
            padding = [1] * (self.max_rank - rank)
            return [address, 0, *sizes, *padding, *strides, *padding, rank]
        words = dynamic_only(sizes, self.type.shape)
        if self.strided is None:
            return [address, *words]
        offset = self.strided.offset
        words += dynamic_only(strides, self.strided.strides)
        return [address, 0, *words] if offset is None else [address - offset * self.size, *words]

    def _strides(self, sizes: Sequence[int], given: Sequence[int] | None) -> list[int]:
        """In elements: those of the type, and for the rest the given ones, or else roomy ones."""
        static = self.strided.strides if self.strided else [None] * len(sizes)
        reach = 1 + sum(abs(stride or 0) * max(size - 1, 0) for stride, size in zip(static, sizes))
        strides = [stride or 0 for stride in static]
        for axis in reversed(range(len(sizes))):
            if static[axis] is None:
                strides[axis] = given[axis] if given and self.strided else reach
                reach *= sizes[axis]
        return strides

    def staged(self, array: Array) -> Array:
        """A copy that the program can use."""
        sizes = array.shape[: array.ndim - len(self.cell_strides)]
        strides = [stride * self.size for stride in self._strides(sizes, None)] + self.cell_strides
        low, high = byte_range(array.shape, strides, array.itemsize) if array.size else (0, 0)
        dtype = _native(array.dtype)
        copy: Array = np.ndarray(array.shape, dtype, aligned_bytes(high - low), -low, strides)
        copy[...] = array
        return copy


class Used(NamedTuple):
    name: str
    array: Array
    use: int


def refuse_overlaps(buffers: Sequence[Used]) -> None:
    spans = [(*span_of(used.array), i) for i, used in enumerate(buffers) if used.array.size]
    open_spans: list[tuple[int, int]] = []
    for start, end, position in sorted(spans):
        open_spans = [span for span in open_spans if span[0] > start]
        for _, other in open_spans:
            first, second = (buffers[i] for i in sorted((position, other)))
            may_overlap = first.use == second.use != EXCLUSIVE
            if not may_overlap and np.shares_memory(first.array, second.array):
                raise InputError(f"{second.name} overlaps {first.name}")
        open_spans.append((end, position))


def refuse_shared_elements(array: Array, name: str) -> None:
    """Results that are copied back to an array such as a broadcast would overwrite each other."""
    axes = sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape))
    reach, is_nested = array.itemsize, True
    for stride, size in axes:
        is_nested &= size == 1 or stride >= reach
        reach += stride * (size - 1)
    if is_nested or not array.size:
        return
    offsets = sum(np.ix_(*(np.arange(size) * stride for stride, size in axes)))
    if (np.diff(np.sort(offsets, axis=None)) < array.itemsize).any():
        raise InputError(f"{name} overlaps itself, but the program may write to it")
