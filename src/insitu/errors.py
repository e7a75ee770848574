"""Source locations, and the errors that users see."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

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


class Location:
    """An offset in a source, and the `loc(...)` attribute written there, if any."""

    __slots__ = ("attribute", "offset", "source")

    def __init__(self, source: Source, offset: int, attribute: Any = None) -> None:
        self.source = source
        self.offset = offset
        self.attribute = attribute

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
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The source line and a caret. A long line, such as a weight, is cut around the caret."""
        text, line_start = self.source.text, self.offset - self.column + 1
        start = max(line_start, self.offset - _EXCERPT_WIDTH // 2)
        line = text[start : start + _EXCERPT_WIDTH + 1].partition("\n")[0].rstrip("\r")
        head = "..." if start > line_start else ""
        shown = head + (line[:_EXCERPT_WIDTH] + "..." if len(line) > _EXCERPT_WIDTH else line)
        before = shown[: len(head) + self.offset - start]
        return f"{shown}\n{''.join(c if c == chr(9) else ' ' for c in before)}^"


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
