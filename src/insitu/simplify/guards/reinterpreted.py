"""Checks that a `memref.reinterpret_cast` with dynamic numbers stays inside its buffer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ...dialects import arith, scf
from ...ir import I1, INDEX, Operation, Value, is_unranked
from ...ir.views import view_chain
from .guard import Facts, Guard

_MOST_VIEWS = 64


class _Extent(NamedTuple):
    """In elements, from the start of the allocation."""

    first: Value
    last: Value
    is_empty: Sequence[Value]
    is_huge: Sequence[Value]  # So that the ends have wrapped around.


def check_reinterpretation(op: Operation, facts: Facts) -> None:
    root = _buffer_of(op.operands[0])
    if len(op.operands) == 1 and root.type.is_static and not root.defined_by("memref.view"):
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
        guard.require(is_fine, message, unless=inner.is_empty)


def _buffer_of(view: Value) -> Value:
    """As much of the buffer as the function can see. A `memref.view` starts a new one."""
    chain = list(itertools.islice(view_chain(view), _MOST_VIEWS))
    return next((each for each in chain if each.defined_by("memref.view")), chain[-1])


def _element_count(guard: Guard, unranked: Value) -> Value:
    rank = guard.builder.value("memref.rank", [unranked])
    loop = scf.build_for(guard.builder, 0, rank, 1, [guard.value(1)])
    inside, (axis, count) = guard.builder.inside(loop.body), loop.body.args
    size = inside.value("memref.dim", [unranked, axis], INDEX)
    inside.op("scf.yield", [inside.value("arith.muli", [count, size])])
    return loop.result


def _extent(guard: Guard, view: Value) -> _Extent:
    if is_unranked(view.type):  # Its strides cannot be read, so it counts as dense.
        return _Extent(guard.value(0), guard.arith("subi", _element_count(guard, view), 1), [], [])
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
