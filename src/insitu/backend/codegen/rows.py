"""Reading and writing one row of a vector, fixed or scalable, with any stride and mask.

RISC-V takes a mask of the first lanes as its active length, which `vsetvli` sets.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...ir import Type, byte_size
from ...lowering.vectors.moves import numbered
from . import access, multi_vector
from .access import load, load_on_demand, masked_read, masked_write, store
from .function import Function
from .gathers import Scattered
from .lanes import build, concatenate, known_lanes, lane, part, rearrange, segments, splat
from .predicates import length, live
from .values import Reg, Scalable, Term, constant, element_of

# Up to this stride, loading whole rows and shuffling is quicker than loading lane by lane.
_WIDEST_SHUFFLED_STRIDE = 4


def _active_prefix(mask: Reg | None, lanes: int) -> int | None:
    """How many lanes are active, if it is known that they are the first ones."""
    if mask is None:
        return lanes
    known = known_lanes(mask)
    return sum(known) if known is not None and known == sorted(known, reverse=True) else None


def _limits(fn: Function, lanes: int, mask: Reg | None) -> tuple[Reg, Reg]:
    """The mask and the active length of a predicated intrinsic."""
    count = fn.as_reg(length(fn, lanes))
    if mask is not None and mask.active is not None:
        count, mask = fn.intrinsic("smin", count, mask.active), None
    return mask or constant("i1", lanes, 1), fn.cast("trunc", count, "i32")


def row_offsets(fn: Function, shape: Sequence[int], strides: Sequence[Term]) -> Iterator[Term]:
    for index in np.ndindex(*shape):
        offset: Term = 0
        for i, step in zip(index, strides):
            offset = fn.add(offset, fn.multiply(i, step))
        yield offset


class Row(NamedTuple):
    """Where a row lies in memory."""

    fn: Function
    pointer: Reg
    stride: Term
    scalar: Type

    def read(self, mask: Reg | None, other: Reg) -> Reg:
        """`other` fills the lanes that are masked off."""
        if isinstance(other.lanes, Scalable):
            return self._read_scalable(mask, other)
        cuts = self._cut(mask, other)
        return concatenate(self.fn, [place._read_segment(*rest) for place, rest in cuts])

    def read_words(self, mask: Reg | None, bits: int, lanes: Scalable) -> Reg:
        """Several neighbouring elements in each lane. They are aligned only as elements are."""
        zeros, mask = constant(f"i{bits}", lanes, 0), live(self.fn, lanes, mask)
        place, on = access.aligned(self.pointer, self.scalar), mask or constant("i1", lanes, 1)
        return self.fn.call(zeros.element, lanes, "llvm.masked.load", place, on, zeros)

    def write(self, mask: Reg | None, row: Reg) -> None:
        if isinstance(row.lanes, Scalable):
            self._write_scalable(mask, row)
            return
        for place, rest in self._cut(mask, row):
            place._write_segment(*rest)

    def _lane(self, position: int, inbounds: bool = True) -> Reg:
        offset = self.fn.multiply(position, self.stride)
        return self.fn.advance(self.pointer, offset, byte_size(self.scalar), inbounds)

    def _cut(self, mask: Reg | None, row: Reg) -> Iterator[tuple[Row, tuple[Reg | None, Reg]]]:
        for start, stop in segments(self.fn, row):
            place = self._replace(pointer=self._lane(start, mask is None))
            active = mask and part(self.fn, mask, start, stop)
            yield place, (active, part(self.fn, row, start, stop))

    def _read_segment(self, mask: Reg | None, other: Reg) -> Reg:
        fn, lanes, count = self.fn, other.lanes, _active_prefix(mask, other.lanes)
        if count == 0:
            return other
        is_dense = self.stride == 1 or lanes == 1
        count = None if self._predicates(count, lanes) else count
        if count is not None and (count == lanes or not is_dense or count.bit_count() == 1):
            row = self._read_whole(count)
            return row if count == lanes else concatenate(fn, [row, part(fn, other, count, lanes)])
        if is_dense and mask and self._takes_a_mask(lanes):
            return masked_read(fn, "load", self.pointer, self.scalar, mask, other)
        return Scattered(*self).read(mask, other)

    def _predicates(self, count: int | None, lanes: int) -> bool:
        """Helium masks the tail of a register more cheaply than it takes its lanes apart."""
        return self.fn.target.has("mve") and self.stride == 1 and 1 < (count or 0) < lanes

    def _takes_a_mask(self, lanes: int) -> bool:
        """For Helium, LLVM 22 takes a masked load or store of one narrow lane, and then aborts."""
        return lanes > 1 or not self.fn.target.has("mve")

    def _read_whole(self, lanes: int) -> Reg:
        fn, pointer, stride, scalar = self
        if isinstance(stride, int) and 0 < abs(stride) <= _WIDEST_SHUFFLED_STRIDE and lanes > 1:
            # The last load overlaps the one before it, so that none reaches past the last element.
            lowest, span = min(stride * (lanes - 1), 0), abs(stride) * (lanes - 1) + 1
            starts = [min(start, span - lanes) for start in range(0, span, lanes)]
            pointers = [fn.advance(pointer, lowest + start, byte_size(scalar)) for start in starts]
            slot = fn.reserve()
            loads = [load_on_demand(fn, slot, start, scalar, lanes) for start in pointers]
            wanted = numbered([lanes]) * stride - lowest
            which = wanted // lanes
            return rearrange(fn, loads, which * lanes + wanted - np.array(starts)[which])[0]
        slot = fn.reserve()

        def element(i: int) -> Reg:
            return fn.deferred(slot, element_of(scalar), 0, lambda: load(fn, self._lane(i), scalar))

        if stride == 0:
            return splat(fn, element(0), lanes)
        return build(fn, [*map(element, range(lanes))])

    def _write_segment(self, mask: Reg | None, row: Reg) -> None:
        fn, pointer, stride, scalar = self
        count, is_dense = _active_prefix(mask, row.lanes), stride == 1 or row.lanes == 1
        count = None if self._predicates(count, row.lanes) else count
        if count is None and is_dense and mask and self._takes_a_mask(row.lanes):
            masked_write(fn, "store", pointer, scalar, mask, row)
        elif count is None:
            Scattered(*self).write(mask, row)
        elif is_dense and count > 1:
            store(fn, pointer, part(fn, row, 0, count), scalar)
        else:
            for position in range(count):
                store(fn, self._lane(position), lane(fn, row, position), scalar)

    def _predicated(self, verb: str) -> list[object]:
        """The name of the intrinsic, and the operands that say where."""
        fn, pointer, stride, scalar = self
        if stride == 1:
            return [f"llvm.vp.{verb}", access.aligned(pointer, scalar)]
        distance = fn.as_reg(fn.multiply(stride, byte_size(scalar)))
        return [f"llvm.experimental.vp.strided.{verb}", access.aligned(pointer, scalar), distance]

    def _read_scalable(self, mask: Reg | None, other: Reg) -> Reg:
        (fn, pointer, stride, scalar), lanes = self, other.lanes
        if mask is not None and mask.known == 0:
            return other
        mask = live(fn, lanes, mask)
        if stride == 1 and multi_vector.suits(fn, other, scalar, mask):
            return multi_vector.load(fn, pointer, mask, other)
        if mask is None and stride == 1:
            return load(fn, pointer, scalar, lanes)
        if fn.target.has("v"):
            name, *place = self._predicated("load")
            (on, count), stored = _limits(fn, lanes, mask), access.to_stored(fn, other, scalar)
            row = fn.call(stored.element, lanes, str(name), *place, on, count)
            if mask is not None and not other.is_undefined:
                row = fn.call(row.element, lanes, "llvm.vp.merge", on, row, stored, count)
            elif mask is not None:
                row = fn.freeze(row)
            return access.from_stored(fn, row, scalar)
        if stride == 1 and mask is not None:
            return masked_read(fn, "load", pointer, scalar, mask, other)
        return Scattered(*self).read(mask, other)

    def _write_scalable(self, mask: Reg | None, row: Reg) -> None:
        fn, pointer, stride, scalar = self
        if mask is not None and mask.known == 0:
            return
        mask = live(fn, row.lanes, mask)
        if stride == 1 and multi_vector.suits(fn, row, scalar, mask):
            multi_vector.store(fn, pointer, mask, row)
        elif mask is None and stride == 1:
            store(fn, pointer, row, scalar)
        elif fn.target.has("v"):
            name, *place = self._predicated("store")
            operands = (access.to_stored(fn, row, scalar), *place, *_limits(fn, row.lanes, mask))
            fn.do(f"call void @{name}({', '.join(map(str, operands))})")
        elif stride == 1 and mask is not None:
            masked_write(fn, "store", pointer, scalar, mask, row)
        else:
            Scattered(*self).write(mask, row)
