"""Rules for the vector ops that make vectors and masks, or move their lanes."""

from __future__ import annotations

import itertools
import math
from functools import partial, reduce

import numpy as np

from ...dialects import vector
from ...ir import Operation, Type
from ...lowering.vectors.moves import LANE_MOVES, lane_sources, numbered
from . import scalable_moves
from .emitter import TRUE
from .function import Function, rule
from .lanes import as_held, build, by_segments, lane, numbering, rearrange, splat
from .predicates import lane_at, prefix, step, with_lane
from .values import Held, Reg, Scalable, Term, element_of, integers, scalable_axis


@rule(*LANE_MOVES)
def _move(fn: Function, op: Operation) -> None:
    if (moved := scalable_moves.within_rows(fn, op)) is None:
        type, rows = op.results[0].type, [row for value in op.operands for row in fn.rows(value)]
        numbers = [as_held(each, type) for each in lane_sources(op, numbering)]
        table = np.stack(numbers) if numbers[1:] else numbers[0]
        moved = rearrange(fn, rows, table, fn.rows_of(type)[1])
    fn.bind(op.results, moved)


@rule("vector.to_elements")
def _to_elements(fn: Function, op: Operation) -> None:
    rows = fn.rows(op.operands[0])
    if isinstance(rows[0].lanes, Scalable):
        raise op.error("cannot list the elements of a scalable vector")
    fn.bind(op.results, [lane(fn, row, i) for row in rows for i in range(row.lanes)])


@rule("vector.step")
def _step(fn: Function, op: Operation) -> Held:
    return [step(fn, element_of(op.result.type), fn.rows_of(op.result.type)[1])]


def _locate(fn: Function, op: Operation, type: Type) -> tuple[list[tuple[Reg, range]], Term | None]:
    """The runs of rows that a position may mean, each with its condition, and the lane if any.

    A constant that is out of bounds gives poison, so any element will do for it.
    """
    position = fn.indices(vector.position(op)) if type.rank else [0]
    shape = [*type.static_shape] or [1]
    scaled = scalable_axis(type)
    axis = len(shape) - 1 if scaled is None else scaled
    lanes, in_row = shape.pop(axis), position.pop(axis) if axis < len(position) else None
    if isinstance(in_row, int):
        in_row = in_row % lanes if scaled is None else max(in_row, 0)
    run, runs = math.prod(shape[len(position) :]), []
    choices = [[p % n] if isinstance(p, int) else range(n) for p, n in zip(position, shape)]
    for index in itertools.product(*choices):
        first, is_meant = 0, TRUE
        for i, wanted, size in zip(index, position, shape):
            first = first * size + i
            if not isinstance(wanted, int):
                is_meant = fn.both(is_meant, fn.test("eq", wanted, i))
        runs.append((is_meant, range(first * run, (first + 1) * run)))
    return runs, in_row


@rule("vector.extract")
def _extract(fn: Function, op: Operation) -> Held:
    source, lanes = fn.rows(op.operands[0]), fn.rows_of(op.result.type)[1]
    ((_, first), *others), position = _locate(fn, op, op.operands[0].type)
    rows = [source[i] for i in first]
    for is_meant, run in others:
        rows = [fn.select(is_meant, source[i], row) for i, row in zip(run, rows)]
    if position is None and lanes == rows[0].lanes:
        return rows
    position = position or 0
    if isinstance(position, int) and not isinstance(rows[0].lanes, Scalable):
        scalars = [lane(fn, row, position) for row in rows]
    else:
        scalars = [fn.freeze(lane_at(fn, row, position)) for row in rows]
    if isinstance(lanes, Scalable):
        return [splat(fn, scalars[0], lanes)]
    if not lanes:
        return scalars
    return [build(fn, scalars[i : i + lanes]) for i in range(0, len(scalars), lanes)]


@rule("vector.insert")
def _insert(fn: Function, op: Operation) -> Held:
    value, rows = fn.rows(op.operands[0]), list(fn.rows(op.operands[1]))
    runs, position = _locate(fn, op, op.result.type)
    if position is not None:
        value = [lane(fn, row, i) for row in value for i in range(row.lanes or 1)]

    def updated(row: Reg, new: Reg) -> Reg:
        if position is None:
            return new
        if not isinstance(position, int) or isinstance(row.lanes, Scalable):
            return with_lane(fn, row, position, new)
        numbers = numbered([row.lanes])
        numbers[position] = row.lanes
        return rearrange(fn, [row, new], numbers)[0]

    for is_meant, run in runs:
        for i, new in zip(run, value):
            rows[i] = fn.select(is_meant, updated(rows[i], new), rows[i])
    return rows


@rule("vector.create_mask")
def _create_mask(fn: Function, op: Operation) -> Held:
    type, bounds = op.result.type, fn.indices(op.operands)
    outer, lanes = list(type.static_shape or (1,)), fn.rows_of(type)[1]
    axis = (scalable_axis(type) or 0) if isinstance(lanes, Scalable) else -1
    del outer[axis]
    bounds.append(bounds.pop(axis))
    if isinstance(lanes, Scalable):
        full = prefix(fn, lanes, bounds[-1])
    elif isinstance(bounds[-1], int):
        full = integers("i1", [int(i < bounds[-1]) for i in range(lanes)])
    else:
        # Comparing 32-bit lanes gives the mask the width that most uses want.
        clamped = fn.intrinsic("smax", bounds[-1], fn.as_reg(0))
        clamped = fn.intrinsic("smin", clamped, fn.as_reg(lanes))
        count = splat(fn, fn.cast("trunc", clamped, "i32"), lanes)
        full = by_segments(fn, partial(fn.compare, "slt"), integers("i32", range(lanes)), count)
    tests = [[fn.test("sgt", bound, i) for i in range(size)] for size, bound in zip(outer, bounds)]
    rows = []
    for index in np.ndindex(*outer):
        inside = reduce(fn.both, (tests[axis][i] for axis, i in enumerate(index)), TRUE)
        if isinstance(lanes, Scalable) and inside.known is None:
            rows.append(prefix(fn, lanes, fn.pick(inside, bounds[-1], 0)))
        else:
            rows.append(fn.both(full, splat(fn, inside, lanes)))
    return rows
