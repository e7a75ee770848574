"""Lends the entry's result buffers to temporaries that die before those results are first touched.

A *loan* is such a temporary's place, and a *room* is the part of the result that can hold them:

%bytes = builtin.unrealized_conversion_cast %result : memref<64x32xf32> to memref<8192xi8>
%room = memref.view %bytes[%up_to_a_cache_line][] : memref<8192xi8> to memref<8129xi8>
%temporary = memref.view %room[%c0][] : memref<8129xi8> to memref<1024xf32>
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...analysis.accesses import BufferAccesses
from ...dialects import builtin
from ...dialects.common.slices import index_value
from ...ir import (
    I8,
    Builder,
    FloatType,
    IndexType,
    IntegerType,
    MemRefType,
    Operation,
    Value,
    byte_size,
)
from .computing import start_of
from .frames import ALIGNMENT
from .planner import Request, fullest

_LEAST_PEAK = 16 << 10
_LEAST_BYTES = 1 << 10
_MOST_LOANS = 32
_MOST_LENDERS = 32
_MOST_TRIED = 16  # Of the buffers at a peak.


class Room(NamedTuple):
    """The bytes of a result. The caller aligns it only to its elements, so they start at its
    first cache line, unless a temporary needs them all."""

    result: Value
    size: int
    is_aligned: bool


class Loan(NamedTuple):
    room: Room
    offset: int
    life: Request


def choose_loans(
    results: Sequence[Value], lives: Mapping[Operation, Request], accesses: BufferAccesses
) -> dict[Operation, Loan]:
    """For some of the allocations: as few as it takes to reach the lowest peak that is found."""
    largest = sorted(filter(_lendable_bytes, results), key=_lendable_bytes)[-_MOST_LENDERS:]
    due = {result: _first_touch(result, accesses) for result in largest}
    left, loans = dict(lives), dict[Operation, Loan]()
    best, least = 0, None
    while due:
        time, peak = fullest(left.values())
        if least is None or peak < least:
            best, least = len(loans), peak
        if peak < _LEAST_PEAK or len(loans) == _MOST_LOANS:
            break
        crowd = [op for op, life in left.items() if life.lower <= time < life.upper]
        crowd.sort(key=lambda op: -left[op].size)
        offers = (
            (op, loan)
            for op in itertools.islice(filter(_may_borrow, crowd), _MOST_TRIED)
            for result in due
            if left[op].upper <= due[result] and (loan := _offer(result, op, left[op], loans))
        )
        if (offer := next(offers, None)) is None:
            break
        loans[offer[0]] = offer[1]
        del left[offer[0]]
    return dict(itertools.islice(loans.items(), best))


def open_room(function: Operation, room: Room) -> Value:
    """The room as a memref of bytes."""
    builder = Builder.before(start_of(function))
    whole = MemRefType([_lendable_bytes(room.result)], I8)
    source = builder.value(builtin.CAST, [room.result], whole)
    skipped = index_value(builder, 0)
    if room.is_aligned:
        address = builder.value("memref.extract_aligned_pointer_as_index", [room.result])
        negated = builder.value("arith.subi", [skipped, address])
        skipped = builder.value("arith.andi", [negated, index_value(builder, ALIGNMENT - 1)])
    return builder.value("memref.view", [source, skipped], MemRefType([room.size], I8))


def _lendable_bytes(buffer: Value) -> int:
    type = buffer.type
    is_plain = isinstance(type, MemRefType) and type.layout is None and type.space is None
    if not is_plain or not isinstance(type.element, FloatType | IntegerType | IndexType):
        return 0
    size = type.element_count * byte_size(type.element) if type.is_static else 0
    return size if size >= _LEAST_BYTES else 0


def _may_borrow(op: Operation) -> bool:
    return op.name == "memref.alloc" and _lendable_bytes(op.result) > 0


def _first_touch(result: Value, accesses: BufferAccesses) -> int:
    """Where the first of the function's own ops starts that reads, writes or passes on a result."""
    used = accesses.first_use.get(result)
    return 0 if used is None else accesses.start[accesses.op_in(result.block, used)]


def _offer(
    result: Value, op: Operation, life: Request, loans: Mapping[Operation, Loan]
) -> Loan | None:
    """The first gap in the result that holds the buffer for as long as it lives."""
    guests = sorted((x for x in loans.values() if x.room.result is result), key=lambda x: x.offset)
    whole = _lendable_bytes(result)
    room = Room(result, whole - ALIGNMENT + 1, True)
    if guests or life.size > room.size:
        room = guests[0].room if guests else Room(result, whole, False)
    alignment = ALIGNMENT if room.is_aligned else min(byte_size(result.type.element), 8)
    if max(op.props["alignment"] or 1, byte_size(op.result.type.element)) > alignment:
        return None
    offset = 0
    for guest in guests:
        is_together = guest.life.lower < life.upper and life.lower < guest.life.upper
        if is_together and guest.offset < offset + life.size:
            end = guest.offset + guest.life.size
            offset = max(offset, end + -end % ALIGNMENT)
    return Loan(room, offset, life) if offset + life.size <= room.size else None
