"""Unsigned codes that stand for `(code - zero) * scale`, and their layout in memory.

A 32-bit word holds successive codes of one column, and a row of words the columns of one panel. So
a register of words has a column in each lane, and no sum crosses lanes. The rows are dealt out to a
few streams, each of which a kernel reads from its first byte to its last: one core reads memory
faster in several streams than in one.

Within a word, one shift and one mask give the `ways` codes that a dot instruction takes. For 4 bits
and 4 ways:

    byte     0     1     2     3
    codes   0 4   1 5   2 6   3 7      (low, high)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...interpret.values import Array, dtype_of
from ...ir import BF16, F16, F32, Type

BLOCK = 32  # With more elements to a scale, rounding the other operand too would lose too much.
WORD_BITS = 32
_CHUNK = 1 << 16  # Elements that are worked on at a time.


class Layout(NamedTuple):
    bits: int
    ways: int
    block: int  # A power of two, of whole words.
    width: int  # The columns of a panel.
    streams: int  # It divides the words of a block.

    @property
    def fields(self) -> int:
        """The codes in a word."""
        return WORD_BITS // self.bits

    def shift(self, field: int) -> int:
        return field % self.ways * (WORD_BITS // self.ways) + field // self.ways * self.bits


class Codes(NamedTuple):
    """The three arrays have one rank. Along `axis`, the last two have one number for each block."""

    codes: Array
    scales: Array
    zeros: Array
    axis: int
    block: int
    bits: int

    def transposed(self, order: Sequence[int]) -> Codes:
        codes, scales, zeros = (array.transpose(order) for array in self[:3])
        return Codes(codes, scales, zeros, list(order).index(self.axis), self.block, self.bits)

    def with_block(self, block: int) -> Codes:
        """In smaller blocks that divide these."""
        picks = np.arange(0, self.codes.shape[self.axis], block) // self.block
        scales, zeros = (array.take(picks, self.axis) for array in self[1:3])
        return self._replace(scales=scales, zeros=zeros, block=block)


def rounded(weight: Array, axis: int, bits: int) -> Codes | None:
    """None if an element is not finite, or would not be afterwards."""
    moved, half = np.moveaxis(weight, axis, -1), 1 << bits - 1
    *leading, length = moved.shape
    rows, count = moved.reshape(-1, length), -(-length // BLOCK)
    codes = np.empty((len(rows), count, BLOCK), np.uint8)
    scales, step = np.empty((len(rows), count), np.float32), max(_CHUNK // length, 1)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        blocks = _padded(rows[part].astype(np.float32), -1, BLOCK).reshape(-1, count, BLOCK)
        with np.errstate(all="ignore"):
            scales[part] = found = _scales(blocks, half)
            if not np.isfinite(found * half).all():
                return None
            blocks /= np.where(found == 0, 1, found)[..., None]
        codes[part] = np.rint(blocks, out=blocks).clip(-half, half - 1, out=blocks) + half
    arrays = codes.reshape(*leading, -1)[..., :length], scales.reshape(*leading, count)
    whole, scales = (np.moveaxis(array, -1, axis) for array in arrays)
    return Codes(whole, scales, np.broadcast_to(np.float32(half), scales.shape), axis, BLOCK, bits)


def _scales(blocks: Array, half: int) -> Array:
    """The element of the largest magnitude gets the code `-half`, which has no positive twin.
    A scale is a bf16, which has the range of f32. It is rounded up before any code is chosen."""
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]
    exact = largest / np.float32(-half)
    bits = (exact.view(np.uint32) + 0xFFFF) & 0xFFFF0000
    return np.where(np.isfinite(exact), bits.view(np.float32), np.float32("nan"))


def _padded(array: Array, axis: int, multiple: int) -> Array:
    ends = [(0, 0)] * array.ndim
    ends[axis] = 0, -array.shape[axis] % multiple
    return np.pad(array, ends) if ends[axis][1] else array


def in_panels(array: Array, width: int) -> Array:
    """[..., columns, n] as [..., panels, n, width]."""
    panels = _padded(array, -2, width).reshape(*array.shape[:-2], -1, width, array.shape[-1])
    return panels.swapaxes(-1, -2)


def words_of(codes: Array, layout: Layout) -> Array:
    """[..., columns, n] as [streams, ..., panels, words, width]."""
    fields = _padded(codes, -1, layout.block).reshape(*codes.shape[:-1], -1, layout.fields)
    parts = np.zeros((*fields.shape[:-1], WORD_BITS // 8), np.uint8)
    for field in range(layout.fields):
        byte, shift = divmod(layout.shift(field), 8)
        parts[..., byte] |= fields[..., field] << shift
    words = parts.view("<i4").reshape(*codes.shape[:-1], -1, layout.streams)
    return in_panels(np.moveaxis(words, -1, 0), layout.width)


def narrowest(numbers: Array) -> Type:
    """The float type that holds them all exactly."""
    with np.errstate(all="ignore"):
        exact = (t for t in (BF16, F16) if np.array_equal(numbers.astype(dtype_of(t)), numbers))
        return next(exact, F32)
