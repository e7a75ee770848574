"""Reading source text from a file or from standard input."""

from __future__ import annotations

import os
import sys
from contextlib import nullcontext

from ..errors import InputError, Source

_BYTECODE_MAGIC = b"ML\xefR"


def read_source(path: str | os.PathLike[str]) -> Source:
    """The text of a file, or of standard input for `-`."""
    is_stdin = path == "-"
    name = "<stdin>" if is_stdin else os.fspath(path)
    try:
        with nullcontext(sys.stdin.buffer) if is_stdin else open(name, "rb") as file:
            data = file.read()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot read '{name}': {reason}") from None
    if data.startswith(_BYTECODE_MAGIC):
        raise InputError(f"'{name}' is MLIR bytecode; turn it into text with mlir-opt first")
    # String literals may hold any bytes, which travel as lone surrogates.
    return Source(data.decode("utf-8-sig", errors="surrogateescape"), name)
