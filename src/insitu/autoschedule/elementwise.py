"""Sizes for ops that have only parallel loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..ir import F64, I64, Operation
from ..schedule.nest import Nest, body_ops, plain_axes
from ..schedule.split import may_be_emptied, split_overlapping
from ..schedule.tile import tile
from ..schedule.vectorize import Promises, vectorize, vectorize_within
from ..targets import Costs, Target
from .cost_model import estimate, is_memory_bound, lane_count, volume, work
from .destinations import choose_destination
from .joining import Collapse, can_join_loops
from .likely import likely_size
from .panels import MOST_TRANSPOSED
from .scaling import may_scale, planned_vscale, require_scalable, tile_steps
from .steps import MOST_IN_A_VECTOR, Steps, kind, require, require_sizes, require_vectorizable
from .traits import gathered_rows, inner_steps

# Rows this short are loaded many at a time, and computed as one flat vector. The shuffles that
# part them again grow with the square of this.
_SHORT_ROW = 4


@kind("vectors")
class Vectors(NamedTuple):
    """Runs an op without reductions on vectors of `sizes`, which has every loop longer than 1.
    The size of the loop in `scalable`, if there is one, is multiplied by vscale."""

    sizes: dict[int, int]
    scalable: tuple[int, ...] = ()

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, sizes = nests[0], self.sizes
        require_sizes(nest, "sizes", sizes, nest.loops)
        require(len(sizes) == len(nest.loops), nest, f"'sizes' has to name the loops {nest.loops}")
        require(math.prod(sizes.values()) <= MOST_IN_A_VECTOR, nest, "the vectors are too large")
        if scalable := self.scalable:
            is_one = len(scalable) == 1 and scalable[0] in sizes
            require(is_one, nest, "'scalable' may only name one loop of 'sizes'")
            require_scalable(nests, steps)
        op = _with_destination(nest)
        peeled = sizes.keys() - set(scalable)
        lanes = lane_count([op], steps.target)
        is_wide = any(sizes[loop] > lanes for loop in scalable)
        is_one_row = all(sizes[loop] == 1 for loop in peeled)
        if is_wide and is_one_row and steps.target.predicates_each_register:
            # Masks cost an instruction for each register, so only the last step has them.
            full, last = tile(op, tile_steps(op, sizes, scalable), peel=sizes)
            vectorize(full.op, sizes, scalable, promises=Promises(exact_sizes=True))
            vectorize_within(last.op, sizes, scalable)
            return []
        lanes = _usual_lanes(Nest(op), lanes, steps.target)
        if not scalable and _overlaps_its_edge(Nest(op), sizes, steps.target):
            *outer, inner = sizes
            (row,) = tile(op, dict.fromkeys(outer, 1))
            lanes = math.gcd(lanes, sizes[inner])
            op, *edges = split_overlapping(row.op, inner, lanes)
            for edge in edges:
                vectorize_within(edge, sizes | {inner: lanes})
        for piece in tile(op, tile_steps(op, sizes, scalable), peeled):
            if scalable:
                vectorize_within(piece.op, sizes, scalable)
            else:
                _vectorize_piece(piece.op, sizes, lanes)
        return []


def _vectorize_piece(op: Operation, sizes: dict[int, int], lanes: int) -> None:
    """What is left of an open loop goes a register or a row at a time, so few masks remain."""
    extents, inner = Nest(op).sizes, next(reversed(sizes), None)
    finer = {
        loop: step
        for loop, size in sizes.items()
        if extents[loop] is None and size > (step := lanes if loop == inner else 1)
    }
    shape = [size for loop in sizes if (size := extents[loop] or 0) != 1]
    if finer:
        for piece in tile(op, finer, peel=finer):
            _vectorize_piece(piece.op, sizes | finer, lanes)
    elif len(shape) > 1 and 0 < shape[-1] <= _SHORT_ROW < shape[-2]:
        vectorize(op, {loop: extents[loop] or n for loop, n in sizes.items()}, flat=True)
    else:
        vectorize_within(op, sizes)


def _overlaps_its_edge(nest: Nest, sizes: dict[int, int], target: Target) -> bool:
    """Whether it has open rows, in which some elements had better be computed twice than masked."""
    if len(sizes) < 2 or target.has_masks or not nest.on_tensors:
        return False
    *outer, inner = sizes
    is_fresh = all(map(nest.overwrites, nest.op.span("outputs")))
    is_by_rows = all(sizes[loop] == 1 for loop in outer)
    return is_fresh and is_by_rows and nest.sizes[inner] is None and may_be_emptied(nest, inner)


def _with_destination(nest: Nest) -> Operation:
    require_vectorizable(nest)
    require(not nest.reductions, nest, "it has reduction loops")
    return choose_destination(nest)


def schedule_elementwise(nest: Nest, steps: Steps, joins_rows: bool = True) -> None:
    lanes, costs = lane_count([nest.op], steps.target), steps.target.costs
    loops = _loops_in_output_order(nest)
    while joins_rows and _gains_from_collapsing(nest, loops, lanes, costs):
        *broadcasts, joined = steps.run(Collapse(*loops[-2:]), nest)
        for broadcast in broadcasts:
            schedule_elementwise(Nest(broadcast), steps)
        nest = Nest(joined)
        loops = _loops_in_output_order(nest)
    sizes = dict.fromkeys(loops, 1)
    scalable: tuple[int, ...] = ()
    if loops and not _is_a_column(nest, costs):
        if width := _scalable_width(nest, loops, lanes, steps.target):
            sizes[loops[-1]], scalable = width, (loops[-1],)
        else:
            sizes |= _vector_sizes(nest, loops, _usual_lanes(nest, lanes, steps.target), costs)
    steps.run(Vectors(sizes, scalable), nest)


def _usual_lanes(nest: Nest, lanes: int, target: Target) -> int:
    """A few 64-bit values in a long body do not halve the vectors of the others."""
    types = [result.type for inner in body_ops(nest.op) for result in inner.results]
    wide = sum(type in (I64, F64) for type in types)
    return 2 * lanes if 0 < 4 * wide <= len(types) and not target.is_bare_metal else lanes


def _is_a_column(nest: Nest, costs: Costs) -> bool:
    """Whether the op is cheap and writes one column of a wider tensor. No two elements are then
    adjacent, so packing them into vectors would cost more than it saves."""
    dest = nest.outputs[0]
    view = dest.defined_by("tensor.extract_slice")
    if view is None or dest.type.shape[-1:] != (1,) or view.operands[0].type.shape[-1] == 1:
        return False
    return work(nest.op, costs) <= 4 * costs.gather  # Three operands and a result.


def _scalable_width(nest: Nest, loops: list[int], lanes: int, target: Target) -> int | None:
    """None where fixed vectors do better: for rows that fit the shortest, and for transposes."""
    extent = estimate(nest.sizes[loops[-1]])
    if not may_scale([nest.op], target) or extent <= lanes or _transposed(nest, loops) is not None:
        return None
    registers = extent // (lanes * planned_vscale(target))
    return lanes * _power_of_two(min(_vectors_in_a_step(nest, target.costs), registers // 2))


def _loops_in_output_order(nest: Nest) -> list[int]:
    return sorted(nest.loops, key=plain_axes(nest.output_maps[0]).__getitem__)


def _gains_from_collapsing(nest: Nest, loops: list[int], lanes: int, costs: Costs) -> bool:
    """Whether rows fill vectors badly, and the two inner loops collapse without a copy."""
    step = int(costs.latency) * lanes
    if len(loops) < 2 or volume(nest, loops) <= 2 * step:
        return False
    extent = nest.sizes[loops[-1]]
    if extent is not None and (extent % lanes == 0 or extent > step):
        return False
    return can_join_loops(nest, loops[-2], loops[-1], costs)


def _transposed(nest: Nest, loops: list[int]) -> int | None:
    """The outer loop along which an input is contiguous, if it moves with the inner one too."""
    *outer, inner = loops
    for position, (operand, map) in enumerate(zip(nest.inputs, nest.maps)):
        steps = inner_steps(map, operand.type.shape)
        across = next((loop for loop in outer if steps.get(loop) == 1), None)
        if across is None or not nest.reads(position) or _share_an_axis(nest, [across, inner]):
            continue
        if inner in map.dims():
            return across
    return None


def _vectors_in_a_step(nest: Nest, costs: Costs) -> int:
    """Interleaved, so that one's chain of dependent ops runs while the others wait."""
    room = costs.interleaved_work // (work(nest.op, costs) + 1)
    return _power_of_two(min(int(costs.latency), room))


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1


