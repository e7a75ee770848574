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

from .traits import estimate

# In cycles, for a core that starts two loads and two vector ops in each.
_LOAD = _OP = 0.5
_LATENCY = 4.5
_ACROSS_LANES = 6.0
_MOST_ROWS = 12
_IN_FLIGHT = 8  # Independent vectors that keep the arithmetic busy.
_TO_TRANSPOSE = 0.4  # For each element.
_BYTES_IN_A_CYCLE = 32  # From beyond the first cache.
_FEWEST_WAYS = 8  # Of a first-level cache.


class Stream(NamedTuple):
    """How the loops move through one operand."""

    axes: tuple[frozenset[int], ...]  # The loops of each axis.
    inner: tuple[tuple[int, int], ...]  # Those of the contiguous axis, with their steps.
    can_pack: bool = False
    is_constant: bool = False  # Then packing costs neither time nor room.
    is_large: bool = False  # For the first cache.
    aliasing: frozenset[int] = frozenset()  # The loops whose steps stay in one set of the cache.

    def moves_with(self, loop: int | None) -> bool:
        return any(loop in axis for axis in self.axes)


class Problem(NamedTuple):
    sizes: tuple[int | None, ...]
    parallels: tuple[int, ...]
    reductions: tuple[int, ...]
    inputs: tuple[Stream, ...]  # Read in every step.
    edges: tuple[Stream, ...]  # Read or written once for each tile.
    accumulators: int  # For each point.
    work: int
    lanes: int
    registers: int
    may_reorder: bool
    holds_rows: bool = False  # Whether what each row broadcasts takes a register of its own.
    is_scalable: bool = False  # Then every width is a power of two of whole registers.
    element_bytes: int = 4
    panel_bytes: int = 1 << 15  # The room for a copy.

    def volume(self, loops: tuple[int, ...] | list[int]) -> int:
        return math.prod(estimate(self.sizes[loop]) for loop in loops)


class RegisterTile(NamedTuple):
    along: int
    width: int
    across: int | None
    rows: int
    gathered: tuple[int, ...]  # The inputs that are packed to make them contiguous.


@functools.lru_cache(maxsize=1024)
def best_register_tile(problem: Problem) -> RegisterTile | None:
    return min(_candidates(problem), key=lambda tile: _cycles(problem, tile), default=None)


