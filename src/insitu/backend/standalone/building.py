"""From a lowered program to the contents of its files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ... import progress
from ...errors import InputError
from ...outputs import Content, is_stream
from ...syntax import print_module
from .. import codegen
from ..codegen.c_entry import with_c_entries
from ..codegen.c_interface import interface_of
from ..codegen.weights_file import weights_file
from ..lowered import Lowered
from ..objects import embedding
from .footprint import Footprint, footprint_of
from .header import header, linked_names
from .linking import shared_library
from .names import entry_symbols

_KINDS = {
    ".o": "obj",
    ".so": "shared",
    ".dylib": "shared",
    ".s": "asm",
    ".ll": "llvm",
    ".mlir": "mlir",
}


def kind_of(output: str) -> str:
    return _KINDS.get(Path(output).suffix.lower(), "obj")


def build(
    lowered: Lowered,
    output: str,
    name: str,
    emit: str,
    weights: str | None = None,
    observer: Callable[[Footprint], None] | None = None,
    cores: int = 1,
) -> dict[str, Content]:
    """What to write to each path. `weights` is that of a file for the constants.

    `observer` is shown what an object for a microcontroller takes of its memories.
    """
    if emit not in _KINDS.values():
        kinds = ", ".join(dict.fromkeys(_KINDS.values()))
        raise InputError(f"cannot emit {emit!r}; choose from {kinds}")
    if emit == "shared" and lowered.target.is_bare_metal:
        raise InputError(f"'{lowered.target.name}' has no shared libraries; write an object")
    if weights is not None:
        _check_place_of_weights(weights, output, emit)
    if emit == "mlir":
        return {output: print_module(lowered.module).encode(errors="surrogateescape")}
    header_path = _header_path(output, emit)
    symbols = entry_symbols(name, [entry.function.props["sym_name"] for entry in lowered.entries])
    if lowered.state.size and f"{name}_reset" in symbols:
        raise InputError(f"'{name}_reset' resets the state, so no entry can be named 'reset'")
    if weights is not None and f"{name}_check_weights" in symbols:
        raise InputError(f"'{name}_check_weights' checks the file, so no entry can have that name")
    interfaces = list(map(interface_of, lowered.entries, symbols))
    generated = codegen.generate(lowered, weights_apart=weights is not None)
    embedding.refuse_long_repeats(generated)
    apart = None if weights is None else weights_file(generated)
    files: dict[str, Content] = {weights: apart.pieces} if weights and apart else {}
    aliases = linked_names(name, interfaces, generated, apart)
    generated = with_c_entries(generated, name, interfaces, apart, aliases)
    if clashes := generated.exports & generated.externs.keys():
        raise InputError(f"the program calls '{min(clashes)}', so it cannot have that name itself")
    if emit == "llvm":
        return files | {output: embedding.llvm_text(generated).encode()}
    progress.stage("Compiling with LLVM")
    if emit == "asm":
        return files | {output: embedding.assembly_text(generated, cores).encode()}
    code, needs, *_ = made = embedding.object_file(generated, cores)
    footprint = footprint_of(generated, interfaces, made, apart)
    if footprint and observer:
        observer(footprint)
    files[output] = code if len(code) > 1 else bytes(code[0])
    if emit == "shared":
        files[output] = shared_library(made, lowered, output)
    if header_path is not None:
        files[header_path] = header(name, interfaces, generated, needs, apart, footprint).encode()
    return files


def _header_path(output: str, emit: str) -> str | None:
    if emit not in ("obj", "shared") or is_stream(output):
        return None
    path = os.path.splitext(output)[0] + ".h"
    if path == output:
        raise InputError(f"'{output}' is where the header goes; name the object, as in model.o")
    return path


def _check_place_of_weights(weights: str, output: str, emit: str) -> None:
    if emit == "mlir":
        raise InputError("'mlir' holds its own weights; a file of them goes with an object")
    others = filter(None, (output, _header_path(output, emit)))
    if not weights or os.path.realpath(weights) in map(os.path.realpath, others):
        raise InputError(f"the weights need a file of their own, and cannot go in '{weights}'")


def spare_sources(
    output: str, emit: str, sources: Iterable[str | Path | None], weights: str | None = None
) -> None:
    """Refuse to write over a file that the compilation reads."""
    written = [p for p in (output, _header_path(output, emit), weights) if p and not is_stream(p)]
    for source in filter(os.path.isfile, filter(None, sources)):
        for path in filter(os.path.isfile, written):
            if os.path.samefile(source, path):
                raise InputError(f"writing '{path}' would replace the input '{source}'")
