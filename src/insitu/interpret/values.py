"""How values are held, and their conversion from and to attributes.

A scalar is a NumPy scalar or a 0-d array. Tensors and vectors are arrays that nobody writes.
An integer lives in the smallest dtype that holds it, extended from its width: `i1` is bool,
`uiN` unsigned, and the rest signed.
"""

from __future__ import annotations

import builtins
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..ir import Type, blobs
from ..ir.attributes import scalar_from_bits, storage_bytes, wrap_integer
from ..ir.types import bit_width, is_unranked
from .rules import Fault, Unsupported

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]

# Undefined contents. Each aligned part of two bytes or more is also a NaN.
POISON_BITS = 0x7FFA_7FFA_7FFA_7FFA

_NUMPY_FLOATS = {"f16": "float16", "f32": "float32", "f64": "float64"}
_COMPLEX = {"f32": "complex64", "f64": "complex128"}


@functools.lru_cache(maxsize=256)
def dtype_of(type: Type) -> DType:
    """The dtype of a scalar type, or of the scalars in a tensor, memref or vector."""
    if isinstance(type, ir.ShapedType):
        return dtype_of(type.element)
    if isinstance(type, ir.IndexType):
        return np.dtype(f"int{type.width}")
    if isinstance(type, ir.IntegerType) and 1 <= type.width <= 64:
        if type.width == 1:
            return np.dtype(np.bool_)
        size = max(8, 1 << (type.width - 1).bit_length())
        return np.dtype(f"{'u' if type.signedness == 'u' else ''}int{size}")
    if isinstance(type, ir.FloatType):
        if type.name in _NUMPY_FLOATS:
            return np.dtype(_NUMPY_FLOATS[type.name])
        import ml_dtypes

        name = "bfloat16" if type.name == "bf16" else f"float{type.name[1]}_{type.name[2:].lower()}"
        if hasattr(ml_dtypes, name):
            scalar: builtins.type[np.generic] = getattr(ml_dtypes, name)
            return np.dtype(scalar)
    if isinstance(type, ir.ComplexType) and str(type.part) in _COMPLEX:
        return np.dtype(_COMPLEX[str(type.part)])
    raise Unsupported(f"uses the type '{type}', which the interpreter cannot hold")


def signed(value: Any, type: Type) -> Any:
    """Integers of `type` as int64, read as two's complement."""
    spare = 64 - bit_width(type.element)
    wide = value.astype(np.int64)
    return wide << spare >> spare if spare else wide


def unsigned(value: Any, type: Type) -> Any:
    """Integers of `type` as uint64."""
    return value.astype(np.uint64) & np.uint64((1 << bit_width(type.element)) - 1)


def wrap(value: Any, type: Type) -> Any:
    """The low bits of any integer array, as a value of `type`."""
    dtype = dtype_of(type)
    if bit_width(type.element) != 8 * dtype.itemsize:
        value = signed(value, type) if dtype.kind == "i" else unsigned(value, type)
    return value.astype(dtype)


def to_bits(value: Any, type: Type) -> Any:
    if isinstance(type.element, ir.FloatType):
        value = np.asarray(value).view(f"u{value.itemsize}")
    return unsigned(value, type)


def from_bits(bits: Any, type: Type) -> Any:
    if isinstance(type.element, ir.FloatType):
        dtype = dtype_of(type)
        return np.asarray(bits).astype(f"u{dtype.itemsize}").view(dtype)
    return wrap(bits, type)


def poison(shape: Sequence[int], element: Type) -> Array:
    """Undefined contents: NaN, or a pattern that stands out among integers."""
    check_sizes(shape)
    check_scalar(element)
    if isinstance(element, ir.IntegerType | ir.IndexType):
        marker = wrap(np.int64(POISON_BITS | (element.width == 1)), element)
    else:
        marker = np.array(np.nan).astype(dtype_of(element))
    return np.broadcast_to(marker, shape)


def shape_of(type: Type, dynamic_sizes: Iterable[int] = (), vscale: int = 1) -> tuple[int, ...]:
    """The shape that a value of `type` has at run time."""
    if isinstance(type, ir.VectorType):
        return tuple(n * vscale if flag else n for n, flag in zip(type.shape, type.scalable))
    sizes = iter(dynamic_sizes)
    shape = tuple(next(sizes) if size is None else size for size in type.shape)
    check_sizes(shape)
    return shape


