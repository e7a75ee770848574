"""A partial plan, built from the bottom up, and what follows from it.

Time is in sections (see `in_sections`). Each section has a floor: all that is not yet placed goes
above it. Sets of sections and of buffers are the bits of integers. Skylines are never changed once
made, so the search goes back by dropping them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from .problem import Request, in_sections


def span(first: int, end: int) -> int:
    return (1 << end) - (1 << first)


class Sections:
    """Tables about a problem whose requests all take room, and are in order of time."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = in_sections(requests)
        self.lower = [r.lower for r in self.requests]
        self.upper = [r.upper for r in self.requests]
        self.count = max(self.upper)
        # Above any offset: the floor of what has nothing left to place.
        self.sky = sum(r.size + r.alignment for r in requests) + 1
        self.live: list[list[int]] = [[] for _ in range(self.count)]
        self.crossing = [0] * (self.count + 1)  # Who is live in both a section and the one before.
        for i, request in enumerate(self.requests):
            self.live[request.lower].append(i)
            for section in range(request.lower + 1, request.upper):
                self.live[section].append(i)
                self.crossing[section] |= 1 << i
        self.load = [sum(requests[i].size for i in live) for live in self.live]
        self.first = [bisect_left(self.lower, section) for section in range(self.count + 1)]
        # With one index, itemgetter would not give a tuple.
        self.of_live: list[Callable[[list[int]], tuple[int, ...]]] = [
            itemgetter(live[0], *live) for live in self.live
        ]


class Valley(NamedTuple):
    """Sections with one floor, whose neighbours are higher or share no buffer with them."""

    first: int
    end: int
    floor: int
    rim: int  # The lower of the neighbours' floors.
    sections: int  # With those neighbours.


@dataclass(slots=True, eq=False)
class Skyline:
    tables: Sections
    floor: list[int]  # Of each section.
    lowest: list[int]  # For each buffer, the highest floor under it.
    remaining: list[int]  # The bytes that each section has yet to take.
    unplaced: int
    inferred: int = 0  # The sections whose floors the last step raised by inference.
    overfull: int | None = None

    @classmethod
    def empty(cls, tables: Sections) -> Skyline:
        count = len(tables.requests)
        return cls(tables, [0] * tables.count, [0] * count, tables.load, span(0, count))

    def with_buffer(self, buffer: int, offset: int, capacity: int) -> Skyline:
        first, end, size, _ = self.tables.requests[buffer]
        remaining, lowest = self.remaining[:], self.lowest[:]
        remaining[first:end] = [amount - size for amount in remaining[first:end]]
        lowest[buffer] = self.tables.sky
        after = Skyline(self.tables, self.floor[:], lowest, remaining, self.unplaced ^ 1 << buffer)
        after._lift(first, end, offset + size, capacity)
        return after

    def with_valley_filled(self, valley: Valley, capacity: int) -> Skyline:
        after = Skyline(self.tables, self.floor[:], self.lowest[:], self.remaining, self.unplaced)
        after._lift(valley.first, valley.end, valley.rim, capacity)
        return after

    def _lift(self, first: int, end: int, height: int, capacity: int) -> None:
        """Raise these floors, and then each floor to the lowest place of any buffer above it."""
        tables, floor, lowest, remaining = self.tables, self.floor, self.lowest, self.remaining
        floor[first:end] = [height] * (end - first)
        if height > capacity:
            self.overfull = first
            return
        starting = range(tables.first[first + 1], tables.first[end])
        lifted = [
            i for group in (tables.live[first], starting) for i in group if lowest[i] < height
        ]
        for i in lifted:
            lowest[i] = height
        left = min(first, tables.lower[lifted[0]]) if lifted else first
        right = max(end, *map(tables.upper.__getitem__, lifted)) if lifted else end
        for section in range(left, right):
            if floor[section] < height or first <= section < end:
                level = min(tables.of_live[section](lowest))
                if level > floor[section]:
                    floor[section] = level
                    self.inferred |= 1 << section
                if level + remaining[section] > capacity and remaining[section]:
                    self.overfull = section
                    return

    def valley_below(self, section: int) -> Valley:
        """The valley that is reached by going downhill."""
        floor, crossing, unplaced = self.floor, self.tables.crossing, self.unplaced
        while True:
            first, end, level = section, section + 1, floor[section]
            while crossing[first] & unplaced and floor[first - 1] == level:
                first -= 1
            while crossing[end] & unplaced and floor[end] == level:
                end += 1
            left = first - 1 if crossing[first] & unplaced else first
            right = end + 1 if crossing[end] & unplaced else end
            rims = [(floor[s], s) for s in (left, right - 1) if not first <= s < end]
            rim, section = min(rims, default=(self.tables.sky, 0))
            if rim > level:
                return Valley(first, end, level, rim, span(left, right))

    def inside(self, valley: Valley) -> list[int]:
        """The buffers that could lie on a valley's floor."""
        starting = range(self.tables.first[valley.first], self.tables.first[valley.end])
        return [i for i in starting if self.lowest[i] == valley.floor]

    def walls(self, section: int) -> int:
        """The nearest sections that hold up all that is above `section`, and so its floor."""
        tables, floor, found = self.tables, self.floor, 0
        above = [i for i in tables.live[section] if self.lowest[i] < tables.sky]
        if above:
            left = range(section - 1, tables.lower[above[0]] - 1, -1)
            right = range(section + 1, max(map(tables.upper.__getitem__, above)))
            for side in (left, right):
                for s in side:
                    if floor[s] >= floor[section] and not self.inferred >> s & 1:
                        found |= 1 << s
                        break
        return found
