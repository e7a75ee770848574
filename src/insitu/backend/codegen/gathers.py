"""Reading and writing a row whose lanes are not neighbours in memory.

Lane `i` lies `indices[i] * stride` elements from the start, or without indices `i * stride`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...ir import I8, I16, I32, Type, byte_size
from ...lowering.vectors.moves import numbered
from .access import load, masked_read, masked_write, store
from .function import Function
from .lanes import known_lanes, rearrange, splat
from .predicates import lane_at, over_lanes, step, with_lane
from .values import Reg, Scalable, Term, constant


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
        if fn.target.has("mve") and (row := self._by_helium(mask, other)):
            return row
        active = mask or constant("i1", lanes, 1)
        return masked_read(fn, "gather", self._all(lanes), self.scalar, active, other)

    def write(self, mask: Reg | None, row: Reg) -> None:
        fn, lanes = self.fn, row.lanes

        def put(position: Reg, state: list[Reg]) -> list[Reg]:
            store(fn, self._one(position), lane_at(fn, row, position), self.scalar)
            return []

        if self._is_lane_by_lane(lanes):
            over_lanes(fn, lanes, [], put, mask)
        else:
            active = mask or constant("i1", lanes, 1)
            masked_write(fn, "scatter", self._all(lanes), self.scalar, active, row)

    def _by_helium(self, mask: Reg | None, other: Reg) -> Reg | None:
        """A look-up in a table, four words at a time. LLVM would load them one by one."""
        fn, indices, lanes = self.fn, self.indices, other.lanes
        is_whole = mask is None or all(known_lanes(mask) or [0])
        if not (indices and is_whole and self.stride == 1 and self.scalar in (I8, I16, I32)):
            return None
        name, size = "llvm.arm.mve.vldr.gather.offset.v4i32.p0.v4i32", byte_size(self.scalar)
        form = f"i32 {8 * size}, i32 {size.bit_length() - 1}, i32 1"
        fours = rearrange(fn, [indices], np.minimum(numbered([-(-lanes // 4), 4]), lanes - 1))
        words = [fn.call("i32", 4, name, self.start, four, form) for four in fours]
        return fn.resize(rearrange(fn, words, numbered([lanes]))[0], 8 * size, False)

    def _is_lane_by_lane(self, lanes: int) -> bool:
        """Streaming mode has no gathers and no scatters."""
        return isinstance(lanes, Scalable) and self.fn.target.has("sme")

    def _one(self, position: Reg) -> Reg:
        fn, indices = self.fn, self.indices
        offset = fn.multiply(lane_at(fn, indices, position) if indices else position, self.stride)
        return fn.advance(self.start, offset, byte_size(self.scalar), inbounds=indices is None)

    def _all(self, lanes: int) -> Reg:
        fn = self.fn
        offsets = self.indices or step(fn, fn.index_type, lanes)
        if self.stride != 1:
            offsets = fn.binary("mul", offsets, splat(fn, fn.as_reg(self.stride), lanes))
        return fn.advance(self.start, offsets, byte_size(self.scalar), inbounds=False)
