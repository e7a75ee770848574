"""Rules for contractions, reductions and scans of vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...dialects import vector
from ...dialects.insitu import NO_SUBNORMALS
from ...ir import (
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    TRUE,
    FloatType,
    IntegerType,
    Operation,
    Type,
    Value,
    VectorType,
    bit_width,
)
from .combine import combine, identity
from .conversions import to_nearest
from .function import Function, rule
from .lanes import (
    Numbers,
    as_held,
    build,
    by_segments,
    concatenate,
    lane,
    numbered,
    numbering,
    part,
    rearrange,
)
from .narrow import widen
from .scalable_reductions import across_lanes, in_order, running
from .values import Held, Reg, Scalable, scalable_axis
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
    steps = rearrange(fn, rows, numbers if numbers.ndim > 1 else numbers[:, None], rows[0].lanes)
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
    if isinstance(rows[0].lanes, Scalable):
        totals = _in_rows(fn, [across_lanes(fn, kind, type, row) for row in rows], width)
        return [combine(fn, kind, type, *pair) for pair in zip(acc, totals)] if acc else totals
    most = fn.native_lanes(rows[0]) if width >= _FEWEST_TRANSPOSED else 1
    rows = [_halve(fn, kind, type, row, most) for row in rows]
    numbers = numbered([len(rows) // width, width, rows[0].lanes])
    return _reduce(fn, kind, type, rows, np.moveaxis(numbers, -1, 0), acc)


def _in_rows(fn: Function, scalars: Sequence[Reg], width: int) -> list[Reg]:
    return [build(fn, scalars[start : start + width]) for start in range(0, len(scalars), width)]


def _reduce_scalable_axis(
    fn: Function, kind: str, type: Type, groups: list[list[list[Reg]]], acc: list[Reg] | None
) -> list[Reg]:
    """For each element of the result, `groups` has runs of rows as `in_order` takes them."""
    if not _keeps_order(fn, kind, type):
        rows = [_fold(fn, kind, type, [row for run in runs for row in run]) for runs in groups]
        return _reduce_lanes(fn, kind, type, rows, acc)
    starts = [
        lane(fn, row, i) for row in acc or [identity(kind, type, 1)] for i in range(row.lanes)
    ]
    totals = [in_order(fn, kind, type, *pair) for pair in zip(starts, groups)]
    return _in_rows(fn, totals, acc[0].lanes if acc else 1)


def _grouped(
    rows: Sequence[Reg], numbers: Numbers, axes: list[int], scaled: int
) -> list[list[list[Reg]]]:
    """The rows for each element of the result, in one run for each index before `scaled`."""
    kept = [axis for axis in range(numbers.ndim) if axis not in axes]
    inner = math.prod(numbers.shape[axis] for axis in axes if axis > scaled)
    table = numbers.take([0], scaled).transpose([*kept, *axes]) // numbers.shape[scaled]
    table = table.reshape(math.prod(numbers.shape[axis] for axis in kept), -1, inner)
    return [[[rows[i] for i in run] for run in runs] for runs in table.tolist()]


@rule("vector.reduction", "vector.multi_reduction")
def _reduction(fn: Function, op: Operation) -> Held:
    kind, type, rows = op.props["kind"], op.result.type.element, fn.rows(op.operands[0])
    shape = op.operands[0].type.static_shape or (1,)
    axes = sorted(op.props.get("reduction_dims", (0,)))
    acc = _as_rows(fn, op.operands[1]) if op.operands[1:] else None
    if mask := mask_around(fn, op):
        neutral = identity(kind, type, rows[0].lanes)
        rows = [fn.select(active, row, neutral) for active, row in zip(mask, rows)]
    if (scaled := scalable_axis(op.operands[0].type)) is not None:
        numbers = numbering(op.operands[0].type)
        if scaled in axes:
            rows = _reduce_scalable_axis(fn, kind, type, _grouped(rows, numbers, axes, scaled), acc)
            return _as_result(fn, rows, op.result.type)
        numbers = np.moveaxis(numbers, [*axes, scaled], [*range(len(axes)), -1])
        return _reduce(fn, kind, type, rows, numbers.reshape(-1, *numbers.shape[len(axes) :]), acc)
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
    lanes = fn.rows_of(type)[1]

    def spread(value: Value, numbers: Numbers) -> list[Reg]:
        numbers = as_held(np.broadcast_to(numbers, type.static_shape), type)
        return rearrange(fn, fn.rows(value), numbers, lanes)

    left = spread(lhs, numbering(lhs.type).reshape(-1, *[1] * rhs.type.rank))
    right = spread(rhs, numbering(rhs.type))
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


def _by_pairs(
    fn: Function, op: Operation, sizes: Sequence[int], reduced: list[int], kept: list[int]
) -> list[Reg] | None:
    """x86 multiplies neighbouring lanes of 16 bits, and adds each two products in 32."""
    *factors, acc = op.operands
    is_float = op.attrs.get(NO_SUBNORMALS) is TRUE and not fn.strict_fp
    feature, total, terms = ("avx512bf16", F32, [BF16]) if is_float else ("avx2", I32, [I8, I16])
    if not fn.target.has(feature) or op.props["kind"] != "add" or acc.type.element is not total:
        return None
    if [sizes[axis] for axis in reduced] != [2] or not kept or mask_around(fn, op):
        return None
    if any(f.type.element not in terms or scalable_axis(f.type) is not None for f in factors):
        return None
    width, order = sizes[kept[-1]], [*kept, *reduced]
    step = 16 if is_float or (fn.target.has("avx512bw") and width > 8) else 8
    name = "llvm.x86.avx512.pmaddw.d.512" if step == 16 else "llvm.x86.avx2.pmadd.wd"

    def pairs(factor: Value, axes: Sequence[int]) -> list[Reg]:
        numbers = numbering(factor.type).transpose([axes.index(i) for i in order if i in axes])
        numbers = numbers.reshape([sizes[axis] if axis in axes else 1 for axis in order])
        numbers = np.broadcast_to(numbers, [sizes[axis] for axis in order])
        # A ragged end repeats its last pair.
        columns = np.minimum(np.arange(width + -width % step), width - 1)
        rows = rearrange(fn, fn.rows(factor), numbers[..., columns, :].reshape(-1, 2 * step))
        widened = {row: fn.resize(row, 16, signed=True) for row in dict.fromkeys(rows)}
        return [widened[row] for row in rows]

    left, right = (pairs(f, m.positions) for f, m in zip(factors, op.props["indexing_maps"]))
    operands = zip(left, right)

    def added(sums: Reg) -> Reg:
        if not is_float:
            products = fn.call("i32", step, name, *next(operands))
            return fn.binary("add", sums, part(fn, products, 0, sums.lanes))
        (full,) = rearrange(fn, [sums], np.minimum(numbered([1, step]), sums.lanes - 1))
        floats = (fn.cast("bitcast", row, "bfloat") for row in next(operands))
        return part(fn, fn.intrinsic("x86.avx512bf16.dpbf16ps.512", full, *floats), 0, sums.lanes)

    starts = range(0, width, step)
    return [
        concatenate(fn, [added(part(fn, row, start, start + step)) for start in starts])
        for row in fn.rows(acc)
    ]


@rule("vector.contract")
def _contract(fn: Function, op: Operation) -> Held:
    kind, type = op.props["kind"], op.result.type.element
    space = vector.mask_type(op)
    sizes, scaled, lanes = space.static_shape, scalable_axis(space), fn.rows_of(space)[1]
    left_axes, right_axes, kept = (list(m.positions) for m in op.props["indexing_maps"])
    reduced = [axis for axis in range(len(sizes)) if axis not in kept]
    acc = _as_rows(fn, op.operands[2])
    # Dot products: both operands have the same reduced axis along their rows, and it is longer.
    along = left_axes[-1] if left_axes and left_axes[-1:] == right_axes[-1:] else None
    by_dots = along in reduced and sizes[along] >= acc[0].lanes and not _keeps_order(fn, kind, type)
    if scaled is not None:
        along, by_dots = scaled, scaled in reduced
    order = [*reduced, *kept]
    if by_dots or scaled is not None:
        order.sort(key=lambda axis: axis == along)

    if not by_dots and (totals := _by_pairs(fn, op, sizes, reduced, kept)):
        return totals

    def spread(rows: list[Reg], held: Type, axes: Sequence[int]) -> list[Reg]:
        """An operand over the whole iteration space, in `order`."""
        numbers = numbering(held)
        numbers = numbers.transpose([axes.index(axis) for axis in order if axis in axes])
        numbers = numbers.reshape([sizes[axis] if axis in axes else 1 for axis in order])
        numbers = np.broadcast_to(numbers, [sizes[axis] for axis in order])
        return rearrange(fn, rows, numbers if kept or by_dots else numbers[..., None], lanes)

    left = spread(_promoted(fn, op.operands[0], type), op.operands[0].type, left_axes)
    right = spread(_promoted(fn, op.operands[1], type), op.operands[1].type, right_axes)
    mask = mask_around(fn, op)
    active = mask and spread(mask, space, range(len(sizes)))
    if scaled is not None and by_dots and _keeps_order(fn, kind, type):
        terms = [combine(fn, "mul", type, *pair) for pair in zip(left, right)]
        if active:
            terms = [fn.select(m, t, identity(kind, type, lanes)) for m, t in zip(active, terms)]
        logical = [*reduced, *kept]
        numbers = numbered([sizes[axis] for axis in order]).transpose(
            list(map(order.index, logical))
        )
        groups = _grouped(terms, numbers, list(range(len(reduced))), logical.index(scaled))
        return _as_result(fn, _reduce_scalable_axis(fn, kind, type, groups, acc), op.result.type)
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
    scaled, rows = scalable_axis(source.type), fn.rows(source)
    if scaled == axis:
        starts = [lane(fn, row, i) for row in fn.rows(initial) for i in range(row.lanes)]
        is_inclusive = op.props["inclusive"]
        pairs = [running(fn, kind, type, *pair, is_inclusive) for pair in zip(rows, starts)]
        last = _in_rows(fn, [total for _, total in pairs], fn.scalar(initial).lanes)
        fn.bind(op.results, [row for row, _ in pairs] + last)
        return
    order = [axis, *(other for other in range(len(shape)) if other != axis)]
    order.sort(key=lambda other: other == scaled)
    numbers, lanes = numbering(source.type).transpose(order), rows[0].lanes
    steps = rearrange(fn, rows, numbers if numbers.ndim > 1 else numbers[:, None], lanes)
    count = len(steps) // shape[axis]
    if not op.props["inclusive"]:
        steps = fn.rows(initial) + steps[:-count]
    for i in range(count, len(steps)):
        steps[i] = combine(fn, kind, type, steps[i - count], steps[i])
    numbers = as_held(numbered(numbers.shape).transpose(np.argsort(order)), source.type)
    scanned = rearrange(fn, steps, numbers, lanes)
    fn.bind(op.results, scanned + steps[-count:])
