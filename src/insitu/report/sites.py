"""What the user wrote at a location. Passes rename and replace ops, but the text stays."""

from __future__ import annotations

import re

from ..errors import Location
from ..ir import Operation
from ..provenance import call_at
from .records import Site

_OP = re.compile(r'"?([A-Za-z_][\w$.]*)')
_VALUE = re.compile(r"%[\w$.-]+")
_DEFINITION = re.compile(r"(%[\w$.-]+)(?::\d+)?(?:\s*,\s*%[\w$.-]+(?::\d+)?)*\s*=\s*\Z")
_LONGEST_DEFINITION = 200
_LOOPS = ("for", "forall", "while", "parallel", "whileregion")


def op_name(location: Location | None) -> str | None:
    found = location and _OP.match(location.source.text, location.offset)
    return found[1] if found else None


def value_name(location: Location | None) -> str | None:
    """Of the argument that is declared there, or the first result of the op."""
    if location is None:
        return None
    text, offset = location.source.text, location.offset
    if argument := _VALUE.match(text, offset):
        return argument[0]
    found = _DEFINITION.search(text, max(offset - _LONGEST_DEFINITION, 0), offset)
    return found[1] if found else None


def site_of(location: Location | None) -> Site | None:
    if location is None:
        return None
    text, _, caret = location.excerpt().rpartition("\n")
    return Site(
        location.source.name,
        location.line,
        location.column,
        text,
        len(caret) - 1,
        op_name(location),
        value_name(location),
        location.origin,
        site_of(call_at(location)),
    )


def position(location: Location | None) -> tuple[int, int]:
    """The same for all that comes of one op, in every compilation of a text."""
    call = call_at(location)
    return location.offset if location else -1, call.offset if call else -1


def quoted(location: Location | None) -> str:
    name = op_name(location)
    return f"'{name}'" if name else "an op"


def is_users_loop(loop: Operation) -> bool:
    """The compiler's own loops have the location of the op that they carry out."""
    return (op_name(loop.loc) or "").rpartition(".")[2].lower() in _LOOPS
