"""An interval index of the facts of a buffer with many slices, so that an access is compared only
with those near it. A shelf is one bucket of that index."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .places import Place
from .pointers import Root

_STARTS_ON_A_SHELF = 8
_FEWEST_STARTS = 4 * _STARTS_ON_A_SHELF


class Shelf(NamedTuple):
    """For the places within one stretch of an axis. All others are filed under the root itself."""

    root: Root
    number: int


Key = Root | Shelf


def _stretch(place: Place, axis: int) -> tuple[int, int] | None:
    """The first and last index, if they are constants."""
    for offset, size, stride in reversed(place.boxes[0].axes[axis]):
        if not (offset.terms or size.terms or stride.terms) and stride.constant > 0:
            return offset.constant, offset.constant + max(size.constant - 1, 0) * stride.constant
    return None


class Shelves:
    def __init__(self, places: Iterable[Place]) -> None:
        starts: dict[tuple[Root, int], set[int]] = {}
        for place in places:
            for axis in range(len(place.boxes[0].axes)):
                if stretch := _stretch(place, axis):
                    starts.setdefault((place.root, axis), set()).add(stretch[0])
        self._cuts: dict[Root, tuple[int, list[int]]] = {}
        for (root, axis), found in sorted(starts.items(), key=lambda item: len(item[1])):
            if len(found) >= _FEWEST_STARTS:
                self._cuts[root] = axis, sorted(found)[::_STARTS_ON_A_SHELF]

    def _numbers(self, place: Place) -> range:
        axis, cuts = self._cuts[place.root]
        if (stretch := _stretch(place, axis)) is None:
            return range(len(cuts) + 1)
        return range(bisect_right(cuts, stretch[0]), bisect_right(cuts, stretch[1]) + 1)

    def home(self, place: Place) -> Key:
        if place.root in self._cuts and len(numbers := self._numbers(place)) == 1:
            return Shelf(place.root, numbers[0])
        return place.root

    def near(self, place: Place, only_start: bool = False) -> Sequence[Key]:
        """Where the places are filed that overlap `place`, or that start where it does."""
        if place.root not in self._cuts:
            return (place.root,)
        numbers = self._numbers(place)[: 1 if only_start else None]
        return [place.root, *(Shelf(place.root, number) for number in numbers)]

    def all_of(self, root: Root) -> Sequence[Key]:
        count = len(self._cuts[root][1]) + 1 if root in self._cuts else 0
        return [root, *(Shelf(root, number) for number in range(count))]
