"""The functions of MLIR's runner libraries, which programs declare and do not define."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dialects.func import signature
from ..dialects.insitu import FAILURE
from ..errors import ExecutionError, Location
from ..ir import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    INDEX,
    BaseMemRefType,
    BaseTensorType,
    ComplexType,
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    Operation,
    StringAttr,
    Type,
    VectorType,
)
from ..syntax import parse_type
from . import printing
from .machine import Machine
from .memory import Buffer
from .rules import Unsupported
from .values import dtype_of

# It takes the arguments, and returns the text to print, or a result, or None.
_Function = Callable[..., Any]

_FLOATS = {"F16": F16, "BF16": BF16, "F32": F32, "F64": F64}
_ELEMENTS: dict[str, Type] = {
    **_FLOATS,
    "I8": I8,
    "I16": I16,
    "I32": I32,
    "I64": I64,
    "Ind": IntegerType(64, "u"),
    "C32": ComplexType(F32),
    "C64": ComplexType(F64),
}
_PLACEHOLDER = re.compile(r"\{(index|i1|[su]?i(?:8|16|32|64)|bf16|f16|f32|f64)\}")
_PRINT_MEMREF = re.compile(rf"printMemref(Shape)?(\dd)?({'|'.join(_ELEMENTS)})")


def _print_flops(flops: Any) -> None:
    sys.stderr.write(printing.format_flops(float(flops)))


def _integer_printer(shown_as: Type) -> _Function:
    return lambda value: printing.format_scalar(value, shown_as)


_FUNCTIONS: dict[tuple[str, FunctionType], _Function] = {
    ("rtclock", FunctionType([], [F64])): lambda: np.float64(time.time()),
    ("nanoTime", FunctionType([], [I64])): lambda: np.int64(time.time_ns()),
    ("printFlops", FunctionType([F64], [])): _print_flops,
    **{(name, FunctionType([], [])): text.format for name, text in printing.PUNCTUATION.items()},
    **{(f"print{n}", FunctionType([t], [])): printing.format_float for n, t in _FLOATS.items()},
    **{
        (name, FunctionType([type], [])): _integer_printer(shown_as)
        for name, shown_as in (("printI64", I64), ("printU64", INDEX))
        for type in (I64, INDEX)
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
        return _failure(message.value, type) if isinstance(message, StringAttr) else None
    match = _PRINT_MEMREF.fullmatch(name)
    if match is None:
        return _FUNCTIONS.get((name, type))
    if type.results or len(type.inputs) != 1:
        return None
    (source,), shown_as = type.inputs, _ELEMENTS[match[3]]
    if not isinstance(source, BaseMemRefType | BaseTensorType):
        return None
    if not _prints_as(source.element, shown_as):
        return None
    return _memref_printer(source.element, shown_as, match[1] is not None, match[2] is not None)


def _failure(message: str, type: FunctionType) -> _Function | None:
    count = len(_PLACEHOLDER.findall(message))
    if not count or type is not FunctionType([VectorType([count], I64)], []):
        return None

    def explain(lanes: Any) -> str:
        words = iter(np.asarray(lanes))

        def spell(match: re.Match[str]) -> str:
            dtype = dtype_of(parse_type(match[1]))
            return str(next(words).astype(f"u{dtype.itemsize}").view(dtype))

        return _PLACEHOLDER.sub(spell, message)

    return explain


def _prints_as(element: Type, shown_as: Type) -> bool:
    if isinstance(element, IntegerType | IndexType) and isinstance(shown_as, IntegerType):
        return 0 < element.width <= 64 and dtype_of(element).itemsize * 8 == shown_as.width
    return element is shown_as


def _memref_printer(element: Type, shown_as: Type, shape_only: bool, ranked: bool) -> _Function:
    def show(value: Any) -> str:
        if not isinstance(value, Buffer):  # A tensor prints as the buffer that it would get.
            value = Machine().memory.holding(
                value, MemRefType(value.shape, element), "tensor", None
            )
        place = value.address, value.offset
        if shape_only:
            return printing.format_memref_header(*place, value.shape, value.strides) + "\n"
        elements = value.read().view(dtype_of(shown_as))
        return printing.format_memref(elements, *place, value.strides, ranked)

    return show
