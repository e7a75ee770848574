"""Parses `loc(...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..errors import Node
from ..ir import Attribute, LocationAttr
from ..ir.attributes import quote

if TYPE_CHECKING:
    from .values import ValueParser

UNKNOWN = LocationAttr("unknown")


def file_position(name: str, line: int, column: int) -> LocationAttr:
    return LocationAttr(f"{quote(name)}:{line}:{column}")


def of_node(node: Node) -> LocationAttr:
    """As JAX writes one: `"scope/name"("file":line:0)`."""
    name = quote("/".join(filter(None, [node.scope, node.name or node.op])))
    if node.file is None:
        return LocationAttr(name)
    return LocationAttr(f"{name}(", file_position(node.file, node.line, 0), ")")


def location(parser: ValueParser) -> LocationAttr:
    parser.expect("loc")
    return parser.enclosed("(", lambda: _instance(parser))


def _instance(parser: ValueParser) -> LocationAttr:
    start = parser.start
    if isinstance(alias := parser.attribute_aliases.get(parser.token), LocationAttr):
        parser.advance()
        return alias
    if parser.token[:1] == "#":
        raise parser.error(f"expected a location, but found '{parser.attribute()}'", start)
    if parser.accept("unknown"):
        return UNKNOWN
    with parser.nested():
        if parser.at_string():
            return _named(parser)
        if parser.accept("fused"):
            return _fused(parser)
        if not parser.accept("callsite"):
            raise parser.expected("a location")
        parser.expect("(")
        callee = _instance(parser)
        parser.expect("at")
        caller = _instance(parser)
        parser.expect(")")
        return LocationAttr("callsite(", callee, " at ", caller, ")")


def _named(parser: ValueParser) -> LocationAttr:
    name = quote(parser.string())
    if parser.accept(":"):
        return LocationAttr(f"{name}:{_range(parser)}")
    child = parser.enclosed("(", lambda: _instance(parser)) if parser.token == "(" else UNKNOWN
    return LocationAttr(name) if child is UNKNOWN else LocationAttr(f"{name}(", child, ")")


def _range(parser: ValueParser) -> str:
    """`line`, `line:column`, or that and `to :column` or `to line:column`."""

    def number() -> int:
        if parser.token == "-":
            raise parser.expected("a line or column number")
        return parser.integer(33)

    line = number()
    if not parser.accept(":"):
        return f"{line}:0"
    column = number()
    end = line, column
    if parser.accept("to"):
        end_line = line if parser.token == ":" else number()
        parser.expect(":")
        end = end_line, number()
    if end == (line, column):
        return f"{line}:{column}"
    return f"{line}:{column} to {'' if end[0] == line else end[0]}:{end[1]}"


def _fused(parser: ValueParser) -> LocationAttr:
    head: tuple[str | Attribute, ...] = ("fused[",)
    if parser.token == "<":
        head = ("fused<", parser.enclosed("<", parser.attribute), ">[")
    members: dict[str | Attribute, None] = {}
    for member in parser.delimited("[", lambda: _instance(parser)):
        if member.pieces[: len(head)] == head:
            members.update(dict.fromkeys(member.pieces[len(head) :: 2]))
        elif member is not UNKNOWN:
            members[member] = None
    first, *others = members or [UNKNOWN]
    if len(head) == 1 and not others and isinstance(first, LocationAttr):
        return first
    return LocationAttr(*head, first, *(piece for other in others for piece in (", ", other)), "]")
