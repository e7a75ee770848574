"""Accesses to buffers, kept in order of position and searched by position and part."""

from __future__ import annotations

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from ..ir import Operation, Value
from .parts import WHOLE, Box, Path

position_of = attrgetter("position")


class Location(NamedTuple):
    root: Value | None  # None is memory that the function cannot name.
    path: Path = WHOLE


class Access(NamedTuple):
    position: int
    op: Operation
    operand: int
    writes: bool
    root: Value | None
    path: Path


class _Band(NamedTuple):
    low: int
    high: int
    accesses: list[Access]


class Timeline:
    """A buffer that is made of many parts is mostly touched in bands that do not overlap. Those
    are indexed, so that a search for one part does not pass over all the others."""

    def __init__(self) -> None:
        self._all: list[Access] = []
        self._unbanded: list[Access] = []
        self._bands: list[_Band] = []
        self._cut: tuple[Value | None, int] | None = None  # The root and axis that bands divide.

    def add(self, access: Access) -> None:
        insort(self._all, access, key=position_of)
        insort(self._band_for(access), access, key=position_of)

    def _band_for(self, access: Access) -> list[Access]:
        box, root = access.path[0] if access.path else None, access.root
        if self._cut is None and isinstance(box, Box) and root is not None:
            sizes = (axis.size.as_constant for axis in box.axes)
            shape = getattr(root.type, "shape", ())
            cut = next((i for i, pair in enumerate(zip(sizes, shape)) if len(set(pair)) > 1), None)
            self._cut = None if cut is None else (root, cut)
        extent = self._extent(access)
        if extent is None:
            return self._unbanded
        near = self._overlapping(*extent)
        if not near:
            self._bands.insert(near.start, _Band(*extent, []))
        band = self._bands[near.start]
        return band.accesses if band.low <= extent[0] and extent[1] <= band.high else self._unbanded

    def _extent(self, place: Location | Access) -> tuple[int, int] | None:
        box = place.path[0] if place.path else None
        if self._cut is None or place.root is not self._cut[0] or not isinstance(box, Box):
            return None
        offset, size, stride = (form.as_constant for form in box.axes[self._cut[1]])
        if offset is None or size is None or stride is None or min(size, stride) < 1:
            return None
        return offset, offset + (size - 1) * stride

    def _overlapping(self, low: int, high: int) -> range:
        first = bisect_left(self._bands, low, key=attrgetter("high"))
        return range(first, bisect_right(self._bands, high, key=attrgetter("low")))

    def between(self, place: Location, first: int, last: int) -> Iterator[Access]:
        """Those at these positions and between them, less some that cannot overlap `place`."""
        extent = self._extent(place)
        near = self._overlapping(*extent) if extent else None
        if near is None or len(near) > 1:
            return _window(self._all, first, last)
        lists = [self._unbanded, *(self._bands[i].accesses for i in near)]
        return heapq.merge(*(_window(entries, first, last) for entries in lists), key=position_of)


def _window(accesses: list[Access], first: int, last: int) -> Iterator[Access]:
    for index in range(bisect_left(accesses, first, key=position_of), len(accesses)):
        if accesses[index].position > last:
            return
        if accesses[index].op.parent is not None:
            yield accesses[index]
