"""Lets a temporary live in a buffer that is not needed until the temporary has died.

%t = memref.alloc()
call @layer(%x, %t)             call @layer(%x, %out)
call @layer(%t, %u)       =>    call @layer(%out, %u)
call @layer(%u, %out)           call @layer(%u, %out)
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from ...analysis.accesses import BufferAccesses
from ...ir import Operation, Value
from . import layouts, views
from .forwarding import Replaceable


@dataclass
class _Host:
    buffer: Value
    first: int  # The position from which it is in use.
    is_output: bool = False


def reuse_buffers(
    function: Operation,
    replaceable: Replaceable,
    distinct: Collection[Value] = (),
    outputs: Collection[Value] = (),
    across_gaps: bool = True,
) -> None:
    """Without `across_gaps`, only `outputs` are reused: an arena overlays temporaries better."""
    allocations = [op for op in function.walk() if replaceable(op)]
    hosted = {layouts.dense_type(output.type) for output in outputs if output.type.is_static}
    may_move = across_gaps or any(op.result.type in hosted for op in allocations)
    if len(allocations) + len(outputs) < 2 or not may_move:
        return
    accesses = BufferAccesses(function, distinct)
    groups: dict[Hashable, list[Value]] = {}
    for op in allocations:
        if accesses.of(op.result) or op.result in accesses.handed_on:
            lifetime = accesses.lifetime(op.result)
            if not lifetime.outlives_trip and lifetime.last <= accesses.end[op.block]:
                groups.setdefault((op.block, op.result.type, *op.operands), []).append(op.result)
    hosts: dict[Hashable, list[_Host]] = {}
    for output in outputs if len(function.regions[0].blocks) == 1 else ():
        if output.type.is_static and accesses.of(output):
            key = (function.body, layouts.dense_type(output.type))
            hosts.setdefault(key, []).append(_Host(output, _first_use(accesses, output), True))
    for group, temporaries in groups.items():
        _share(accesses, temporaries, hosts.get(group, []), across_gaps)


def _first_use(accesses: BufferAccesses, root: Value) -> int:
    return accesses.start[accesses.op_in(root.block, accesses.first_use[root])]


def _share(
    accesses: BufferAccesses, temporaries: list[Value], outputs: list[_Host], across_gaps: bool
) -> None:
    """A linear scan over the live ranges, from the last to the first."""
    busy = [(-host.first, number, host) for number, host in enumerate(outputs)]
    heapq.heapify(busy)
    free: dict[bool, list[_Host]] = {True: [], False: []}
    temporaries.sort(key=lambda value: -accesses.lifetime(value).last)
    for number, temporary in enumerate(temporaries, len(outputs)):
        last = accesses.start[accesses.op_in(temporary.block, accesses.lifetime(temporary).last)]
        while busy and -busy[0][0] > last:
            host = heapq.heappop(busy)[2]
            free[host.is_output].append(host)
        pool = free[True] or (free[False] if across_gaps else [])
        chosen = pool.pop() if pool else None
        first = _first_use(accesses, temporary)
        if chosen is not None and not _move_in(temporary, chosen):
            heapq.heappush(busy, (-chosen.first, -number, chosen))
            chosen = None
        host = chosen or _Host(temporary, first)
        host.first = first
        heapq.heappush(busy, (-first, number, host))


def _move_in(temporary: Value, host: _Host) -> bool:
    assert temporary.op is not None
    changes = views.retyping(temporary, host.buffer.type)
    if changes is None:
        return False
    if host.buffer.op is not None and temporary.op.is_before(host.buffer.op):
        host.buffer.op.move_before(temporary.op)
    views.retype(changes)
    temporary.op.replace_with([host.buffer])
    return True
