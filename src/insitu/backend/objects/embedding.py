"""Generated code as one unit that holds its own data. Only its exports are global symbols."""

from __future__ import annotations

import dataclasses
import hashlib
import re

from ... import limits
from ...errors import CompileError
from ...targets import Target
from ..codegen.constants import definition_of
from ..codegen.output import FUNCTION_HEAD, Data, Generated
from .optimize import emit_as_one

_MARK_BYTES = 32
# Assemblers disagree on the names of these, so they are named only where they may be needed.
_WIDE_TILE_FEATURES = ("sme-f64f64", "sme-i16i64")
_WIDE_TILE = re.compile(r"\bza\d?\.d\b")
# GNU as 2.40 knows this register only by its number in DWARF.
_SAVED_LENGTH = re.compile(r"^(\t\.cfi_\w+ )vg\b", re.MULTILINE)
_RISCV_ARCHITECTURE = re.compile(r"^\t\.attribute\t5, .*", re.MULTILINE)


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
        code[start:end] = bytes(data.content) * (data.size // len(data.content))
    return bytes(code)


def assembly_text(generated: Generated) -> str:
    definitions = "\n".join(_shared(symbol, data) for symbol, data in generated.data.items())
    text: str = emit_as_one(generated, definitions, assembly=True)
    return _with_architecture(text, generated.target)


def _with_architecture(assembly: str, target: Target) -> str:
    """So that an assembler needs no flags. For Arm, LLVM names no features; for RISC-V it names
    every implied one, and an older assembler refuses those that it does not know."""
    features = target.enabled_features
    if target.arch == "aarch64":
        if not _WIDE_TILE.search(assembly):
            features = [feature for feature in features if feature not in _WIDE_TILE_FEATURES]
        names = (target.architecture.assembler_names.get(feature, feature) for feature in features)
        assembly = _SAVED_LENGTH.sub(r"\g<1>46", assembly)
        return f"\t.arch\t{'+'.join(['armv8-a', *names])}\n{assembly}"
    if target.arch == "riscv64":
        letters = "".join(feature for feature in features if len(feature) == 1)
        name = "_".join([f"rv64i{letters}", "zicsr", *(f for f in features if len(f) > 1)])
        return _RISCV_ARCHITECTURE.sub(f'\t.attribute\t5, "{name}"', assembly, count=1)
    return assembly


def llvm_text(generated: Generated) -> str:
    """Before LLVM optimizes it. Each function names the processor, so `llc` needs no flags."""
    defined = {symbol: [definition_of(symbol, data)] for symbol, data in generated.data.items()}
    text = dataclasses.replace(generated, entities=generated.entities | defined).text()
    target = generated.target
    machine = f'"target-cpu"="{target.cpu}" "target-features"="{target.features}"'
    text = FUNCTION_HEAD.sub(r"\g<0> #0", text) + f"\nattributes #0 = {{ {machine} }}\n"
    if abi := target.architecture.abi:
        text += f'\n!llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !"target-abi", !"{abi}"}}\n'
    return text


def refuse_long_repeats(generated: Generated) -> None:
    """A file has to spell out what the JIT would only fill in."""
    for data in generated.data.values():
        is_long = data.size - len(data.content) > limits.REPEATED_BYTES
        if is_long and (data.is_constant or any(data.content)):
            message = f"a constant of equal elements would take {data.size} bytes of the file"
            raise CompileError(f"{message}; the limit is {limits.REPEATED_BYTES}", data.location)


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
