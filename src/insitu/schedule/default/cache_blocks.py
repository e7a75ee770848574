"""Chooses the loops around a register tile, and what to pack, from the sizes of the caches.

The inputs that move with the lanes are the *panels*. A block of them stays in the second-level
cache while the rows of the other inputs go by.
"""

from __future__ import annotations

import math
from collections.abc import Set
from typing import NamedTuple

from ...ir import byte_size
from ...targets import Target
from ..nest import Nest, axes
from .register_tiles import RegisterTile
from .traits import estimate, inner_steps, volume

# Packing an input that is contiguous already pays once this many register tiles read each panel.
_REUSE_THAT_PAYS = 4
_FEW_READERS = 12
_PANELS_IN_A_RUN = 4
# How many sequential streams the hardware prefetcher follows well.
_ROWS_STREAMED = 4


class Blocks(NamedTuple):
    depth: dict[int, int]  # Blocks of the reduction, around everything else.
    outer: dict[int, int]  # Then these, and inside them the packing.
    packed: tuple[int, ...]


def choose_blocks(nest: Nest, read: list[int], tile: RegisterTile, target: Target) -> Blocks:
    """`read` has the positions of the inputs that `tile` counts."""
    along, parallels = tile.along, nest.parallels
    order = {loop: 1 for loop in parallels if loop not in (along, tile.across)}
    register = {} if tile.across is None else {tile.across: tile.rows}
    if along not in parallels:
        return Blocks({}, {}, ())
    register[along] = tile.width
    if any(_streams_by(nest, position, tile, target) for position in read) and not tile.gathered:
        return Blocks({nest.reductions[0]: _ROWS_STREAMED}, {}, ())
    panels = [
        position
        for position in read
        if along in (loops := nest.maps[position].dims()) and not loops.issuperset(parallels)
    ]
    if not panels:
        return Blocks({}, {}, ())

    moving = {loop for position in panels for loop in nest.maps[position].dims()}
    readers = volume(nest, set(parallels) - moving)
    reuse = readers if tile.across in moving else -(-readers // tile.rows)
    is_distant = sum(_bytes(nest, position) for position in panels) > target.l2_bytes
    pays = reuse >= (2 if is_distant else _REUSE_THAT_PAYS)
    packed = tuple(
        position
        for index, position in enumerate(read)
        if index in tile.gathered
        or (pays and position in panels and _thrashes(nest, position, tile, target))
    )
    # With few readers to hide it, fetching from beyond the caches has to be in long runs.
    is_fetch_bound = packed and is_distant and reuse <= _FEW_READERS and not tile.gathered
    fewest = _PANELS_IN_A_RUN if is_fetch_bound else 1

    element_bytes = sum(byte_size(nest.op.operands[position].type.element) for position in panels)
    panel_bytes = volume(nest, nest.reductions) * tile.width * element_bytes
    depth, first = {}, nest.reductions[0]
    limit = target.l1_bytes // fewest if is_fetch_bound else target.l2_bytes // 4
    if packed and (panel_bytes > limit or nest.sizes[first] is None):
        slice_bytes = panel_bytes // estimate(nest.sizes[first])
        depth[first] = _even(nest.sizes[first], max(target.l1_bytes // fewest // slice_bytes, 1))
        panel_bytes = slice_bytes * depth[first]

    # Wider blocks cost scratch memory, and only save passes over the other inputs.
    fixed = moving - {along, *nest.reductions}
    streamed = sum(_bytes(nest, position, fixed) for position in read if position not in panels)
    count = max(target.l2_bytes // 2 // panel_bytes, 1)
    if packed and None not in nest.sizes and streamed <= target.l2_bytes // 2:
        count = min(count, max(target.l1_bytes // panel_bytes, fewest))
    elif not packed and streamed <= target.l1_bytes // 2 and reuse > 1:
        count = 1
    extent = nest.sizes[along]
    outer = {loop: size for loop, size in (order | register).items() if loop in moving}
    outer[along] = _even(extent and -(-extent // tile.width), count) * tile.width
    return Blocks(depth, outer, packed)


def _bytes(nest: Nest, position: int, fixed: Set[int] = frozenset()) -> int:
    """The size of what the op reads of an input while the loops in `fixed` stand still."""
    type, exprs = nest.op.operands[position].type, nest.maps[position].results
    sizes = (estimate(size) for size, expr in zip(type.shape, exprs) if expr.dims() - fixed)
    return math.prod(sizes) * byte_size(type.element)


def _streams_by(nest: Nest, position: int, tile: RegisterTile, target: Target) -> bool:
    """Whether an input is too large for the cache and is read once, in strips down its rows."""
    map, type = nest.maps[position], nest.op.operands[position].type
    readers = volume(nest, set(nest.parallels) - map.dims())
    return (
        len(nest.reductions) == 1
        and {tile.along, *nest.reductions} <= map.dims()
        and inner_steps(map, type.shape).keys() == {tile.along}
        and readers <= (1 if tile.across in map.dims() else tile.rows)
        and readers <= _ROWS_STREAMED
        and estimate(nest.sizes[tile.along]) > 2 * tile.width
        and volume(nest, nest.reductions) > 4 * _ROWS_STREAMED
        and _bytes(nest, position) > target.l2_bytes
    )


def _thrashes(nest: Nest, position: int, tile: RegisterTile, target: Target) -> bool:
    """Whether the rows of a panel, where they lie, would push each other out of the first cache."""
    type, found = nest.op.operands[position].type, axes(nest.maps[position])
    if found is None or not found.keys() >= set(nest.reductions):
        return False
    extent = nest.sizes[tile.along]
    if extent is None:
        return True
    if extent <= 2 * tile.width:
        return False
    # Rows that are a multiple of a large power of two apart fall into few of the cache's sets.
    size = byte_size(type.element)
    footprint = max(math.gcd(extent * size, 4096), tile.width * size)
    return volume(nest, nest.reductions) * footprint > target.l1_bytes


def _even(extent: int | None, most: int) -> int:
    """A block size up to `most` that leaves no ragged block, if a large enough one does."""
    if extent is None:
        return most
    divisors = (size for size in range(min(most, extent), most // 2, -1) if extent % size == 0)
    return next(divisors, -(-extent // -(-extent // most)))
