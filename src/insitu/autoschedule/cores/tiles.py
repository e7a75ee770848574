"""Chooses the register tile of a microcontroller's kernel, by counting its instructions."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...schedule.nest import Nest
from ...targets import Costs
from ..cost_model import trips, volume
from ..reductions import require_epilogue
from ..steps import require
from .layers import channel_loop, pixel_loops

POINTERS = 3  # The registers that a loop takes: one for each factor, and its counter.
_LONGEST_SIDE = 8
_LARGEST_TILE = 64  # Bounds the code that a script can ask for.
_FOR_A_TILE, _FOR_A_COLUMN = 8, 4  # Instructions, for the loops and the epilogue's constants.


def cheapest_tile(
    nest: Nest,
    extents: tuple[int, int],
    instructions: Callable[[int, int], float],
    fits: Callable[[int, int], bool],
    costs: Costs,
) -> tuple[int, int]:
    """Rows and columns, to cover so many of each. A smaller tile at an edge is more code."""
    repeats = max(volume(nest, nest.parallels[:-1]) // extents[0], 1)
    repeats *= math.prod(map(trips, nest.op.ancestors()))

    def runs(extent: int, size: int) -> list[tuple[int, int]]:
        return [(n, each) for n, each in ((extent // size, size), (1, extent % size)) if n and each]

    def cost(tile: tuple[int, int]) -> float:
        return sum(
            repeats * down * along * (instructions(rows, columns) + _FOR_A_TILE)
            + repeats * down * along * _FOR_A_COLUMN * columns
            + costs.code_price * (1 + rows * columns / _LONGEST_SIDE)
            for down, rows in runs(extents[0], tile[0])
            for along, columns in runs(extents[1], tile[1])
        )

    heights, widths = (range(1, min(extent, _LONGEST_SIDE) + 1) for extent in extents)
    tiles = [(rows, columns) for rows in heights for columns in widths if fits(rows, columns)]
    return min(tiles, key=cost, default=(1, 1))


def check_tile(
    nest: Nest, epilogue: Nest | None, across: int | None, rows: int, columns: int
) -> int:
    """Returns the loop of the channels."""
    along = channel_loop(nest)
    require(along is not None, nest, "it is no reduction of a fixed size into rows of channels")
    assert along is not None
    pixels = [loop for loop in pixel_loops(nest, along) if nest.sizes[loop]]
    require(across in (None, *pixels), nest, f"'across' may only name the loops {pixels}")
    require(across is not None or rows == 1, nest, "'rows' needs 'across'")
    is_small = min(rows, columns) > 0 and rows * columns <= _LARGEST_TILE
    require(is_small, nest, f"a tile has 1 to {_LARGEST_TILE} sums")
    if epilogue:
        require_epilogue(nest, epilogue)
    return along
