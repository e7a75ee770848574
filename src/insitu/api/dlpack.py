"""Other libraries' arrays as NumPy arrays, which are writable only if a write reaches the original.

`np.from_dlpack` will not do: it lacks bfloat16 and the 8-bit floats, does not tell a copy from a
view, and what it lets one write depends on NumPy's version.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import struct
import sys
from typing import Any

import numpy as np

from ..errors import InputError
from ..runtime.memory import Array, address_of

# From `dlpack.h`. A DLTensor is data, device (2), ndim, dtype (3), shape, strides and byte_offset.
_TENSOR = struct.Struct("PiiiBBHPPQ")
_BEFORE = struct.Struct("IIPPQ")  # Of a versioned one: version (2), manager_ctx, deleter and flags.
_AFTER = struct.Struct("PP")  # Of one without a version: manager_ctx and deleter.
_VERSION = (1, 1)
_READ_ONLY, _IS_COPIED = 1, 2
_CPU = 1
_MAIN_MEMORY = (_CPU, 3, 11)  # Also that which CUDA and ROCm have pinned.
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
# By code and bits. PyTorch has the same names.
_NARROW = {(4, 16): "bfloat16"} | {(n, 8): f"float8_{name}" for n, name in enumerate(_FLOAT8, 7)}
_DTYPES = {
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    **{(5, bits): f"complex{bits}" for bits in (64, 128)},
    (6, 8): "bool",
    **_NARROW,
}
_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclasses.dataclass
class _Lent:
    """The base of an array that `as_array` gives. It keeps the memory's owner alive."""

    owner: object
    why_read_only: str
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # In bytes. None if it is dense.

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, bool(self.why_read_only)),
            "typestr": f"|V{self.dtype.itemsize}",  # It has no names for the dtypes of ml_dtypes.
            "shape": self.shape,
            "strides": self.strides,
        }


def as_array(value: Any, name: str) -> Array:
    """`value` has `__dlpack__`. It is copied only if its values do not lie in main memory."""
    if _is_a(value, "torch", "Tensor"):
        try:
            return _of_tensor(value)
        except _REFUSALS as error:
            raise InputError(f"{name} cannot be read: {error}") from None
    why = "a JAX array never changes" if _is_a(value, "jax", "Array") else ""
    try:
        return _imported(value, why)
    except _REFUSALS as error:
        if hasattr(value, "__array__"):  # Such as an array on several devices, or of 4-bit numbers.
            with contextlib.suppress(*_REFUSALS):
                return _read_only(np.asarray(value), why or "it cannot be shared through DLPack")
        raise InputError(f"{name} cannot be read through DLPack: {error}") from None


def claim_for_writing(array: Array, name: str) -> None:
    """Refuses a read-only array. Autograd is told of the change, as it may have saved the array."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    if array.flags.writeable:
        if _is_a(base, "torch", "Tensor"):
            sys.modules["torch"].autograd.graph.increment_version(base)
        return
    why = f": {base.why_read_only}" if isinstance(base, _Lent) and base.why_read_only else ""
    raise InputError(f"{name} is read-only, but the program may write to it{why}")


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _of_tensor(tensor: Any) -> Array:
    """PyTorch's DLPack drops a lazy negation, and gives addresses for tensors without memory."""
    why = ""
    if not tensor.is_cpu:
        why = "it is not on the CPU"
    elif tensor.is_neg() or tensor.is_conj():
        why = "it is a negated or conjugated view"
    elif tensor.requires_grad:
        why = "it requires grad, and autograd would not see the change"
    if why:
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if (dtype := _narrow_float(tensor.dtype)) is None:
        array: Array = tensor.numpy()
    else:
        integers = getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}")
        array = tensor.view(integers).numpy().view(dtype)
    return _read_only(array, why) if why else array


@functools.cache
def _narrow_float(torch_dtype: object) -> np.dtype[Any] | None:
    """The same dtype of ml_dtypes, if it is one that NumPy lacks."""
    name = str(torch_dtype).removeprefix("torch.")
    return _named(name) if name in _NARROW.values() else None


def _named(name: str) -> np.dtype[Any]:
    if name not in _NARROW.values():
        return np.dtype(name)
    import ml_dtypes  # It is slow to load.

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def _read_only(array: Array, why: str) -> Array:
    lent = _Lent(array, why, address_of(array), array.dtype, array.shape, array.strides)
    return np.asarray(lent).view(array.dtype)


def _imported(value: Any, why: str) -> Array:
    """The capsule is never marked as used, so it releases the tensor when it is dropped."""
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _MAIN_MEMORY:
        why = "it is not on the CPU"
        try:
            capsule = value.__dlpack__(max_version=_VERSION, dl_device=(_CPU, 0))
        except _REFUSALS as error:
            raise BufferError(f"{why}, and was not copied there ({error})") from None
    else:
        try:
            capsule = value.__dlpack__(max_version=_VERSION)
        except TypeError:  # It predates versions.
            capsule = value.__dlpack__()
    kind = _capsule_name(capsule)
    address = _capsule_pointer(capsule, kind)
    if kind == b"dltensor_versioned":
        major, _, _, _, flags = _read(_BEFORE, address)
        if major != _VERSION[0]:
            raise BufferError(f"it is of DLPack {major}")
        address += _BEFORE.size
        if flags & (_READ_ONLY | _IS_COPIED):
            why = why or f"its library gave {'a copy' if flags & _IS_COPIED else 'it as read-only'}"
    elif kind != b"dltensor":
        raise BufferError("its capsule holds no tensor")
    elif not why and _deleter(capsule) != _numpy_deleter():
        # Immutable arrays come in this form too. NumPy gives only writable ones in it.
        why = "its library's DLPack is older than 1.0, and cannot say that it is writable"
    return _of_dl_tensor(address, capsule, why)


def _of_dl_tensor(address: int, owner: object, why: str) -> Array:
    data, device, _, rank, code, bits, lanes, sizes, steps, offset = _read(_TENSOR, address)
    if device not in _MAIN_MEMORY:
        raise BufferError("it is not on the CPU")
    dtype = _dtype(code, bits, lanes)
    shape, strides = _words(sizes, rank), None
    if 0 in shape:
        data = address  # Any will do, but NumPy takes none that is null.
    elif not data:
        raise BufferError("it has no memory")
    elif steps:
        strides = tuple([step * dtype.itemsize for step in _words(steps, rank)])
    return np.asarray(_Lent(owner, why, data + offset, dtype, shape, strides)).view(dtype)


@functools.cache
def _dtype(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    if lanes != 1 or (name := _DTYPES.get((code, bits))) is None:
        raise BufferError(f"its dtype (code {code}, {lanes} x {bits} bits) is not supported")
    return _named(name)


def _read(layout: struct.Struct, address: int) -> tuple[Any, ...]:
    return layout.unpack(ctypes.string_at(address, layout.size))


def _words(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count))


def _deleter(capsule: object) -> int:
    return int(_read(_AFTER, _capsule_pointer(capsule, b"dltensor") + _TENSOR.size)[1])


@functools.cache
def _numpy_deleter() -> int:
    return _deleter(np.empty(1).__dlpack__())
