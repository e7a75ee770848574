"""Generated code as one unit that holds its own data. Only its exports are global symbols."""

from __future__ import annotations

import dataclasses
import hashlib

from ..codegen.constants import definition_of
from ..codegen.output import Data, Generated
from .optimize import emit_as_one

_MARK_BYTES = 32


def object_file(generated: Generated) -> bytes:
    """Weights are slow as text, so LLVM leaves marked room for them, and they are copied in."""
    marks = {
        symbol: _mark(symbol, data)
        for symbol, data in generated.data.items()
        if data.is_constant and data.size > _MARK_BYTES
    }
    definitions = [
        _room(symbol, data, marks[symbol]) if symbol in marks else _shared(symbol, data)
        for symbol, data in generated.data.items()
    ]
    code, end = bytearray(emit_as_one(generated, "\n".join(definitions), assembly=False)), 0
    for symbol, mark in marks.items():
        data, start = generated.data[symbol], code.find(mark, end)
        start = code.find(mark) if start < 0 else start
        end = start + data.size
        assert start >= 0
        code[start:end] = data.content * (data.size // len(data.content))
    return bytes(code)


def assembly_text(generated: Generated) -> str:
    definitions = "\n".join(_shared(symbol, data) for symbol, data in generated.data.items())
    text: str = emit_as_one(generated, definitions, assembly=True)
    return text


def llvm_text(generated: Generated) -> str:
    """Before LLVM optimizes it."""
    defined = {symbol: [definition_of(symbol, data)] for symbol, data in generated.data.items()}
    return dataclasses.replace(generated, entities=generated.entities | defined).text()


def _shared(symbol: str, data: Data) -> str:
    """A definition that the other LLVM modules can see."""
    return definition_of(symbol, data).replace(" private ", " ", 1)


def _mark(symbol: str, data: Data) -> bytes:
    return hashlib.sha256(f"insitu {symbol} {data.size}".encode()).digest()


def _room(symbol: str, data: Data, mark: bytes) -> str:
    """`externally_initialized` keeps LLVM from reading the zeros as values."""
    head, rest = f"[{len(mark)} x i8]", f"[{data.size - len(mark)} x i8]"
    spelled = "\\" + mark.hex("\\")
    return (
        f"@{symbol} = externally_initialized constant <{{{head}, {rest}}}> "
        f'<{{{head} c"{spelled}", {rest} zeroinitializer}}>, align {data.alignment}'
    )
