"""What the user wrote at a location. Passes rename and replace ops, but the source stays."""

from __future__ import annotations

import re

from ..errors import Location
from ..ir import Operation
from ..provenance import call_at
from .records import Site

_OP = re.compile(r'"?([A-Za-z_][\w$.]*)')
_VALUE = re.compile(r"%[\w$.-]+")
_DEFINITION = re.compile(r"(%[\w$.-]+)(?::\d+)?(?:\s*,\s*%[\w$.-]+(?::\d+)?)*\s*=\s*\Z")
_NO_LAYER = re.compile(r"p?jit(\(.*\))?|while|body|cond|closed_call|branch_\d+_fun|.*->.*")
_INSTALLED = re.compile(r"/(site|dist)-packages/|/insitu/(api|importers)/")
_LONGEST_DEFINITION = 200
_LOOPS = ("for", "forall", "while", "parallel", "whileregion")


def op_name(location: Location | None) -> str | None:
    if location and location.node:
        return location.node.op
    found = location and _OP.match(location.source.text, location.offset)
    return found[1] if found else None


def value_name(location: Location | None) -> str | None:
    """Of the argument that is declared there, or the first result of the op."""
    if location is None:
        return None
    if location.node:
        return location.node.name
    text, offset = location.source.text, location.offset
    if argument := _VALUE.match(text, offset):
        return argument[0]
    found = _DEFINITION.search(text, max(offset - _LONGEST_DEFINITION, 0), offset)
    return found[1] if found else None


def site_of(location: Location | None) -> Site | None:
    if location is None:
        return None
    if location.node:
        text, caret = location.node.code.strip(), "^"
    else:
        text, _, caret = location.excerpt().rpartition("\n")
    return Site(
        location.file,
        location.line or None,
        location.column or None,
        text,
        len(caret) - 1,
        op_name(location),
        value_name(location),
        location.origin,
        site_of(call_at(location)),
        scope_of(location),
    )


def scope_of(location: Location | None) -> str | None:
    """The path of a module or layer. JAX's is `jit(f)/layer/op`, from the start of a function."""
    if location is None:
        return None
    if location.node:
        return location.node.scope
    name = location.attribute.name if location.attribute else None
    own = [part for part in (name or "").split("/")[:-1] if not _NO_LAYER.fullmatch(part)]
    return "/".join(filter(None, [scope_of(call_at(location)), *own])) or None


def users_line(location: Location) -> str | None:
    """`file:line` in the program that a text was exported from, outside libraries if possible."""
    places = [place for place in (location, call_at(location)) if place and place.origin]
    frames = [frame for place in places for frame in place.attribute.file_positions()]
    frames.sort(key=lambda frame: bool(_INSTALLED.search(frame)))
    return frames[0].rpartition(":")[0] if frames else None


def position(location: Location | None) -> tuple[int, int]:
    """The same for all that comes of one op, in every compilation of a text."""
    call = call_at(location)
    return location.offset if location else -1, call.offset if call else -1


def quoted(location: Location | None) -> str:
    name = op_name(location)
    return f"'{name}'" if name else "an op"


def whereabouts(location: Location | None) -> str:
    """What follows an op's name to tell which it is, with a space first."""
    if location and location.line:
        return f" on line {location.line}"
    return f" at node {name}" if (name := value_name(location)) else ""


def is_users_loop(loop: Operation) -> bool:
    """The compiler's own loops have the location of the op that they carry out."""
    if loop.loc and loop.loc.node:
        return loop.loc.node.is_loop
    return (op_name(loop.loc) or "").rpartition(".")[2].lower() in _LOOPS
