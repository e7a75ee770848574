"""Reading and writing one row of a vector, with any stride and mask."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...ir import Type, byte_size
from .access import load, load_on_demand, masked_read, masked_write, store
from .function import Function
from .gathers import Scattered
from .lanes import build, concatenate, known_lanes, lane, numbered, part, rearrange, segments, splat
from .scalable_rows import read_scalable, write_scalable
from .values import Reg, Scalable, Term, element_of

# Up to this stride, loading whole rows and shuffling is quicker than loading lane by lane.
_WIDEST_SHUFFLED_STRIDE = 4


def _active_prefix(mask: Reg | None, lanes: int) -> int | None:
    """How many lanes are active, if it is known that they are the first ones."""
    if mask is None:
        return lanes
    known = known_lanes(mask)
    return sum(known) if known is not None and known == sorted(known, reverse=True) else None


def _cut(
    fn: Function, pointer: Reg, stride: Term, scalar: Type, mask: Reg | None, row: Reg
) -> Iterator[tuple[Reg, Term, Type, Reg | None, Reg]]:
    for start, stop in segments(fn, row):
        first = fn.advance(pointer, fn.multiply(start, stride), byte_size(scalar), mask is None)
        active = mask and part(fn, mask, start, stop)
        yield first, stride, scalar, active, part(fn, row, start, stop)


def read_row(
    fn: Function, pointer: Reg, stride: Term, scalar: Type, mask: Reg | None, other: Reg
) -> Reg:
    """`other` fills the lanes that are masked off."""
    if isinstance(other.lanes, Scalable):
        return read_scalable(fn, pointer, stride, scalar, mask, other)
    cuts = _cut(fn, pointer, stride, scalar, mask, other)
    return concatenate(fn, [_read_segment(fn, *cut) for cut in cuts])


def write_row(
    fn: Function, pointer: Reg, stride: Term, scalar: Type, mask: Reg | None, row: Reg
) -> None:
    if isinstance(row.lanes, Scalable):
        write_scalable(fn, pointer, stride, scalar, mask, row)
        return
    for cut in _cut(fn, pointer, stride, scalar, mask, row):
        _write_segment(fn, *cut)


def _read_segment(
    fn: Function, pointer: Reg, stride: Term, scalar: Type, mask: Reg | None, other: Reg
) -> Reg:
    lanes, count = other.lanes, _active_prefix(mask, other.lanes)
    if count == 0:
        return other
    is_dense = stride == 1 or lanes == 1
    if count is not None and (count == lanes or not is_dense or count.bit_count() == 1):
        row = _read_whole(fn, pointer, stride, scalar, count)
        return row if count == lanes else concatenate(fn, [row, part(fn, other, count, lanes)])
    assert mask is not None
    if is_dense:
        return masked_read(fn, "load", pointer, scalar, mask, other)
    return Scattered(fn, pointer, stride, scalar).read(mask, other)


def _read_whole(fn: Function, pointer: Reg, stride: Term, scalar: Type, lanes: int) -> Reg:
    size = byte_size(scalar)
    if isinstance(stride, int) and abs(stride) <= _WIDEST_SHUFFLED_STRIDE and stride and lanes > 1:
        # The last load overlaps the one before it, so that none reaches past the last element.
        lowest, span = min(stride * (lanes - 1), 0), abs(stride) * (lanes - 1) + 1
        starts = [min(start, span - lanes) for start in range(0, span, lanes)]
        pointers = [fn.advance(pointer, lowest + start, size) for start in starts]
        slot = fn.reserve()
        loads = [load_on_demand(fn, slot, start, scalar, lanes) for start in pointers]
        wanted = numbered([lanes]) * stride - lowest
        which = wanted // lanes
        return rearrange(fn, loads, which * lanes + wanted - np.array(starts)[which])[0]
    slot = fn.reserve()

    def element(position: int) -> Reg:
        def fetch() -> Reg:
            return load(fn, fn.advance(pointer, fn.multiply(position, stride), size), scalar)

        return fn.deferred(slot, element_of(scalar), 0, fetch)

    return splat(fn, element(0), lanes) if stride == 0 else build(fn, [*map(element, range(lanes))])


def _write_segment(
    fn: Function, pointer: Reg, stride: Term, scalar: Type, mask: Reg | None, row: Reg
) -> None:
    count, is_dense = _active_prefix(mask, row.lanes), stride == 1 or row.lanes == 1
    if count is None and not is_dense:
        Scattered(fn, pointer, stride, scalar).write(mask, row)
    elif count is None:
        assert mask is not None
        masked_write(fn, "store", pointer, scalar, mask, row)
    elif is_dense and count > 1:
        store(fn, pointer, part(fn, row, 0, count), scalar)
    else:
        for position in range(count):
            target = fn.advance(pointer, fn.multiply(position, stride), byte_size(scalar))
            store(fn, target, lane(fn, row, position), scalar)
