"""Packs buffers with known lifetimes into few bytes. It knows nothing of the IR."""

from __future__ import annotations

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

# Placing largest first compares pairs, so it is tried only on this many buffers.
_MOST_FOR_PAIRWISE = 600


class Request(NamedTuple):
    """Live from `lower` up to, but not including, `upper`."""

    lower: int
    upper: int
    size: int
    alignment: int = 1


def plan(requests: Sequence[Request]) -> list[int]:
    """An offset for each request, such that those that are live together do not overlap."""
    bound, best = peak(requests), _sweep(requests)
    for offsets in _pairwise_plans(requests) if extent(requests, best) > bound else ():
        best = min(best, offsets, key=lambda candidate: extent(requests, candidate))
        if extent(requests, best) == bound:
            break
    return best


def extent(requests: Sequence[Request], offsets: Sequence[int]) -> int:
    return max((offset + request.size for request, offset in zip(requests, offsets)), default=0)


def peak(requests: Sequence[Request]) -> int:
    """The most bytes that are live at once, which no plan can beat."""
    changes = [(r.lower, r.size) for r in requests] + [(r.upper, -r.size) for r in requests]
    live = highest = 0
    for _, change in sorted(changes):
        live += change
        highest = max(highest, live)
    return highest


def _aligned(offset: int, request: Request) -> int:
    return offset + -offset % request.alignment


def _pairwise_plans(requests: Sequence[Request]) -> Iterator[list[int]]:
    orders: list[Callable[[Request], tuple[int, int]]] = [
        lambda r: (-r.size, r.lower),
        lambda r: (r.lower - r.upper, -r.size),
        lambda r: (r.size * (r.lower - r.upper), r.lower),
    ]
    for order in orders if len(requests) <= _MOST_FOR_PAIRWISE else ():
        offsets = [0] * len(requests)
        placed: list[tuple[int, Request]] = []
        for index in sorted(range(len(requests)), key=lambda i: order(requests[i])):
            request, offset = requests[index], 0
            for start, other in placed:
                if other.lower < request.upper and request.lower < other.upper:
                    if offset + request.size <= start:
                        break
                    offset = max(offset, _aligned(start + other.size, request))
            offsets[index] = offset
            insort(placed, (offset, request))
        yield offsets


class _Gaps:
    """The free ranges below `top`."""

    def __init__(self) -> None:
        self.top = 0
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, request: Request) -> int:
        """From the smallest gap that surely fits, or else from the top."""
        for needed in (request.size, request.size + request.alignment - 1):
            for size, start in self._by_size[
                (i := bisect_left(self._by_size, (needed, 0))) : i + 1
            ]:
                if (offset := _aligned(start, request)) + request.size <= start + size:
                    self._remove(start)
                    self.release(start, offset)
                    self.release(offset + request.size, start + size)
                    return offset
        start, offset = self.top, _aligned(self.top, request)
        self.top = offset + request.size
        self.release(start, offset)
        return offset

    def release(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self._starts:
            self._remove(start := self._starts[start])
        if end in self._ends:
            end = self._remove(end)
        if end == self.top:
            self.top = start
        else:
            self._ends[start], self._starts[end] = end, start
            insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end


def _sweep(requests: Sequence[Request]) -> list[int]:
    """In order of time, as an allocator would."""
    offsets, gaps = [0] * len(requests), _Gaps()
    live: list[tuple[int, int]] = []
    for index in sorted(range(len(requests)), key=lambda i: (requests[i].lower, -requests[i].size)):
        request = requests[index]
        while live and live[0][0] <= request.lower:
            done = heapq.heappop(live)[1]
            gaps.release(offsets[done], offsets[done] + requests[done].size)
        if request.size:
            offsets[index] = gaps.take(request)
            heapq.heappush(live, (request.upper, index))
    return offsets
