"""Telling one compiler from another, so that none reuses the code of another."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import sys
from pathlib import Path

import llvmlite.binding
import numpy as np

from ..started import IMPORTED_AT

_PACKAGE = Path(__file__).parents[1]


def compiler_identity() -> str | None:
    """A hash of the source files and of what they run on. None if those files may not be what
    this process has loaded, or there are none to read, as in an archive."""
    try:
        digest = _digest()
        is_as_loaded = all(os.stat(path).st_ctime < IMPORTED_AT for path in _files())
    except OSError:
        return None
    return digest if is_as_loaded and any(path.endswith(".py") for path in _files()) else None


@functools.cache
def _files() -> list[str]:
    found = []
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = [name for name in inner if name != "__pycache__"]
        found += [os.path.join(folder, name) for name in names if name.endswith((".py", ".j2"))]
    return sorted(found)


@functools.cache
def _digest() -> str:
    libraries = [module.__version__ for module in (llvmlite, np)]
    libraries.append(_first_file_of("ml_dtypes"))
    libraries.append(llvmlite.binding.llvm_version_info)  # One llvmlite is built with several.
    digest = hashlib.sha256(ascii((sys.version_info[:2], libraries)).encode())
    for path in _files():
        with open(path, "rb") as file:
            content = file.read()
        digest.update(ascii((path.removeprefix(str(_PACKAGE)), len(content))).encode() + content)
    return digest.hexdigest()


def _first_file_of(package: str) -> bytes:
    """It states the version. Importing the package may take longer than all the rest of insitu."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).read_bytes() if spec and spec.origin else b""
