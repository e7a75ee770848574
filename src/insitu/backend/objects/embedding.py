"""Generated code as one unit that holds its own data. Only its exports are global symbols."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from ... import limits
from ...errors import CompileError
from ...ir.blobs import LARGE, Bytes
from ..codegen.constants import declared, definition_of
from ..codegen.output import Data, Generated, as_module
from . import macho
from .optimize import emit_as_one
from .sections import SectionSizes, with_data
from .stack_use import deepest_stack

_MOST_SECTIONS = 1 << 14  # An ELF symbol names its section in 16 bits.


class ObjectFile(NamedTuple):
    pieces: list[Bytes]
    needs: list[str]  # Its undefined symbols. LLVM IR would not show the calls that LLVM adds.
    sizes: SectionSizes
    stack_bytes: int | None  # Only for firmware: as `deepest_stack` gives it.


def object_file(generated: Generated, cores: int = 1) -> ObjectFile:
    """LLVM sees none of the data, and of a weight not even its size."""
    stored = {s: data for s, data in generated.data.items() if data.size and _is_in_file(data)}
    is_macho = generated.target.is_darwin
    largest = [] if is_macho else sorted(stored, key=lambda s: -stored[s].size)[:_MOST_SECTIONS]
    appended = {symbol: stored.pop(symbol) for symbol in largest if stored[symbol].size >= LARGE}
    is_far = _is_far(generated)

    def definition(symbol: str, data: Data) -> str:
        far = is_far and data.size >= LARGE
        section = f".{'l' * far}{'rodata' if data.is_constant else 'data'}"
        section = "__DATA,__data" if is_macho else section
        if symbol in appended:
            text = _room(symbol, data._replace(size=1), f"{section}.{symbol}")
        elif symbol in stored:
            text = _room(symbol, data, "" if data.is_constant else section)
        else:
            text = definition_of(symbol, data, is_private=False)
        return text + ', code_model "large"' * far

    definitions = [definition(*item) for item in generated.data.items()]
    code, frames = emit_as_one(generated, definitions, assembly=False, cores=cores)
    if is_macho:
        return ObjectFile(*macho.with_data(code, stored), None)
    # If one object has this note, GNU ld warns of all that lack it, as a bare-metal toolchain's do.
    dropped = [".note.GNU-stack"] * generated.target.is_bare_metal
    pieces, needs, sizes = with_data(code, stored, appended, dropped)
    return ObjectFile(pieces, needs, sizes, deepest_stack(frames, needs) if frames else None)


def _is_far(generated: Generated, is_text: bool = False) -> bool:
    """Whether the data is more than code reaches in the usual way."""
    total, target = sum(data.size for data in generated.data.values()), generated.target
    if total <= limits.NEAR_DATA_BYTES:
        return False
    if is_text or not target.architecture.has_far_data:
        holder = "text" if is_text else f"an object for '{target.name}'"
        raise CompileError(
            f"the program has {total} bytes of data, and {holder} can hold "
            f"{limits.NEAR_DATA_BYTES}; keep the weights in a file of their own with --weights"
        )
    return True


def _is_in_file(data: Data) -> bool:
    """Zeros that may be written take no room."""
    return data.is_constant or any(data.content)


def _room(symbol: str, data: Data, section: str) -> str:
    """`externally_initialized` keeps LLVM from reading the zeros as values. Zeros that may be
    written would take no room in the file, unless their section is named."""
    placement = f', section "{section}"' * bool(section)
    definition = f"externally_initialized {declared(data)} zeroinitializer{placement}"
    return f"@{symbol} = {definition}, align {data.alignment}"


def assembly_text(generated: Generated, cores: int = 1) -> str:
    _is_far(generated, is_text=True)
    data, target = generated.data.items(), generated.target
    definitions = [definition_of(symbol, each, is_private=False) for symbol, each in data]
    text, _ = emit_as_one(generated, definitions, assembly=True, cores=cores)
    return target.architecture.for_assembler(text, target.enabled_features)


def llvm_text(generated: Generated) -> str:
    """Before LLVM optimizes it. Each function names the processor, so `llc` needs no flags."""
    _is_far(generated, is_text=True)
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
    apart = [data for _, data in (generated.apart or {}).values()]
    for data in (*generated.data.values(), *apart):
        if data.size - len(data.content) > limits.REPEATED_BYTES and _is_in_file(data):
            message = f"a constant of equal elements would take {data.size} bytes of the file"
            raise CompileError(f"{message}; the limit is {limits.REPEATED_BYTES}", data.location)
