"""Rules for contractions, reductions and scans of vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ..dialects import vector
from ..ir import F32, F64, FloatType, IntegerType, Operation, Type, Value, VectorType, bit_width
from .combine import combine, identity
from .conversions import to_nearest
from .function import Function, rule
from .lanes import Numbers, build, by_segments, lane, numbered, rearrange
from .narrow import widen
from .values import Held, Reg
from .vectors import mask_around

# From this many results in a row, transposing and adding rows beats a tree for each result.
_FEWEST_TRANSPOSED = 4


def _keeps_order(fn: Function, kind: str, type: Type) -> bool:
    return fn.strict_fp and isinstance(type, FloatType) and kind in ("add", "mul")


def _as_result(fn: Function, rows: list[Reg], type: Type) -> list[Reg]:
    return rows if isinstance(type, VectorType) else [lane(fn, rows[0], 0)]


def _as_rows(fn: Function, value: Value) -> list[Reg]:
    rows = fn.rows(value)
    return rows if rows[0].lanes else [build(fn, rows)]


def _fold(fn: Function, kind: str, type: Type, rows: Sequence[Reg]) -> Reg:
    """Pairwise, so that the operations can overlap."""
    while len(rows) > 1:
        pairs = [combine(fn, kind, type, a, b) for a, b in zip(rows[0::2], rows[1::2])]
        rows = [*pairs, *rows[2 * len(pairs) :]]
    return rows[0]


def _halve(fn: Function, kind: str, type: Type, row: Reg, most: int) -> Reg:
    """Fold a row onto itself until it has at most `most` lanes, which is a power of two."""
    while row.lanes > most:
        half = 1 << (row.lanes - 1).bit_length() - 1
        numbers = np.minimum(numbered([2, half]), row.lanes)
        low, high = rearrange(fn, [row, identity(kind, type, 0)], numbers)
        row = combine(fn, kind, type, low, high)
    return row


def _reduce(
    fn: Function, kind: str, type: Type, rows: list[Reg], numbers: Numbers, acc: list[Reg] | None
) -> list[Reg]:
    """Along the first axis of `numbers`, a whole row at a time."""
    steps = rearrange(fn, rows, numbers if numbers.ndim > 1 else numbers[:, None])
    count = len(steps) // len(numbers)
    results = []
    for position in range(count):
        terms, start = steps[position::count], [acc[position]] if acc else []
        if not _keeps_order(fn, kind, type):
            terms = [_fold(fn, kind, type, terms)]
        total, *others = start + terms
        for term in others:
            total = combine(fn, kind, type, total, term)
        results.append(total)
    return results


def _reduce_lanes(
    fn: Function, kind: str, type: Type, rows: list[Reg], acc: list[Reg] | None
) -> list[Reg]:
    """Each of `rows` to one element of the result, in any order."""
    width = acc[0].lanes if acc else 1
    most = fn.native_lanes(rows[0]) if width >= _FEWEST_TRANSPOSED else 1
    rows = [_halve(fn, kind, type, row, most) for row in rows]
    numbers = numbered([len(rows) // width, width, rows[0].lanes])
    return _reduce(fn, kind, type, rows, np.moveaxis(numbers, -1, 0), acc)


@rule("vector.reduction", "vector.multi_reduction")
def _reduction(fn: Function, op: Operation) -> Held:
    kind, type, rows = op.props["kind"], op.result.type.element, fn.rows(op.operands[0])
    shape = op.operands[0].type.static_shape or (1,)
    axes = sorted(op.props.get("reduction_dims", (0,)))
    acc = _as_rows(fn, op.operands[1]) if op.operands[1:] else None
    if mask := mask_around(fn, op):
        neutral = identity(kind, type, shape[-1])
        rows = [fn.select(active, row, neutral) for active, row in zip(mask, rows)]
    numbers = np.moveaxis(numbered(shape), axes, range(len(axes)))
    if len(shape) - 1 in axes and not _keeps_order(fn, kind, type):
        by_row = np.moveaxis(numbered(shape[:-1]), axes[:-1], range(len(axes) - 1))
        groups = by_row.reshape(-1, op.result.type.element_count).T
        folded = [_fold(fn, kind, type, [rows[i] for i in group]) for group in groups]
        return _as_result(fn, _reduce_lanes(fn, kind, type, folded, acc), op.result.type)
    numbers = numbers.reshape(-1, *op.result.type.static_shape)
    return _as_result(fn, _reduce(fn, kind, type, rows, numbers, acc), op.result.type)


def _multiply_into(
    fn: Function, kind: str, type: Type, left: Reg, right: Reg, acc: Reg | None, mask: Reg | None
) -> Reg:
    if acc is None:
        return combine(fn, "mul", type, left, right)
    if kind == "add" and type in (F32, F64) and not fn.strict_fp:
        result = by_segments(fn, partial(fn.intrinsic, "fmuladd"), left, right, acc)
    else:
        result = combine(fn, kind, type, acc, combine(fn, "mul", type, left, right))
    return result if mask is None else fn.select(mask, result, acc)


@rule("vector.outerproduct")
def _outer_product(fn: Function, op: Operation) -> Held:
    (lhs, rhs, *acc), type = op.operands, op.result.type
    shape = type.static_shape
    columns = numbered(lhs.type.static_shape).reshape(-1, *[1] * rhs.type.rank)
    left = rearrange(fn, fn.rows(lhs), np.broadcast_to(columns, shape))
    right = rearrange(fn, fn.rows(rhs), np.broadcast_to(numbered(rhs.type.static_shape), shape))
    none: list[Reg | None] = [None] * len(left)
    rows = zip(left, right, fn.rows(acc[0]) if acc else none, mask_around(fn, op) or none)
    return [_multiply_into(fn, op.props["kind"], type.element, *row) for row in rows]


def _promoted(fn: Function, value: Value, type: Type) -> list[Reg]:
    """A contraction's operand, with the accumulator's element type."""
    source, rows = value.type.element, fn.rows(value)

    def promote(row: Reg) -> Reg:
        if isinstance(type, IntegerType):
            return fn.resize(row, bit_width(type), signed=True)
        return to_nearest(fn, widen(fn, row, source), type)

    return rows if source is type else [by_segments(fn, promote, row) for row in rows]


@rule("vector.contract")
def _contract(fn: Function, op: Operation) -> Held:
    kind, type = op.props["kind"], op.result.type.element
    sizes = [size for size, _ in vector.contraction_space(op)]
    left_axes, right_axes, kept = (list(m.positions) for m in op.props["indexing_maps"])
    reduced = [axis for axis in range(len(sizes)) if axis not in kept]
    acc = _as_rows(fn, op.operands[2])
    # Dot products: both operands have the same reduced axis along their rows, and it is longer.
    along = left_axes[-1] if left_axes and left_axes[-1:] == right_axes[-1:] else None
    by_dots = along in reduced and sizes[along] >= acc[0].lanes and not _keeps_order(fn, kind, type)
    order = [*reduced, *kept]
    if by_dots:
        order.sort(key=lambda axis: axis == along)

    def spread(rows: list[Reg], axes: Sequence[int]) -> list[Reg]:
        """An operand over the whole iteration space, in `order`."""
        numbers = numbered([sizes[axis] for axis in axes])
        numbers = numbers.transpose([axes.index(axis) for axis in order if axis in axes])
        numbers = numbers.reshape([sizes[axis] if axis in axes else 1 for axis in order])
        numbers = np.broadcast_to(numbers, [sizes[axis] for axis in order])
        return rearrange(fn, rows, numbers if kept or by_dots else numbers[..., None])

    left = spread(_promoted(fn, op.operands[0], type), left_axes)
    right = spread(_promoted(fn, op.operands[1], type), right_axes)
    mask = mask_around(fn, op)
    active = mask and spread(mask, range(len(sizes)))
    totals = list(acc)
    if by_dots:
        totals = [identity(kind, type, left[0].lanes)] * math.prod(sizes[axis] for axis in kept)
    for step, pair in enumerate(zip(left, right)):
        i, selected = step % len(totals), active[step] if active else None
        totals[i] = _multiply_into(fn, kind, type, *pair, totals[i], selected)
    if by_dots:
        totals = _reduce_lanes(fn, kind, type, totals, acc)
    return _as_result(fn, totals, op.result.type)


@rule("vector.scan")
def _scan(fn: Function, op: Operation) -> None:
    (source, initial), axis = op.operands, op.props["reduction_dim"]
    shape, kind, type = source.type.static_shape, op.props["kind"], source.type.element
    numbers = np.moveaxis(numbered(shape), axis, 0)
    steps = rearrange(fn, fn.rows(source), numbers if numbers.ndim > 1 else numbers[:, None])
    count = len(steps) // shape[axis]
    if not op.props["inclusive"]:
        steps = fn.rows(initial) + steps[:-count]
    for i in range(count, len(steps)):
        steps[i] = combine(fn, kind, type, steps[i - count], steps[i])
    scanned = rearrange(fn, steps, np.moveaxis(numbered(numbers.shape), 0, axis))
    fn.bind(op.results, scanned + steps[-count:])
