"""Reading source text from a file or from standard input."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import nullcontext

from ..errors import InputError, Source

_EXPORT = "export the model as text with JAX or torch-mlir"
# By suffix, the files that people take for a program.
_OTHER_FORMATS = {
    ".npy": "a NumPy array, not MLIR text; pass arrays with --input",
    ".npz": "an archive of NumPy arrays, not MLIR text; pass arrays with --input",
    **dict.fromkeys((".pt", ".pth", ".pt2"), f"a PyTorch file, not MLIR text; {_EXPORT}"),
    ".gz": "compressed with gzip; unpack it first",
    ".pb": f"a TensorFlow SavedModel, not MLIR text; {_EXPORT}",
    ".onnx": "an ONNX model, not MLIR text; lower it to linalg with torch-mlir-import-onnx and "
    "torch-mlir-opt, or export it from its framework",
    ".tflite": f"a TensorFlow Lite model, not MLIR text; {_EXPORT}",
    ".hlo": "XLA's HLO text; in JAX, lower(...).as_text() gives StableHLO instead",
    ".py": f"Python, not MLIR text; {_EXPORT}, or call insitu.jit or insitu.from_torch on it",
    ".md": "Markdown, not MLIR text; save the program alone, without the lines of ```",
}
# MLIR's binary forms have no suffix of their own. The first that matches counts.
_BINARY_FORMS = {
    rb".*ML\xefR.{1,3}StableHLO_v": "a serialized StableHLO artifact; turn it into text with "
    "stablehlo-translate --deserialize, or in JAX with jax.export.deserialize(data).mlir_module()",
    rb"ML\xefR": "MLIR bytecode; turn it into text with mlir-opt first",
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


def decode(name: str, data: bytes) -> str:
    """UTF-8, -16 or -32. Strings and comments may hold any bytes, which become lone surrogates."""
    try:
        return data.decode(json.detect_encoding(data), errors="surrogateescape")
    except UnicodeError as error:
        raise InputError(f"cannot read '{name}' as text: {error}") from None


def read_source(path: str | os.PathLike[str]) -> Source:
    name, data = read_bytes(path)
    if kind := _OTHER_FORMATS.get(os.path.splitext(name)[1].lower()):
        raise InputError(f"'{name}' is {kind}")
    for start, kind in _BINARY_FORMS.items():
        if re.match(start, data[:_HEAD_BYTES], re.DOTALL):
            raise InputError(f"'{name}' is {kind}")
    return Source(decode(name, data), name)
