"""The arrays that a JAX function closes over. Large ones are neither copied nor printed.

JAX sees a custom call in place of each, which becomes a `dense_resource` whose bytes stay outside.
"""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

import numpy as np

from ...ir import blobs

jax = import_module("jax")
mlir = import_module("jax.interpreters.mlir")
ir = import_module("jax.extend.mlir.ir")
stablehlo = import_module("jax.extend.mlir.dialects.stablehlo")

STAND_IN = "insitu_weight"
_HEX = re.compile(r'dense<"0x([^"]*)"')


class _Held:
    """A primitive's parameters have to be hashable. It has an array, or else a weight's number."""

    def __init__(self, aval: Any, array: Any, number: int | None = None) -> None:
        self.aval, self.array, self.number = aval, array, number


def _lower(_: Any, held: _Held) -> list[Any]:
    if held.number is None:
        return [mlir.ir_constant(held.array)]
    type = ir.RankedTensorType.get(held.aval.shape, mlir.dtype_to_ir_type(held.aval.dtype))
    number = ir.StringAttr.get(str(held.number))
    return [stablehlo.CustomCallOp([type], [], STAND_IN, backend_config=number).result]


# JAX may pass a large array that a function closes over as a hidden argument, which could be
# neither packed nor folded. The result of this primitive is always a constant.
_constant = import_module("jax.extend.core").Primitive("insitu_constant")
_constant.def_abstract_eval(lambda held: held.aval)
mlir.register_lowering(_constant, _lower)


def _has_whole_bytes(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.name.startswith(("bfloat16", "float8"))


class Weights:
    def __init__(self) -> None:
        self._data: list[memoryview] = []

    def embedded(self, value: Any, aval: Any) -> Any:
        """What stands for a closed-over value while a function is traced."""
        if not (isinstance(getattr(aval, "dtype", None), np.dtype) and aval.shape):
            return value
        array = np.asarray(value, aval.dtype)
        if array.nbytes < blobs.LARGE or 0 in array.strides or not _has_whole_bytes(array.dtype):
            return _constant.bind(held=_Held(aval, array))
        # A transposed array is taken as it lies.
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        stored = np.ascontiguousarray(array.transpose(order))
        data = stored.reshape(-1).view(np.uint8).data
        if blobs.is_repeated(data, array.itemsize):
            return _constant.bind(held=_Held(aval, np.broadcast_to(array.flat[0], array.shape)))
        self._data.append(data)
        weight = _constant.bind(held=_Held(aval.update(shape=stored.shape), None, len(self._data)))
        return jax.lax.transpose(weight, np.argsort(order).tolist())

    def take_from(self, root: Any) -> dict[str, blobs.Bytes]:
        """Make a resource of each large constant of a module. Gives their bytes by name."""
        found, taken = [], dict[str, blobs.Bytes]()

        def visit(op: Any) -> Any:
            if (data := self._bytes_of(op)) is not None:
                found.append((op, data))
            return ir.WalkResult.ADVANCE

        root.walk(visit)
        for op, data in found:
            value = ir.Attribute.parse(f"dense_resource<weight{len(taken)}> : {op.result.type}")
            # MLIR changes a name that is in use.
            taken[str(value).partition("<")[2].partition(">")[0]] = data
            constant = stablehlo.ConstantOp(value, loc=op.location, ip=ir.InsertionPoint(op))
            op.result.replace_all_uses_with(constant.result)
            op.erase()
        return taken

    def _bytes_of(self, op: Any) -> memoryview | None:
        if op.name == "stablehlo.custom_call":
            is_ours = op.attributes["call_target_name"].value == STAND_IN
            return self._data[int(op.attributes["backend_config"].value) - 1] if is_ours else None
        # The bindings cannot hand out an attribute of complex numbers, so that stays text.
        is_constant = op.name == "stablehlo.constant"
        if not is_constant or isinstance(op.result.type.element_type, ir.ComplexType):
            return None
        value = op.attributes["value"]  # Of an export, or of an inner `jit`.
        if not isinstance(value, ir.DenseElementsAttr) or value.is_splat:
            return None
        try:
            data = memoryview(value).cast("B")
        except (BufferError, TypeError, ValueError):  # No type of Python's, so only text has them.
            element = value.type.element_type
            is_whole = isinstance(element, ir.FloatType) and element.width % 8 == 0
            digits = _HEX.match(str(value)) if is_whole else None
            data = memoryview(bytes.fromhex(digits[1]) if digits else b"")
        return data if len(data) >= blobs.LARGE else None
