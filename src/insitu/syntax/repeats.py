"""Large programs repeat a few lines with other value names, so each kind is parsed only once.

Two lines give like ops if they have the same text between their value names, the same names
recur in them, they stand in the same default dialect, and the same token follows: a parser
that stopped at that token once will do so again.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ..errors import Location
from ..ir import Operation, Type, Value

# A short line that opens no region, and the start of the next token.
_LINE = re.compile(r'([^\n]{1,400}+)(?<!\{)\n\s*+([%}"]|[A-Za-z_][\w$.]*+)', re.ASCII)
_NAME = re.compile(r"(%(?:\d++|[\w$.-]++)(?:#\d++)?)", re.ASCII)


class Line:
    __slots__ = ("end", "kind", "names", "start")
    kind: Hashable
    names: list[str]
    start: int
    end: int  # The offset of the token that follows.


def line_at(text: str, start: int, dialect: str) -> Line | None:
    match = _LINE.match(text, start)
    if match is None:
        return None
    line, pieces = Line(), _NAME.split(match[1])
    line.names = names = pieces[1::2]
    recurs = len(names) > 1 and len(set(names)) < len(names)
    line.kind = (dialect, match[2], recurs and tuple(map(names.index, names)), *pieces[::2])
    line.start, line.end = start, match.start(2)
    return line


class Pattern(NamedTuple):
    """An op that was parsed, and which name on its line each operand has."""

    op: Operation
    uses: list[tuple[int, Type]]
    result_types: list[Type]
    name_offset: int  # From the start of the line to the op's name, not counting result names.

    @classmethod
    def of(cls, op: Operation, line: Line, scope: Mapping[str, Sequence[Value]]) -> Pattern | None:
        """None unless the line names the op's one result, if any, and its operands, once each."""
        first, names = len(op.results), line.names
        if first > 1 or len(names) != first + len(op.operands) or op.successors or op.loc is None:
            return None
        if op.loc.attribute is not None or (first and op.loc.offset == line.start):
            return None
        known = {scope[name][0]: i for i, name in enumerate(names) if name in scope and i >= first}
        if len(known) != len(set(names[first:])) or not all(v in known for v in op.operands):
            return None
        uses = [(known[operand], operand.type) for operand in op.operands]
        offset = op.loc.offset - line.start - (len(names[0]) if first else 0)
        return cls(op, uses, [result.type for result in op.results], offset)

    def repeat(self, line: Line, scope: Mapping[str, Sequence[Value]]) -> Operation | None:
        """None if an operand is undefined or has another type, which the parser deals with."""
        model, uses, result_types, offset = self
        names, operands = line.names, []
        for position, type in uses:
            values = scope.get(names[position])
            if values is None or values[0].type is not type:
                return None
            operands.append(values[0])
        if result_types:
            offset += len(names[0])
        assert model.loc is not None
        loc = Location(model.loc.source, line.start + offset)
        regions = [region.clone({}) for region in model.regions] if model.regions else ()
        props, segments = model.props.copy(), model.segments
        op = Operation(model.definition, operands, result_types, props, loc, regions, (), segments)
        if model.attrs:
            op.attrs.update(model.attrs)
        if regions:
            _relocate(op)
        return op


def _relocate(op: Operation) -> None:
    """A body that the text leaves out stands where its op does."""
    for inner in op.walk():
        inner.loc = op.loc
        for region in inner.regions:
            for argument in region.blocks[0].args if region.blocks else ():
                argument.loc = argument.loc and op.loc
