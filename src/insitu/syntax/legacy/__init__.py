"""Spellings from before MLIR 22. The parser comes here only when today's do not fit.

An op that was merely renamed is read as today's op. One that changed is read under a
declaration of its own, and replaced once the whole file is read.
"""

from __future__ import annotations

from ...errors import Location
from ...ir import Block, Builder, StridedLayout
from ...ir.definition import definition_of
from ...ir.verifier import check_types
from ..state import OpState
from ..values import ValueParser
from .table import IMPLIED, RENAMED, RETIRED, UPGRADES

__all__ = ["state_for", "strided_layout", "upgrade"]


def state_for(name: str, loc: Location) -> OpState | None:
    """What to read an op of this name into, if there once was such an op."""
    name = name.removeprefix("std.")
    if name in RETIRED:
        return OpState(RETIRED[name], loc)
    if name not in RENAMED:
        return None
    state = OpState(definition_of(RENAMED[name]), loc)
    state.props.update(IMPLIED.get(name, {}))
    return state


def upgrade(block: Block) -> None:
    for old in [op for top in block.ops for op in top.walk() if op.definition in UPGRADES]:
        check_types(old)
        if old.regions or old.successors:
            raise old.error("has no regions or successors")
        new = UPGRADES[old.definition](Builder.before(old), old)
        new.attrs.update(old.attrs)
        old.replace_with(new.results)


def strided_layout(parser: ValueParser) -> StridedLayout:
    """`offset: ?, strides: [4, 1]`, in a memref type."""
    parser.expect_each("offset", ":")
    offset = parser.size()
    parser.expect_each(",", "strides", ":")
    return StridedLayout(parser.delimited("[", parser.size), offset)
