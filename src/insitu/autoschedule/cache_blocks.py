"""Chooses the loops around a register tile, and what to pack, from the sizes of the caches.

An input that varies along the lanes is read in *panels*, one for each column of register tiles. A
block of panels stays in a cache while the other inputs are *streamed* past it, row by row.
"""

from __future__ import annotations

import math
from collections.abc import Container, Set
from typing import NamedTuple

from ..dialects.common.slices import Slice, kept_dimensions
from ..ir import SLICE, Value, byte_size
from ..schedule.nest import Nest, axes
from ..targets import Target
from .cost_model import estimate, lane_count, volume
from .dots import DotStep
from .footprint import storage_of
from .likely import likely_size
from .panels import agreed_panels
from .register_tiles import RegisterTile, widening
from .steps import Steps
from .traits import inner_steps, is_product

_LARGE_BLOCK_WIDTH = 256  # Elements.
_MOST_PANEL_BYTES = 28 << 10  # Bounds what packing adds to the arena, whatever the L1 cache holds.


class Blocks(NamedTuple):
    depth: dict[int, int]  # Blocks of the reduction, around everything else.
    outer: dict[int, int]  # Then these, and inside them the packing.
    packed: tuple[int, ...]
    prefetched: tuple[int, ...] = ()  # Operands.


