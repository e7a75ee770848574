"""Reading source text from a file or from standard input."""

from __future__ import annotations

import os
import sys
from contextlib import nullcontext

from ..errors import InputError, Source

_OTHER_FORMATS = {
    b"ML\xefR": "MLIR bytecode; turn it into text with mlir-opt first",
    b"\x93NUMPY": "a NumPy array, not MLIR text",
    b"PK\x03\x04": "a zip archive, such as a .npz file, not MLIR text",
}


def read_bytes(path: str | os.PathLike[str]) -> tuple[str, bytes]:
    """The name to show and the content of a file, or of standard input for `-`."""
    is_stdin = path == "-"
    name = "<stdin>" if is_stdin else os.fspath(path)
    try:
        with nullcontext(sys.stdin.buffer) if is_stdin else open(name, "rb") as file:
            return name, file.read()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot read '{name}': {reason}") from None


def read_source(path: str | os.PathLike[str]) -> Source:
    name, data = read_bytes(path)
    for magic, kind in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise InputError(f"'{name}' is {kind}")
    # String literals may hold any bytes, which travel as lone surrogates.
    return Source(data.decode("utf-8-sig", errors="surrogateescape"), name)
