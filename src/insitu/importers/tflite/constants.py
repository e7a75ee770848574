"""A model's tensors as NumPy arrays. A `ValueError` says what is wrong with one."""

from __future__ import annotations

import math

import numpy as np

from ... import ir, limits
from ...interpret.values import Array as NumPy
from ...interpret.values import dtype_of
from ...ir import ComplexType, IntegerType, Type
from .schema import Sparsity, Tensor

_ELEMENTS: dict[str, Type] = {
    "bool": ir.I1,
    "bfloat16": ir.BF16,
    "float16": ir.F16,
    "float32": ir.F32,
    "float64": ir.F64,
    "complex64": ComplexType(ir.F32),
    "complex128": ComplexType(ir.F64),
    **{f"{u}int{bits}": IntegerType(bits, u) for u in ("", "u") for bits in (8, 16, 32, 64)},
}


def element_of(tensor: Tensor) -> Type:
    """Constants of 4 bits are widened to 8."""
    kind = "int8" if tensor.type == "int4" and tensor.data else tensor.type
    if kind not in _ELEMENTS:
        raise ValueError(f"has the unsupported element type {kind}")
    return _ELEMENTS[kind]


def entries_of(tensor: Tensor) -> NumPy:
    """Whole bytes of a dense tensor are not copied."""
    dtype, raw = dtype_of(element_of(tensor)), tensor.data or b""
    places = tensor.sparsity and _places(tensor.sparsity, tensor.shape, dtype.itemsize)
    count = math.prod(tensor.shape) if places is None else len(places)
    size = (count + 1) // 2 if tensor.type == "int4" else count * dtype.itemsize
    if len(raw) < size:
        raise ValueError(f"has {len(raw)} bytes of data, but its shape needs {size}")
    stored = np.frombuffer(raw, np.int8, size)
    if tensor.type == "int4":
        stored = (np.stack([stored << 4, stored], -1) >> 4).reshape(-1)[:count]
    values = stored != 0 if tensor.type == "bool" else stored.view(dtype)
    if places is None:
        return values.reshape(tensor.shape)
    found = np.zeros(tensor.shape, dtype)
    found.flat[places] = values
    return found


def _places(sparsity: Sparsity, shape: tuple[int, ...], itemsize: int) -> NumPy:
    """Where each stored value of a sparse tensor belongs, counted row by row."""
    order, blocked, levels = sparsity
    rank, count = len(shape), math.prod(shape)
    if count * itemsize > limits.REPEATED_BYTES:
        raise ValueError(f"is sparse, and would take over {limits.REPEATED_BYTES} bytes")
    misfit = ValueError("has sparse indices that do not fit its shape")
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise misfit
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].size
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            raise misfit
        sizes, steps = [*sizes, block], [*steps, steps[axis]]
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block
    places = np.zeros(1, np.int64)
    for axis, (_, segments, indices) in zip(order, levels):
        if segments is None or indices is None:
            places = (places[:, None] + np.arange(sizes[axis]) * steps[axis]).reshape(-1)
            continue
        lengths = np.diff(segments)
        if len(lengths) != len(places) or lengths.sum() != len(indices):
            raise misfit
        is_inside = np.all((indices >= 0) & (indices < sizes[axis]))
        if not is_inside or np.any((lengths < 0) | (lengths > sizes[axis])):
            raise misfit
        places = np.repeat(places, lengths) + indices * steps[axis]
    return places
