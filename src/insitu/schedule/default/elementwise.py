"""Sizes for ops that have only parallel loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...ir import Operation
from .. import collapse
from ..nest import Nest, plain_axes
from ..tile import tile
from ..vectorize import vectorize_within
from .destinations import choose_destination
from .steps import MOST_IN_A_VECTOR, Steps, kind, require, require_sizes, require_vectorizable
from .traits import estimate, inner_steps, lane_count, volume, work

# Each iteration holds several vectors, so that their chains of dependent ops overlap.
_MOST_VECTORS = 4
_WORK_FOR_ONE_ITERATION = 160
_MOST_TRANSPOSED = 8
_STRIDED = ("tensor.extract_slice", "tensor.insert_slice", "tensor.pad", "tensor.concat")


@kind("collapse")
class Collapse(NamedTuple):
    """Joins the loops `outer` and `inner` of an op without reductions. Gives the new op."""

    outer: int
    inner: int

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        return [collapse.collapse(_with_destination(nests[0]), self.outer, self.inner)]


@kind("vectors")
class Vectors(NamedTuple):
    """Runs an op without reductions on vectors of `sizes`, which has every loop longer than 1."""

    sizes: dict[int, int]

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, sizes = nests[0], self.sizes
        require_sizes(nest, "sizes", sizes, nest.loops)
        require(len(sizes) == len(nest.loops), nest, f"'sizes' has to name the loops {nest.loops}")
        require(math.prod(sizes.values()) <= MOST_IN_A_VECTOR, nest, "the vectors are too large")
        for piece in tile(_with_destination(nest), sizes, peel=sizes):
            vectorize_within(piece.op, sizes)
        return []


def _with_destination(nest: Nest) -> Operation:
    require_vectorizable(nest)
    require(not nest.reductions, nest, "it has reduction loops")
    return choose_destination(nest)


def schedule_elementwise(nest: Nest, steps: Steps) -> None:
    lanes = lane_count([nest.op], steps.target)
    while _has_awkward_rows(nest, loops := _loops_as_written(nest), lanes):
        nest = Nest(*steps.run(Collapse(*loops[-2:]), nest))
    sizes = dict.fromkeys(loops, 1)
    if loops:
        sizes |= _vector_sizes(nest, loops, lanes)
    steps.run(Vectors(sizes), nest)


def _loops_as_written(nest: Nest) -> list[int]:
    return sorted(nest.loops, key=plain_axes(nest.output_maps[0]).__getitem__)


def _has_awkward_rows(nest: Nest, loops: list[int], lanes: int) -> bool:
    """Whether rows fill vectors badly, and can be laid end to end without a copy."""
    if len(loops) < 2 or volume(nest, loops) <= 2 * _MOST_VECTORS * lanes:
        return False
    extent = estimate(nest.sizes[loops[-1]])
    if extent % lanes == 0 or extent > _MOST_VECTORS * lanes:
        return False
    neighbours = [operand.op for operand in nest.op.operands]
    neighbours += [user for result in nest.op.results for user, _ in result.uses]
    is_strided = any(op is not None and op.name in _STRIDED for op in neighbours)
    return not is_strided and collapse.obstacle(nest, *loops[-2:]) is None


def _vector_sizes(nest: Nest, loops: list[int], lanes: int) -> dict[int, int]:
    *outer, inner = loops
    for position, (operand, map) in enumerate(zip(nest.inputs, nest.maps)):
        steps = inner_steps(map, operand.type.shape)
        across = next((loop for loop in outer if steps.get(loop) == 1), None)
        if across is None or not nest.reads(position) or _share_an_axis(nest, [across, inner]):
            continue
        if inner in map.dims():
            # Tiles are read and written in rows, and transposed in registers. Those of a plain
            # copy are taller, so that they use up each cache line that they fetch.
            side = min(lanes, _MOST_TRANSPOSED)
            return {across: side if work(nest.op) else 2 * side, inner: side}
    vectors = max(1, min(_MOST_VECTORS, _WORK_FOR_ONE_ITERATION // (work(nest.op) + 1)))
    vectors = 1 << vectors.bit_length() - 1
    extent = nest.sizes[inner]
    if extent is None or extent >= 2 * vectors * lanes:
        return {inner: vectors * lanes}
    sizes, room = {inner: extent}, 2 * vectors // -(-extent // lanes)
    for loop in reversed(outer):
        room //= estimate(nest.sizes[loop])
        if room < 1 or _share_an_axis(nest, [*sizes, loop]):
            break
        sizes[loop] = estimate(nest.sizes[loop])
    return sizes


def _share_an_axis(nest: Nest, loops: list[int]) -> bool:
    """A vector can span only one of the loops in an index such as `4 * i + j`."""
    exprs = (expr for map in nest.maps for expr in map.results if not expr.is_leaf)
    return any(len(expr.dims().intersection(loops)) > 1 for expr in exprs)
