"""Reading source text, and removing what it picks up from web pages, editors and logs."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO

import webencodings

from ..errors import InputError, Source
from ..ir.blobs import Bytes
from .hex_weights import without_weights

_EXPORT = "export the model with JAX, torch.export or to ONNX"
# By suffix, the files that people take for a program.
_OTHER_FORMATS = {
    ".npy": "a NumPy array, not MLIR text; pass arrays with --input",
    ".npz": "an archive of NumPy arrays, not MLIR text; pass arrays with --input",
    **dict.fromkeys((".pt", ".pth"), "a PyTorch file with a pickle; use torch.export.save"),
    ".pt2": "an exported PyTorch program, not MLIR text; `insitu import` writes it as that",
    ".gz": "compressed with gzip; unpack it first",
    ".pb": f"a TensorFlow SavedModel, not MLIR text; {_EXPORT}",
    ".onnx": "an ONNX model, not MLIR text; `insitu import` writes it as that",
    ".jax": "a serialized jax.export, not MLIR text; `insitu import` writes it as that",
    ".tflite": "a TFLite model, not MLIR text; `insitu import` writes it as that",
    ".hlo": "XLA's HLO text; in JAX, lower(...).as_text() gives StableHLO instead",
    ".py": f"Python, not MLIR text; {_EXPORT}, or call insitu.jit or insitu.from_torch on it",
    ".md": "Markdown, not MLIR text; save the program alone, without the lines of ```",
}
# MLIR's binary forms have no suffix of their own. The first that matches counts.
_BINARY_FORMS = {
    rb".*ML\xefR.{1,3}StableHLO_v": "a serialized StableHLO artifact; if jax.export wrote it, end "
    "its name in .jax, or else turn it into text with stablehlo-translate --deserialize",
    rb"ML\xefR": "MLIR bytecode; turn it into text with mlir-opt first",
}
_HEAD_BYTES = 1 << 16


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[str, BinaryIO]]:
    """The name to show and the file, which is standard input for `-`."""
    is_stdin = path == "-"
    name = "<stdin>" if is_stdin else os.fspath(path)
    try:
        with nullcontext(sys.stdin.buffer) if is_stdin else open(name, "rb") as file:
            yield name, file
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot read '{name}': {reason}") from None


def read_bytes(path: str | os.PathLike[str]) -> tuple[str, bytes]:
    with _opened(path) as (name, file):
        return name, file.read()


def decode(name: str, data: bytes) -> str:
    """UTF-8, or UTF-16 after its byte order mark. Bytes that are no UTF-8 become surrogates."""
    try:
        return str(webencodings.decode(data, "utf-8", errors="surrogateescape")[0])
    except UnicodeError as error:
        raise InputError(f"cannot read '{name}' as text: {error}") from None


def read_source(path: str | os.PathLike[str]) -> Source:
    return _as_source(*read_bytes(path))


def read_with_weights(path: str | os.PathLike[str]) -> tuple[Source, dict[str, Bytes]]:
    """The text with its long hex strings cut, and their bytes, for `parse_module`."""
    with _opened(path) as (name, file):
        can_seek = file.seekable() and not file.tell()
        data, weights = without_weights(file if can_seek else io.BytesIO(file.read()))
    return _as_source(name, data), weights


def _as_source(name: str, data: bytes) -> Source:
    if kind := _OTHER_FORMATS.get(os.path.splitext(name)[1].lower()):
        raise InputError(f"'{name}' is {kind}")
    for start, kind in _BINARY_FORMS.items():
        if re.match(start, data[:_HEAD_BYTES], re.DOTALL):
            raise InputError(f"'{name}' is {kind}")
    return Source(decode(name, data), name)


# The last is a non-breaking space in Latin-1.
_ODD_SPACES = "[\xa0\u2000-\u200d\u202f\u2060\u3000\ufeff\udca0]"
_KEPT = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|//[^\n\r]*+'
_COLOUR = r"\x1b\[[\d;]*m"
_OLD_BANNER = r"(?m)^\*\*(\* IR Dump )"


def tidied(source: Source) -> Source:
    """Odd spaces and colours become plain spaces, and old banners comments. No offset changes."""
    text = source.text
    if not text.isascii():
        text = re.sub(f"({_KEPT})|{_ODD_SPACES}", lambda found: found[1] or " ", text)
    if "\x1b" in text:
        text = re.sub(f"({_KEPT})|{_COLOUR}", lambda found: found[1] or " " * len(found[0]), text)
    if "*** IR Dump " in text:
        text = re.sub(_OLD_BANNER, r"//\1", text)
    return source if text == source.text else Source(text, source.name, source.first_line)
