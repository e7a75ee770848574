"""Why the compiler made a buffer or a copy, kept for the report.

A purpose rides on the op's location, so it lasts through every pass that keeps source lines: from
a `tensor.empty` to its allocation, for one. So does the call through which an op was inlined.
"""

from __future__ import annotations

from typing import NamedTuple

from .errors import Location


class Purpose(NamedTuple):
    kind: str  # One word. `docs/explain.md` lists them.
    text: str  # In which `{op}` stands for the op that the user wrote.
    is_refusal: bool = False  # The text says why an operand's own buffer could not serve.
    subject: Location | None = None  # Of the value that is in that buffer.
    reader: Location | None = None  # Of the op that still needs that value.
    argument: int | None = None  # If that value is a read-only argument.


class _Marked(Location):
    __slots__ = ("call", "purpose")

    def __init__(self, place: Location, purpose: Purpose | None, call: Location | None) -> None:
        self.source, self.offset, self.attribute = place.source, place.offset, place.attribute
        self.purpose = purpose
        self.call = call


def with_purpose(location: Location | None, purpose: Purpose) -> Location | None:
    return location and _Marked(location, purpose, call_at(location))


def inlined_at(location: Location | None, call: Location | None) -> Location | None:
    return location and _Marked(location, purpose_at(location), call_at(call) or call)


def purpose_at(location: Location | None) -> Purpose | None:
    return location.purpose if isinstance(location, _Marked) else None


def call_at(location: Location | None) -> Location | None:
    """The outermost call through which an op was inlined."""
    return location.call if isinstance(location, _Marked) else None


PACKING = Purpose("packing", "{op} packs an input in the order in which its kernel reads it")
PARTIAL_RESULTS = Purpose(
    "partial", "{op} is split into partial reductions, which are merged later"
)
PADDING = Purpose("padding", "{op} stores a tensor together with the padding around it")
JOINING = Purpose("joining", "{op} stores its parts side by side")
