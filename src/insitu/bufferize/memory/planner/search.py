"""An exact search for a plan within a capacity.

Any plan can be let sink until each buffer rests on another or on the ground, so only such plans
are looked for. A step takes the lowest valley of the skyline, and either lays a buffer on its floor
or, once that has failed, bars the buffer from there. A valley with no buffer left is filled up.

A dead end is a set of sections whose state alone allows no plan. The search goes straight back to
the last step that changed one of them. Runs are cut short and start again in another order, with
the sections that were overfull most often first.
"""

from __future__ import annotations

import random
from itertools import accumulate
from typing import Literal, NamedTuple

from .problem import Budget, Request, aligned
from .skyline import Sections, Skyline, Valley, span

_STEPS_FOR_EACH = 3  # For each buffer, in the shortest runs.
_ORDERS = 4
_NOISE = 0.3

Bars = dict[int, int]  # From a buffer to the floor on which it is known to lead to no plan.


class _Choice(NamedTuple):
    before: Skyline
    bars: Bars
    buffer: int


class _Step(NamedTuple):
    changed: int  # The sections that it changed directly.
    grounds: int  # The sections that made it right.
    after: Skyline | None = None  # If it raised floors.
    choice: _Choice | None = None  # If the other way has yet to be tried.


class Search:
    def __init__(self, tables: Sections) -> None:
        self._tables = tables
        self._random = random.Random(0)
        self._runs = 0
        self._failures = [0.0] * tables.count
        self._preference: list[tuple[float, float]] = []
        self._same_time: dict[tuple[int, int], list[int]] = {}
        for i, request in enumerate(tables.requests):
            self._same_time.setdefault((request.lower, request.upper), []).append(i)

    def run(self, capacity: int, budget: Budget) -> list[int] | Literal["impossible", "unknown"]:
        """One more run. They grow longer, so one of them comes to an answer in the end."""
        tables = self._tables
        if max(tables.load) > capacity:
            return "impossible"
        self._preference = [self._preference_for(request) for request in tables.requests]
        self._failures = [count / 2 for count in self._failures]
        steps = _STEPS_FOR_EACH * len(tables.requests) * _luby(self._runs // _ORDERS + 1)
        self._runs += 1
        offsets, skyline = [0] * len(tables.requests), Skyline.empty(tables)
        bars: Bars = {}
        trail: list[_Step] = []
        while skyline.unplaced:
            if (steps := steps - 1) < 0 or not budget.spend():
                return "unknown"
            valley = skyline.valley_below(skyline.floor.index(min(skyline.floor)))
            inside, dead_end = skyline.inside(valley), 0
            candidates = [i for i in inside if bars.get(i) != valley.floor]
            if not candidates and not self._fits_under_rim(inside, valley):
                skyline = skyline.with_valley_filled(valley, capacity)
                trail.append(_Step(span(valley.first, valley.end), valley.sections, skyline))
            elif (buffer := self._choose(skyline, valley, candidates, capacity)) is None:
                dead_end = valley.sections
            else:
                lower, upper, _, alignment = tables.requests[buffer]
                offsets[buffer] = aligned(valley.floor, alignment)
                choice = _Choice(skyline, bars, buffer)
                skyline = skyline.with_buffer(buffer, offsets[buffer], capacity)
                bars = self._carried_up(bars, buffer, valley.floor)
                trail.append(_Step(span(lower, upper), span(lower, upper), skyline, choice))
            if skyline.overfull is not None:
                self._failures[skyline.overfull] += 1
                dead_end = 1 << skyline.overfull
            if dead_end:
                if (undone := _go_back(trail, dead_end)) is None:
                    return "impossible"
                skyline, bars = undone.before, self._barring(undone)
        return offsets

    def _preference_for(self, request: Request) -> tuple[float, float]:
        length, size = request.upper - request.lower, request.size
        noise = 1 + _NOISE * self._random.random() if self._runs >= _ORDERS else 1
        match self._runs % _ORDERS:
            case 0:
                return length * noise, size
            case 1:
                return length * size * noise, 0
            case 2:
                return max(self._tables.load[request.lower : request.upper]), length * size * noise
        return size * noise, length

    def _fits_under_rim(self, inside: list[int], valley: Valley) -> bool:
        """Such a buffer could be moved down to where it is barred, so filling up is in vain."""
        requests = map(self._tables.requests.__getitem__, inside)
        return any(aligned(valley.floor, r.alignment) + r.size <= valley.rim for r in requests)

    def _choose(
        self, skyline: Skyline, valley: Valley, candidates: list[int], capacity: int
    ) -> int | None:
        """A buffer over the section that has the fewest ways to go on. None if one has no way."""
        if not candidates:
            return None
        lower, upper, requests = self._tables.lower, self._tables.upper, self._tables.requests
        changes = [0] * (valley.end - valley.first + 1)
        for i in candidates:
            changes[lower[i] - valley.first] += 1
            changes[upper[i] - valley.first] -= 1
        least_waste = min(valley.rim - valley.floor, *(requests[i].size for i in candidates))
        scores = []
        for section, count in zip(range(valley.first, valley.end), accumulate(changes)):
            slack = capacity - valley.floor - skyline.remaining[section]
            ways = count + (slack >= least_waste)
            if not ways:
                self._failures[section] += 1
                return None
            if count:
                scores.append((ways / (1 + self._failures[section]), slack, section))
        section = min(scores)[2]
        over = (i for i in candidates if lower[i] <= section < upper[i])
        return max(over, key=self._preference.__getitem__)

    def _barring(self, undone: _Choice) -> Bars:
        """What failed for a buffer would fail for its equals."""
        requests, floor = self._tables.requests, undone.before.lowest[undone.buffer]
        request = requests[undone.buffer]
        equals = (i for i in self._same_time[request[:2]] if requests[i] == request)
        return undone.bars | dict.fromkeys(equals, floor)

    def _carried_up(self, bars: Bars, buffer: int, floor: int) -> Bars:
        """Two buffers with one lifetime can change places, so one that is barred from under
        another is barred from on top of it."""
        requests = self._tables.requests
        lower, upper, size, alignment = requests[buffer]
        swappable = [
            i
            for i in self._same_time[lower, upper]
            if bars.get(i) == floor
            and requests[i].alignment == alignment
            and size % alignment == requests[i].size % alignment == 0
        ]
        top = aligned(floor, alignment) + size
        return bars | dict.fromkeys(swappable, top) if swappable else bars


def _go_back(trail: list[_Step], dead_end: int) -> _Choice | None:
    """Undo steps as far as the last choice that has a part in the dead end."""
    while trail:
        changed, grounds, after, choice = trail.pop()
        inferred = dead_end & after.inferred if after else 0
        if not inferred and not dead_end & changed:
            continue
        dead_end |= grounds
        while after and inferred:
            section = inferred.bit_length() - 1
            inferred ^= 1 << section
            dead_end |= after.walls(section)
        if choice is not None:
            trail.append(_Step(changed, dead_end))
            return choice
    return None


def _luby(index: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, ...: run lengths that spend as much on each scale."""
    while index & (index + 1):
        index -= (1 << index.bit_length() - 1) - 1
    return (index + 1) // 2
