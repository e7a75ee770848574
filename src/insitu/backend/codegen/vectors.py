"""Rules for the vector ops that make vectors and masks, or move their lanes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...dialects import vector
from ...ir import Operation, Type
from . import scalable_moves
from .emitter import TRUE
from .function import RULES, Function, rule
from .lanes import Numbers, as_held, build, by_segments, lane, numbered, numbering, rearrange, splat
from .predicates import lane_at, length, prefix, step, with_lane
from .values import Held, Reg, Scalable, Term, element_of, integers, scalable_axis


def _rearranging(move: Callable[..., Numbers], fn: Function, op: Operation) -> Held:
    """`move` does to arrays of lane numbers what the op does to its operands."""
    rows, numbers, start = [], [], 0
    for operand in op.operands:
        rows += fn.rows(operand)
        numbers.append(numbering(operand.type, start))
        start += numbers[-1].size
    type = op.result.type
    moved = move(op, *numbers).reshape(type.static_shape)
    return rearrange(fn, rows, as_held(moved, type), fn.rows_of(type)[1])


def _box(offsets: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes))


def _inserted(source: Numbers, dest: Numbers, offsets: Sequence[int]) -> Numbers:
    dest[_box(offsets, (1,) * (dest.ndim - source.ndim) + source.shape)] = source
    return dest


_MOVES: dict[str, Any] = {
    "broadcast": lambda op, source: np.broadcast_to(source, op.result.type.shape),
    "transpose": lambda op, source: source.transpose(op.props["permutation"]),
    "from_elements": lambda op, *elements: np.stack(elements),
    # The poison index, -1, may pick anything.
    "shuffle": lambda op, *pair: np.concatenate(np.atleast_1d(*pair))[list(op.props["mask"])],
    "extract_strided_slice": lambda op, source: source[
        _box(op.props["offsets"], op.props["sizes"])
    ],
    "insert_strided_slice": lambda op, source, dest: _inserted(source, dest, op.props["offsets"]),
}
for _name, _move in _MOVES.items():
    RULES[f"vector.{_name}"] = partial(_rearranging, _move)


def _ends_scalable(type: Type) -> bool:
    return scalable_axis(type) == type.rank - 1


@rule("vector.shape_cast")
def _shape_cast(fn: Function, op: Operation) -> Held:
    if scalable_axis(op.result.type) is not None:
        return scalable_moves.shape_cast(fn, op)
    return _rearranging(lambda op, source: source, fn, op)


@rule("vector.interleave")
def _interleave(fn: Function, op: Operation) -> Held:
    if _ends_scalable(op.result.type):
        return scalable_moves.interleave(fn, op)
    return _rearranging(lambda op, *pair: np.stack(pair, axis=-1), fn, op)


@rule("vector.deinterleave")
def _deinterleave(fn: Function, op: Operation) -> None:
    numbers, type = numbering(op.operands[0].type), op.results[0].type
    if _ends_scalable(type):
        fn.bind(op.results, scalable_moves.deinterleave(fn, op))
        return
    halves = np.stack([as_held(numbers[..., first::2], type) for first in (0, 1)])
    fn.bind(op.results, rearrange(fn, fn.rows(op.operands[0]), halves, fn.rows_of(type)[1]))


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


def box_mask(fn: Function, shape: Sequence[int], bounds: Sequence[Term]) -> list[Reg]:
    """The rows of a mask that is set where each index is below its bound."""
    *outer, lanes = shape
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
            rows.append(prefix(fn, lanes, fn.pick(inside, length(fn, bounds[-1]), 0)))
        else:
            rows.append(fn.both(full, splat(fn, inside, lanes)))
    return rows


@rule("vector.create_mask", "vector.constant_mask")
def _make_mask(fn: Function, op: Operation) -> Held:
    type, lanes = op.result.type, fn.rows_of(op.result.type)[1]
    shape = list(type.static_shape or (1,))
    bounds = fn.indices(op.operands or op.props["mask_dim_sizes"])
    if (axis := scalable_axis(type)) is not None:
        del shape[axis]
        shape.append(lanes)
        bound = bounds.pop(axis)
        bounds.append(lanes if bound and not op.operands else bound)
    return box_mask(fn, shape, bounds)
