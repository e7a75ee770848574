"""Translating a long block as several LLVM functions.

LLVM's optimizer takes time that is quadratic in the loops of one function. So a long block
is outlined in pieces, and the values that are live between them go through stack memory:

    %a = op1 ...                   %area = alloca
    ...                     =>     call @piece.0(%area)    // Stores %a.
    %b = op900 %a                  call @piece.1(%area)    // Loads %a.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...dialects.insitu import WALKS
from ...ir import CALL, LOOP, Block, Operation, Value, VectorType
from .access import get, put, room_for
from .function import RUN, Function
from .values import Buffer, Held, Reg, Term

# In ops. One that has regions or makes a call counts as several, and a constant as none.
_LONGEST_WHOLE = 2000
_PIECE = 600
_BRANCHING = 30
# A loop's body would pay for its pieces on each trip, so it may be this many times as long.
_LONGER_IN_A_LOOP = 4


def plan_pieces(function: Operation) -> dict[Block, list[list[Operation]]]:
    """The blocks that are to be split, and the ops of each of their pieces."""
    plan: dict[Block, list[list[Operation]]] = {}
    weights: dict[Operation, int] = {}
    rows: dict[Operation, int] = {}  # With those inside the op.
    for op in reversed(function.walk()):
        rows[op] = _rows(op)
        weights[op] = _BRANCHING if op.regions or op.has(CALL) else int(bool(op.operands))
        for block in [b for region in op.regions for b in region.blocks] if op.regions else ():
            ops = block.ops[:-1]
            weight, all_rows = sum(map(weights.__getitem__, ops)), sum(map(rows.__getitem__, ops))
            is_long = weight > _LONGEST_WHOLE and not _stays_whole(op, ops, weight + all_rows)
            if (is_long or sum(map(_rows, ops)) > _LONGEST_WHOLE) and WALKS not in op.attrs:
                plan[block] = _partition(ops, weights)
                weight, all_rows = len(plan[block]), 0
            weights[op] += weight
            rows[op] += all_rows
    return plan


def _stays_whole(owner: Operation, ops: Sequence[Operation], size: int) -> bool:
    """Not if most of it is in a row, since LLVM is slow on one long block too."""
    return (
        size <= _LONGER_IN_A_LOOP * _LONGEST_WHOLE
        and sum(bool(op.operands) for op in ops) <= _LONGEST_WHOLE
        and any(outer.has(LOOP) for outer in (owner, *owner.ancestors()))
    )


def _rows(op: Operation) -> int:
    return sum([math.prod(v.type.shape[:-1]) for v in op.results if type(v.type) is VectorType])


def _partition(ops: Sequence[Operation], weights: dict[Operation, int]) -> list[list[Operation]]:
    pieces: list[list[Operation]] = []
    room = 0
    for op in ops:
        stays = _stays_in_caller(op)
        if stays or room <= 0:
            pieces.append([])
            room = 0 if stays else _PIECE
        pieces[-1].append(op)
        room -= weights[op] + _rows(op)
    return pieces


def _stays_in_caller(op: Operation) -> bool:
    """Stack memory that is used later must not be in the frame of a piece."""
    return bool(op.results) and any(inner.name == "memref.alloca" for inner in op.walk())


def run_block(fn: Function, block: Block) -> Operation:
    """Translate all but the terminator, and return that."""
    if block not in fn.plan:
        return fn.run(block)
    area, inside = _Area(f"%area{len(fn.plan)}"), set[Operation]()
    for ops in fn.plan.pop(block):
        nested = [inner for op in ops for inner in op.walk()]
        members = set(nested)
        inside |= members
        used = dict.fromkeys(value for op in nested for value in op.operands)
        captured = [v for v in used if (v.op or v.block.parent_op) not in members]
        for value in captured:
            area.save(fn, value)
        piece = fn if _stays_in_caller(ops[0]) else fn.helper()
        for value in captured:
            if value not in piece.values:
                area.restore(piece, value)
        for op in ops:
            piece.translate(op)
        for value in (result for op in ops for result in op.results):
            if any(user not in members for user, _ in value.uses):
                area.save(piece, value)
        if piece is not fn:
            _finish_and_call(fn, piece, area.pointer, ops[0])
    for value in (result for op in block.ops for result in op.results):
        if any(user not in inside for user, _ in value.uses):
            area.restore(fn, value)
    fn.frame_bytes += area.size
    with fn.writing(fn.prologue):
        fn.do(f"{area.pointer.name} = alloca [{area.size} x i8], align {fn.stack_alignment}")
    return block.terminator


def _finish_and_call(fn: Function, piece: Function, area: Reg, first: Operation) -> None:
    piece.return_status()
    symbol = f"piece.{len(fn.output.routines)}"
    header = f"i32 @{symbol}({RUN}, ptr noalias {area.name})"
    routine = piece.routine(symbol, header, "noinline nounwind")
    fn.output.routines[symbol] = routine._replace(location=first.loc)
    fn.pieces += [symbol, *piece.pieces]
    fn.calls += piece.calls
    fn.needs[symbol] = None
    fn.leave_if_failed(fn.call("i32", 0, symbol, RUN, area))


class _Area:
    """Memory for the values that cross between pieces. Constants need none."""

    def __init__(self, name: str) -> None:
        self.pointer = Reg("ptr", 0, name)
        self.size = 0
        self.saved: dict[Value, Held] = {}
        self.offsets: dict[Reg, int] = {}

    def save(self, fn: Function, value: Value) -> None:
        def store(reg: Reg) -> Reg:
            if reg not in self.offsets and not reg.is_constant:
                self.offsets[reg] = self.size
                put(fn, fn.advance(self.pointer, self.size, 1), reg)
                self.size += room_for(reg.element, reg.lanes)
            return reg

        if value not in self.saved:
            self.saved[value] = _mapped(store, fn.values[value])

    def restore(self, fn: Function, value: Value) -> None:
        def load(reg: Reg) -> Reg:
            if reg in self.offsets:
                return get(fn, fn.advance(self.pointer, self.offsets[reg], 1), reg.kind)
            if reg.name.startswith("@"):
                fn.needs[reg.name[1:]] = None
            return reg

        fn.values[value] = _mapped(load, self.saved[value])


def _mapped(function: Callable[[Reg], Reg], held: Held) -> Held:
    def field(term: Term) -> Term:
        return term if isinstance(term, int) else function(term)

    if not isinstance(held, Buffer):
        return list(map(function, held))
    sizes, strides = list(map(field, held.sizes)), list(map(field, held.strides))
    return Buffer(function(held.base), field(held.offset), sizes, strides, field(held.rank))
