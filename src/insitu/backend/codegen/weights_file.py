"""Weights in a file of their own: a header, and each constant as the code reads it."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from ...ir import blobs
from .constants import global_address
from .emitter import NULL, TRUE
from .function import Function
from .output import CHECKED_WEIGHTS, WEIGHTS_HEADER_BYTES, Data, Generated
from .values import Reg

_MAGIC = b"insitu\0w"
_WORD = 4


class WeightsFile(NamedTuple):
    signature: bytes  # How it starts: the magic, its size, and a hash of all that follows.
    size: int
    alignment: int
    pieces: list[blobs.Bytes]
    sums: tuple[int, int]  # Fletcher's, over all its words. Any core computes them as it reads.


def weights_file(generated: Generated) -> WeightsFile:
    assert generated.apart is not None
    pieces: list[blobs.Bytes] = []
    size, alignment = WEIGHTS_HEADER_BYTES, WEIGHTS_HEADER_BYTES
    for offset, data in generated.apart.values():
        pieces += [bytes(offset - size), data.filled()]
        size, alignment = offset + data.size, max(alignment, data.alignment)
    pieces.append(bytes(-size % _WORD))
    size += -size % _WORD
    signature = _MAGIC + size.to_bytes(8, "little") + blobs.digest(pieces)
    header = signature.ljust(WEIGHTS_HEADER_BYTES, b"\0")
    return WeightsFile(signature, size, alignment, [header, *pieces], _sums([header, *pieces]))


def _sums(pieces: list[blobs.Bytes]) -> tuple[int, int]:
    """Of the words, and of the first sum after each word. Both wrap at 64 bits."""
    first, second, rest = 0, 0, b""
    for chunk in (chunk for piece in pieces for chunk in blobs.chunks(memoryview(piece))):
        data = rest + chunk if rest else chunk
        words = np.frombuffer(data, "<u4", len(data) // _WORD)
        rest, running = bytes(data[words.nbytes :]), words.cumsum(dtype=np.uint64)
        second += first * len(words) + int(running.sum())
        first += int(running[-1:].sum())
    return first % (1 << 64), second % (1 << 64)


def check_for_call(fn: Function, weights: Reg, file: WeightsFile) -> None:
    """Fail unless `weights` is the address of that file. Only a new address has all of it read."""
    _check_start(fn, weights, file)
    last = fn.emit("ptr", 0, f"load volatile ptr, {_last_checked(fn)}")
    with fn.only_if(fn.compare("ne", weights, last)):
        _check_sums(fn, weights, file)


def check_contents(fn: Function, weights: Reg, size: Reg, file: WeightsFile) -> None:
    """Fail unless those `size` bytes are the whole file, undamaged."""
    place = _last_checked(fn)
    with fn.only_if(fn.compare("eq", weights, fn.emit("ptr", 0, f"load volatile ptr, {place}"))):
        fn.do(f"store volatile {NULL}, {place}")  # Another file may lie there by now.
    fn.check(fn.compare("eq", size, file.size), "the weights are not as long as this model's")
    _check_start(fn, weights, file)
    _check_sums(fn, weights, file)


def _last_checked(fn: Function) -> Reg:
    """Threads may race for it: a word is stored whole, and the loser only checks its file again.
    Accesses are volatile, since atomic ones are library calls on the smallest cores."""
    return global_address(fn, CHECKED_WEIGHTS, Data(b"\0", fn.word_bytes, fn.word_bytes, False))


def _check_start(fn: Function, weights: Reg, file: WeightsFile) -> None:
    address = fn.cast("ptrtoint", weights, fn.index_type)
    is_aligned = fn.compare("eq", fn.binary("and", address, file.alignment - 1), 0)
    is_usable = fn.both(is_aligned, fn.compare("ne", address, 0))
    fn.check(is_usable, f"the weights are null, or not aligned to {file.alignment} bytes")
    is_ours = TRUE
    for position, (word,) in enumerate(struct.iter_unpack("<i", file.signature)):
        found = fn.emit("i32", 0, f"load i32, {fn.advance(weights, position, 4)}")
        is_ours = fn.both(is_ours, fn.compare("eq", found, word))
    fn.check(is_ours, "the weights are those of another model")


def _check_sums(fn: Function, weights: Reg, file: WeightsFile) -> None:
    places = [fn.stack_slot(8) for _ in file.sums]
    for place in places:
        fn.do(f"store i64 0, {place}")
    with fn.counting(file.size // _WORD) as index:
        word = fn.emit("i32", 0, f"load i32, {fn.advance(weights, index, _WORD)}")
        total = fn.resize(word, 64, signed=False)
        for place in places:
            total = fn.binary("add", fn.emit("i64", 0, f"load i64, {place}"), total)
            fn.do(f"store {total}, {place}")
    is_whole = TRUE
    for place, wanted in zip(places, struct.unpack("2q", struct.pack("2Q", *file.sums))):
        found = fn.emit("i64", 0, f"load i64, {place}")
        is_whole = fn.both(is_whole, fn.compare("eq", found, wanted))
    fn.check(is_whole, "the weights are damaged")
    fn.do(f"store volatile {weights}, {_last_checked(fn)}")
