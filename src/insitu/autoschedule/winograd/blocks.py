"""Chooses the blocks of a convolution by Winograd's method, if that is the better one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ...ir import F32
from ...schedule.nest import Nest
from ...targets import Target
from ..cost_model import arithmetic_cycles, reread_cycles
from ..outer_products import may_take_tiles
from ..register_tiles import row_runs
from ..scaling import planned_vscale
from ..steps import Steps
from .accuracy import LONGEST_ROUND
from .transforms import FILTER_WORK, IMAGE_WORK, POINTS, RESULT_WORK, TAPS, TILE
from .windows import Windows

N = TypeVar("N")

BYTES = 4
_MOST_VECTORS = 4  # In a row of a panel.


class Blocks(NamedTuple):
    tiles: int  # The most in a block.
    width: int  # Of a panel of the result's channels.
    depth: int  # So many of the image's channels are summed at a time.


class _Layer(NamedTuple):
    counts: tuple[int, ...]  # Of tiles, along the loops that a block spans.
    channels: int
    features: int
    target: Target


def best_blocks(
    nest: Nest, sizes: Sequence[int], windows: Windows, steps: Steps
) -> tuple[Blocks, float] | None:
    """Were the loops of these sizes; and the cycles that they save."""
    target, channels, features = steps.target, sizes[windows.channel], sizes[windows.feature]
    # Without a second cache, scratch and code are scarce. So they are under a budget of bytes.
    if steps.strict_fp or not target.l2_bytes or steps.arena_budget is not None:
        return None
    if channels % target.lanes(F32) or features % target.lanes(F32) or may_take_tiles(nest, steps):
        return None
    counts = tuple(-(-sizes[loop] // size) for loop, size in windows.tiled.items())
    products = math.prod(sizes[loop] for loop in windows.tiled) * TAPS**2 * channels * features
    direct = arithmetic_cycles(products / _kernel_lanes(target), 1, False, target.costs)
    choices = _choices(_Layer(counts, channels, features, target))
    # The least scratch within this time is taken. The direct kernel needs none.
    allowed = steps.slowdown * min(cycles for _, cycles in choices)
    if direct <= allowed:
        return None
    blocks, cycles = next(choice for choice in choices if choice[1] <= allowed)
    if any(nest.sizes[loop] is None for loop in windows.tiled):
        # At other sizes, blocks are half full to full. This puts the best size in the middle.
        blocks = blocks._replace(tiles=blocks.tiles * 4 // 3)
    outer = *windows.batch[:-1], *windows.groups
    return blocks, (direct - cycles) * math.prod(sizes[loop] for loop in outer)


def block_shape(counts: Sequence[N], most: N, divide: Callable[[str, N, N], N]) -> list[N]:
    """In tiles: whole rows and whole images as far as they fit, and otherwise equal parts."""
    shape: list[N] = []
    for count in reversed(counts):
        parts = divide("ceildiv", count, most)
        shape.insert(0, count if count == 1 else divide("ceildiv", count, parts))
        most = divide("div", most, shape[0])
    return shape


def _divided(kind: str, left: int, right: int) -> int:
    return -(-left // right) if kind == "ceildiv" else left // right


def _kernel_lanes(target: Target) -> int:
    return target.lanes(F32) * (planned_vscale(target) if target.prefers_scalable else 1)


@functools.lru_cache(maxsize=256)
def _choices(layer: _Layer) -> list[tuple[Blocks, float]]:
    """With their cycles, smallest first."""
    counts, channels, features, target = layer
    lanes, usual = target.lanes(F32), min(math.prod(counts), 2 * target.costs.addressed_rows)
    panels = [
        Blocks(usual, width, depth)
        for width in _divisors(features, lanes, _MOST_VECTORS * _kernel_lanes(target))
        for depth in _divisors(channels, lanes, max(LONGEST_ROUND, lanes))
    ]
    panel = min(panels, key=lambda blocks: _block_cycles(usual, blocks, layer))
    # The transformed image may leave the cache only for the sake of a filter that is larger.
    room = max(target.l2_bytes, TAPS**2 * channels * features * BYTES)
    choices = {}
    for most in _rising(min(math.prod(counts), room // (POINTS**2 * channels * BYTES))):
        shape, parts = block_shape(counts, most, _divided), [(1, 1)]
        for count, size in zip(counts, shape):
            runs = [(size, count // size), (count % size, 1)]
            parts = [(tiles * n, times * k) for tiles, times in parts for n, k in runs if n]
        cycles = sum(times * _block_cycles(tiles, panel, layer) for tiles, times in parts)
        choices[panel._replace(tiles=math.prod(shape))] = cycles
    return sorted(choices.items())


def _divisors(extent: int, lanes: int, most: int) -> list[int]:
    """Those that are whole vectors, largest first."""
    return [n for n in range(most // lanes * lanes, 0, -lanes) if extent % n == 0]


def _rising(last: int) -> Iterator[int]:
    """By about an eighth each."""
    size = 1
    while size < last:
        yield size
        size += size // 8 or 1
    yield size if last < 1 else last


def _block_cycles(tiles: int, blocks: Blocks, layer: _Layer) -> float:
    _, channels, features, target = layer
    lanes, costs, points = target.lanes(F32), target.costs, POINTS**2
    panels, rounds = features // blocks.width, channels // blocks.depth
    work = (
        tiles * channels * (IMAGE_WORK + points * costs.store)
        + tiles * lanes * points * (1 + costs.store)  # Where its pixels lie, and their factors.
        + channels * features * (FILTER_WORK + points)
        + tiles * features * (RESULT_WORK + TILE**2 * costs.store + (rounds - 1) * points)
    )
    vectors, product = -(-blocks.width // _kernel_lanes(target)), 0.0
    most = (target.vector_registers - 1 - vectors) // (vectors + target.multiplies_by_lane)
    for rows, count in row_runs(tiles, max(min(most, costs.addressed_rows), 1)):
        loads = (rows + vectors) / costs.load_ports
        step = max(rows * vectors / costs.issue_width, loads, costs.latency)
        step += loads * costs.unhidden_loads
        stores = rows * vectors * costs.store / costs.issue_width
        product += count * (blocks.depth * step + stores + costs.latency)
    # Each row of points reads the taps of a round again, and is read right after it is written.
    matrix = blocks.depth * blocks.width * BYTES
    taps, line = TAPS**2 * matrix, POINTS * matrix
    moved = taps * (taps + line > target.l1_bytes) + 2 * line * (line > target.l1_bytes)
    spilled = POINTS * rounds * moved / costs.l2_bandwidth * costs.unhidden_rereading
    image = reread_cycles(tiles * points * channels * BYTES, target) * costs.unhidden_rereading
    filter = reread_cycles(TAPS**2 * channels * features * BYTES, target)
    each_panel = (points + 1) * rounds * product + spilled + image
    return work / lanes / costs.issue_width + panels * each_panel + filter + costs.code_price
