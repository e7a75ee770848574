"""The llvm dialect. The value of a pointer is the string that it points to."""

from __future__ import annotations

from typing import Any

from ..analysis.strings import printed_by, string_at
from ..dialects.llvm import as_arith
from ..ir import Operation
from .machine import Frame
from .printing import format_as_c
from .rules import computes, rule
from .values import from_attribute, poison

rule("llvm.mlir.addressof", "llvm.getelementptr")(lambda op, frame: [string_at(op.result, op)])


@computes("llvm.mlir.constant")
def _constant(op: Operation) -> Any:
    return from_attribute(as_arith(op), 1)[()]


@rule("llvm.call")
def _call(op: Operation, frame: Frame) -> list[Any]:
    for piece in printed_by(op):
        text = piece if isinstance(piece, str) else format_as_c(piece.format, frame[piece.value])
        frame.machine.write(text)
    return [poison((), result.type) for result in op.results]
