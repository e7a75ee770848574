"""Reading and editing the Mach-O objects that LLVM writes, after <mach-o/loader.h>."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...ir.blobs import Bytes
from ..codegen.output import Data
from .sections import SectionSizes

_HEADER = struct.Struct("<16xI12x")  # The number of load commands.
_COMMAND = struct.Struct("<II")  # Its kind and its size.
_SEGMENT, _SYMBOL_TABLE = 0x19, 0x2
_SEGMENT_BYTES = 72  # Its sections follow.
_SECTION = struct.Struct("<16x16sQQI12xI12x")
_HAS_INSTRUCTIONS = 0x400
_TABLE = struct.Struct("<8xIII4x")  # Where the symbols are, how many, and where their names are.
_SYMBOL = struct.Struct("<IxB2xQ")  # Its name, its section from 1 or else 0, and its address.


class _Section(NamedTuple):
    segment: bytes
    address: int
    size: int
    offset: int
    flags: int


def with_data(
    code: bytes, copied: Mapping[str, Data]
) -> tuple[list[Bytes], list[str], SectionSizes]:
    """As for ELF, but LLVM has left room for all symbols: sections here cannot grow one by one."""
    commands = dict(_commands(code))
    headers = commands[_SEGMENT][_SEGMENT_BYTES:]
    sections = [_Section(*fields) for fields in _SECTION.iter_unpack(headers)]
    undefined, places = [], {}
    for name, number, address in _symbols(code, *_TABLE.unpack(commands[_SYMBOL_TABLE])):
        if number:
            places[name] = sections[number - 1].offset + address - sections[number - 1].address
        else:
            undefined.append(name)
    pieces: list[Bytes] = []
    whole, end = memoryview(code), 0
    for name in sorted(copied, key=places.__getitem__):
        pieces += [whole[end : places[name]], copied[name].filled()]
        end = places[name] + copied[name].size
    sizes = SectionSizes(
        code=sum(each.size for each in sections if each.flags & _HAS_INSTRUCTIONS),
        constants=sum(
            each.size
            for each in sections
            if each.segment.startswith(b"__TEXT") and not each.flags & _HAS_INSTRUCTIONS
        ),
        variables=sum(each.size for each in sections if each.segment.startswith(b"__DATA")),
    )
    return [*pieces, whole[end:]], sorted(undefined), sizes


def _commands(code: bytes) -> Iterator[tuple[int, bytes]]:
    start = _HEADER.size
    for _ in range(*_HEADER.unpack_from(code)):
        kind, size = _COMMAND.unpack_from(code, start)
        yield kind, code[start : start + size]
        start += size


def _symbols(code: bytes, start: int, count: int, names: int) -> Iterator[tuple[str, int, int]]:
    """By their names in C. The others are the assembler's labels."""
    for name, section, address in _SYMBOL.iter_unpack(code[start : start + count * _SYMBOL.size]):
        spelled = code[names + name : code.index(0, names + name)].decode()
        if spelled.startswith("_"):
            yield spelled[1:], section, address
