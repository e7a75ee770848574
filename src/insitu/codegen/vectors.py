"""Rules for the vector ops that make vectors and masks, or move their lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..dialects import vector
from ..ir import Operation, VectorType
from .emitter import TRUE
from .function import RULES, Function, rule
from .lanes import Numbers, by_segments, lane, numbered, rearrange, splat
from .values import Held, Reg, Term, as_reg, element_of, integers, rows_of, spell_type


def _rearranging(move: Callable[..., Numbers], fn: Function, op: Operation) -> Held:
    """`move` does to arrays of lane numbers what the op does to its operands."""
    rows, numbers, start = [], [], 0
    for operand in op.operands:
        rows += fn.rows(operand)
        numbers.append(numbered(operand.type.static_shape, start))
        start += numbers[-1].size
    return rearrange(fn, rows, move(op, *numbers).reshape(op.result.type.static_shape))


def _box(offsets: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes))


def _inserted(source: Numbers, dest: Numbers, offsets: Sequence[int]) -> Numbers:
    dest[_box(offsets, (1,) * (dest.ndim - source.ndim) + source.shape)] = source
    return dest


_MOVES: dict[str, Any] = {
    "broadcast": lambda op, source: np.broadcast_to(source, op.result.type.shape),
    "shape_cast": lambda op, source: source,
    "transpose": lambda op, source: source.transpose(op.props["permutation"]),
    "from_elements": lambda op, *elements: np.stack(elements),
    "interleave": lambda op, left, right: np.stack([left, right], axis=-1),
    # The poison index, -1, may pick anything.
    "shuffle": lambda op, *pair: np.concatenate(np.atleast_1d(*pair))[list(op.props["mask"])],
    "extract_strided_slice": lambda op, source: source[
        _box(op.props["offsets"], op.props["sizes"])
    ],
    "insert_strided_slice": lambda op, source, dest: _inserted(source, dest, op.props["offsets"]),
}
for _name, _move in _MOVES.items():
    RULES[f"vector.{_name}"] = partial(_rearranging, _move)


@rule("vector.deinterleave")
def _deinterleave(fn: Function, op: Operation) -> None:
    numbers = numbered(op.operands[0].type.static_shape)
    halves = np.stack([numbers[..., 0::2], numbers[..., 1::2]])
    fn.bind(op.results, rearrange(fn, fn.rows(op.operands[0]), halves))


@rule("vector.to_elements")
def _to_elements(fn: Function, op: Operation) -> None:
    rows = fn.rows(op.operands[0])
    fn.bind(op.results, [lane(fn, row, i) for row in rows for i in range(row.lanes)])


@rule("vector.bitcast")
def _bitcast(fn: Function, op: Operation) -> Held:
    element, lanes = element_of(op.result.type), rows_of(op.result.type)[1]
    target = spell_type(element, lanes)
    return [
        fn.emit(element, lanes, f"bitcast {row} to {target}") for row in fn.rows(op.operands[0])
    ]


@rule("vector.step")
def _step(fn: Function, op: Operation) -> Held:
    return [integers(element_of(op.result.type), range(rows_of(op.result.type)[1]))]


def _locate(fn: Function, op: Operation, shape: Sequence[int]) -> tuple[Term, int, Term | None]:
    """Which run of rows a position means, how long the runs are, and the lane if it names one."""
    position = fn.indices(vector.position(op))
    # A constant that is out of bounds gives poison, so any element will do.
    position = [p % n if isinstance(p, int) else p for p, n in zip(position, shape)]
    outer = position[: len(shape) - 1]
    run: Term = 0
    for index, size in zip(outer, shape):
        run = fn.add(fn.multiply(run, size), index)
    in_row = None if len(position) < len(shape) else position[-1] if shape else 0
    return run, math.prod(shape[len(outer) : -1]), in_row


@rule("vector.extract")
def _extract(fn: Function, op: Operation) -> Held:
    source = fn.rows(op.operands[0])
    run, length, position = _locate(fn, op, op.operands[0].type.static_shape)
    first = run * length if isinstance(run, int) else 0
    rows = source[first : first + length]
    if not isinstance(run, int):
        for start in range(length, len(source), length):
            is_chosen = fn.test("eq", run, start // length)
            rows = [fn.select(is_chosen, source[start + i], row) for i, row in enumerate(rows)]
    if position is None:
        return rows
    if isinstance(position, int):
        scalar = lane(fn, rows[0], position)
    else:
        picked = fn.emit(rows[0].element, 0, f"extractelement {rows[0]}, {position}")
        scalar = fn.freeze(picked)
    return [splat(fn, scalar, 1) if isinstance(op.result.type, VectorType) else scalar]


@rule("vector.insert")
def _insert(fn: Function, op: Operation) -> Held:
    value, rows = fn.rows(op.operands[0]), list(fn.rows(op.operands[1]))
    run, length, position = _locate(fn, op, op.result.type.static_shape)

    def updated(row: Reg, new: Reg) -> Reg:
        if position is None:
            return new
        if not isinstance(position, int):
            text = f"insertelement {row}, {lane(fn, new, 0)}, {position}"
            return fn.emit(row.element, row.lanes, text)
        numbers = numbered([row.lanes])
        numbers[position] = row.lanes
        return rearrange(fn, [row, new], numbers)[0]

    for candidate in [run] if isinstance(run, int) else range(len(rows) // length):
        is_chosen = fn.test("eq", run, candidate)
        for i, new in enumerate(value, candidate * length):
            rows[i] = fn.select(is_chosen, updated(rows[i], new), rows[i])
    return rows


def box_mask(fn: Function, shape: Sequence[int], bounds: Sequence[Term]) -> list[Reg]:
    """The rows of a mask that is set where each index is below its bound."""
    *outer, lanes = shape
    if isinstance(bounds[-1], int):
        full = integers("i1", [int(i < bounds[-1]) for i in range(lanes)])
    else:
        # Comparing 32-bit lanes gives the mask the width that most uses want.
        clamped = fn.intrinsic("smin", fn.intrinsic("smax", bounds[-1], as_reg(0)), as_reg(lanes))
        count = splat(fn, fn.cast("trunc", clamped, "i32"), lanes)
        full = by_segments(fn, partial(fn.compare, "slt"), integers("i32", range(lanes)), count)
    tests = [[fn.test("sgt", bound, i) for i in range(size)] for size, bound in zip(outer, bounds)]
    rows = []
    for index in np.ndindex(*outer):
        inside = TRUE
        for axis, i in enumerate(index):
            inside = fn.both(inside, tests[axis][i])
        rows.append(fn.both(full, splat(fn, inside, lanes)))
    return rows


@rule("vector.create_mask", "vector.constant_mask")
def _make_mask(fn: Function, op: Operation) -> Held:
    rows_of(op.result.type)
    bounds = fn.indices(op.operands or op.props["mask_dim_sizes"])
    return box_mask(fn, op.result.type.static_shape or (1,), bounds)


@rule("vector.mask")
def _mask(fn: Function, op: Operation) -> None:
    """The op inside finds the mask by itself."""
    rows, passthru = fn.flatten(fn.run(op.body).operands), op.optional("passthru")
    if passthru is not None:
        rows = list(map(fn.select, fn.rows(op.operands[0]), rows, fn.rows(passthru)))
    fn.bind(op.results, rows)


def mask_around(fn: Function, op: Operation) -> list[Reg] | None:
    mask = vector.mask_of(op)
    return None if mask is None else fn.rows(mask)
