"""Rules for the ops that combine lanes of a register: reductions of rows.

`lowering/vectors/stage.py` has turned contractions, reductions and scans into these, or into dots.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...ir import BF16, F16, I8, I16, I32, Operation, Type, VectorType
from ...lowering.vectors.moves import numbered
from .combine import INTEGER_EXTREMES, combine, identity
from .function import Function, rule
from .lanes import build, lane, rearrange
from .predicates import lane_at, over_lanes, where_live
from .values import Held, Reg, Scalable, is_narrow_float

# From this many results in a row, transposing and adding rows beats a tree for each result.
_FEWEST_TRANSPOSED = 4
_NARROW_FLOATS: dict[Type, str] = {F16: "half", BF16: "bfloat"}

# The kinds for which both SVE and RISC-V have an instruction.
_SCALABLE_INSTRUCTIONS = {
    **{kind: kind for kind in ("add", "and", "or", "xor")},
    **INTEGER_EXTREMES,
    "minnumf": "fmin",
    "maxnumf": "fmax",
    "minimumf": "fminimum",
    "maximumf": "fmaximum",
}


@rule("vector.reduction", "vector.multi_reduction")
def _reduce_rows(fn: Function, op: Operation) -> Held:
    """Each row of the operand to one element of the result, in any order."""
    kind, type, rows = op.props["kind"], op.result.type.element, fn.rows(op.operands[0])
    width = fn.rows_of(op.result.type)[1] or 1
    reduce = _reduce_scalable if isinstance(rows[0].lanes, Scalable) else _reduce_fixed
    totals = [reduce(fn, kind, type, rows[i : i + width]) for i in range(0, len(rows), width)]
    if not isinstance(op.result.type, VectorType):
        totals = [lane(fn, totals[0], 0)]
    if (acc := op.optional("acc")) is None:
        return totals
    return [combine(fn, kind, type, *pair) for pair in zip(fn.rows(acc), totals)]


def _reduce_fixed(fn: Function, kind: str, type: Type, rows: Sequence[Reg]) -> Reg:
    name = {"add": "add", **INTEGER_EXTREMES}.get(kind)
    if name and fn.target.has("mve") and type in (I8, I16, I32):  # `vaddv`, `vmaxv` and the like.
        totals = [fn.call(row.element, 0, f"llvm.vector.reduce.{name}", row) for row in rows]
        return build(fn, totals)
    most = fn.native_lanes(rows[0]) if len(rows) >= _FEWEST_TRANSPOSED else 1
    rows = [_halve(fn, kind, type, row, most) for row in rows]
    columns = rearrange(fn, rows, numbered([len(rows), rows[0].lanes]).T)
    while len(columns) > 1:
        pairs = [combine(fn, kind, type, *pair) for pair in zip(columns[::2], columns[1::2])]
        columns = [*pairs, *columns[2 * len(pairs) :]]
    return columns[0]


def _halve(fn: Function, kind: str, type: Type, row: Reg, most: int) -> Reg:
    """Fold a row onto itself until it has at most `most` lanes, which is a power of two."""
    while row.lanes > most:
        half = 1 << (row.lanes - 1).bit_length() - 1
        numbers = np.minimum(numbered([2, half]), row.lanes)
        low, high = rearrange(fn, [row, identity(kind, type, 0)], numbers)
        row = combine(fn, kind, type, low, high)
    return row


def _reduce_scalable(fn: Function, kind: str, type: Type, rows: Sequence[Reg]) -> Reg:
    neutral, idle = identity(kind, type, 0), identity(kind, type, rows[0].lanes)

    def total(row: Reg) -> Reg:
        def update(position: Reg, state: list[Reg]) -> list[Reg]:
            return [combine(fn, kind, type, state[0], lane_at(fn, row, position))]

        if kind not in _SCALABLE_INSTRUCTIONS or is_narrow_float(type):
            return over_lanes(fn, row.lanes, [neutral], update)[0]
        row = where_live(fn, row, idle)
        if kind in ("minnumf", "maxnumf"):  # The instruction passes over quiet NaNs only.
            row = fn.select(fn.compare("uno", row, row), idle, row)
        if kind == "add" and row.is_float:
            text = f"call reassoc {row.element} @llvm.vector.reduce.fadd({neutral}, {row})"
            return fn.emit(row.element, 0, text)
        return fn.call(row.element, 0, f"llvm.vector.reduce.{_SCALABLE_INSTRUCTIONS[kind]}", row)

    return build(fn, [total(row) for row in rows])


def as_llvm_float(fn: Function, row: Reg, type: Type) -> Reg:
    """A narrow float, which we hold as its bits, in the type that intrinsics take."""
    return fn.cast("bitcast", row, _NARROW_FLOATS.get(type, row.element))
