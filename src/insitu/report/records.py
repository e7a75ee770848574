"""A report as plain data. Its JSON has the same fields."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ..errors import spell_place

if TYPE_CHECKING:
    from ..backend.standalone import Footprint

JSON_VERSION = 1


@dataclass(frozen=True)
class Site:
    """A place in the user's text, or a node of their model."""

    file: str
    line: int | None  # A node of a model's graph may have none, and has no column.
    column: int | None
    text: str  # The line, cut around the column if it is long.
    caret: int  # Where the column is in `text`, from 0.
    op: str | None
    value: str | None  # The name that is defined there, such as %3.
    origin: str | None  # In the program that the text was exported from.
    call: Site | None  # Through which it is reached, if its function was inlined.
    scope: str | None = None  # The path of its module or layer.

    def __str__(self) -> str:
        return spell_place(self.file, self.line, self.column, self.value)


@dataclass(frozen=True)
class Note:
    text: str
    site: Site | None


@dataclass(frozen=True)
class Remedy:
    """Options with which the program was compiled again, and what they left of one item."""

    flags: str
    bytes: int  # 0 if it was gone.


@dataclass(kw_only=True)
class Item:
    function: str
    kind: str
    bytes: int | None  # None if that is only known when the program runs.
    site: Site | None
    reason: str
    notes: list[Note] = field(default_factory=list)
    remedy: Remedy | None = None


@dataclass(kw_only=True)
class Buffer(Item):
    id: int = 0  # Its position in `Report.buffers`.
    place: Literal["arena", "result", "heap", "stack"]
    type: str
    formula: str | None = None  # For its bytes, if they follow from dynamic sizes.
    # In the arena: its offset in the function's frame, and the steps from `lower` to `upper`.
    offset: int | None = None
    lower: int | None = None
    upper: int | None = None
    gaps: list[list[int]] = field(default_factory=list)  # Steps in branches that do not need it.
    callee: str | None = None  # If it is the frame of a call.

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The steps at which it holds its bytes of the arena."""
        edges = [self.lower or 0, *(step for gap in self.gaps for step in gap), self.upper or 0]
        return list(zip(edges[::2], edges[1::2]))


@dataclass(kw_only=True)
class Copy(Item):
    repeats: int | None  # In one call of its function. None if that varies.


@dataclass(frozen=True)
class Frame:
    """A function's share of the arena."""

    function: str
    bytes: int
    lower_bound: int
    steps: int
    peak_step: int


@dataclass(frozen=True)
class Variable:
    """A part of the state."""

    name: str
    type: str
    bytes: int
    offset: int
    site: Site | None


@dataclass(frozen=True)
class Weight:
    """A constant, as it is stored."""

    bytes: int
    type: str
    site: Site | None


@dataclass(frozen=True)
class Trial:
    """The program as it is with other options."""

    flags: str
    arena_bytes: int
    copies: int
    heap_buffers: int


@dataclass(kw_only=True, repr=False)
class Report:
    file: str
    entry: str  # Of several, the one that needs the most of the arena.
    target: str
    arena_bytes: int
    arena_formula: str | None
    dynamic_size: int | None  # What each dynamic size is taken to be, if the arena depends on any.
    lower_bound: int
    peak: list[int]  # The buffers that are live when the most bytes are, largest first.
    frames: list[Frame]  # The entry's first.
    buffers: list[Buffer]
    copies: list[Copy]
    trials: list[Trial] = field(default_factory=list)  # Only those that did better.
    weight_bytes: int = 0
    weights: list[Weight] = field(default_factory=list)  # Largest first.
    entries: dict[str, int] = field(default_factory=dict)  # Each with its bytes of the arena.
    state_bytes: int = 0
    state: list[Variable] = field(default_factory=list)  # Largest first.
    footprint: Footprint | None = None  # Of its object, if that is for a microcontroller.

    def __setstate__(self, stored: dict[str, Any]) -> None:
        """Fields that are newer than a pickle get their defaults."""
        vars(self).update(vars(Report(**stored)))

    def __repr__(self) -> str:
        counts = f"{len(self.buffers)} buffers, {len(self.copies)} copies"
        return f"<Report on @{self.entry}: an arena of {self.arena_bytes} bytes, {counts}>"

    def __str__(self) -> str:
        from .text import as_text

        return as_text(self)

    def json(self) -> str:
        return json.dumps({"version": JSON_VERSION, **asdict(self)}, indent=1)

    def html(self) -> str:
        """One page that needs no other file."""
        from .page import as_page

        return as_page(self)
