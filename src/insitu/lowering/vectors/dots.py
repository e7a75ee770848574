"""Finds the dot instruction that computes a `vector.contract`.

The lanes run along the last axis of the sums, and any axes may hold the terms. A contraction reads
its factors as signed, so unsigned ones are widened first, which costs nothing:

    %u = arith.extui %a : vector<6x4xi8> to vector<6x4xi16>
    %s = arith.extsi %b : vector<16x4xi8> to vector<16x4xi16>
    %r = vector.contract %u, %s, %c : vector<6x4xi16>, vector<16x4xi16> into vector<6x16xi32>
"""

from __future__ import annotations

import math

import numpy as np

from ...analysis.ranges import value_range
from ...dialects import vector
from ...dialects.insitu import FACTOR_BOUNDS, NO_SUBNORMALS, SHORT_SUMS
from ...dialects.vector.building import reshape
from ...ir import (
    TRUE,
    Builder,
    DenseArrayAttr,
    IntegerAttr,
    IntegerType,
    Operation,
    Value,
    VectorType,
)
from ...targets import Target
from ...targets.instructions import Dot, Factor, Match, Sums, best_match
from .moves import Numbers, numbered
from .reductions import iterators_of


def dot_instruction(contract: Operation, target: Target) -> Match | None:
    (*axes, kept), space = iterators_of(contract), vector.contraction_space(contract)
    if contract.props["kind"] != "add" or not kept or not target.dots:
        return None
    if any(is_scalable for iterator, (_, is_scalable) in enumerate(space) if iterator != kept[-1]):
        return None
    terms = math.prod(size for iterator, (size, _) in enumerate(space) if iterator not in kept)
    is_exact = contract.attrs.get(NO_SUBNORMALS) is TRUE
    dots = [d for d in target.dots if not d.flushes_subnormals or (is_exact and terms == d.ways)]
    # Each factor of a matrix product has one of the last two axes of the sums.
    own = [[iterator for iterator in kept[-2:] if iterator in each] for each in axes]
    is_matrix = len(kept) > 1 and sorted(own) == sorted([[kept[-2]], [kept[-1]]])
    rows, (width, is_scalable) = space[kept[-2]][0] if is_matrix else 1, space[kept[-1]]
    sums = Sums(*_factors(contract), contract.result.type.element, terms, width, rows, is_scalable)
    if isinstance(run := contract.attrs.get(SHORT_SUMS), IntegerAttr):
        sums = sums._replace(run=int(run.value))
    return best_match(sums, dots) if terms > 1 or FACTOR_BOUNDS in contract.attrs else None


def scalar_dot(contract: Operation, target: Target) -> Dot | None:
    """If the contraction is just what the target's instruction for a single sum does."""
    if (dot := target.scalar_dot) is None or contract.props["kind"] != "add":
        return None
    types = [*(VectorType((dot.ways,), type) for type in (dot.left, dot.right)), dot.total]
    is_plain = len(contract.props["iterator_types"]) == 1
    return dot if is_plain and [value.type for value in contract.operands] == types else None


def _factors(contract: Operation) -> tuple[Factor, Factor]:
    left, right, _ = contract.operands
    if not isinstance(left.type.element, IntegerType):
        return left.type.element, right.type.element
    bounds = contract.attrs.get(FACTOR_BOUNDS)
    ends = list(map(int, bounds.values)) if isinstance(bounds, DenseArrayAttr) else []
    known = [range(least, most + 1) for least, most in zip(ends[::2], ends[1::2])]
    if len(known) == 2 and all(known):
        return known[0], known[1]
    return value_range(left), value_range(right)


def tiles_of(contract: Operation, match: Match) -> Numbers:
    """For each instruction, the numbers of its sums. A ragged edge repeats its last."""
    (*axes, kept), dot, shape = iterators_of(contract), match.dot, contract.result.type.static_shape
    sums = numbered(shape).reshape(-1, shape[-2] if dot.rows > 1 else 1, shape[-1])
    ends = [(0, 0), (0, -sums.shape[1] % dot.rows), (0, -sums.shape[2] % dot.columns)]
    sums = np.pad(sums, ends, "edge")
    blocks = sums.reshape(-1, dot.rows, sums.shape[2] // dot.columns, dot.columns)
    # A matrix instruction takes the rows of its sums from its left operand.
    is_transposed = kept[-1] in axes[match.is_swapped]
    return blocks.transpose((0, 2, 3, 1) if is_transposed else (0, 2, 1, 3)).reshape(-1, dot.lanes)


def carry_in_tiles(contract: Operation, target: Target) -> None:
    """Let loops carry the sums as a matrix instruction holds them. The shuffles inside then cancel.

    for { %s = contract(%s) }   =>   for { %t = to_tiles(contract(to_rows(%t))) }
    """
    match, carried, type = (
        dot_instruction(contract, target),
        contract.operands[2],
        contract.result.type,
    )
    if match is None or match.dot.rows == 1:
        return
    tiles = tiles_of(contract, match)
    to_rows = np.unique(tiles, return_index=True)[1].reshape(type.static_shape)

    def moved(builder: Builder, value: Value, numbers: Numbers) -> Value:
        flat = reshape(builder, value, [(value.type.element_count, False)])
        flat = builder.value("vector.shuffle", [flat, flat], mask=tuple(numbers.ravel().tolist()))
        return reshape(builder, flat, [(size, False) for size in numbers.shape])

    def retype(value: Value, builder: Builder) -> None:
        uses, value.type = list(value.uses), VectorType(tiles.shape, type.element)
        rows = moved(builder, value, to_rows)
        for user, position in uses:
            user.set_operand(position, rows)

    while not carried.op and (loop := carried.block.parent_op) and loop.name == "scf.for":
        position, end = carried.index - 1, loop.body.terminator
        slot = loop.span("initArgs")[position]
        retype(carried, Builder.before(loop.body.ops[0]))
        retype(loop.results[position], Builder.after(loop))
        end.set_operand(position, moved(Builder.before(end), end.operands[position], tiles))
        carried = loop.operands[slot]
        loop.set_operand(slot, moved(Builder.before(loop), carried, tiles))
