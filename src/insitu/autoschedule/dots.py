"""Fits the steps of a kernel to the target's dot instructions, which sum several products each.

A step takes a few terms of one reduction loop. If the lanes run along a parallel loop, one factor
is packed so that each lane's terms lie side by side, and the other's terms are broadcast as one
word. If they run along the reduction, both factors are loaded as they lie.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from ..analysis.ranges import value_range
from ..dialects.insitu import FACTOR_BOUNDS, NO_SUBNORMALS, SHORT_SUMS
from ..ir import (
    BF16,
    F32,
    I32,
    I64,
    TRUE,
    Builder,
    DenseArrayAttr,
    IntegerAttr,
    IntegerType,
    Operation,
    Type,
    Value,
    bit_width,
)
from ..schedule.combiners import combiners, summed_product
from ..schedule.contract import Factor, factors_of, vectorize_as_contraction
from ..schedule.hoist import hoist_transfers, reduce_after
from ..schedule.nest import Nest, plain_axes
from ..schedule.split import split
from ..schedule.tile import Tile, tile
from ..schedule.vectorize import vectorize_within
from ..targets import Target
from ..targets.instructions import Dot, Sums, best_match
from .cost_model import estimate
from .long_steps import STEPS, LongSteps, either, long_steps, repays_long_steps
from .traits import inner_steps

_TERMS = (2, 4, 8, 16)  # That a step may take.
_SCATTERED_TERMS = 2  # How much longer a step takes if the terms to broadcast lie apart.


class DotStep(NamedTuple):
    loop: int
    terms: int  # For each lane. A multiple of the ways.
    dot: Dot
    operands: tuple[Type, Type]  # What the instruction takes each factor as.
    sums: Sums  # They have a `run` if a table tells which steps may be taken whole.

    @property
    def ways(self) -> int:
        return self.dot.ways

    def may_scale(self, along: int) -> bool:
        return self.dot.is_scalable and self.loop != along

    def scaled(self, vscale: int) -> DotStep:
        """As it is planned for."""
        return self._replace(dot=self.dot._replace(lanes=self.dot.lanes * vscale))

    def multiplies(self, rows: int, width: int) -> int:
        """The instructions of one step that need a multiplier."""
        dot = self.dot
        registers = -(-width // dot.columns) * -(-rows // dot.rows)
        return registers * (self.terms // dot.ways + bool(dot.widening))

    def spare_registers(self, vectors: int) -> int:
        """For the products on their way to the sums, and the factors of a second instruction."""
        is_long = self.dot.widening and self.terms > self.ways
        return self.dot.instructions - 1 + (vectors + 2 if is_long else 0)


def bf16_product(nest: Nest) -> Operation | None:
    """The multiplication, if the body only sums products of bf16 inputs in f32."""
    factors = factors_of(nest)
    is_widened = all([op.name for op in factor.ops] == ["arith.extf"] for factor in factors)
    types = [(nest.op.body.args[factor.position].type, factor.value.type) for factor in factors]
    return summed_product(nest) if is_widened and types == [(BF16, F32)] * 2 else None


def sums_of(nest: Nest, target: Target) -> Sums | None:
    """What is known of the op's products, if they could suit a dot instruction."""
    factors = factors_of(nest) if target.dots else []
    if factors and isinstance(total := factors[0].value.type, IntegerType):
        left, right = (value_range(factor.value) for factor in factors)
        return Sums(left, right, total, 1, target.lanes(I32))
    product = bf16_product(nest) if factors else None
    is_exact = product is not None and product.attrs.get(NO_SUBNORMALS) is TRUE
    return Sums(BF16, BF16, F32, 1, target.lanes(I32)) if is_exact else None


def broadcast_side(nest: Nest, along: int) -> int | None:
    """Which of the factors is the same in all lanes, if just one is."""
    moves = [along in nest.maps[factor.position].dims() for factor in factors_of(nest)]
    return moves.index(False) if sorted(moves) == [False, True] else None


