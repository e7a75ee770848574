"""Sizes for ops that have only parallel loops."""

from __future__ import annotations

from ...targets import Target
from ..nest import Nest, plain_axes
from ..tile import tile
from ..vectorize import vectorize
from .traits import estimate, inner_steps, lane_count, work

# Each iteration holds several vectors, so that their chains of dependent ops overlap.
_MOST_VECTORS = 4
_WORK_FOR_ONE_ITERATION = 96
_MOST_TRANSPOSED = 8


def schedule_elementwise(nest: Nest, target: Target) -> None:
    written = plain_axes(nest.output_maps[0])
    loops = sorted(nest.loops, key=written.__getitem__)
    sizes = dict.fromkeys(loops, 1)
    if loops:
        sizes |= _vector_sizes(nest, loops, lane_count([nest.op], target))
    for piece in tile(nest.op, sizes, peel=loops):
        extents = Nest(piece.op).sizes
        vectorize(piece.op, {loop: extents[loop] or size for loop, size in sizes.items()})


def _vector_sizes(nest: Nest, loops: list[int], lanes: int) -> dict[int, int]:
    *outer, inner = loops
    for position, (operand, map) in enumerate(zip(nest.inputs, nest.maps)):
        steps = inner_steps(map, operand.type.shape)
        across = next((loop for loop in outer if steps.get(loop) == 1), None)
        if across is not None and inner in map.dims() - steps.keys() and nest.reads(position):
            # Square tiles are read and written in rows, and transposed in registers.
            return dict.fromkeys((across, inner), min(lanes, _MOST_TRANSPOSED))
    vectors = max(1, min(_MOST_VECTORS, _WORK_FOR_ONE_ITERATION // (work(nest.op) + 1)))
    vectors = 1 << vectors.bit_length() - 1
    extent = nest.sizes[inner]
    if extent is None or extent >= 2 * vectors * lanes:
        return {inner: vectors * lanes}
    sizes, room = {inner: extent}, 2 * vectors // -(-extent // lanes)
    for loop in reversed(outer):
        if (room := room // estimate(nest.sizes[loop])) < 1:
            break
        sizes[loop] = estimate(nest.sizes[loop])
    return sizes
