"""Checks a plan, with none of the code that made it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from .problem import Request


def find_fault(requests: Sequence[Request], offsets: Sequence[int]) -> str | None:
    """What is wrong with a plan, if anything. Requests are named by their positions."""
    events = []
    for i, (request, offset) in enumerate(zip(requests, offsets, strict=True)):
        if offset < 0 or offset % request.alignment:
            return f"buffer {i} is at {offset}, but is to be aligned to {request.alignment}"
        if request.takes_room:
            events += [(request.lower, True, i), (request.upper, False, i)]
    live: list[tuple[int, int, int]] = []  # Disjoint and in order, so neighbours tell all.
    for time, is_start, i in sorted(events):
        start, end = offsets[i], offsets[i] + requests[i].size
        position = bisect_left(live, (start, end, i))
        if not is_start:
            del live[position]
            continue
        for other_start, other_end, other in live[max(position - 1, 0) : position + 1]:
            if other_start < end and start < other_end:
                return f"buffers {other} and {i} overlap at time {time}"
        live.insert(position, (start, end, i))
    return None
