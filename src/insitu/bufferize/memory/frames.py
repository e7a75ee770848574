"""Lays out the buffers of one function, whose sizes may follow from the shapes of the arguments.

Buffers of constant size come first. The others are a constant times some factors, such as
512 * batch. Those with the same factors are planned by their constants, so the plan is as good for
one batch as for another. Such groups then share slots, if they are never live together.
"""

from __future__ import annotations

import functools
import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...analysis.indices import Linear, Size, folded, maximum, round_up
from ...analysis.indices.linear import product
from .planner import Request, Span, extent, plan_with_gaps

ALIGNMENT = 64  # The most that an arena has: a cache line.

Factors = tuple[Linear, ...]


class Need(NamedTuple):
    """The size of `request`, times `factors`."""

    request: Request
    factors: Factors = ()
    spans: tuple[Span, ...] = ()  # When it is live, if that is not all of its lifetime.


class _Group(NamedTuple):
    lower: int
    upper: int
    factors: Factors
    members: list[int]


def lay_out(needs: Sequence[Need], alignment: int = ALIGNMENT) -> tuple[list[Size], Size]:
    """The offset of each, and the size of the frame."""
    offsets: list[Size] = [0] * len(needs)

    def place(members: Sequence[int], factors: Factors, base: Size) -> int:
        requests, scale = [needs[i].request for i in members], product(factors)
        planned = plan_with_gaps(requests, [needs[i].spans for i in members])
        for i, offset in zip(members, planned):
            offsets[i] = folded(scale * offset + base) if factors else offset
        return extent(requests, planned)

    top: Size = place([i for i, need in enumerate(needs) if not need.factors], (), 0)
    for slot in _slots(sorted(_groups(needs), key=lambda group: group.lower)):
        top, largest = round_up(top, alignment), dict[Factors, int]()
        for group in slot:
            size = place(group.members, group.factors, top)
            largest[group.factors] = max(size, largest.get(group.factors, 0))
        sizes = [product(factors) * size for factors, size in largest.items()]
        top = functools.reduce(maximum, sizes) + top
    return offsets, folded(top)


def _groups(needs: Sequence[Need]) -> Iterator[_Group]:
    """The runs of buffers that have the same factors and overlap in time."""
    current: dict[Factors, _Group] = {}
    for i in sorted(range(len(needs)), key=lambda i: needs[i].request.lower):
        request, factors, _ = needs[i]
        group = current.get(factors)
        if group is not None and request.lower < group.upper:
            group.members.append(i)
            current[factors] = group._replace(upper=max(group.upper, request.upper))
        elif factors:
            yield from [group] if group else []
            current[factors] = _Group(request.lower, request.upper, factors, [i])
    yield from current.values()


def _slots(groups: Sequence[_Group]) -> list[list[_Group]]:
    """Each group goes where the last of its kind was, or else into any slot that is free."""
    slots: list[list[_Group]] = []
    busy: list[tuple[int, int]] = []
    free: dict[int, None] = {}
    last: dict[Factors, int] = {}
    for group in groups:
        while busy and busy[0][0] <= group.lower:
            free[heapq.heappop(busy)[1]] = None
        slot = last.get(group.factors, -1)
        if slot in free:
            del free[slot]
        elif free:
            slot, _ = free.popitem()
        else:
            slot = len(slots)
            slots.append([])
        slots[slot].append(group)
        last[group.factors] = slot
        heapq.heappush(busy, (group.upper, slot))
    return slots