def _vector_sizes(nest: Nest, loops: list[int], lanes: int, costs: Costs) -> dict[int, int]:
    *outer, inner = loops
    if outer and (short := _short_rows(nest, outer[-1], inner, lanes)):
        return short
    if (across := _transposed(nest, loops)) is not None:
        if (channels := estimate(nest.sizes[across])) <= _SHORT_ROW:
            return {across: channels, inner: lanes}
        # Tiles are read and written in rows, and transposed in registers. Those of light
        # work are taller, so that they use up each cache line that they fetch.
        side = min(lanes, MOST_TRANSPOSED)
        return {
            across: MOST_TRANSPOSED if is_memory_bound(nest.op, costs) else side,
            inner: side,
        }
    vectors = _vectors_in_a_step(nest, costs)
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


def _short_rows(nest: Nest, outer: int, inner: int, lanes: int) -> dict[int, int]:
    height, extent = likely_size(nest, outer), nest.sizes[inner]
    if not extent or extent > _SHORT_ROW or height < lanes:
        return {}
    if _share_an_axis(nest, [outer, inner]) or gathered_rows(nest.op):
        return {}
    return {outer: lanes, inner: extent}


def _share_an_axis(nest: Nest, loops: list[int]) -> bool:
    """A vector can span only one of the loops in an index such as `4 * i + j`."""
    exprs = (expr for map in nest.maps for expr in map.results if not expr.is_leaf)
    return any(len(expr.dims().intersection(loops)) > 1 for expr in exprs)
