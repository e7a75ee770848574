"""PyTorch's dtypes as element types, and its tensors as constants."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ... import ir
from ...errors import CompileError
from ...ir import DenseAttr, DenseResourceAttr, TensorType, Type, blobs
from ...ir.attributes import Resource
from ..arrays import Array, Arrays
from . import import_torch

torch = import_torch()

_ELEMENTS: dict[Any, Type] = {
    torch.bool: ir.I1,
    torch.float16: ir.F16,
    torch.bfloat16: ir.BF16,
    torch.float32: ir.F32,
    torch.float64: ir.F64,
    torch.complex64: ir.ComplexType(ir.F32),
    torch.complex128: ir.ComplexType(ir.F64),
    **{
        getattr(torch, f"{sign}int{bits}"): ir.IntegerType(bits, sign)
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}


def element_of(arrays: Arrays, dtype: Any) -> Type:
    if dtype not in _ELEMENTS:
        raise arrays.source.error(f"has the dtype {dtype}, which is not supported")
    return _ELEMENTS[dtype]


def identity(tensor: Any) -> Hashable:
    """Equal for tied weights."""
    place = tensor.data_ptr(), tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return *place, tensor.shape, tensor.dtype


def span(tensor: Any) -> range:
    """The addresses from its first element to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + length)


def overlap(left: range, right: range) -> bool:
    return max(left.start, right.start) < min(left.stop, right.stop)


def require_plain(arrays: Arrays, tensor: Any) -> None:
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or tensor.layout is not torch.strided or tensor.is_meta or tensor.is_quantized:
        message = f"'{arrays.source.name}' is not a dense tensor that holds its own data"
        raise CompileError(message, arrays.loc)


def bytes_of(tensor: Any) -> memoryview:
    """Its own memory, if that is dense and in order."""
    plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    flat = plain.as_strided([plain.numel()], [1])
    return memoryview(flat.view(torch.uint8).numpy())


class Weights:
    """Large ones stay in the tensors' own memory."""

    def __init__(self) -> None:
        self._resources: dict[Hashable, Resource] = {}

    def constant(self, arrays: Arrays, tensor: Any) -> Array:
        require_plain(arrays, tensor)
        element = element_of(arrays, tensor.dtype)
        # One that is transposed or expanded is taken as it lies.
        order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
        distinct = tuple(slice(None if stride else 1) for stride in tensor.stride())
        stored = tensor.detach()[distinct]
        if stored.is_contiguous():
            order.sort()
        stored = stored.permute(order)
        data, type = bytes_of(stored), TensorType(tuple(stored.shape), element)
        value: ir.Attribute
        if len(data) < blobs.LARGE or blobs.is_repeated(data, stored.element_size()):
            value = DenseAttr(data, type)
        else:
            new = Resource(f"weight{len(self._resources)}", data)
            value = DenseResourceAttr(self._resources.setdefault(identity(stored), new), type)
        found = arrays.make("constant", [], type.static_shape, element, value=value)
        return found.broadcast_to(tuple(tensor.shape), order)
