"""What an object needs from outside, and making a shared library of it."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...errors import CompileError, InputError
from ...targets import Target

_SECTION = struct.Struct("<4xI16xQQI20x")  # Type, offset, size, and the section that it refers to.
_SYMBOL = struct.Struct("<I2xH16x")  # Name, and the section that defines it.
_SYMBOL_TABLE = 2


def undefined_symbols(code: bytes) -> list[str]:
    """Of a 64-bit ELF object. The LLVM IR would not show the calls that the back end adds."""
    if not code.startswith(b"\x7fELF\x02\x01"):
        raise CompileError("objects can be written only in the ELF format; choose a --target")
    (start,), (count,) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<H", code, 60)
    sections = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    _, offset, size, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    strings = sections[link][1]
    names = (
        code[strings + name : code.index(0, strings + name)].decode()
        for name, section in _SYMBOL.iter_unpack(code[offset : offset + size])
        if name and not section
    )
    return sorted(name for name in names if name != "_GLOBAL_OFFSET_TABLE_")


def shared_library(
    code: bytes, target: Target, libraries: list[str], named: Sequence[str]
) -> bytes:
    """`libraries` are flags. `named` are the user's: absolute paths, or names to search for."""
    command = _linker(target)
    files = [name if os.path.isabs(name) else f"-l:{name}" for name in named]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.o").write_bytes(code)
        flags = ["-shared", "-o", "model.so", "model.o", *files, *libraries]
        if "-pthread" in libraries:
            flags.append("-Wl,-z,nodelete")  # Its threads would outlast a dlclose.
        done = subprocess.run([*command, *flags], cwd=folder, capture_output=True, check=False)
        if done.returncode or not Path(folder, "model.so").exists():
            complaint = done.stderr.decode(errors="replace").strip()
            raise CompileError(f"'{command[0]}' could not link the library: {complaint}")
        return Path(folder, "model.so").read_bytes()


def _linker(target: Target) -> list[str]:
    is_native = target.arch == platform.machine()
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise InputError(f"cannot read the command in CC: {error}") from None
    program, *flags = chosen or ["cc" if is_native else f"{target.arch}-linux-gnu-gcc"]
    path = shutil.which(program)
    if path is None:
        raise InputError(
            f"a shared library is linked by '{program}', which is not installed; "
            "name a C compiler in CC, or use --emit obj"
        )
    return [os.path.abspath(path), *flags]