def _candidates(problem: Problem) -> Iterator[RegisterTile]:
    streams = problem.inputs
    axes = [axis for stream in (*streams, *problem.edges) for axis in stream.axes]
    for along in (*problem.parallels[::-1], *(problem.reductions if problem.may_reorder else ())):
        extent = estimate(problem.sizes[along])
        gathered = tuple(
            position
            for position, stream in enumerate(streams)
            if stream.can_pack
            and along in problem.parallels
            and stream.moves_with(along)
            and (along, 1) not in stream.inner
            and (stream.is_constant or not all(map(stream.moves_with, problem.parallels)))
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
            if problem.element_bytes < 4 and vectors * problem.lanes == 48 < extent:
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
    # A longer body needs the registers for itself, and has no latency to hide.
    budget = problem.registers - 1 if problem.work <= 2 else problem.registers // 2 + vectors
    if problem.work > 8:
        budget = 2 + vectors
    most = min(
        (budget - vectors) // (vectors * problem.accumulators + problem.holds_rows), _MOST_ROWS
    )
    if vectors == 1 or vectors * problem.accumulators <= max(budget - vectors, budget - 4):
        yield None, 1
    for loop in partners:
        limit = min(most, estimate(problem.sizes[loop]))
        if all(stream.moves_with(loop) for stream in problem.inputs):
            # Rows that share no load only hide latency, and more of them are just more code.
            # Strided lanes take so long to load that two rows hide it.
            is_dense = all((along, 1) in s.inner for s in problem.inputs if s.moves_with(along))
            limit = min(limit, max(_IN_FLIGHT // vectors, 2) if is_dense else 2)
        for rows in range(limit, max(limit // 2, 1), -1):
            yield loop, rows


def _cycles(problem: Problem, tile: RegisterTile) -> float:
    others = [loop for loop in problem.parallels if loop not in (tile.along, tile.across)]
    depth = problem.volume([loop for loop in problem.reductions if loop != tile.along])
    height = 1 if tile.across is None else estimate(problem.sizes[tile.across])
    widths = _pieces(estimate(problem.sizes[tile.along]), tile.width)
    if problem.is_scalable:  # A predicated tile takes as long as a full one.
        widths = [(tile.width, sum(count for _, count in widths))]
    total = 0.0
    for rows, row_tiles in row_runs(height, tile.rows):
        cycles = 0.0
        for width, count in widths:
            cycles += count * depth * _step_cycles(problem, tile, rows, width)
            if tile.along in problem.parallels:
                moves = sum(_moves(problem, tile, edge, rows, width) for edge in problem.edges)
                cycles += count * (2 * moves + _LATENCY)
                # Between blocks of the reduction, the accumulators pass through memory.
                moves = _moves(problem, tile, problem.edges[-1], rows, width)
                cycles += count * _round_trips(problem, tile, depth) * (3 * moves + _LATENCY)
            elif width < tile.width:
                cycles += depth * 2 * _LATENCY  # The partial results pass through memory.
        if tile.along in problem.reductions:
            cycles += rows * (_ACROSS_LANES + tile.width / problem.lanes) + 3 * _LATENCY
        total += row_tiles * cycles
    total *= problem.volume(others)
    for stream in (problem.inputs[position] for position in tile.gathered):
        if not stream.is_constant:
            count = problem.volume([loop for axis in stream.axes for loop in axis])
            total += count * _TO_TRANSPOSE + 8 * _LATENCY
    return total


def _round_trips(problem: Problem, tile: RegisterTile, depth: int) -> int:
    """How many blocks the reduction is cut into so that a copied panel fits; 0 if it is whole."""
    is_copied = any(
        position in tile.gathered
        or (
            stream.can_pack
            and stream.moves_with(tile.along)
            and tile.across is not None
            and not stream.moves_with(tile.across)
            and estimate(problem.sizes[tile.along]) > 2 * tile.width
        )
        for position, stream in enumerate(problem.inputs)
        if not stream.is_constant
    )
    blocks = -(-depth * tile.width * problem.element_bytes // problem.panel_bytes)
    return blocks if is_copied and blocks > 1 else 0


def row_runs(height: int, most: int) -> list[tuple[int, int]]:
    """The size and number of tiles of nearly equal height: a short one would wait on itself."""
    count = -(-height // most)
    size, taller = divmod(height, count)
    return [(size + 1, taller), (size, count - taller)] if taller else [(size, count)]


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """The size and number of the full tiles, and of the ragged one."""
    full, rest = divmod(extent, size)
    return [(size, full), (rest, 1)] if rest else [(size, full)]


def _step_cycles(problem: Problem, tile: RegisterTile, rows: int, width: int) -> float:
    vectors = -(-width // problem.lanes)
    loads = sum(
        _moves(problem, tile, stream, rows, width, position in tile.gathered)
        for position, stream in enumerate(problem.inputs)
    )
    ops = rows * vectors * max(problem.work - 1, 1) * _OP
    if rows > _FEWEST_WAYS and any(tile.across in stream.aliasing for stream in problem.inputs):
        ops *= 1.2
    is_full = rows * vectors * problem.accumulators + vectors + 1 >= problem.registers
    fetched = sum(
        (rows if stream.moves_with(tile.across) else 1) * width * problem.element_bytes
        for stream in problem.inputs
        if stream.is_large and stream.moves_with(tile.along)
        if not all(map(stream.moves_with, problem.parallels))
    )
    # Loads and arithmetic overlap, but not perfectly.
    return (
        max(ops, loads, fetched / _BYTES_IN_A_CYCLE, _LATENCY) + 0.1 * loads + 0.25 + 0.15 * is_full
    )


def _moves(
    problem: Problem,
    tile: RegisterTile,
    stream: Stream,
    rows: int,
    width: int,
    is_packed: bool = False,
) -> float:
    """The cycles that it takes to move one operand's part of a tile to or from registers."""
    rows = rows if stream.moves_with(tile.across) else 1
    if not stream.moves_with(tile.along):
        return rows * _LOAD
    step = 1 if is_packed else dict(stream.inner).get(tile.along)
    if step == 1:
        full, rest = divmod(width, problem.lanes)
        return rows * (full + rest.bit_count()) * _LOAD
    if step == 2:
        return rows * -(-width // problem.lanes) * 4 * _LOAD
    return rows * width * 2 * _LOAD