def dot_step(nest: Nest, along: int, target: Target, takes_matrices: bool = True) -> DotStep | None:
    """The best for lanes along that loop. With `takes_matrices`, it may span two rows."""
    if (sums := sums_of(nest, target)) is None:
        return None
    positions = [factor.position for factor in factors_of(nest)]
    maps = [nest.maps[position] for position in positions]
    dense = [inner_steps(nest.maps[p], nest.op.operands[p].type.shape) for p in positions]
    loops = [loop for loop in nest.reductions if all(loop in plain_axes(map) for map in maps)]
    if along in nest.reductions:
        dense_loops = loops = [along] * (along in loops and dense == [{along: 1}] * 2)
    elif (side := broadcast_side(nest, along)) is None:
        return None  # To bring each lane's terms together would take as long as it saves.
    else:
        dense_loops, rows = list(dense[side]), maps[side].dims() - maps[1 - side].dims()
        sums = sums._replace(rows=2 if takes_matrices and rows & set(nest.parallels) else 1)

    def cost(step: DotStep) -> float:
        size, match = estimate(nest.sizes[step.loop]), best_match(step.sums, [step.dot])
        assert match is not None
        scattered = 1 if step.loop in dense_loops else _SCATTERED_TERMS
        return -(-size // step.terms) * match.instructions * scattered / size

    steps = []
    for own in (sums._replace(terms=terms) for terms in _TERMS):
        if (match := best_match(own, target.dots)) is None:
            continue
        # More than one instruction's terms repay their registers only if they share a widening.
        dot = match.dot
        shares = (match.run > 1 and own.terms == STEPS * dot.ways) or sums.total is not dot.total
        shares &= along in nest.parallels
        if own.terms == dot.ways or (own.terms > dot.ways and shares):
            operands = (dot.right, dot.left) if match.is_swapped else (dot.left, dot.right)
            steps += [DotStep(loop, own.terms, dot, operands, own) for loop in reversed(loops)]
    best = min(steps, key=cost, default=None)
    may_lengthen = best and best.dot.widening and best.terms == best.ways and best.loop != along
    if best and may_lengthen and repays_long_steps(nest, along, best.loop, sums):
        terms = STEPS * best.ways
        return best._replace(terms=terms, sums=sums._replace(terms=terms, run=STEPS))
    return best


def converts(nest: Nest, factor: Factor, operand: Type) -> bool:
    """Whether it takes instructions to make the dot instruction's operand from the input."""
    stored = nest.op.body.args[factor.position].type
    return len(factor.ops) > 1 or bit_width(stored) != bit_width(operand)


def accumulate(
    op: Operation,
    step: DotStep,
    sizes: Mapping[int, int],
    scalable: Container[int],
    tables: dict[Value, Value],
) -> dict[int, Operation]:
    """Vectorize the reduction of one register tile. Returns the loops of its longest steps.
    `tables` is for the tiles of a kernel to share."""
    nest = Nest(op)
    is_static = not scalable and all(nest.sizes[loop] for loop in (*sizes, step.loop))
    is_static = is_static and bool(nest.parallels)
    long = long_steps(nest, step.loop, step.sums, tables) if is_static and step.sums.run else None
    counts = [step.terms] if is_static and (long or not step.sums.run) else []
    for part, count in reversed(_in_runs(op, step.loop, [*counts, step.ways])):
        pieces, loops = _tile_steps(part, step.loop, count)
        for piece in pieces:
            if long and count > step.ways:
                _take_long_step(piece.op, step, sizes, long)
            elif Nest(piece.op).sizes[step.loop] and (nest.parallels or scalable):
                _contract(piece.op, step, sizes, scalable)
            else:
                _without_dots(piece.op, sizes, step.loop, count, scalable)
        for loop in reversed(pieces[0].loops):
            hoist_transfers(loop)
    return loops


def _take_long_step(
    op: Operation, step: DotStep, sizes: Mapping[int, int], long: LongSteps
) -> None:
    fits, twin = long.choose(Nest(op)), Builder.before(op).insert(op.clone())
    op.set_operand(len(op.operands) - 1, twin.result)
    ((short, (loop,)),) = tile(twin, {step.loop: step.ways})
    _contract(short, step, sizes, ())
    hoist_transfers(loop)
    contraction = _contract(op, step, sizes, ())
    contraction.attrs[SHORT_SUMS] = IntegerAttr(STEPS, I64)
    either(fits, contraction, loop)


def _without_dots(
    op: Operation, sizes: Mapping[int, int], loop: int, most: int, scalable: Container[int] = ()
) -> None:
    """Masked loads of bytes take much code, so terms of an unknown number go one by one."""
    nest = Nest(op)
    if nest.sizes[loop] or not all(loop in plain_axes(m) for m in nest.maps if loop in m.dims()):
        vectorize_within(op, {**sizes, loop: most}, scalable)
        return
    (piece,) = tile(op, {loop: 1})
    vectorize_within(piece.op, sizes, scalable)
    hoist_transfers(piece.loops[0])


def accumulate_in_lanes(op: Operation, step: DotStep, rows: Mapping[int, int], width: int) -> None:
    """As `accumulate`, with a partial sum in each of so many lanes along the step's loop."""
    folds = combiners(Nest(op)) or ()
    for part, count in _in_runs(op, step.loop, [width * step.ways]):
        pieces, _ = _tile_steps(part, step.loop, count)
        made = []
        for piece in pieces:
            terms = Nest(piece.op).sizes[step.loop]
            if terms is None or terms % step.ways:
                _without_dots(piece.op, rows, step.loop, count)
            else:
                made.append(_contract(piece.op, step, rows, (), in_lanes=True))
        for loop in reversed(pieces[0].loops):
            hoist_transfers(loop)
            reduce_after(loop, folds)
        for contraction in made:
            (user,) = contraction.result.users()
            if user.name == "arith.addi":  # It can add to the carried sums by itself.
                contraction.set_operand(2, user.operands[0])
                user.replace_with(contraction.results)


def _in_runs(op: Operation, loop: int, counts: Sequence[int]) -> list[tuple[Operation, int]]:
    """The op in parts, each of which takes steps of one size. Only the last may be ragged."""
    parts: list[tuple[Operation, int]] = []
    for count in counts:
        size = Nest(op).sizes[loop]
        if size is None or size % count == 0:
            return [*parts, (op, count)]
        if size > count:
            whole, op = split(op, loop, size - size % count)
            parts.append((whole, count))
    return [*parts, (op, counts[-1])]


def _tile_steps(op: Operation, last: int, terms: int) -> tuple[list[Tile], dict[int, Operation]]:
    nest = Nest(op)
    steps = {loop: 1 for loop in nest.reductions if loop != last} | {last: terms}
    pieces = tile(op, steps, peel=steps)
    return pieces, dict(zip(steps, pieces[0].loops))


def _contract(
    op: Operation,
    step: DotStep,
    bounds: Mapping[int, int],
    scalable: Container[int],
    in_lanes: bool = False,
) -> Operation:
    extents = Nest(op).sizes
    sizes = {loop: n if loop in scalable else extents[loop] or n for loop, n in bounds.items()}
    made = vectorize_as_contraction(op, sizes, step.loop, step.ways, scalable, in_lanes)
    left, right = step.sums.left, step.sums.right
    if isinstance(left, range) and isinstance(right, range):
        made.attrs[FACTOR_BOUNDS] = DenseArrayAttr(I64, (left[0], left[-1], right[0], right[-1]))
    else:
        made.attrs[NO_SUBNORMALS] = TRUE
    return made
