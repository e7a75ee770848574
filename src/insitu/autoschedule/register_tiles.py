"""Chooses the register tile of an op that has reduction loops, from an estimate of its cycles.

The lanes of the vectors run along one loop, and a second, parallel loop gives rows that share
loads. Lanes along a parallel loop keep the reduction's order, as in a matmul's outer products.
Lanes along a reduction loop hold partial results, as in dot products.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..targets import Costs, Target
from .cost_model import arithmetic_cycles, estimate
from .dots import DotStep

_MULTIPLY_ADD = 2  # The `work` of a contraction's body.
_LONG_BODY = 8


class Access(NamedTuple):
    """The access pattern of one operand."""

    axes: tuple[frozenset[int], ...]  # The loops of each axis.
    inner: tuple[tuple[int, int], ...]  # Those of the contiguous axis, with their steps.
    can_pack: bool = False
    is_constant: bool = False  # Then packing costs neither time nor room.
    is_large: bool = False  # Whether it exceeds the L1 cache.
    aliasing: frozenset[int] = frozenset()  # The loops whose steps stay in one set of the cache.

    def moves_with(self, loop: int | None) -> bool:
        for axis in self.axes:  # noqa: SIM110  (`any` takes three times as long.)
            if loop in axis:
                return True
        return False


class Problem(NamedTuple):
    sizes: tuple[int | None, ...]
    parallels: tuple[int, ...]
    reductions: tuple[int, ...]
    inputs: tuple[Access, ...]  # Read in every step.
    edges: tuple[Access, ...]  # Read or written once for each tile: outputs, or an epilogue's.
    accumulators: int  # For each point.
    work: int
    lanes: int
    registers: int
    may_reorder: bool
    holds_rows: bool  # Whether what each row broadcasts takes a register of its own.
    element_bytes: int
    panel_bytes: int  # The room for a packed copy.
    costs: Costs
    is_scalable: bool = False  # Then every width is a power of two of whole registers.
    panels: tuple[int, int] | None = None  # The loop and the width that an input's layout asks for.
    across: int | None = None  # An open loop of few trips. Only rows adapt to their number.
    written_bytes: int = 4  # Of an element of the result.
    dots: tuple[tuple[int, DotStep], ...] = ()  # By the loop of the lanes.
    staged: tuple[int, ...] = ()  # Those of the loops for which the broadcast factor is copied.

    def dot(self, along: int) -> DotStep | None:
        return next((dot for loop, dot in self.dots if loop == along), None)

    def volume(self, loops: tuple[int, ...] | list[int]) -> int:
        return math.prod(estimate(self.sizes[loop]) for loop in loops)


class RegisterTile(NamedTuple):
    """`width` lanes along one loop, by `rows` across another."""

    along: int
    width: int
    across: int | None
    rows: int
    gathered: tuple[int, ...]  # The inputs that are packed to make them contiguous.


@functools.lru_cache(maxsize=1024)
@functools.lru_cache(maxsize=1 << 10)
def best_register_tile(problem: Problem) -> RegisterTile | None:
    tiles = list(_candidates(problem))
    fitting = [tile for tile in tiles if _fits_panels(problem, tile)]
    if problem.across is not None:
        fitting = [tile for tile in fitting if tile.across == problem.across]
    return min(fitting or tiles, key=lambda tile: _cycles(problem, tile), default=None)


def least_cycles(problem: Problem) -> float:
    tile = best_register_tile(problem)
    return _cycles(problem, tile) if tile else 0


def _fits_panels(problem: Problem, tile: RegisterTile) -> bool:
    if problem.panels is None or problem.panels == (tile.along, tile.width):
        return True
    along, width = problem.panels
    weights = [access for access in problem.inputs if access.moves_with(along)]
    may_span = not problem.dot(along) and not any(a.moves_with(tile.across) for a in weights)
    return may_span and tile.along == along and tile.width % width == 0


def _candidates(problem: Problem) -> Iterator[RegisterTile]:
    accesses = problem.inputs
    axes = [axis for access in (*accesses, *problem.edges) for axis in access.axes]
    for along in (*problem.parallels[::-1], *(problem.reductions if problem.may_reorder else ())):
        extent, dot = estimate(problem.sizes[along]), problem.dot(along)
        gathered = tuple(
            position
            for position, access in enumerate(accesses)
            if access.can_pack
            and along in problem.parallels
            and access.moves_with(along)
            and (dot or (along, 1) not in access.inner)
            and (access.is_constant or not all(map(access.moves_with, problem.parallels)))
        )
        partners = [
            loop
            for loop in problem.parallels[::-1]
            if loop != along and not any({along, loop} <= axis for axis in axes)
        ]
        # A dynamic edge is masked at the full width, however short it is.
        for vectors in (2, 3, 4, 1, 8) if problem.sizes[along] else (2, 4, 1):
            if (vectors - 1) * problem.lanes >= extent or (problem.is_scalable and vectors == 3):
                continue
            # LLVM widens or interleaves a row of 48 narrow elements slowly.
            if not dot and problem.element_bytes < 4 and vectors * problem.lanes == 48 < extent:
                continue
            width = vectors * problem.lanes
            width = width if problem.is_scalable else min(width, extent)
            for across, rows in _row_choices(problem, along, partners, vectors):
                yield RegisterTile(along, width, across, rows, gathered)
                if gathered:
                    yield RegisterTile(along, width, across, rows, ())


def _row_choices(
    problem: Problem, along: int, partners: list[int], vectors: int
) -> Iterator[tuple[int | None, int]]:
    costs, budget = problem.costs, problem.registers - 1
    if dot := problem.dot(along):
        budget -= dot.spare_registers(vectors)
    # A longer body needs the registers for itself, and has no latency to hide.
    elif problem.work > _MULTIPLY_ADD:
        budget = vectors + (2 if problem.work > _LONG_BODY else problem.registers // 2)
    most = _most_rows(budget, vectors, vectors * problem.accumulators + problem.holds_rows, costs)
    if vectors == 1 or vectors * problem.accumulators <= max(budget - vectors, budget - 4):
        yield None, 1
    for loop in partners:
        limit = min(most, estimate(problem.sizes[loop]))
        if all(access.moves_with(loop) for access in problem.inputs):
            # Rows that share no load only hide latency, and more of them are just more code.
            # Strided lanes take so long to load that two rows hide it.
            is_dense = all((along, 1) in a.inner for a in problem.inputs if a.moves_with(along))
            limit = min(limit, max(costs.in_flight // vectors, 2) if is_dense else 2)
        for rows in range(limit, max(limit // 2, 1), -1):
            yield loop, rows


def _most_rows(registers: int, vectors: int, row: int, costs: Costs) -> int:
    """Beside the vectors that all rows share. Each takes `row` registers."""
    return min((registers - vectors) // row, costs.addressed_rows)


def tallest_tile(vectors: int, target: Target) -> int:
    """Of a plain product, with so many vectors in a row."""
    row = vectors + target.multiplies_by_lane
    return max(_most_rows(target.vector_registers - 1, vectors, row, target.costs), 1)


def _cycles(problem: Problem, tile: RegisterTile) -> float:
    costs, latency = problem.costs, problem.costs.latency
    others = [loop for loop in problem.parallels if loop not in (tile.along, tile.across)]
    depth = problem.volume([loop for loop in problem.reductions if loop != tile.along])
    height = 1 if tile.across is None else estimate(problem.sizes[tile.across])
    extent, dot = estimate(problem.sizes[tile.along]), problem.dot(tile.along)
    if dot and dot.loop == tile.along:
        extent = -(-extent // dot.terms)
    elif dot:
        terms = estimate(problem.sizes[dot.loop])
        depth = depth // terms * -(-terms // dot.terms)
    widths = _pieces(extent, tile.width)
    if problem.is_scalable:  # A predicated tile takes as long as a full one.
        widths = [(tile.width, sum(count for _, count in widths))]
    total = 0.0
    for rows, row_tiles in row_runs(height, tile.rows):
        cycles = 0.0
        for width, count in widths:
            cycles += count * depth * _step_cycles(problem, tile, rows, width)
            if tile.along in problem.parallels:
                moves = sum(_moves(problem, tile, edge, rows, width) for edge in problem.edges)
                if dot and (tile.along, 1) in problem.edges[-1].inner:
                    # One store takes a row of narrowed sums, so short rows need more of them.
                    stores = -(-width * problem.written_bytes // (4 * problem.lanes))
                    moves += rows * (stores - -(-width // problem.lanes)) / costs.load_ports
                cycles += count * (2 * moves + latency)
                # Between blocks of the reduction, the accumulators pass through memory.
                moves = _moves(problem, tile, problem.edges[-1], rows, width)
                cycles += count * _round_trips(problem, tile, depth) * (3 * moves + latency)
            elif width < tile.width:
                cycles += depth * 2 * latency  # The partial results pass through memory.
        if tile.along in problem.reductions:
            cycles += rows * (costs.horizontal_reduction + tile.width / problem.lanes) + 3 * latency
        total += row_tiles * cycles
    total *= problem.volume(others)
    for access in (problem.inputs[position] for position in tile.gathered):
        if not access.is_constant:
            count = problem.volume([loop for axis in access.axes for loop in axis])
            total += count * costs.transposed_element + 8 * latency
    return total


def _round_trips(problem: Problem, tile: RegisterTile, depth: int) -> int:
    """How many blocks the reduction is cut into so that a copied panel fits; 0 if it is whole."""
    is_copied = not problem.dot(tile.along) and any(
        position in tile.gathered
        or (
            access.can_pack
            and access.moves_with(tile.along)
            and tile.across is not None
            and not access.moves_with(tile.across)
            and estimate(problem.sizes[tile.along]) > 2 * tile.width
        )
        for position, access in enumerate(problem.inputs)
        if not access.is_constant
    )
    blocks = -(-depth * tile.width * problem.element_bytes // problem.panel_bytes)
    return blocks if is_copied and blocks > 1 else 0


def row_runs(height: int, most: int) -> list[tuple[int, int]]:
    """The size and number of tiles of nearly equal height: a short one would be latency-bound."""
    count = -(-height // most)
    size, taller = divmod(height, count)
    return [(size + 1, taller), (size, count - taller)] if taller else [(size, count)]


def row_ladder(most: int, may_be_few: bool) -> list[int]:
    """The heights of the tiles for an open number of rows. Each takes what those before leave.
    Where three rows may be all, they get a tile, to spare a second pass over the other input."""
    heights = {1 << power for power in range(most.bit_length())} | {
        min(3, most) if may_be_few else 1
    }
    return sorted(heights | {most}, reverse=True)


def widening(tile: RegisterTile, rows: int, lanes: int, costs: Costs) -> int:
    """How many tiles of fewer rows go side by side, so that their sums hide the latency."""
    return max(min(costs.in_flight // (rows * -(-tile.width // lanes)), tile.rows // rows), 1)


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """The size and number of the full tiles, and of the ragged one."""
    full, rest = divmod(extent, size)
    return [(size, full), (rest, 1)] if rest else [(size, full)]


def _step_cycles(problem: Problem, tile: RegisterTile, rows: int, width: int) -> float:
    costs, vectors = problem.costs, -(-width // problem.lanes)
    dot = problem.dot(tile.along)
    loads = sum(
        (_dot_moves if dot else _moves)(
            problem, tile, access, rows, width, position in tile.gathered
        )
        for position, access in enumerate(problem.inputs)
    )
    ops = arithmetic_cycles(rows * vectors, problem.work, True, costs)
    if dot:
        ops = dot.multiplies(rows, width) / costs.issue_width
    if rows > costs.l1_ways and any(tile.across in access.aliasing for access in problem.inputs):
        ops *= costs.set_conflicts
    is_full = rows * vectors * problem.accumulators + vectors + 1 >= problem.registers
    fetched = sum(
        (rows if access.moves_with(tile.across) else 1) * width * problem.element_bytes
        for access in problem.inputs
        if access.is_large and access.moves_with(tile.along)
        if not all(map(access.moves_with, problem.parallels))
    )
    bottleneck = max(
        ops, loads, fetched * (dot.terms if dot else 1) / costs.l2_bandwidth, costs.latency
    )
    unhidden = costs.unhidden_loads * loads * (dot.dot.instructions if dot else 1)
    return bottleneck + unhidden + costs.loop_overhead + costs.no_spare_register * is_full


def _moves(
    problem: Problem,
    tile: RegisterTile,
    access: Access,
    rows: int,
    width: int,
    is_packed: bool = False,
) -> float:
    """The cycles that it takes to move one operand's part of a tile to or from registers."""
    rows = rows if access.moves_with(tile.across) else 1
    step = 1 if is_packed else dict(access.inner).get(tile.along)
    full, rest = divmod(width, problem.lanes)
    if not access.moves_with(tile.along):
        loads = 1  # A broadcast.
    elif step == 1:
        loads = full + rest.bit_count()
    elif step == 2:
        loads = 4 * (full + bool(rest))  # Two loads and two shuffles for each vector.
    else:
        loads = 2 * width  # A load and an insertion for each lane.
    return rows * loads / problem.costs.load_ports


def _dot_moves(
    problem: Problem, tile: RegisterTile, access: Access, rows: int, width: int, is_packed: bool
) -> float:
    """As `_moves`, for all the terms of a step, which end up side by side in each lane."""
    dot = problem.dot(tile.along)
    assert dot is not None
    steps, are_together = dot.terms // dot.ways, (dot.loop, 1) in access.inner
    if not access.moves_with(tile.along):
        are_together |= tile.along in problem.staged
    elif is_packed or dot.loop == tile.along:
        is_packed = are_together = True
    # Each term that lies apart takes a load and a shuffle.
    each = _moves(problem, tile, access, rows, width, is_packed)
    return each * (steps if are_together else 2 * dot.terms)
