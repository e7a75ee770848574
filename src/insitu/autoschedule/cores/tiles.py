"""Chooses the register tile of a microcontroller's kernel, by counting its instructions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ...schedule.nest import Nest
from ...targets import Costs
from ..cost_model import volume
from ..cycles import trips
from ..reductions import require_epilogue
from ..steps import require
from .layers import channel_loop, pixel_loops

POINTERS = 3  # The registers that a loop takes: one for each factor, and its counter.
_LONGEST_SIDE = 8
_LARGEST_TILE = 64  # Bounds the code that a script can ask for.
_MOST_UNROLLED = 64
_LONGEST_TRIP = 192
# In instructions: of a loop's body as `Costs.code_price` means it, of a loop's own upkeep,
# of the epilogue's constants for a channel, and of the epilogue itself.
_BODY, _FOR_A_TRIP, _FOR_A_COLUMN, _FOR_A_SUM = 64, 4, 4, 8


class Tiling(NamedTuple):
    """The choice for one layer, whose tiles cover `extents` of rows and columns, `repeats` times.
    A tile takes `steps` steps, and `step` gives the instructions of one for a tile's shape."""

    extents: tuple[int, int]
    repeats: int
    steps: int
    step: Callable[[int, int], int]
    costs: Costs

    def best(self, fits: Callable[[int, int], bool]) -> tuple[int, int, int]:
        """Rows, columns, and the steps in a trip. A smaller tile at an edge is more code."""
        heights, widths = (range(1, min(extent, _LONGEST_SIDE) + 1) for extent in self.extents)
        tiles = [(rows, columns) for rows in heights for columns in widths if fits(rows, columns)]
        return min(map(self._unrolled, tiles or [(1, 1)]))[1]

    def _unrolled(self, tile: tuple[int, int]) -> tuple[float, tuple[int, int, int]]:
        kinds = [
            (self.repeats * down * along, self.step(rows, columns), rows, columns)
            for down, rows in _runs(self.extents[0], tile[0])
            for along, columns in _runs(self.extents[1], tile[1])
        ]

        def cost(unroll: int) -> float:
            trips, rest = divmod(self.steps, unroll)
            overhead = _FOR_A_TRIP * (2 + (trips + 1) * (trips > 1))
            price, copies = self.costs.code_price / _BODY, unroll + rest
            return sum(
                count * (self.steps * step + overhead + _FOR_A_COLUMN * columns)
                + price * (copies * step + _FOR_A_SUM * rows * columns + _BODY)
                for count, step, rows, columns in kinds
            )

        most = max(min(_LONGEST_TRIP // kinds[0][1], self.steps, _MOST_UNROLLED), 1)
        return min((cost(unroll), (*tile, unroll)) for unroll in range(1, most + 1))


def tiling_of(
    nest: Nest,
    across: int | None,
    lanes: int,
    steps: int,
    step: Callable[[int, int], int],
    costs: Costs,
) -> Tiling:
    """A column has so many `lanes` of channels."""
    along = channel_loop(nest) or 0
    extents = 1 if across is None else volume(nest, [across]), -(-volume(nest, [along]) // lanes)
    repeats = volume(nest, [loop for loop in pixel_loops(nest, along) if loop != across])
    repeats *= math.prod(map(trips, nest.op.ancestors()))
    return Tiling(extents, repeats, steps, step, costs)


def row_loop(nest: Nest, along: int) -> int | None:
    """That across which a tile's pixels lie."""
    return next((loop for loop in pixel_loops(nest, along)[::-1] if nest.sizes[loop]), None)


def _runs(extent: int, size: int) -> list[tuple[int, int]]:
    return [(n, each) for n, each in ((extent // size, size), (1, extent % size)) if n and each]


def check_tile(
    nest: Nest, epilogue: Nest | None, across: int | None, rows: int, columns: int, unroll: int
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
    require(0 < unroll <= _MOST_UNROLLED, nest, f"'unroll' is not 1 to {_MOST_UNROLLED}")
    if epilogue:
        require_epilogue(nest, epilogue)
    return along
