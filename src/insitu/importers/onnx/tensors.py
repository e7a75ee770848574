"""A model's tensors as NumPy arrays. A `ValueError` says what is wrong with one."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx

from ... import ir, limits
from ...interpret.values import Array as NumPy
from ...interpret.values import dtype_of
from ...ir import Type
from .elements import NARROW, STORED
from .files import Files


def type_name(code: int) -> str:
    is_named = code in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(code).lower() if is_named else code)


def element_of(tensor: onnx.TensorProto) -> Type:
    if tensor.data_type not in STORED:
        raise ValueError(f"has the unsupported element type {type_name(tensor.data_type)}")
    return STORED[tensor.data_type]


def _byte_count(dims: Sequence[int], element: Type) -> int:
    if len(dims) > limits.RANK or min(dims, default=0) < 0:
        raise ValueError(f"cannot have the shape {list(dims[: limits.RANK])}")
    bits = 8 if element is ir.I1 else ir.bit_width(element)
    return -(-math.prod(dims) * bits // 8)


def external_bytes(tensor: onnx.TensorProto, files: Files) -> memoryview | None:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return files.external(tensor, _byte_count(tensor.dims, element_of(tensor)))


def dense(tensor: onnx.TensorProto, files: Files, raw: memoryview | None = None) -> NumPy:
    """`raw` is its `raw_data`, if that was cut out. Whole bytes are not copied."""
    element, dims = element_of(tensor), list(tensor.dims)
    size = _byte_count(dims, element)
    if (external := external_bytes(tensor, files)) is not None:
        raw = external
    elif raw is None and tensor.HasField("raw_data"):
        raw = memoryview(tensor.raw_data)
    if raw is None:
        listed = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
        if size > 8 * len(listed):
            raise ValueError(f"has only {len(listed)} values for the shape {dims}")
    elif len(raw) != size:
        raise ValueError(f"has {len(raw)} bytes of data, but its shape needs {size}")
    elif element is ir.I1:
        return np.asarray(np.frombuffer(raw, np.uint8).reshape(dims) != 0)
    elif tensor.data_type in NARROW:
        tensor = onnx.TensorProto(dims=dims, data_type=tensor.data_type, raw_data=bytes(raw))
    else:
        return np.frombuffer(raw, dtype_of(element)).reshape(dims)
    return np.asarray(onnx.numpy_helper.to_array(tensor), dtype_of(element))


def sparse(tensor: onnx.SparseTensorProto, files: Files) -> NumPy:
    dims = list(tensor.dims)
    if _byte_count(dims, element_of(tensor.values)) > limits.REPEATED_BYTES:
        raise ValueError(f"is sparse, and would take over {limits.REPEATED_BYTES} bytes")
    values, at = dense(tensor.values, files), dense(tensor.indices, files)
    if at.dtype != np.int64 or values.ndim != 1 or at.shape[:1] != values.shape or at.ndim > 2:
        raise ValueError("has indices that do not match its values")
    found = np.zeros(dims, values.dtype)
    places = (at[:, None], [found.size]) if at.ndim == 1 else (at, dims)
    found.flat[np.ravel_multi_index(tuple(places[0].T), places[1])] = values
    return found
