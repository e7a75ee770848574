"""What a call of `printf`, `puts` or `printString` prints, where its strings are constants."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..dialects import llvm
from ..ir import F64, IndexType, IntegerType, Operation, Value
from ..ir.symbols import lookup

# Flags, width, precision, length and kind. A `%` that starts none of these is refused.
CONVERSION = re.compile(r"%([-+ 0]*)(\d{0,3})(\.\d{0,3})?(hh?|ll?|[zjt])?([diuxXocsfFeEgG%])")
_PIECE = re.compile(f"{CONVERSION.pattern}|[^%]+|%")


class Conversion(NamedTuple):
    format: str
    value: Value


def string_at(pointer: Value, user: Operation) -> str:
    """Up to the first NUL, or else to the end of the global."""
    offset = 0
    while op := pointer.defined_by("llvm.getelementptr"):
        for index, size in llvm.steps(op):
            if (count := llvm.integer_of(index)) is None:
                raise op.error("needs constant indices, unless it is converted to LLVM")
            offset += count * size
        pointer = op.operands[0]
    address = pointer.defined_by("llvm.mlir.addressof")
    definition = address and lookup(address, address.props["global_name"])
    if not definition or definition.name != llvm.GLOBAL:
        raise user.error(f"needs the address of an {llvm.GLOBAL}, taken in the same function")
    if not 0 <= offset <= len(content := llvm.content(definition)):
        raise user.error(f"points outside @{definition.props['sym_name']}")
    return content[offset:].partition(b"\0")[0].decode(errors="surrogateescape")


def printed_by(call: Operation) -> list[str | Conversion]:
    name, count = call.props["callee"], len(call.operands)
    if not (count and name == "printf") and not (count == 1 and name in ("puts", "printString")):
        raise call.error(f"calls @{name}, but only printf, puts and printString can be run")
    if any(result.uses for result in call.results):
        raise call.error(f"uses the result of @{name}, which is not supported")
    text, arguments = string_at(call.operands[0], call), iter(call.operands[1:])
    if name != "printf":
        return [text + "\n" * (name == "puts")]
    pieces: list[str | Conversion] = []
    for match in _PIECE.finditer(text):
        if match[0] == "%":
            raise call.error(f"has a format that is not supported: {text[match.start() :][:8]!r}")
        if (kind := match[5]) in (None, "%"):
            pieces.append(kind or match[0])
        elif (value := next(arguments, None)) is None or not _fits(value, kind):
            raise call.error(f"has no argument of the right type for {match[0]!r}")
        elif kind == "s":
            pieces.append(f"%{match[1]}{match[2]}{match[3] or ''}s" % string_at(value, call))
        else:
            pieces.append(Conversion(match[0], value))
    return pieces


def _fits(value: Value, kind: str) -> bool:
    if kind in "sfFeEgG":
        return value.type is (llvm.POINTER if kind == "s" else F64)
    return isinstance(value.type, IntegerType | IndexType) and value.type.width <= 64
