"""Generated code as one unit that holds its own data. Only its exports are global symbols."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Collection

from ... import limits
from ...errors import CompileError
from ..codegen.constants import declared, definition_of
from ..codegen.output import Data, Generated, as_module
from .optimize import emit_as_one


def object_file(generated: Generated) -> tuple[bytearray, list[str]]:
    """The file, and its undefined symbols: LLVM IR would not show the calls that LLVM adds.

    Weights are slow as text, so LLVM only leaves room for them, and they are copied in.
    """
    copied = {s: data for s, data in generated.data.items() if data.size and _is_in_file(data)}
    definitions = [
        _room(symbol, data) if symbol in copied else definition_of(symbol, data, is_private=False)
        for symbol, data in generated.data.items()
    ]
    code = emit_as_one(generated, definitions, assembly=False)
    content, (starts, needs) = bytearray(code), _read_symbols(code, copied)
    for symbol, data in copied.items():
        memoryview(content)[starts[symbol] : starts[symbol] + data.size] = data.filled()
    return content, needs


def _is_in_file(data: Data) -> bool:
    """Zeros that may be written take no room."""
    return data.is_constant or any(data.content)


def _room(symbol: str, data: Data) -> str:
    """`externally_initialized` keeps LLVM from reading the zeros as values. Zeros that may be
    written would take no room in the file, unless their section is named."""
    section = "" if data.is_constant else ', section ".data"'
    definition = f"externally_initialized {declared(data)} zeroinitializer{section}"
    return f"@{symbol} = {definition}, align {data.alignment}"


def _read_symbols(code: bytes, wanted: Collection[str]) -> tuple[dict[str, int], list[str]]:
    """Where in the file each wanted symbol starts, and the names of the undefined ones."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    try:
        sections = list(ELFFile(io.BytesIO(code)).iter_sections())
    except ELFError:
        message = "objects can be written only in the ELF format; choose a --target"
        raise CompileError(message) from None
    table = next(section for section in sections if isinstance(section, SymbolTableSection))
    starts, undefined = {}, set()
    for symbol in table.iter_symbols():
        if symbol["st_shndx"] == "SHN_UNDEF":
            undefined.add(symbol.name)
        elif symbol.name in wanted:
            starts[symbol.name] = sections[symbol["st_shndx"]]["sh_offset"] + symbol["st_value"]
    return starts, sorted(undefined - {"", "_GLOBAL_OFFSET_TABLE_"})


def assembly_text(generated: Generated) -> str:
    data, target = generated.data.items(), generated.target
    definitions = [definition_of(symbol, each, is_private=False) for symbol, each in data]
    text: str = emit_as_one(generated, definitions, assembly=True)
    return target.architecture.for_assembler(text, target.enabled_features)


def llvm_text(generated: Generated) -> str:
    """Before LLVM optimizes it. Each function names the processor, so `llc` needs no flags."""
    defined = {symbol: [definition_of(symbol, data)] for symbol, data in generated.data.items()}
    parts = dataclasses.replace(generated, entities=generated.entities | defined).parts()
    target = generated.target
    machine = f'"target-cpu"="{target.cpu}" "target-features"="{target.features}"'
    text = as_module(target, parts, machine)
    if abi := target.architecture.abi:
        text += f'\n!llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !"target-abi", !"{abi}"}}\n'
    return text


def refuse_long_repeats(generated: Generated) -> None:
    """A file has to spell out what the JIT would only fill in."""
    for data in generated.data.values():
        if data.size - len(data.content) > limits.REPEATED_BYTES and _is_in_file(data):
            message = f"a constant of equal elements would take {data.size} bytes of the file"
            raise CompileError(f"{message}; the limit is {limits.REPEATED_BYTES}", data.location)
