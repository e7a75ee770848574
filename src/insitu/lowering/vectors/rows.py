"""Lowers masks and rearrangements of n-D vectors to ops on their rows and elements.

Rows along a scalable dimension cannot be counted, so ops that have one in front stay as they are.
"""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from ...dialects import arith
from ...dialects.arith import compare
from ...dialects.common.slices import index_value
from ...dialects.vector import building
from ...dialects.vector.building import broadcast, extract, insert, reshape, stack, undefined
from ...dialects.vector.types import dimensions, is_scalable, vector_of
from ...ir import INDEX, Builder, DenseAttr, Operation, Type, Value, VectorType
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import extract_run, insert_run
from .moves import lane_sources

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


@LOWER_MASKS.on("vector.create_mask")
def _created_rows(rewriter: Rewriter, op: Operation) -> Outcome:
    if (rows := _rows(op.result.type)) is None:
        return None
    parts = (building.section(rewriter, op.result, 0, i) for i in rows[0])
    return stack(rewriter, op.result.type, parts)


def lower_constant_mask(builder: Builder, op: Operation) -> Value:
    type, sizes = op.result.type, op.props["mask_dim_sizes"]
    if 0 in sizes or sizes == (type.shape or (1,)):
        return arith.constant(builder, 0 not in sizes, type)
    if not is_scalable(type):
        points = np.ndindex(*type.static_shape)
        lanes = [all(map(int.__lt__, point, sizes)) for point in points]
        return arith.constant(builder, DenseAttr.from_values(lanes, type))
    if type.rank == 2 and (rows := _rows(type)):
        off, on = (arith.constant(builder, flag, rows[1]) for flag in (0, 1))
        return stack(builder, type, (on if row < sizes[0] else off for row in rows[0]))
    flags = (flag for _, flag in dimensions(type))
    bounds = (building.lanes_along(builder, dim) for dim in zip(sizes, flags))
    return builder.value("vector.create_mask", [index_value(builder, n) for n in bounds], type)


LOWER_MASKS.on("vector.constant_mask")(lower_constant_mask)


@MATERIALIZE_MASKS.on("vector.create_mask")
def _comparison(rewriter: Rewriter, op: Operation) -> Outcome:
    if len(dims := dimensions(op.result.type)) != 1:
        return None
    lanes = rewriter.value("vector.step", (), vector_of(dims, INDEX))
    return compare(rewriter, "slt", lanes, broadcast(rewriter, op.operands[0], dims))


@LOWER_BROADCAST.on("vector.broadcast")
@LOWER_SHAPE_CAST.on("vector.shape_cast")
def _by_runs(rewriter: Rewriter, op: Operation) -> Outcome:
    """Moves the longest runs of lanes that lie within a row of the source and one of the result.

    shape_cast %a : <2x2> to <4>   =>   insert_strided_slice(%a[1], insert_strided_slice(%a[0]))
    """
    source, type = op.operands[0], op.result.type
    ours, theirs = dimensions(source.type), dimensions(type)
    if not ours or not theirs or any(flag for _, flag in ours[:-1] + theirs[:-1]):
        return None
    (wide, scalable), (narrow, _) = ours[-1], theirs[-1]
    table = lane_sources(op).reshape(-1, narrow)
    length = math.gcd(wide, narrow)
    length = length if (np.diff(table.reshape(-1, length)) == 1).all() else 1

    @functools.cache
    def source_row(number: int) -> Value:
        point = np.unravel_index(number, source.type.static_shape[:-1])
        return extract(rewriter, source, *map(int, point))

    @functools.cache
    def row(lanes: tuple[int, ...]) -> Value:
        places = [divmod(lane, wide) for lane in lanes]
        if len(set(lanes)) == 1 and not scalable and theirs[-1] != ours[-1]:
            scalar = extract(rewriter, source_row(places[0][0]), places[0][1])
            return broadcast(rewriter, scalar, theirs[-1:])
        made = undefined(rewriter, vector_of(theirs[-1:], type.element))
        for start, (number, lane) in zip(itertools.count(0, length), places[::length]):
            if length == 1 < wide and not scalable:
                made = insert(rewriter, extract(rewriter, source_row(number), lane), made, start)
            else:
                run = extract_run(rewriter, source_row(number), lane, (length, scalable))
                made = insert_run(rewriter, run, made, start)
        return made

    whole = undefined(rewriter, type)
    for point, lanes in zip(np.ndindex(*type.static_shape[:-1]), map(tuple, table.tolist())):
        whole = insert(rewriter, row(lanes), whole, *point) if point else row(lanes)
    return whole


@INTERLEAVE_TO_SHUFFLE.on("vector.interleave")
def _as_shuffle(rewriter: Rewriter, op: Operation) -> Outcome:
    """One shuffle of the flattened operands."""
    type = op.result.type
    if is_scalable(type) or not op.operands[0].type.rank:
        return None
    flat = [reshape(rewriter, v, [(v.type.element_count, False)]) for v in op.operands]
    mask = tuple(lane_sources(op).ravel().tolist())
    shuffled = rewriter.value("vector.shuffle", [flat[0], flat[-1]], mask=mask)
    return reshape(rewriter, shuffled, dimensions(type))


def lower_transpose(strategy: str, for_avx2: bool) -> RuleSet:
    # LLVM picks the target's instructions for a shuffle, so all kinds of shuffle are one.
    by_shuffle = [_as_shuffle] if strategy.startswith("shuffle") or for_avx2 else []
    return RuleSet({"vector.transpose": [*by_shuffle, _by_runs]})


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
