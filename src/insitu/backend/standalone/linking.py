"""Making a shared library of an object."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...errors import CompileError, InputError
from ...targets import Target


def shared_library(
    code: bytearray, target: Target, libraries: list[str], named: Sequence[str]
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
    program, *flags = chosen or ["cc" if is_native else f"{target.architecture.gnu_triple}-gcc"]
    path = shutil.which(program)
    if path is None:
        raise InputError(
            f"a shared library is linked by '{program}', which is not installed; "
            "name a C compiler in CC, or use --emit obj"
        )
    return [os.path.abspath(path), *flags]
