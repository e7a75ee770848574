"""Chooses the blocks of a convolution by Winograd's method, if that is the quicker one."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...targets import Target
from ..cost_model import estimate, memory_cycles
from ..register_tiles import row_runs
from ..steps import Steps
from .transforms import FILTER_WORK, IMAGE_WORK, POINTS, RESULT_WORK, TAPS, TILE
from .windows import Windows

BYTES = 4
MOST_CHANNELS = 1024  # The rounding errors of longer sums would often fail the test.
_SHARE_THAT_REPAYS = 0.85  # Of the direct kernel's time. The estimates are no finer.
_SHARE_FOR_MEMORY = 6  # Of the second cache, where memory is to be saved.
_MOST_TILES = 32  # Along one axis of a block, so that the search is bounded.


class Blocks(NamedTuple):
    rows: int
    columns: int
    width: int  # Of a panel of the result's channels.
    depth: int  # So many of the image's channels are summed at a time.


def lanes_of(target: Target) -> int:
    return target.vector_bits // 8 // BYTES


def quickest_blocks(
    sizes: Sequence[int | None], windows: Windows, steps: Steps
) -> tuple[Blocks, float] | None:
    """For loops of these sizes, and the cycles that they save. Only a cache has the room."""
    target = steps.target
    if steps.strict_fp or not target.l2_bytes or target.has("sme"):
        return None
    loops = windows.y, windows.x, windows.channel, windows.feature
    height, length, channels, features = (estimate(sizes[loop]) for loop in loops)
    if steps.saves_memory and not _is_indispensable(channels, features, target):
        return None
    found = _quickest(height, length, channels, features, target, steps.saves_memory)
    items = math.prod(estimate(sizes[loop]) for loop in windows.batch)
    return found and (found[0], found[1] * items)


def _is_indispensable(channels: int, features: int, target: Target) -> bool:
    """Whether the direct kernel takes over twice as long, which is too much to pay for memory."""
    side = _MOST_TILES * TILE // 2
    _, saved = _quickest(side, side, channels, features, target, False) or (None, 0)
    return 2 * saved > _direct_cycles(side * side, channels, features, target)


def _direct_cycles(pixels: int, channels: int, features: int, target: Target) -> float:
    return pixels * TAPS**2 * channels * features / lanes_of(target) / target.costs.issue_width


@functools.lru_cache(maxsize=256)
def _quickest(
    height: int, length: int, channels: int, features: int, target: Target, saves_memory: bool
) -> tuple[Blocks, float] | None:
    lanes = lanes_of(target)
    if min(height, length) < TILE or channels > MOST_CHANNELS:
        return None
    if channels % lanes or features % lanes:
        return None
    width = _divisor(features, lanes, lanes * target.vector_registers // 8)
    # The transformed filter is read right after it is written, beside the image and the products.
    cache = target.l2_bytes // (_SHARE_FOR_MEMORY if saves_memory else 1)
    depth = _divisor(channels, lanes, cache // 3 // (POINTS**2 * width * BYTES))
    filter_bytes = TAPS**2 * channels * features * BYTES
    image_bytes = height * length * channels * BYTES
    room = cache if saves_memory else max(min(cache, image_bytes), filter_bytes)

    def cycles(blocks: Blocks) -> float:
        return sum(
            across * down * _block_cycles(tall * wide, channels, features, blocks, target)
            for tall, down in _parts(height, blocks.rows)
            for wide, across in _parts(length, blocks.columns)
        )

    choices = [
        Blocks(rows, columns, width, depth)
        for rows in _block_sizes(height)
        for columns in _block_sizes(length)
        if tile_count(rows) * tile_count(columns) * POINTS**2 * channels * BYTES <= room
    ]
    if (best := min(choices, key=cycles, default=None)) is None:
        return None
    direct = _direct_cycles(height * length, channels, features, target)
    return (best, direct - cycles(best)) if cycles(best) < _SHARE_THAT_REPAYS * direct else None


def tile_count(extent: int) -> int:
    return -(-extent // TILE)


def _divisor(extent: int, lanes: int, most: int) -> int:
    """The largest that is whole vectors."""
    return max(n for n in range(lanes, max(most, lanes) + 1, lanes) if extent % n == 0)


def _block_sizes(extent: int) -> list[int]:
    """Those that leave no block lower than a tile, largest first."""
    sizes = range(min(extent - 1, _MOST_TILES * TILE) // TILE * TILE, 0, -TILE)
    return [extent, *(size for size in sizes if not 0 < extent % size < TILE)]


def _parts(extent: int, size: int) -> list[tuple[int, int]]:
    """The tiles in each kind of block along an axis, and how many such blocks there are."""
    full, rest = divmod(extent, size)
    return [(tile_count(size), full), *[(tile_count(rest), 1)] * bool(rest)]


def _block_cycles(
    tiles: int, channels: int, features: int, blocks: Blocks, target: Target
) -> float:
    lanes, costs = lanes_of(target), target.costs
    vectors, stores = blocks.width // lanes, POINTS**2 * costs.store
    transforms = (
        tiles * channels * (IMAGE_WORK + stores)
        + channels * features * (FILTER_WORK + stores)
        + tiles * features * (RESULT_WORK + stores * channels / blocks.depth)
    )
    runs = row_runs(tiles, max((target.vector_registers - 2) // vectors - 1, 1))
    step = math.fsum(n * max(rows * vectors / costs.issue_width, costs.latency) for rows, n in runs)
    panels, image_bytes = features // blocks.width, tiles * POINTS**2 * channels * BYTES
    rereading = memory_cycles(image_bytes, target) / 2 * (image_bytes > target.l2_bytes // 2)
    products = panels * (POINTS**2 * channels * step + rereading)
    # Each kind of block has code of its own.
    return transforms / lanes / costs.issue_width + products + costs.code_price
