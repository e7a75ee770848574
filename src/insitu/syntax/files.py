"""Reading source text from a file or from standard input."""

from __future__ import annotations

import codecs
import os
import re
import sys
from contextlib import nullcontext

from ..errors import InputError, Source

_EXPORT = "export the model as text with JAX or torch-mlir"
# How the files begin that people take for a program. The first that matches counts.
_OTHER_FORMATS = {
    rb".*ML\xefR.{1,3}StableHLO_v": (
        "a serialized StableHLO artifact; turn it into text with stablehlo-translate "
        "--deserialize, or in JAX with jax.export.deserialize(data).mlir_module()"
    ),
    rb"ML\xefR": "MLIR bytecode; turn it into text with mlir-opt first",
    rb"\x93NUMPY": "a NumPy array, not MLIR text; pass arrays with --input",
    rb"PK\x03\x04": f"a zip archive (.npz, or a PyTorch checkpoint), not MLIR text; {_EXPORT}",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"\x08\x01\x12.{1,9}\x0a": f"a TensorFlow SavedModel, not MLIR text; {_EXPORT}",
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]": (
        "an ONNX model, not MLIR text; lower it to linalg with torch-mlir-import-onnx and "
        "torch-mlir-opt, or export it from its framework"
    ),
    rb".{4}TFL3": f"a TensorFlow Lite model, not MLIR text; {_EXPORT}",
    rb"\s*HloModule ": "XLA's HLO text; in JAX, lower(...).as_text() gives StableHLO instead",
    rb"""(?:#[^\n]*+\n|\s|\"{3}.*?\"{3})*+(?:import|from|def|class) \w""": (
        f"Python, not MLIR text; {_EXPORT}, or call insitu.jit or insitu.from_torch on it"
    ),
    rb"\s*```": "Markdown, not MLIR text; remove the lines of ``` around the program",
    rb"(?:[^\0]\0){4}|(?:\0[^\0]){4}": "UTF-16 without a byte order mark; save it as UTF-8",
}
_HEAD_BYTES = 1 << 16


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


def decode(data: bytes) -> str:
    """Strings and comments may hold any bytes, which travel as lone surrogates."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    return data.decode("utf-8-sig", errors="surrogateescape")


def read_source(path: str | os.PathLike[str]) -> Source:
    name, data = read_bytes(path)
    for start, kind in _OTHER_FORMATS.items():
        if re.match(start, data[:_HEAD_BYTES], re.DOTALL):
            raise InputError(f"'{name}' is {kind}")
    return Source(decode(data), name)
