"""Reading and editing the ELF files that LLVM writes."""

from __future__ import annotations

import io
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...ir.blobs import Bytes
from ..codegen.output import Data


class SectionSizes(NamedTuple):
    """The bytes that an object takes in memory."""

    code: int
    constants: int
    variables: int


def with_data(
    code: bytes,
    copied: Mapping[str, Data],
    appended: Mapping[str, Data],
    dropped: Collection[str] = (),
) -> tuple[list[Bytes], list[str], SectionSizes]:
    """The file in pieces, the names of its undefined symbols, and its sizes.

    LLVM has left room for the `copied` symbols. Each `appended` one is a byte in a section of its
    own, which is moved to the end of the file and given its true size.
    The sections that `dropped` names are empty, and are left out.
    """
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    file = ELFFile(io.BytesIO(code))
    sections = list(file.iter_sections())
    table = next(section for section in sections if isinstance(section, SymbolTableSection))
    head, undefined = memoryview(bytearray(code)), set()
    pieces: list[Bytes] = [head]
    end = len(code)

    def put(start: int, content: Bytes) -> None:
        head[start : start + len(content)] = content

    for number, symbol in enumerate(table.iter_symbols()):
        index = symbol["st_shndx"]
        if index == "SHN_UNDEF":
            undefined.add(symbol.name)
        elif data := copied.get(symbol.name):
            put(sections[index]["sh_offset"] + symbol["st_value"], data.filled())
        elif data := appended.get(symbol.name):
            pieces += [bytes(padding := -end % data.alignment), data.filled()]
            header, entry = sections[index].header, symbol.entry
            header["sh_offset"] = end + padding
            header["sh_size"] = entry["st_size"] = data.size
            end += padding + data.size
            put(file["e_shoff"] + index * file["e_shentsize"], file.structs.Elf_Shdr.build(header))
            put(
                table["sh_offset"] + number * table["sh_entsize"], file.structs.Elf_Sym.build(entry)
            )
    for index in (i for i, section in enumerate(sections) if section.name in dropped):
        put(file["e_shoff"] + index * file["e_shentsize"], bytes(file["e_shentsize"]))
    sizes = dict.fromkeys(SectionSizes._fields, 0)
    for section in (each for each in sections if each["sh_flags"] & SH_FLAGS.SHF_ALLOC):
        kind = "constants" if "rodata" in section.name else "code"
        sizes["variables" if section["sh_flags"] & SH_FLAGS.SHF_WRITE else kind] += section[
            "sh_size"
        ]
    return pieces, sorted(undefined - {"", "_GLOBAL_OFFSET_TABLE_"}), SectionSizes(**sizes)
