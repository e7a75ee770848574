"""From an object to a shared library, with the linker that this machine has for the target."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ... import targets
from ...errors import CompileError, InputError
from ...outputs import Content, is_stream, write, writing
from ...targets import Target
from ..lowered import Lowered
from ..objects.embedding import ObjectFile
from .header import libraries

_BYTES_AT_ONCE = 1 << 22
_OBJECT, _LIBRARY, _SYSTEM_STUB = "model.o", "model.so", "libSystem.tbd"
_PARTS_OF_LIBSYSTEM = ("System", "c", "m", "dl", "pthread")


def find_lld(name: str) -> str | None:
    """Debian puts the version after the name."""
    names = (name, *(f"{name}-{version}" for version in range(25, 13, -1)))
    return next(filter(None, map(shutil.which, names)), None)


def shared_library(made: ObjectFile, lowered: Lowered, output: str) -> Content:
    """The user's own libraries are absolute paths, or names to search for."""
    with writing(output):
        scratch = tempfile.TemporaryDirectory()
    with scratch as folder:
        with writing(os.path.join(folder, _OBJECT)):
            write(Path(folder, _OBJECT), made.pieces)
        if lowered.target.is_darwin:
            command = _darwin_command(lowered, made.needs, output, Path(folder))
        else:
            command = _elf_command(lowered, made.needs)
        done = subprocess.run(
            [*command, "-o", _LIBRARY], cwd=folder, capture_output=True, check=False
        )
        if done.returncode or not Path(folder, _LIBRARY).exists():
            complaint = done.stderr.decode(errors="replace").strip()
            raise CompileError(f"'{command[0]}' could not link the library: {complaint}")
        return _drained(Path(folder, _LIBRARY).open("rb"))


def _elf_command(lowered: Lowered, needs: list[str]) -> list[str]:
    files = [name if os.path.isabs(name) else f"-l:{name}" for name in lowered.libraries]
    flags = ["-shared", _OBJECT, *files, *libraries(needs)]
    if "-pthread" in flags:
        flags.append("-Wl,-z,nodelete")  # Its threads would outlast a dlclose.
    return [*_compiler(lowered.target), *flags]


def _darwin_command(lowered: Lowered, needs: list[str], output: str, folder: Path) -> list[str]:
    """As on Linux, an external function that no library has is looked for when it is loaded."""
    target, externs = lowered.target, [name for name in needs if name in lowered.externs]
    name = "model.dylib" if is_stream(output) else Path(output).name
    flags = ["-install_name", f"@rpath/{name}"]
    flags += [flag for extern in externs for flag in ("-U", f"_{extern}")]
    files = [_OBJECT, *_darwin_libraries(lowered.libraries)]
    arch = target.triple.partition("-")[0].replace("aarch64", "arm64")
    if _chosen_compiler() or _is_on_a_mac():
        passed = [word for flag in flags for word in ("-Xlinker", flag)]
        return [*_compiler(target), "-dynamiclib", "-target", target.triple, *passed, *files]
    if (lld := find_lld("ld64.lld")) is None:
        raise _not_installed("ld64.lld")
    (folder / _SYSTEM_STUB).write_text(_system_stub(arch, {*needs} - {*externs}))
    version = target.triple.partition("macosx")[2]
    platform = ["-arch", arch, "-platform_version", "macos", version, version]
    return [os.path.abspath(lld), "-dylib", *platform, *flags, *files, _SYSTEM_STUB]


def _darwin_libraries(names: Sequence[str]) -> Iterator[str]:
    """Apple's linker has no `-l:FILE`."""
    for name in names:
        if os.path.isabs(name):
            yield name
        elif (stem := re.sub(r"^lib|(\.B)?\.dylib$", "", name)) not in _PARTS_OF_LIBSYSTEM:
            yield f"-l{stem}"


def _system_stub(arch: str, needs: Iterable[str]) -> str:
    """Stands in for Apple's SDK: it tells the linker that macOS's C library has these symbols."""
    symbols = ["dyld_stub_binder", *(f"_{name}" for name in sorted(needs))]
    return f"""--- !tapi-tbd
tbd-version: 4
targets: [{arch}-macos]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [{arch}-macos]
    symbols: {json.dumps(symbols)}
...
"""


def _drained(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(partial(file.read, _BYTES_AT_ONCE), b"")


def _is_on_a_mac() -> bool:
    return targets.is_apple(targets.host().triple)


def _chosen_compiler() -> list[str]:
    try:
        return shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise InputError(f"cannot read the command in CC: {error}") from None


def _compiler(target: Target) -> list[str]:
    """A Mac's own links for either of its architectures."""
    is_native = target.is_darwin or (target.arch == targets.host().arch and not _is_on_a_mac())
    usual = "cc" if is_native else f"{target.architecture.gnu_triple}-gcc"
    program, *flags = _chosen_compiler() or [usual]
    if (path := shutil.which(program)) is None:
        raise _not_installed(program)
    return [os.path.abspath(path), *flags]


def _not_installed(program: str) -> InputError:
    return InputError(
        f"a shared library is linked by '{program}', which is not installed; "
        "name a C compiler in CC, or use --emit obj"
    )
