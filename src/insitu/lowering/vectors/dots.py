"""Finds the dot instruction that computes a `vector.contract`.

The lanes run along the last axis of the sums, and any axes may hold the terms. A contraction reads
its factors as signed, so unsigned ones are widened first, which costs nothing:

    %u = arith.extui %a : vector<6x4xi8> to vector<6x4xi16>
    %s = arith.extsi %b : vector<16x4xi8> to vector<16x4xi16>
    %r = vector.contract %u, %s, %c : vector<6x4xi16>, vector<16x4xi16> into vector<6x16xi32>
"""

from __future__ import annotations

import math

from ...analysis.ranges import value_range
from ...dialects import vector
from ...dialects.insitu import FACTOR_BOUNDS, NO_SUBNORMALS
from ...ir import TRUE, DenseArrayAttr, IntegerType, Operation
from ...targets import Target
from ...targets.instructions import Factor, Match, Sums, best_match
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
    return best_match(sums, dots) if terms > 1 or FACTOR_BOUNDS in contract.attrs else None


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
