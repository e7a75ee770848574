"""What is to be planned, how long that may take, and what no plan can beat."""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Iterator, Sequence
from time import monotonic
from typing import NamedTuple

# Each alignment gives a bound and costs a sweep, so only the largest few are tried.
_MOST_ALIGNMENTS = 4


class Request(NamedTuple):
    """Live from `lower` up to, but not including, `upper`."""

    lower: int
    upper: int
    size: int
    alignment: int = 1

    @property
    def takes_room(self) -> bool:
        return self.size > 0 and self.lower < self.upper


class Budget:
    """Steps give the same plan on every machine. Seconds only cut the same steps short."""

    def __init__(self, steps: float = math.inf, seconds: float | None = None) -> None:
        self._left = steps
        self._deadline = None if seconds is None else monotonic() + seconds

    @property
    def is_spent(self) -> bool:
        is_late = self._deadline is not None and monotonic() >= self._deadline
        return self._left <= 0 or is_late

    def spend(self, steps: int = 1) -> bool:
        """Take these steps, unless the budget is spent already."""
        if self.is_spent:
            return False
        self._left -= steps
        return True


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def extent(requests: Sequence[Request], offsets: Sequence[int]) -> int:
    """The bytes that a plan takes."""
    return max((offset + request.size for request, offset in zip(requests, offsets)), default=0)


def peak(requests: Sequence[Request]) -> int:
    """The most bytes that are live at once."""
    return fullest(requests)[1]


def fullest(requests: Collection[Request]) -> tuple[int, int]:
    """The first time at which the most bytes are live, and those bytes."""
    changes = [(r.lower, r.size) for r in requests] + [(r.upper, -r.size) for r in requests]
    live = highest = when = 0
    for time, change in sorted(changes):
        live += change
        if live > highest:
            when, highest = time, live
    return when, highest


def lower_bound(requests: Sequence[Request]) -> int:
    """The peak, with the padding that alignments force."""
    alignments = sorted({r.alignment for r in requests if r.size % r.alignment})
    padded = (_padded_peak(requests, alignment) for alignment in alignments[-_MOST_ALIGNMENTS:])
    return max(peak(requests), max((r.size for r in requests), default=0), *padded)


def _padded_peak(requests: Sequence[Request], alignment: int) -> int:
    """Among buffers with this alignment, all but the topmost take a whole multiple of it."""
    ends: list[tuple[int, int]] = []
    paddings: list[tuple[int, int]] = []  # The largest first.
    live = highest = 0
    for request in sorted(r for r in requests if r.takes_room and r.alignment % alignment == 0):
        size = aligned(request.size, alignment)
        live += size
        heapq.heappush(ends, (request.upper, size))
        heapq.heappush(paddings, (request.size - size, request.upper))
        while ends[0][0] <= request.lower:
            live -= heapq.heappop(ends)[1]
        while paddings[0][1] <= request.lower:
            heapq.heappop(paddings)
        highest = max(highest, live + paddings[0][0])
    return highest


def independent_parts(requests: Sequence[Request]) -> Iterator[list[int]]:
    """The positions of requests, in order of time, cut wherever nothing is live."""
    part: list[int] = []
    end = 0
    for i in sorted(range(len(requests)), key=requests.__getitem__):
        request = requests[i]
        if not request.takes_room:
            continue
        if part and request.lower >= end:
            yield part
            part = []
        end = max(end, request.upper) if part else request.upper
        part.append(i)
    if part:
        yield part


def in_sections(requests: Sequence[Request]) -> list[Request]:
    """The same problem on the coarsest clock: one tick for each largest set that is live together.

    Every request must take room.
    """
    events = sorted({(r.lower, True) for r in requests} | {(r.upper, False) for r in requests})
    ticks, tick, was_start = {}, 0, False
    for time, is_start in events:
        tick += was_start and not is_start
        ticks[time, is_start], was_start = tick, is_start
    return [
        Request(ticks[r.lower, True], ticks[r.upper, False], r.size, r.alignment) for r in requests
    ]
