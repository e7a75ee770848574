"""The functions of MLIR's runner libraries, which programs declare and do not define."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dialects.func import signature
from ..ir import (
    BF16,
    F16,
    F32,
    F64,
    I64,
    INDEX,
    BaseTensorType,
    MemRefType,
    Operation,
    ShapedType,
    Type,
)
from . import printing
from .buffers import Buffer
from .machine import Machine
from .rules import Unsupported

_PRINT_MEMREF = re.compile(r"printMemref(Shape)?(\dd)?(I8|I16|I32|I64|Ind|B?F16|[FC]32|[FC]64)")
_SCALARS = {"printF16": F16, "printBF16": BF16, "printF32": F32, "printF64": F64}


def call_external(function: Operation, args: Sequence[Any], machine: Machine) -> list[Any]:
    name = function.props["sym_name"].removeprefix("_mlir_ciface_")
    inputs, results = signature(function).inputs, signature(function).results
    if name == "rtclock" and (inputs, results) == ((), (F64,)):
        return [np.float64(time.time())]
    if name == "nanoTime" and (inputs, results) == ((), (I64,)):
        return [np.int64(time.time_ns())]
    if name == "printFlops" and (inputs, results) == ((F64,), ()):
        sys.stderr.write(printing.format_flops(float(args[0])))
        return []
    text = None if results else _printed(name, inputs, args)
    if text is None:
        raise Unsupported(
            f"calls @{name}, which has no body, and is no function of the runner "
            f"with the type '{signature(function)}'"
        )
    machine.write(text)
    return []


def _printed(name: str, types: tuple[Type, ...], args: Sequence[Any]) -> str | None:
    if len(types) != 1:
        return None if types else printing.PUNCTUATION.get(name)
    (type,), (value,) = types, args
    if _SCALARS.get(name) is type:
        return printing.format_float(value)
    if name in ("printI64", "printU64") and type in (I64, INDEX):
        return printing.format_scalar(value, I64 if name == "printI64" else INDEX)
    match = _PRINT_MEMREF.fullmatch(name)
    if match is None or isinstance(type.element, ShapedType):
        return None
    if isinstance(type, BaseTensorType):  # As it will be once it is bufferized.
        value = Machine().memory.holding(
            value, MemRefType(value.shape, type.element), "tensor", None
        )
    if not isinstance(value, Buffer):
        return None
    address, ranked = value.address, match[2] is not None
    if match[1]:
        return (
            printing.format_memref_header(address, value.offset, value.shape, value.strides) + "\n"
        )
    elements = (
        value.read().view(np.uint64)
        if type.element is INDEX and match[3] == "Ind"
        else value.read()
    )
    return printing.format_memref(elements, address, value.offset, value.strides, ranked)
