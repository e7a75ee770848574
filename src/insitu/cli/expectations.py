"""`--verify-diagnostics`: holds errors against the `expected-error` comments of their source."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..errors import CompileError, InsituError, Location, Source

_COMMENT = re.compile(
    r"expected-(?P<severity>error|note|remark|warning)(?P<regex>-re)? *"
    r"(?:@(?P<where>[+-]\d+|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)


class _Expectation(NamedTuple):
    severity: str
    line: int | None
    text: str
    pattern: re.Pattern[str]
    comment: Location


def mismatches(source: Source, error: InsituError | None, only_expected: bool) -> list[InsituError]:
    """A complaint for each diagnostic that was expected or produced, but not both."""
    waiting, complaints = _expectations(source), []
    produced = [("error", error.message, error.location)] if error else []
    produced += [("note", *note) for note in (error.notes if error else ())]
    for severity, message, location in produced:
        place = (severity, location.line if location else None)
        fitting = [e for e in waiting if e[:2] == place and e.pattern.search(message)]
        if fitting:
            waiting.remove(fitting[0])
        elif severity == "error" and not only_expected:
            complaints.append(InsituError(f"unexpected error: {message}", location))
    return complaints + [
        InsituError(f'expected {e.severity} "{e.text}" was not produced', e.comment)
        for e in waiting
    ]


def _expectations(source: Source) -> list[_Expectation]:
    lines = source.text.split("\n")
    matches = [_COMMENT.search(line) if "expected-" in line else None for line in lines]
    found, offset = [], 0
    for number, (line, match) in enumerate(zip(lines, matches)):
        if match:
            comment = Location(source, offset + match.start())
            target = _target(number, match["where"], matches)
            pattern = _pattern(match["text"], bool(match["regex"]), comment)
            absolute = None if target is None else source.first_line + target
            found.append(_Expectation(match["severity"], absolute, match["text"], pattern, comment))
        offset += len(line) + 1
    return found


def _target(number: int, where: str | None, matches: list[re.Match[str] | None]) -> int | None:
    if where == "unknown":
        return None
    if where not in ("above", "below"):
        return number + int(where or 0)
    step = 1 if where == "below" else -1
    while 0 <= number < len(matches) and matches[number]:
        number += step
    return number


def _pattern(text: str, has_regex: bool, comment: Location) -> re.Pattern[str]:
    pieces = re.split(r"\{\{(.*?)\}\}", text) if has_regex else [text]
    try:
        return re.compile(
            "".join(f"({p})" if i % 2 else re.escape(p) for i, p in enumerate(pieces))
        )
    except re.error as error:
        raise CompileError(f"invalid regular expression: {error}", comment) from None
