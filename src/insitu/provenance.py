"""Where an op came from: the call that inlined it, the ops fused into it, and why it was made.

All of that rides on the op's location, so it lasts through every pass that keeps source lines: from
a `tensor.empty` to its allocation, for one.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from .errors import Location


class Purpose(NamedTuple):
    kind: str  # One word. `docs/devices/explain.md` lists them.
    text: str  # In which `{op}` stands for the op that the user wrote.
    is_refusal: bool = False  # The text says why an operand's own buffer could not serve.
    subject: Location | None = None  # Of the value that is in that buffer.
    reader: Location | None = None  # Of the op that still needs that value.
    argument: int | None = None  # If that value is a read-only argument.


class _Marked(Location):
    __slots__ = ("call", "fused", "purpose")

    def __init__(self, place: Location) -> None:
        self.source, self.offset, self.attribute = place.source, place.offset, place.attribute
        self.purpose: Purpose | None = purpose_at(place)
        self.call: Location | None = call_at(place)
        # A tree, since a list would be copied at each step of a long chain.
        self.fused: tuple[Location, ...] = place.fused if isinstance(place, _Marked) else ()

    def __getstate__(self) -> tuple[None, dict[str, object]]:
        """The tree may be too deep for pickle."""
        fields = {name: getattr(self, name) for name in (*Location.__slots__, *self.__slots__)}
        places = (Location(p.source, p.offset, p.attribute) for p in sources_at(self)[1:])
        return None, fields | {"fused": tuple(places)}


def _marked(location: Location | None, **changes: object) -> Location | None:
    if location is None:
        return None
    marked = _Marked(location)
    for name, value in changes.items():
        setattr(marked, name, value)
    return marked


def with_purpose(location: Location | None, purpose: Purpose) -> Location | None:
    return _marked(location, purpose=purpose)


def inlined_at(location: Location | None, call: Location | None) -> Location | None:
    return _marked(location, call=call_at(call) or call)


def fused(location: Location | None, *others: Location | None) -> Location | None:
    """The location of an op that now also does the work of the ops at `others`."""
    return _marked(location, fused=tuple(filter(None, (location, *others))))


def sources_at(location: Location | None) -> list[Location]:
    """Its own place first, and then each that was fused into it, once."""
    found: dict[tuple[object, int], Location] = {}
    pending, seen = [location] if location else [], set[int]()
    while pending:
        place = pending.pop()
        if id(place) not in seen:
            seen.add(id(place))
            found.setdefault((place.source, place.offset), place)
            pending += reversed(place.fused) if isinstance(place, _Marked) else ()
    return list(found.values())


def purpose_at(location: Location | None) -> Purpose | None:
    return location.purpose if isinstance(location, _Marked) else None


def call_at(location: Location | None) -> Location | None:
    """The outermost call through which an op was inlined."""
    return location.call if isinstance(location, _Marked) else None


class Relocation:
    """For code that was made from some ops, and is copied for their equals elsewhere."""

    def __init__(self, pairs: Iterable[tuple[Location | None, Location | None]]) -> None:
        self._pairs = [(old, new) for old, new in pairs if old and new]  # It keeps their ids apart.
        self._places = {_place(old): new for old, new in self._pairs}
        self._offsets = {old.offset for old, _ in self._pairs}
        self._found: dict[Location, Location | None] = {}

    def __call__(self, location: Location | None) -> Location | None:
        if location is None or location.offset not in self._offsets:
            return location
        if location not in self._found:
            new, purpose = self._places.get(_place(location)), purpose_at(location)
            if new is None:
                parts = location.fused if isinstance(location, _Marked) else ()
                new = fused(*map(self, parts)) if parts else location
            if purpose is not None:
                purpose = purpose._replace(
                    subject=self(purpose.subject), reader=self(purpose.reader)
                )
                new = with_purpose(new, purpose)
            self._found[location] = new
        return self._found[location]


def _place(location: Location) -> Hashable:
    """The same for a location that has only been given a purpose."""
    parts = location.fused if isinstance(location, _Marked) else ()
    return location.source, location.offset, id(parts), call_at(location)


PACKING = Purpose("packing", "{op} packs an input in the order in which its kernel reads it")
PARTIAL_RESULTS = Purpose(
    "partial", "{op} is split into partial reductions, which are merged later"
)
PADDING = Purpose("padding", "{op} stores a tensor together with the padding around it")
LINES = Purpose("lines", "{op} runs a few rows at a time, and the latest wait in a line buffer")
JOINING = Purpose("joining", "{op} stores its parts side by side")
