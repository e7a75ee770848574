"""Source locations, and the errors that users see."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

_EXCERPT_WIDTH = 160


class Source:
    """A named text. `first_line` places a piece that was split from a larger file."""

    __slots__ = ("_line_starts", "first_line", "name", "text")

    def __init__(self, text: str, name: str = "<string>", first_line: int = 1) -> None:
        self.text = text
        self.name = name
        self.first_line = first_line
        self._line_starts: list[int] | None = None

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column. Lines are indexed when this is first asked."""
        if self._line_starts is None:
            self._line_starts = [0, *(found.end() for found in re.finditer("\n", self.text))]
        index = bisect_right(self._line_starts, offset) - 1
        return self.first_line + index, offset - self._line_starts[index] + 1


class Node(NamedTuple):
    """One op of a model that has no text, in its framework's terms."""

    op: str  # Such as `Conv` or `aten.addmm`.
    name: str | None = None  # Of the node, or else of its result.
    scope: str | None = None  # The path of the module or layer that it belongs to.
    file: str | None = None  # With `line`, where the user's code made it.
    line: int = 0
    code: str = ""  # That line.
    is_loop: bool = False  # Whether it runs a body that the user wrote many times.

    def __str__(self) -> str:
        named = f"'{self.name}' ({self.op})" if self.name else self.op
        return f"{named} in {self.scope}" if self.scope else named


class Graph(Source):
    """A source that has nodes in place of text. An offset in it is the number of a node."""

    __slots__ = ("nodes",)

    def __init__(self, name: str) -> None:
        super().__init__("", name)
        self.nodes: list[Node] = []

    def locate(self, node: Node) -> Location:
        """Add a node. Its names will go to a terminal, so control characters are escaped."""
        fields: list[Any] = [printable(f) if isinstance(f, str) else f for f in node]
        self.nodes.append(Node(*fields))
        return Location(self, len(self.nodes) - 1)

    def position(self, offset: int) -> tuple[int, int]:
        return self.nodes[offset].line, 0


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Location:
    """An offset in a source, and the `loc(...)` attribute written there, if any."""

    __slots__ = ("attribute", "offset", "source")

    def __init__(self, source: Source, offset: int, attribute: Any = None) -> None:
        self.source = source
        self.offset = offset
        self.attribute = attribute

    @property
    def node(self) -> Node | None:
        return self.source.nodes[self.offset] if isinstance(self.source, Graph) else None

    @property
    def file(self) -> str:
        return (self.node and self.node.file) or self.source.name

    @property
    def line(self) -> int:
        return self.source.position(self.offset)[0]

    @property
    def column(self) -> int:
        return self.source.position(self.offset)[1]

    @property
    def origin(self) -> str | None:
        """`file:line:column` in the program that this text was exported from, if it says."""
        position = None if self.attribute is None else self.attribute.file_position()
        # That of the module around a file's ops is the file itself.
        return None if position == f"{self.source.name}:0:0" else position

    def __str__(self) -> str:
        return spell_place(self.file, self.line, self.column, self.node and self.node.name)

    def excerpt(self) -> str:
        """The source line and a caret. A long line, such as a weight, is cut around the caret."""
        if node := self.node:
            return f"  {node.code.strip()}\n  at {node}" if node.code else f"  at {node}"
        text, line_start = self.source.text, self.offset - self.column + 1
        start = max(line_start, self.offset - _EXCERPT_WIDTH // 2)
        line = text[start : start + _EXCERPT_WIDTH + 1].partition("\n")[0].rstrip("\r")
        head = "..." if start > line_start else ""
        shown = head + (line[:_EXCERPT_WIDTH] + "..." if len(line) > _EXCERPT_WIDTH else line)
        before = shown[: len(head) + self.offset - start]
        return f"{shown}\n{''.join(c if c == chr(9) else ' ' for c in before)}^"


def spell_place(file: str, line: int | None, column: int | None, name: str | None) -> str:
    """`model.mlir:3:8`, `model.py:12`, or where there is no line, `model.onnx:conv1`."""
    return ":".join(map(str, filter(None, (file, line or name, column))))


def render_diagnostic(severity: str, message: str, location: Location | None) -> str:
    if location is None:
        return f"{severity}: {message}"
    text = f"{location}: {severity}: {message}\n{location.excerpt()}"
    return f"{text}\n{origin}: note: exported from here" if (origin := location.origin) else text


class InsituError(Exception):
    """A fault in a program or in its inputs."""

    def __init__(
        self,
        message: str,
        location: Location | None = None,
        notes: Sequence[tuple[str, Location | None]] = (),
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.notes = list(notes)

    def __str__(self) -> str:
        notes = [render_diagnostic("note", *note) for note in self.notes]
        return "\n".join([render_diagnostic("error", self.message, self.location), *notes])


class CompileError(InsituError):
    """The program is ill-formed, or uses something that is not supported."""


class ExecutionError(InsituError):
    """The program went wrong while it ran."""


class InputError(InsituError, ValueError):
    """An argument, a result buffer or an option does not fit the program."""
