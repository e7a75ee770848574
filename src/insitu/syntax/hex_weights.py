"""Takes long hex strings out of a file while it is read, so that they are never held as text.

    dense<"0x0000803F[a million digits]">    =>    dense<"0x0000803F[some digits]...hex@120">

The parser is given the bytes under the name after the dots. Every line keeps its number.
"""

from __future__ import annotations

import binascii
import re
from functools import partial
from typing import BinaryIO

from ..ir import blobs

CUT = "..."
ALIGNMENT_DIGITS = (
    8  # A resource starts with them. They stay in the text, and are not in its bytes.
)
_SHOWN_DIGITS = 200  # More than a diagnostic shows.
_LEAST_DIGITS = 2 * blobs.LARGE + ALIGNMENT_DIGITS
_START = re.compile(rb'"0x(?:(?<=dense<"0x)|(?<=: "0x)())(?=[0-9a-fA-F]{%d})' % _LEAST_DIGITS)
_OVERLAP = _LEAST_DIGITS + len('dense<"0x')
_WINDOW = 8 * blobs.LARGE


def without_weights(file: BinaryIO) -> tuple[bytes, dict[str, blobs.Bytes]]:
    """The rest of a file that can seek, and the strings that were cut, by name."""
    kept, weights, position = bytearray(), dict[str, blobs.Bytes](), 0
    while window := _read(file, position, _WINDOW):
        found = _START.search(window)
        if found is None:
            length = len(window) - _OVERLAP * (len(window) == _WINDOW)
            kept += window[:length]
            position += length
            continue
        kept += window[: found.end()]
        position += found.end()
        start = position + ALIGNMENT_DIGITS * (found[1] is not None)
        end = _closing_quote(file, start)
        try:
            data = blobs.written((end - start + 1) // 2, partial(_decode, file, start, end))
        except ValueError:
            continue  # The parser will say what is wrong with it.
        weights[name := f"hex@{position}"] = data
        kept += window[found.end() :][:_SHOWN_DIGITS] + f"{CUT}{name}".encode()
        position = end
    return bytes(kept), weights


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _closing_quote(file: BinaryIO, position: int) -> int:
    """Or else the end of the file."""
    while (window := _read(file, position, _WINDOW)) and b'"' not in window:
        position += len(window)
    return position + max(window.find(b'"'), 0)


def _decode(file: BinaryIO, start: int, end: int, target: memoryview) -> None:
    for part in blobs.chunks(target):
        part[:] = binascii.a2b_hex(_read(file, start, min(2 * len(part), end - start)))
        start += 2 * len(part)
