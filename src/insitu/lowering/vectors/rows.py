"""Lowers masks and rearrangements of n-D vectors to ops on their rows and elements.

Rows along a scalable dimension cannot be counted, so ops that have one in front stay as they are.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from ...dialects import arith
from ...dialects.vector import building
from ...dialects.vector.building import broadcast, extract, insert, reshape, stack, undefined
from ...dialects.vector.types import dimensions, is_scalable, vector_of
from ...ir import INDEX, DenseAttr, Operation, Type, VectorType
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import compare, extract_run, insert_run

LOWER_MASKS, MATERIALIZE_MASKS = RuleSet(), RuleSet()
LOWER_BROADCAST, LOWER_SHAPE_CAST, LOWER_BITCAST = RuleSet(), RuleSet(), RuleSet()
LOWER_INTERLEAVE, INTERLEAVE_TO_SHUFFLE = RuleSet(), RuleSet()
UNROLL_FROM_ELEMENTS, UNROLL_TO_ELEMENTS = RuleSet(), RuleSet()


def _rows(type: Type) -> tuple[range, VectorType] | None:
    """The positions and the type of the rows, if they are vectors and their number is fixed."""
    dims = dimensions(type)
    if len(dims) < 2 or dims[0][1]:
        return None
    return range(dims[0][0]), vector_of(dims[1:], type.element)


def _points(shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, shape))


@LOWER_MASKS.on("vector.create_mask")
def _created_rows(rewriter: Rewriter, op: Operation) -> Outcome:
    if (rows := _rows(op.result.type)) is None:
        return None
    parts = (building.section(rewriter, op.result, 0, i) for i in rows[0])
    return stack(rewriter, op.result.type, parts)


@LOWER_MASKS.on("vector.constant_mask")
def _constant_mask(rewriter: Rewriter, op: Operation) -> Outcome:
    type, sizes = op.result.type, op.props["mask_dim_sizes"]
    if 0 in sizes or sizes == (type.shape or (1,)):
        return arith.constant(rewriter, 0 not in sizes, type)
    if not is_scalable(type):
        lanes = [all(map(int.__lt__, point, sizes)) for point in _points(type.static_shape)]
        return arith.constant(rewriter, DenseAttr.from_values(lanes, type))
    if (rows := _rows(type)) is None:
        return None
    on = rewriter.value(op.name, (), rows[1], mask_dim_sizes=sizes[1:])
    off = arith.constant(rewriter, 0, rows[1])
    return stack(rewriter, type, (on if position < sizes[0] else off for position in rows[0]))


@MATERIALIZE_MASKS.on("vector.create_mask")
def _comparison(rewriter: Rewriter, op: Operation) -> Outcome:
    if len(dims := dimensions(op.result.type)) != 1:
        return None
    lanes = rewriter.value("vector.step", (), vector_of(dims, INDEX))
    return compare(rewriter, "slt", lanes, broadcast(rewriter, op.operands[0], dims))


@LOWER_BROADCAST.on("vector.broadcast")
def _broadcast_rows(rewriter: Rewriter, op: Operation) -> Outcome:
    source, type = op.operands[0], op.result.type
    if not isinstance(source.type, VectorType):
        return None
    if source.type is type:
        return source
    if source.type.element_count == 1 and not is_scalable(source.type) and type.rank:
        scalar = extract(rewriter, source, *[0] * source.type.rank) if source.type.rank else None
        return scalar and broadcast(rewriter, scalar, dimensions(type))
    if (rows := _rows(type)) is None:
        return None
    positions, dims = rows[0], dimensions(rows[1])
    if source.type.rank == type.rank and source.type.shape[0] > 1:
        parts = [broadcast(rewriter, extract(rewriter, source, i), dims) for i in positions]
    else:
        same = source if source.type.rank < type.rank else extract(rewriter, source, 0)
        parts = [broadcast(rewriter, same, dims)] * len(positions)
    return stack(rewriter, type, parts)


@LOWER_SHAPE_CAST.on("vector.shape_cast")
def _by_runs(rewriter: Rewriter, op: Operation) -> Outcome:
    """Moves the longest runs that lie within a row of the source and within one of the result."""
    source, type = op.operands[0], op.result.type
    ours, theirs = dimensions(source.type), dimensions(type)
    if not ours or not theirs or any(flag for _, flag in ours[:-1] + theirs[:-1]):
        return None
    (wide, scalable), (narrow, _) = ours[-1], theirs[-1]
    length = math.gcd(wide, narrow)
    rows = (extract(rewriter, source, *point) for point in _points(source.type.static_shape[:-1]))
    starts, lanes = range(0, wide, length), (length, scalable)
    runs = (extract_run(rewriter, row, start, lanes) for row in rows for start in starts)
    whole = undefined(rewriter, type)
    for point in _points(type.static_shape[:-1]):
        row = undefined(rewriter, vector_of(theirs[-1:], type.element))
        for start, run in zip(range(0, narrow, length), runs):
            row = insert_run(rewriter, run, row, start)
        whole = insert(rewriter, row, whole, *point) if point else row
    return whole


def lower_transpose(strategy: str, for_avx2: bool) -> RuleSet:
    """Into one shuffle of the flattened vector, or into moves of the parts that stay whole."""
    # LLVM picks the target's instructions for a shuffle, so all kinds of shuffle are one.
    rules, by_shuffle = RuleSet(), strategy.startswith("shuffle") or for_avx2

    @rules.on("vector.transpose")
    def lower(rewriter: Rewriter, op: Operation) -> Outcome:
        source, type, order = op.operands[0], op.result.type, op.props["permutation"]
        moved = max((axis + 1 for axis, origin in enumerate(order) if axis != origin), default=0)
        if not moved:
            return source
        if any(flag for _, flag in dimensions(type)[:moved]):
            return None

        def origin(point: Sequence[int]) -> list[int]:
            return [point[order.index(axis)] for axis in range(len(point))]

        if by_shuffle and not is_scalable(type):
            numbers = {point: n for n, point in enumerate(_points(source.type.static_shape))}
            mask = tuple(numbers[tuple(origin(point))] for point in _points(type.static_shape))
            flat = reshape(rewriter, source, [(type.element_count, False)])
            shuffled = rewriter.value("vector.shuffle", [flat, flat], mask=mask)
            return reshape(rewriter, shuffled, dimensions(type))
        whole = undefined(rewriter, type)
        for point in _points(type.static_shape[:moved]):
            whole = insert(rewriter, extract(rewriter, source, *origin(point)), whole, *point)
        return whole

    return rules


@LOWER_BITCAST.on("vector.bitcast")
@LOWER_INTERLEAVE.on("vector.interleave", "vector.deinterleave")
def _row_by_row(rewriter: Rewriter, op: Operation) -> Outcome:
    if (rows := _rows(op.results[0].type)) is None:
        return None
    types = [rows[1]] * len(op.results)
    parts = [
        rewriter.op(op.name, [extract(rewriter, value, i) for value in op.operands], types).results
        for i in rows[0]
    ]
    return [stack(rewriter, result.type, column) for result, column in zip(op.results, zip(*parts))]


@INTERLEAVE_TO_SHUFFLE.on("vector.interleave")
def _interleaving_shuffle(rewriter: Rewriter, op: Operation) -> Outcome:
    type = op.operands[0].type
    if type.rank != 1 or is_scalable(type):
        return None
    count = type.element_count
    mask = tuple(lane // 2 + lane % 2 * count for lane in range(2 * count))
    return rewriter.value("vector.shuffle", op.operands, mask=mask)


@UNROLL_FROM_ELEMENTS.on("vector.from_elements")
def _rows_from_elements(rewriter: Rewriter, op: Operation) -> Outcome:
    if (rows := _rows(op.result.type)) is None:
        return None
    count = rows[1].element_count
    groups = (op.operands[i * count : (i + 1) * count] for i in rows[0])
    return stack(rewriter, op.result.type, (rewriter.value(op.name, g, rows[1]) for g in groups))


@UNROLL_TO_ELEMENTS.on("vector.to_elements")
def _rows_to_elements(rewriter: Rewriter, op: Operation) -> Outcome:
    if (rows := _rows(op.operands[0].type)) is None:
        return None
    parts = (rewriter.op(op.name, [extract(rewriter, op.operands[0], i)]) for i in rows[0])
    return [element for part in parts for element in part.results]
