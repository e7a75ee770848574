"""The functions of MLIR's runner libraries, which programs declare and do not define."""

from __future__ import annotations

import re
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import ir
from ..dialects.func import signature
from ..dialects.insitu import CALLBACK, FAILURE
from ..errors import ExecutionError, Location
from ..ir import Operation, Type
from ..syntax import parse_type
from . import printing
from .machine import Machine
from .memory import Buffer
from .rules import Unsupported
from .values import dtype_of

# It takes the arguments, and returns the text to print, or a result, or None.
_Function = Callable[..., Any]

# By their keys. Each takes a list of arrays, and is here as long as its maker holds it.
CALLBACKS = weakref.WeakValueDictionary[str, Callable[[list[Any]], None]]()

_FLOATS = {name: parse_type(name.lower()) for name in ("F16", "BF16", "F32", "F64")}
_ELEMENTS: dict[str, Type] = {
    **_FLOATS,
    **{f"I{width}": ir.IntegerType(width) for width in (8, 16, 32, 64)},
    "Ind": ir.IntegerType(64, "u"),
    "C32": ir.ComplexType(ir.F32),
    "C64": ir.ComplexType(ir.F64),
}
_PLACEHOLDER = re.compile(r"\{(index|i1|[su]?i(?:8|16|32|64)|bf16|f16|f32|f64)\}")
_PRINT_MEMREF = re.compile(rf"printMemref(Shape)?(\dd)?({'|'.join(_ELEMENTS)})")


def _print_flops(flops: Any) -> None:
    sys.stderr.write(printing.format_flops(float(flops)))


_FUNCTIONS: dict[tuple[str, ir.FunctionType], _Function] = {
    ("rtclock", ir.FunctionType([], [ir.F64])): lambda: np.float64(time.time()),
    ("nanoTime", ir.FunctionType([], [ir.I64])): lambda: np.int64(time.time_ns()),
    ("printString", ir.FunctionType([ir.DialectType("llvm.ptr")], [])): str,
    ("printFlops", ir.FunctionType([ir.F64], [])): _print_flops,
    **{(name, ir.FunctionType([], [])): text.format for name, text in printing.PUNCTUATION.items()},
    **{(f"print{n}", ir.FunctionType([t], [])): printing.format_float for n, t in _FLOATS.items()},
    **{
        (name, ir.FunctionType([type], [])): partial(printing.format_scalar, type=shown_as)
        for name, shown_as in (("printI64", ir.I64), ("printU64", ir.INDEX))
        for type in (ir.I64, ir.INDEX)
    },
}


def is_provided(function: Operation) -> bool:
    """Whether the runner has a function of this name and type."""
    return _find(function) is not None


def call_external(
    function: Operation, args: Sequence[Any], machine: Machine, caller: Location | None = None
) -> list[Any]:
    implementation = _find(function)
    if implementation is None:
        raise Unsupported(
            f"calls @{function.props['sym_name']}, which has no body, and is no function "
            f"of the runner with the type '{signature(function)}'"
        )
    outcome = implementation(*args)
    if FAILURE in function.attrs:
        raise ExecutionError(outcome, caller)
    if isinstance(outcome, str):
        machine.write(outcome)
    return [outcome] if signature(function).results else []


def _find(function: Operation) -> _Function | None:
    name, type = function.props["sym_name"].removeprefix("_mlir_ciface_"), signature(function)
    if (message := function.attrs.get(FAILURE)) is not None:
        return _failure(message.value, type) if isinstance(message, ir.StringAttr) else None
    if isinstance(key := function.attrs.get(CALLBACK), ir.StringAttr):
        are_arrays = all(isinstance(t, ir.TensorType | ir.MemRefType) for t in type.inputs)
        return partial(_call_back, key.value) if are_arrays and not type.results else None
    match = _PRINT_MEMREF.fullmatch(name)
    if match is None:
        return _FUNCTIONS.get((name, type))
    if type.results or len(type.inputs) != 1:
        return None
    (source,), shown_as = type.inputs, _ELEMENTS[match[3]]
    is_stored = isinstance(source, ir.BaseMemRefType | ir.BaseTensorType)
    if not is_stored or not _prints_as(source.element, shown_as):
        return None
    return _memref_printer(source.element, shown_as, match[1] is not None, match[2] is not None)


def _call_back(key: str, *values: Any) -> None:
    if (callback := CALLBACKS.get(key)) is None:
        raise ExecutionError(
            "this program prints through the function that insitu.jit made of it, "
            "which is gone or in another process; call that function instead"
        )
    callback([np.array(x.read() if isinstance(x, Buffer) else x) for x in values])


def _failure(message: str, type: ir.FunctionType) -> _Function | None:
    count = len(_PLACEHOLDER.findall(message))
    if not count or type is not ir.FunctionType([ir.VectorType([count], ir.I64)], []):
        return None

    def explain(lanes: Any) -> str:
        words = iter(np.asarray(lanes))

        def spell(match: re.Match[str]) -> str:
            dtype = dtype_of(parse_type(match[1]))
            return str(next(words).astype(f"u{dtype.itemsize}").view(dtype))

        return _PLACEHOLDER.sub(spell, message)

    return explain


def _prints_as(element: Type, shown_as: Type) -> bool:
    if isinstance(element, ir.IntegerType | ir.IndexType) and isinstance(shown_as, ir.IntegerType):
        return 0 < element.width <= 64 and dtype_of(element).itemsize * 8 == shown_as.width
    is_complex = isinstance(shown_as, ir.ComplexType)  # Compiled code has only its bits.
    return element is shown_as or (is_complex and element is ir.IntegerType(ir.bit_width(shown_as)))


def _memref_printer(element: Type, shown_as: Type, shape_only: bool, ranked: bool) -> _Function:
    def show(value: Any) -> str:
        if not isinstance(value, Buffer):  # A tensor prints as the buffer that it would get.
            type = ir.MemRefType(value.shape, element)
            value = Machine().memory.holding(value, type, "tensor", None)
        place = value.address, value.offset
        if shape_only:
            return printing.format_memref_header(*place, value.shape, value.strides) + "\n"
        elements = value.read().view(dtype_of(shown_as))
        return printing.format_memref(elements, *place, value.strides, ranked)

    return show
