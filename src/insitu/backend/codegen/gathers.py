"""Reading and writing a row whose lanes are not neighbours in memory.

Lane `i` lies `indices[i] * stride` elements from the start, or without indices `i * stride`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...ir import Type, byte_size
from ...lowering.vectors.moves import numbered
from .access import from_stored, load, masked_read, masked_write, store, to_stored
from .function import Function
from .lanes import rearrange, reinterpreted, splat
from .predicates import lane_at, over_lanes, step, with_lane
from .values import Reg, Scalable, Term, constant, integers


class Scattered(NamedTuple):
    fn: Function
    start: Reg
    stride: Term
    scalar: Type
    indices: Reg | None = None

    def read(self, mask: Reg | None, other: Reg) -> Reg:
        fn, lanes = self.fn, other.lanes

        def fetch(position: Reg, state: list[Reg]) -> list[Reg]:
            return [with_lane(fn, state[0], position, load(fn, self._one(position), self.scalar))]

        if self._is_lane_by_lane(lanes):
            return over_lanes(fn, lanes, [other], fetch, mask)[0]
        active = mask or constant("i1", lanes, 1)
        if fn.target.has("mve"):
            return self._read_words(active, other)
        return masked_read(fn, "gather", self._all(lanes), self.scalar, active, other)

    def write(self, mask: Reg | None, row: Reg) -> None:
        fn, lanes = self.fn, row.lanes

        def put(position: Reg, state: list[Reg]) -> list[Reg]:
            store(fn, self._one(position), lane_at(fn, row, position), self.scalar)
            return []

        active = mask or constant("i1", lanes, 1)
        if self._is_lane_by_lane(lanes):
            over_lanes(fn, lanes, [], put, mask)
        elif fn.target.has("mve"):
            self._write_words(active, row)
        else:
            masked_write(fn, "scatter", self._all(lanes), self.scalar, active, row)

    def _is_lane_by_lane(self, lanes: int) -> bool:
        """Streaming mode has no gathers and no scatters."""
        return isinstance(lanes, Scalable) and self.fn.target.has("sme")

    # Helium's instructions are named here. Given `llvm.masked.gather` or `scatter`, LLVM 22 would
    # move the start of a loop's counter into the address, and still count the loop's trips by it.

    def _read_words(self, active: Reg, other: Reg) -> Reg:
        fn, stored = self.fn, to_stored(self.fn, other, self.scalar)
        name = "llvm.arm.mve.vldr.gather.offset.predicated.v4i32.p0.v4i32.v4i1"
        offsets, mask, bits = self._pieces(active)
        words = [
            fn.call("i32", 4, name, self.start, at, _form(bits), "i32 1", on)
            for at, on in _in_fours(fn, offsets, mask)
        ]
        row = fn.resize(rearrange(fn, words, numbered([mask.lanes]))[0], bits, False)
        row = reinterpreted(fn, row, stored.element, stored.lanes)
        return fn.select(active, from_stored(fn, row, self.scalar), other)

    def _write_words(self, active: Reg, row: Reg) -> None:
        fn, stored = self.fn, to_stored(self.fn, row, self.scalar)
        name = "llvm.arm.mve.vstr.scatter.offset.predicated.p0.v4i32.v4i32.v4i1"
        offsets, mask, bits = self._pieces(active)
        row = reinterpreted(fn, stored, f"i{bits}", mask.lanes)
        for at, words, on in _in_fours(fn, offsets, fn.resize(row, 32, False), mask):
            fn.do(f"call void @{name}({self.start}, {at}, {words}, {_form(bits)}, {on})")

    def _pieces(self, active: Reg) -> tuple[Reg, Reg, int]:
        """Their offsets, their mask and their bits. An element that is wider than a word is cut."""
        fn, lanes, size = self.fn, active.lanes, byte_size(self.scalar)
        offsets, count = self._offsets(lanes), size // 4
        if count < 2:
            return offsets, active, 8 * size
        owners, places = np.divmod(np.arange(lanes * count), count)
        (firsts,), (mask,) = (rearrange(fn, [row], owners) for row in (offsets, active))
        within = integers("i32", places.tolist())
        return fn.binary("add", fn.binary("mul", firsts, count), within), mask, 32

    def _one(self, position: Reg) -> Reg:
        fn, indices = self.fn, self.indices
        offset = fn.multiply(lane_at(fn, indices, position) if indices else position, self.stride)
        return fn.advance(self.start, offset, byte_size(self.scalar), inbounds=indices is None)

    def _offsets(self, lanes: int) -> Reg:
        fn = self.fn
        offsets = self.indices or step(fn, fn.index_type, lanes)
        if self.stride == 1:
            return offsets
        return fn.binary("mul", offsets, splat(fn, fn.as_reg(self.stride), lanes))

    def _all(self, lanes: int) -> Reg:
        size = byte_size(self.scalar)
        return self.fn.advance(self.start, self._offsets(lanes), size, inbounds=False)


def _form(bits: int) -> str:
    """The bits of a piece, and the shift that makes bytes of an offset."""
    return f"i32 {bits}, i32 {bits // 16}"


def _in_fours(fn: Function, *rows: Reg) -> Iterator[tuple[Reg, ...]]:
    """The last lane fills the last group."""
    lanes = rows[0].lanes
    groups = np.minimum(numbered([-(-lanes // 4), 4]), lanes - 1)
    return zip(*(rearrange(fn, [row], groups) for row in rows))
