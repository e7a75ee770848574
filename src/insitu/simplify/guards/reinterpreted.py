"""Checks that a `memref.reinterpret_cast` with dynamic numbers stays inside its buffer."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...dialects import arith, memref
from ...ir import I1, MemRefType, Operation, Value, byte_size
from ...ir.views import view_chain
from .guard import Facts, Guard

_MOST_VIEWS = 64


class _Extent(NamedTuple):
    """In elements, from the start of the allocation."""

    first: Value
    last: Value
    is_empty: Sequence[Value]
    is_huge: Sequence[Value]  # So that the ends have wrapped around.


def check_reinterpretation(op: Operation, entries: Collection[Operation], facts: Facts) -> None:
    root = _buffer_of(op.operands[0], entries)
    if root is None or (len(op.operands) == 1 and root.type.is_static):
        return
    if byte_size(root.type.element) != byte_size(op.result.type.element):
        return
    # A view may overhang if only slices of it are used, which is how a ragged tile is masked.
    pending = [op.result]
    while pending:
        view = pending.pop()
        users = view.users()
        if all(user.name == "memref.subview" for user in users):
            pending += (user.result for user in users)
            continue
        assert view.op is not None and view.op.next is not None
        guard = Guard(view.op.next, facts, view.op)
        inner, outer = _extent(guard, view), _extent(guard, root)
        faults = [
            guard.compare("slt", inner.first, outer.first),
            guard.compare("sgt", inner.last, outer.last),
            *inner.is_huge,
            *outer.is_empty,
        ]
        no = arith.constant(guard.builder, 0, I1)
        is_fine = guard.compare("eq", guard.reduce("ori", faults), no)
        message = f"'{view.op.name}' is out of bounds of the buffer that is reinterpreted"
        guard.require(guard.arith("ori", is_fine, *inner.is_empty), message)


def _buffer_of(view: Value, entries: Collection[Operation]) -> Value | None:
    """The whole buffer, where the function can see it."""
    *_, view = itertools.islice(view_chain(view), _MOST_VIEWS)
    is_argument = view.op is None and any(view.block is entry.body for entry in entries)
    is_whole = is_argument or view.defined_by(*memref.ALLOCATIONS, "memref.get_global")
    return view if is_whole and isinstance(view.type, MemRefType) else None


def _extent(guard: Guard, view: Value) -> _Extent:
    _, first, *rest = guard.builder.op("memref.extract_strided_metadata", [view]).results
    last, rank = first, view.type.rank
    bits = guard.facts.distance_bits(1 + rank)
    is_huge = [guard.compare("uge", guard.arith("addi", first, 1 << bits), 2 << bits)]
    for size, stride in zip(rest[:rank], rest[rank:]):
        operands = [guard.arith("subi", size, 1), stride]
        distance, high = guard.builder.op("arith.mulsi_extended", operands).results
        first = guard.arith("addi", first, guard.arith("minsi", distance, 0))
        last = guard.arith("addi", last, guard.arith("maxsi", distance, 0))
        is_huge.append(guard.compare("ne", high, guard.arith("shrsi", distance, bits)))
        is_huge.append(guard.compare("slt", size, 0))
    return _Extent(first, last, [guard.compare("eq", size, 0) for size in rest[:rank]], is_huge)
