"""Plans that are made in one pass each. Every request must take room."""

from __future__ import annotations

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator, Sequence

from .problem import Request, aligned

# First fit looks at every pair that is live together. It is left out where that is not linear.
_PAIRS_FOR_EACH = 40
_PAIRS_ANYWAY = 200_000

_ORDERS: dict[str, Callable[[Request], tuple[int, int]]] = {
    "largest": lambda r: (-r.size, r.lower),
    "longest": lambda r: (r.lower - r.upper, -r.size),
    "most area": lambda r: (r.size * (r.lower - r.upper), r.lower),
    "most aligned": lambda r: (-r.alignment, -r.size % r.alignment),
    "earliest": lambda r: (r.lower, -r.size),
}


def greedy_plans(requests: Sequence[Request]) -> Iterator[list[int]]:
    """Lazily, so that the caller can stop at one that is good enough."""
    yield _sweep(requests)
    yield _stack(requests)
    if (neighbours := neighbours_of(requests)) is not None:
        for order in ("largest", "longest", "most area"):
            yield first_fit(requests, neighbours, _sorted(requests, order))
        if any(request.size % request.alignment for request in requests):
            yield first_fit(requests, neighbours, _sorted(requests, "most aligned"))
    yield _sweep([Request(-r.upper, -r.lower, r.size, r.alignment) for r in requests])


def _sorted(requests: Sequence[Request], order: str) -> list[int]:
    return sorted(range(len(requests)), key=[*map(_ORDERS[order], requests)].__getitem__)


def neighbours_of(requests: Sequence[Request]) -> list[list[int]] | None:
    """For each request, those that are live with it. None if there are too many."""
    by_time = sorted(range(len(requests)), key=requests.__getitem__)
    starts = [requests[i].lower for i in by_time]
    ends = [bisect_left(starts, requests[i].upper) for i in by_time]
    pairs = sum(end - position - 1 for position, end in enumerate(ends))
    if pairs > _PAIRS_ANYWAY + _PAIRS_FOR_EACH * len(requests):
        return None
    found: list[list[int]] = [[] for _ in requests]
    for position, (i, end) in enumerate(zip(by_time, ends)):
        later = by_time[position + 1 : end]
        found[i] += later
        for other in later:
            found[other].append(i)
    return found


def first_fit(
    requests: Sequence[Request], neighbours: Sequence[Iterable[int]], order: Iterable[int]
) -> list[int]:
    """Each goes into the lowest gap among those that are placed."""
    offsets = [0] * len(requests)
    ranges: list[tuple[int, int] | None] = [None] * len(requests)
    for i in order:
        _, _, size, alignment = requests[i]
        offset = 0
        for start, end in sorted(filter(None, map(ranges.__getitem__, neighbours[i]))):
            if offset + size <= start:
                break
            if end > offset:
                offset = aligned(end, alignment)
        offsets[i], ranges[i] = offset, (offset, offset + size)
    return offsets


def _stack(requests: Sequence[Request]) -> list[int]:
    """Each goes on top of all that live longer, which wastes nothing when lifetimes nest."""
    offsets = [0] * len(requests)
    times, heights = [min(r.lower for r in requests)], [0]  # Each height holds from its time on.
    for i in _sorted(requests, "longest"):
        lower, upper, size, alignment = requests[i]
        first, last = bisect_right(times, lower) - 1, bisect_right(times, upper)
        offsets[i] = aligned(max(heights[first : bisect_left(times, upper)]), alignment)
        first += times[first] < lower
        heights[first:last] = offsets[i] + size, heights[last - 1]
        times[first:last] = lower, upper
    return offsets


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
            smallest = bisect_left(self._by_size, (needed, 0))
            for size, start in self._by_size[smallest : smallest + 1]:
                if (offset := aligned(start, request.alignment)) + request.size <= start + size:
                    self._remove(start)
                    self.release(start, offset)
                    self.release(offset + request.size, start + size)
                    return offset
        start, offset = self.top, aligned(self.top, request.alignment)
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
    for index in _sorted(requests, "earliest"):
        request = requests[index]
        while live and live[0][0] <= request.lower:
            done = heapq.heappop(live)[1]
            gaps.release(offsets[done], offsets[done] + requests[done].size)
        offsets[index] = gaps.take(request)
        heapq.heappush(live, (request.upper, index))
    return offsets
