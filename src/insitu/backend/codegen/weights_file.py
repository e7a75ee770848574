"""Weights in a file of their own: a header, and each constant as the code reads it."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ...ir import blobs
from .emitter import TRUE
from .function import Function
from .output import WEIGHTS_HEADER_BYTES, Generated
from .values import Reg

_MAGIC = b"insitu\0w"


class WeightsFile(NamedTuple):
    signature: bytes  # How it starts: the magic, its size, and a hash of all that follows.
    size: int
    alignment: int
    pieces: list[blobs.Bytes]


def weights_file(generated: Generated) -> WeightsFile:
    assert generated.apart is not None
    pieces: list[blobs.Bytes] = []
    size, alignment = WEIGHTS_HEADER_BYTES, WEIGHTS_HEADER_BYTES
    for offset, data in generated.apart.values():
        pieces += [bytes(offset - size), data.filled()]
        size, alignment = offset + data.size, max(alignment, data.alignment)
    signature = _MAGIC + size.to_bytes(8, "little") + blobs.digest(pieces)
    header = signature.ljust(WEIGHTS_HEADER_BYTES, b"\0")
    return WeightsFile(signature, size, alignment, [header, *pieces])


def check_weights(fn: Function, weights: Reg, file: WeightsFile) -> None:
    """Fail unless `weights` is the address of that file."""
    address = fn.cast("ptrtoint", weights, fn.index_type)
    is_aligned = fn.compare("eq", fn.binary("and", address, file.alignment - 1), 0)
    is_usable = fn.both(is_aligned, fn.compare("ne", address, 0))
    fn.check(is_usable, f"the weights are null, or not aligned to {file.alignment} bytes")
    is_ours = TRUE
    for position, (word,) in enumerate(struct.iter_unpack("<i", file.signature)):
        found = fn.emit("i32", 0, f"load i32, {fn.advance(weights, position, 4)}")
        is_ours = fn.both(is_ours, fn.compare("eq", found, word))
    fn.check(is_ours, "the weights are those of another model")