def check_scalar(element: Type) -> None:
    if isinstance(element, ir.ShapedType):
        raise Unsupported(f"makes a tensor of '{element}', which the interpreter cannot do")


def check_sizes(shape: Sequence[int]) -> None:
    if any(size < 0 for size in shape):
        raise Fault(f"has a negative size in {list(shape)}")


def fits(shape: Sequence[int], type: Type) -> bool:
    if is_unranked(type):
        return True
    return len(shape) == type.rank and all(n in (None, size) for n, size in zip(type.shape, shape))


def check_shape(shape: Sequence[int], type: Type) -> None:
    if not fits(shape, type):
        raise Fault(f"gives the shape {list(shape)} the type '{type}'")


def check_same_shape(*shapes: Sequence[int]) -> None:
    for shape in shapes[1:]:
        if tuple(shape) != tuple(shapes[0]):
            raise Fault(f"has sizes that disagree: {list(shapes[0])} and {list(shape)}")


def check_indices(indices: Sequence[Any], shape: Sequence[int]) -> None:
    """Each index is a number, or an array of them."""
    for axis, (index, size) in enumerate(zip(indices, shape)):
        extremes = [index]
        if isinstance(index, np.ndarray):
            extremes = [index.min(), index.max()] if index.size else []
        for at in extremes:
            if not 0 <= at < size:
                raise Fault(f"is out of bounds: index {at} in dimension {axis}, of size {size}")


def from_attribute(attribute: ir.TypedAttr, vscale: int = 1) -> Array:
    """A constant as a read-only array, which views the attribute's bytes where it can."""
    type = attribute.type
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr):
        return _scalar(attribute)
    if not isinstance(attribute, ir.DenseAttr | ir.DenseResourceAttr):
        raise Unsupported(f"holds {attribute}, which the interpreter cannot read")
    try:
        data = attribute.data
    except ValueError as error:
        raise Unsupported(f"needs {error}") from None
    elements, shape = _decode(data, type.element), shape_of(type, vscale=vscale)
    if elements.size == 1:
        return np.broadcast_to(elements.reshape(()), shape)
    return elements.reshape(shape)


@functools.lru_cache(maxsize=4096)
def _scalar(attribute: ir.IntegerAttr | ir.FloatAttr) -> Array:
    type = attribute.type
    dtype = dtype_of(type)
    if isinstance(attribute, ir.FloatAttr):
        array = np.asarray(from_bits(np.uint64(attribute.bits), type))
    else:
        array = np.array(wrap_integer(attribute.value, type), dtype)
    array.flags.writeable = False
    return array


def _decode(data: bytes | memoryview, element: Type) -> Array:
    dtype, size = dtype_of(element), storage_bytes(element)
    if not isinstance(element, ir.IntegerType) or element.width == 8 * dtype.itemsize:
        return np.frombuffer(memoryview(data).toreadonly(), dtype)
    padded = np.zeros((len(data) // size, 8), np.uint8)
    padded[:, :size] = np.frombuffer(data, np.uint8).reshape(-1, size)
    return np.asarray(wrap(padded.view(np.uint64)[:, 0], element))


def to_attribute(value: Any, type: Type) -> ir.TypedAttr:
    """The constant of `type`, whose shape is static, that holds `value`."""
    array = np.asarray(value, dtype_of(type))
    if not isinstance(type, ir.ShapedType):
        return scalar_from_bits(int(to_bits(array, type)), type)
    if array.size and not any(array.strides):
        array = np.asarray(array.flat[0])
    if isinstance(type.element, ir.IntegerType) and type.element.width != 8 * array.itemsize:
        padded = unsigned(array.reshape(-1), type).view(np.uint8).reshape(-1, 8)
        array = padded[:, : storage_bytes(type.element)]
    if array.nbytes < blobs.LARGE:
        return ir.DenseAttr(array.tobytes(), type)

    def write(target: memoryview) -> None:
        np.frombuffer(target, array.dtype).reshape(array.shape)[...] = array

    return ir.DenseAttr(blobs.written(array.nbytes, write), type)