def panel_bytes_for(steps: Steps) -> int:
    """The most that a copy of an input's panels takes, unless the op's operands dwarf it."""
    room = min(steps.target.l1_bytes, _MOST_PANEL_BYTES) // (4 if steps.saves_memory else 1)
    return max(room, steps.target.costs.negligible_bytes // 4, 1)


def choose_blocks(
    nest: Nest,
    read: list[int],
    tile: RegisterTile,
    steps: Steps,
    ahead: Container[int],
    spill_bytes: int,
    dot: DotStep | None,
    written_bytes: int,
) -> Blocks:
    """`read` has the positions of the inputs that `tile` counts. Those in `ahead` are packed at
    compile time, if at all. `spill_bytes` is the storage that blocks of the reduction would add,
    and `written_bytes` the size of an element of the kernel's result."""
    along, parallels, target = tile.along, nest.parallels, steps.target
    order = {loop: 1 for loop in parallels if loop not in (along, tile.across)}
    register = {} if tile.across is None else {tile.across: tile.rows}
    if along not in parallels:
        return Blocks({}, {}, ())
    register[along] = tile.width
    read_once = (_is_read_once(nest, p, tile, target) for p in read if p not in ahead)
    if any(read_once) and not tile.gathered:
        streams = target.costs.prefetch_streams
        return Blocks({nest.reductions[0]: max(streams, dot.terms if dot else 1)}, {}, ())
    panels = [
        position
        for position in read
        if along in (loops := nest.maps[position].dims())
        and (position in ahead or not loops.issuperset(parallels))
    ]
    if not panels:
        return Blocks({}, {}, ())

    moving = {loop for position in panels for loop in nest.maps[position].dims()}
    readers = volume(nest, set(parallels) - moving)
    reuse = readers if tile.across in moving else -(-readers // tile.rows)
    panel_bytes = sum(operand_bytes(nest, position) for position in panels)
    exceeds_l2 = panel_bytes > target.l2_bytes
    pays = reuse >= (2 if exceeds_l2 else target.costs.reuse_that_repays_packing)
    packed = tuple(
        position
        for index, position in enumerate(read)
        if index in tile.gathered
        or (position in panels and position in ahead and _is_strided(nest, position, tile))
        or (position in panels and position in ahead and agreed_panels(nest, position))
        or (pays and position in panels and _thrashes(nest, position, tile, target))
    )
    element_bytes = sum(byte_size(nest.op.operands[position].type.element) for position in panels)
    step_bytes = tile.width * element_bytes
    fixed = moving - {along, *nest.reductions}
    streamed = sum(
        operand_bytes(nest, position, fixed) for position in read if position not in panels
    )

    # Copies take room in the arena, so they are kept small unless all the operands are large.
    is_copied = any(position not in ahead for position in packed)
    written = Nest(nest.op).sizes
    is_large = exceeds_l2 and streamed > target.l2_bytes
    is_large = is_large and None not in written and not steps.saves_memory
    room = panel_bytes_for(steps) if is_copied and not is_large else target.l2_bytes // 2
    depth = {}
    if is_copied or (packed and reuse > 1):
        most = room * tile.width // _LARGE_BLOCK_WIDTH if is_copied and is_large else room
        is_bounded = all(nest.sizes[loop] for loop in nest.reductions)
        whole = volume(nest, nest.reductions) * step_bytes
        if is_bounded and whole <= min(spill_bytes, target.l2_bytes // 2):
            most = target.l2_bytes // 2
        # Sums that are wider than their factors take more room than any panel of those.
        if not (dot and is_bounded):
            depth = _depth(nest, max(most // step_bytes, 1))
        if dot and depth.get(dot.loop):
            depth[dot.loop] += -depth[dot.loop] % dot.terms
    length = math.prod(depth.get(loop) or likely_size(nest, loop) for loop in nest.reductions)
    streamed = streamed * length // volume(nest, nest.reductions)

    cold = [position for position in packed if reuse > 1 and _is_cold(nest, position, target)]

    # How many panels make a block. Wider blocks only save passes over the other inputs.
    count = max(room // (length * step_bytes), 1)
    if packed and not is_copied and panel_bytes > streamed:
        count = 1
    elif not is_large and streamed <= target.l2_bytes // 2:
        if packed and (cold or not (is_copied and tile.gathered)):
            count = 1  # The first tile copies it, and the others fetch the next.
        elif packed:
            count = max(panel_bytes_for(steps) // (length * step_bytes), 1)
        elif streamed <= target.l1_bytes // 2 and reuse > 1:
            count = 1
    # Where a tile writes a small part of each cache line, the tiles beside it had best follow.
    is_narrow = written_bytes < byte_size(nest.outputs[0].type.element)
    if is_narrow and not (is_copied or cold):
        count = max(count, target.l1_bytes // 2 // (length * step_bytes))
    extent = nest.sizes[along]
    outer = {loop: size for loop, size in (order | register).items() if loop in moving}
    outer[along] = even_size(extent and -(-extent // tile.width), count) * tile.width
    if tile.across is not None and written[tile.across] is None and not (is_copied or dot):
        widest = tile.width * widening(tile, 1, lane_count([nest.op], target), target.costs)
        outer[along] += -outer[along] % widest if may_widen(nest, tile) else 0
    prefetched = cold if count == 1 and outer[along] == tile.width else []
    if count == 1 and volume(nest, parallels) * written_bytes > target.l2_bytes // 2:
        prefetched.append(nest.input_count)
    return Blocks(depth, outer, packed, tuple(prefetched))


def may_widen(nest: Nest, tile: RegisterTile) -> bool:
    """Whether tiles of few rows may span several panels. In a convolution few tiles are such."""
    return (
        is_product(nest)
        and tile.along in nest.parallels
        and nest.sizes[tile.along] is not None
        and not any({tile.along, tile.across} <= m.dims() for m in nest.maps[: nest.input_count])
    )


def _is_cold(nest: Nest, position: int, target: Target) -> bool:
    """Whether an input is likely to lie beyond the second cache, as weights do."""
    source = storage_of(nest.op.operands[position]).op
    is_given = source is None or source.name == "arith.constant"
    return operand_bytes(nest, position) > (target.l1_bytes if is_given else target.l2_bytes // 2)


def _depth(nest: Nest, most: int) -> dict[int, int]:
    """Blocks of the reduction that have at most so many steps, and keep their order."""
    for place, loop in reversed(list(enumerate(nest.reductions))):
        if (size := nest.sizes[loop]) is None or size > most:
            return dict.fromkeys(nest.reductions[:place], 1) | {loop: even_size(size, most)}
        most //= size
    return {}


def _is_strided(nest: Nest, position: int, tile: RegisterTile) -> bool:
    """Whether the rows of a panel lie apart."""
    is_plain = axes(nest.maps[position]) is not None
    return is_plain and estimate(nest.sizes[tile.along]) > tile.width


def operand_bytes(nest: Nest, position: int, fixed: Set[int] = frozenset()) -> int:
    """The size of what the op reads of an input while the loops in `fixed` stand still."""
    type, exprs = nest.op.operands[position].type, nest.maps[position].results
    pairs = zip(nest.shape_seen(position), exprs)
    sizes = (estimate(size) for size, expr in pairs if expr.dims() - fixed)
    return math.prod(sizes) * byte_size(type.element)


def _is_read_once(nest: Nest, position: int, tile: RegisterTile, target: Target) -> bool:
    """Whether an input is too large for the cache and is read once, in strips down its rows."""
    map, type = nest.maps[position], nest.op.operands[position].type
    readers = volume(nest, set(nest.parallels) - map.dims())
    return (
        len(nest.reductions) == 1
        and {tile.along, *nest.reductions} <= map.dims()
        and inner_steps(map, type.shape).keys() == {tile.along}
        and readers <= (1 if tile.across in map.dims() else tile.rows)
        and readers <= target.costs.prefetch_streams
        and estimate(nest.sizes[tile.along]) > 2 * tile.width
        and volume(nest, nest.reductions) > 4 * target.costs.prefetch_streams
        and operand_bytes(nest, position) > target.l2_bytes
    )


def _thrashes(nest: Nest, position: int, tile: RegisterTile, target: Target) -> bool:
    """Whether the rows of a panel, where they lie, would push each other out of the first cache."""
    type, found = nest.op.operands[position].type, axes(nest.maps[position])
    if found is None or not found.keys() >= set(nest.reductions):
        return False
    extent = nest.sizes[tile.along]
    if extent is None:
        return True
    if inner_steps(nest.maps[position], type.shape) == {tile.along: 1}:
        extent = max(extent, _row_distance(nest.op.operands[position]))
    if extent <= 2 * tile.width:
        return False
    # Rows that are a multiple of a large power of two apart fall into few of the cache's sets.
    size = byte_size(type.element)
    footprint = max(math.gcd(extent * size, target.costs.l1_way_bytes), tile.width * size)
    return volume(nest, nest.reductions) * footprint > target.l1_bytes


def _row_distance(operand: Value) -> int:
    """In elements, if it is a slice that leaves out axes between its last two, as one head does."""
    view = operand.defined_as(SLICE)
    if view is None or operand.type.rank < 2:
        return 0
    source = view.operands[0].type.shape
    kept = kept_dimensions(Slice.of(view).shape, operand.type.shape)
    if not kept or kept[-2] + 1 == kept[-1]:
        return 0
    return math.prod(map(estimate, source[kept[-2] + 1 :]))


def even_size(extent: int | None, most: int) -> int:
    """A block size up to `most` that leaves no ragged block, if a large enough one does."""
    if extent is None:
        return most
    divisors = (size for size in range(min(most, extent), most // 2, -1) if extent % size == 0)
    return next(divisors, -(-extent // -(-extent // most)))
