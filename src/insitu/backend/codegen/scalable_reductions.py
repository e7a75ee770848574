"""Combining the lanes of a scalable row with each other."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import Type
from .combine import combine, identity
from .function import Function
from .predicates import lane_at, over_lanes, where_live, with_lane
from .values import Reg, is_narrow_float

# The kinds for which both SVE and RISC-V have an instruction.
_INSTRUCTIONS = {
    **{kind: kind for kind in ("add", "and", "or", "xor")},
    "minsi": "smin",
    "maxsi": "smax",
    "minui": "umin",
    "maxui": "umax",
    "minnumf": "fmin",
    "maxnumf": "fmax",
    "minimumf": "fminimum",
    "maximumf": "fmaximum",
}


def across_lanes(fn: Function, kind: str, type: Type, row: Reg) -> Reg:
    """In any order."""
    neutral = identity(kind, type, 0)
    if kind not in _INSTRUCTIONS or is_narrow_float(type):
        return in_order(fn, kind, type, neutral, [[row]])
    row = where_live(fn, row, identity(kind, type, row.lanes))
    if kind in ("minnumf", "maxnumf"):  # The instruction passes over quiet NaNs only.
        row = fn.select(fn.compare("uno", row, row), identity(kind, type, row.lanes), row)
    if kind == "add" and row.is_float:
        text = f"call reassoc {row.element} @llvm.vector.reduce.fadd({neutral}, {row})"
        return fn.emit(row.element, 0, text)
    return fn.call(row.element, 0, f"llvm.vector.reduce.{_INSTRUCTIONS[kind]}", row)


def in_order(fn: Function, kind: str, type: Type, total: Reg, runs: Sequence[Sequence[Reg]]) -> Reg:
    """Run after run; in each, lane after lane; and for each lane, row after row."""
    for rows in runs:

        def update(position: Reg, state: list[Reg], rows: Sequence[Reg] = rows) -> list[Reg]:
            for row in rows:
                state = [combine(fn, kind, type, state[0], lane_at(fn, row, position))]
            return state

        (total,) = over_lanes(fn, rows[0].lanes, [total], update)
    return total


def running(
    fn: Function, kind: str, type: Type, row: Reg, initial: Reg, is_inclusive: bool
) -> tuple[Reg, Reg]:
    """A scan along the row, and its last element."""

    def update(position: Reg, state: list[Reg]) -> list[Reg]:
        scanned, total, _ = state
        element = lane_at(fn, row, position)
        following = combine(fn, kind, type, total, element)
        if is_inclusive:
            total = following = fn.select(fn.test("eq", position, 0), element, following)
        return [with_lane(fn, scanned, position, total), following, total]

    scanned, _, last = over_lanes(fn, row.lanes, [row, initial, initial], update)
    return scanned, last
