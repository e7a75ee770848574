"""Greedy plans first, and then the search on whichever part of the problem is highest."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from .greedy import first_fit, greedy_plans, neighbours_of
from .problem import Budget, Request, aligned, extent, independent_parts, lower_bound
from .search import Search
from .skyline import Sections

# A step takes time and memory in proportion to the buffers of its part.
_MOST_SEARCHED = 2000
# Making a part's tables costs a step for this many entries.
_ENTRIES_IN_A_STEP = 200
# The compiler's search: steps for each buffer, in all, and the waste that is not worth any.
_QUICK_STEPS_FOR_EACH = 8
_MOST_QUICK_STEPS = 1200
_NEGLIGIBLE = 1 / 256


Span = tuple[int, int]


class Solution(NamedTuple):
    offsets: list[int]
    size: int
    lower_bound: int  # It is proved that no plan is smaller.


def plan(requests: Sequence[Request]) -> list[int]:
    """An offset for each request, such that those that are live together do not overlap.

    This is `solve` with a budget small enough for every function of every compilation.
    """
    if len(requests) < 2:
        return [0] * len(requests)
    steps = min(_QUICK_STEPS_FOR_EACH * len(requests), _MOST_QUICK_STEPS)
    return solve(requests, Budget(steps), tolerance=_NEGLIGIBLE).offsets


def pieces_of(request: Request, spans: Sequence[Span]) -> list[Request]:
    """No spans stand for the whole lifetime."""
    return [request._replace(lower=lower, upper=upper) for lower, upper in spans] or [request]


def plan_with_gaps(requests: Sequence[Request], spans: Sequence[Sequence[Span]]) -> list[int]:
    """Each request is live only during its spans. Never worse than a plan that ignores them."""
    best = plan(requests)
    if not any(spans):
        return best
    members = [i for i, request in enumerate(requests) if request.takes_room]
    owned = [(i, piece) for i in members for piece in pieces_of(requests[i], spans[i])]
    pieces = [piece for _, piece in owned]
    bound = lower_bound(pieces) if pieces else 0
    if extent(requests, best) <= bound or (meetings := neighbours_of(pieces)) is None:
        return best
    rivals: list[set[int]] = [set() for _ in requests]
    for (owner, _), others in zip(owned, meetings):
        rivals[owner].update(owned[other][0] for other in others)
    keys = (
        list(best),  # Each sinks as far as it can.
        [-request.size for request in requests],
        [(request.lower, -request.size) for request in requests],
        [(-len(others), -request.size) for request, others in zip(requests, rivals)],
    )
    for key in keys:
        offsets = first_fit(requests, rivals, sorted(members, key=key.__getitem__))
        if extent(requests, offsets) < extent(requests, best):
            best = offsets
        if extent(requests, best) <= bound:
            break
    return best


def solve(
    requests: Sequence[Request], budget: Budget, capacity: int | None = None, tolerance: float = 0
) -> Solution:
    """The smallest plan that is found, or the first one within `capacity`.

    There is no search once the plan is within `tolerance`, a fraction, of the lower bound.
    """
    bound = lower_bound(requests)
    parts = [_Part(requests, members) for members in independent_parts(requests)]
    enough = max(bound, capacity or 0)
    for part in sorted(parts, key=lambda part: -part.size):
        part.try_greedy_plans(enough)
        enough = max(enough, part.size) if budget.is_spent else enough
    highest = [(-part.size, i) for i, part in enumerate(parts)]
    heapq.heapify(highest)
    while highest and not budget.is_spent and (capacity is None or bound <= capacity):
        part = parts[i := highest[0][1]]
        if part.size <= max(bound + int(bound * tolerance), capacity or 0):
            break
        if len(part.members) > _MOST_SEARCHED:
            break
        bound = part.search(bound, capacity, budget)
        heapq.heapreplace(highest, (-part.size, i))
    offsets = [0] * len(requests)
    for part in parts:
        for member, offset in zip(part.members, part.offsets):
            offsets[member] = offset
    return Solution(offsets, extent(requests, offsets), bound)


class _Part:
    """Requests that are live with no others, and the best plan for them so far."""

    def __init__(self, requests: Sequence[Request], members: list[int]) -> None:
        self.members = members
        self._requests = [requests[i] for i in members]
        self._greedy = greedy_plans(self._requests)
        self.offsets = next(self._greedy)
        self.size = extent(self._requests, self.offsets)
        self._searches: tuple[Search, Search] | None = None
        self._runs = 0
        self._stride = 0  # How much smaller a plan the modest search asks for.

    def _offer(self, offsets: list[int]) -> None:
        if (size := extent(self._requests, offsets)) < self.size:
            self.offsets, self.size = offsets, size

    def try_greedy_plans(self, enough: int) -> None:
        while self.size > enough and (offsets := next(self._greedy, None)):
            self._offer(offsets)

    def search(self, bound: int, capacity: int | None, budget: Budget) -> int:
        """One run, which may improve the plan or the bound. Returns the bound.

        Without a capacity, runs take turns: one asks for the bound, the next for part of the way.
        """
        if self._searches is None:
            tables = Sections(self._requests)
            budget.spend(sum(map(len, tables.live)) // _ENTRIES_IN_A_STEP)
            self._searches = Search(tables), Search(tables)
        is_modest = capacity is None and self._runs % 2 == 1
        self._runs += 1
        target = bound if capacity is None else capacity
        if is_modest:
            gap = self.size - bound
            if not gap // 32 < self._stride <= gap // 2:
                self._stride = max(gap // 2, 1)
            target = self.size - self._stride
        found = self._searches[is_modest].run(target, budget)
        if isinstance(found, list):
            self._offer(found)
        elif found == "impossible":
            return aligned(target + 1, self._grain())
        elif is_modest:
            self._stride //= 2
        return bound

    def _grain(self) -> int:
        """What divides the size of the smallest plan."""
        grain = math.gcd(*(r.size for r in self._requests))
        while odd := [
            r.alignment for r in self._requests if grain % r.alignment and r.alignment % grain
        ]:
            grain = math.gcd(grain, *odd)
        return grain
