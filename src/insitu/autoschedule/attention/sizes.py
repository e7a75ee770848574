"""Chooses how many queries and keys a block of attention has, from the cost model."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from ...ir import IntegerType, byte_size
from ...targets import Target
from ..cache_blocks import even_size
from ..cost_model import (
    OVERHEAD_THAT_MATTERS,
    cached_bytes,
    memory_cycles,
    reread_cycles,
    row_waste,
)
from ..scaling import planned_vscale
from ..steps import Steps
from .axes import Axis, spread
from .finding import Attention


class Part(NamedTuple):
    """A range of the queries, and the size of its blocks."""

    first: int
    end: int
    size: int


class Blocks(NamedTuple):
    main: Axis | None  # The queries. Other axes that share the keys are heads of a group.
    together: tuple[Axis, ...]  # Those that a single query takes along.
    lanes: int
    queries: int  # In a block.
    keys: int | None  # That a block of queries takes at a time, unless it takes them all.
    keys_for_one: int | None  # The same for a single query.
    granule: int  # Keys are skipped in multiples of this.
    lanes_along_values: bool  # In the second product; else along the queries, as in the first.
    # The processor does not fetch ahead rows that lie between those of other heads.
    fetches_keys: bool  # The next block of them, and of the values.
    fetches_heads: bool  # The next, if a head is one block.
    line_bytes: int


def parts_of(count: int, size: int, lanes: int) -> list[Part]:
    """Full blocks, and then the rest: one by one, or in whole vectors that overlap the others."""
    full, rest = count - count % size, count % size
    last = Part(full, count, 1)
    if 2 * rest >= lanes:
        rest = min(-(-rest // lanes) * lanes, count)
        last = Part(count - rest, count, rest)
    return [part for part in (Part(0, full, size), last) if part.first != part.end]


def are_single_blocks(parts: list[Part]) -> bool:
    """Then a head goes through all the parts while it is cached, and threads lose no work."""
    return len(parts) > 1 and parts[0].end == parts[0].size


def repays_blocks(attention: Attention, skips: bool, blocks: Blocks, steps: Steps) -> bool:
    """What stays in the first cache is not worth the loops. And strips save more memory where
    there are many queries, as they also take in the layers before and after."""
    if steps.saves_memory and not (skips and (blocks.main is None or blocks.main.static is None)):
        return False
    terms = [attention.scores, *([attention.keys, attention.values] if skips else [])]
    saved = sum(_count(term.axes) for term in terms) * byte_size(attention.scores.type)
    return saved > steps.target.l1_bytes


def choose_blocks(attention: Attention, skips: bool, is_online: bool, target: Target) -> Blocks:
    head = _Head(attention, skips, is_online, target)
    shared = attention.scores.axes - attention.keys.axes - attention.values.axes
    rows = [axis for axis in spread(attention.layout) if axis and axis in shared]
    main = max(rows, key=lambda axis: (axis.static is None, axis.likely), default=None)
    together = [axis for axis in rows if axis is not main and axis.static][:1]
    if main and not together and (main.static or head.lanes) < head.lanes:
        together = [main]
        main = None
    together = [axis for axis in together if axis.likely <= target.costs.addressed_rows]

    # What a wider block leaves of an open number of queries would go one at a time.
    queries = head.best_queries(main.static) if main and main.static else head.width
    row = _count(together) * head.element
    return Blocks(
        main,
        tuple(together),
        head.lanes,
        queries,
        head.keys_for(queries),
        head.keys_within(target.l1_bytes // row),
        head.width,
        # That spares a transpose of the result, but packs the values for each block.
        queries > head.width and row_waste(head.columns, attention.mixed.type, target) == 1,
        0 < cached_bytes(target) < head.bytes,
        0 < target.l2_bytes < head.bytes * _count(attention.keys.axes & attention.mixed.axes),
        target.costs.cache_line_bytes,
    )


def _count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.likely for axis in axes)


class _Head:
    """The work on one head."""

    def __init__(self, attention: Attention, skips: bool, is_online: bool, target: Target) -> None:
        self.attention, self.skips, self.is_online = attention, skips, is_online
        self.target, self.costs, self.key = target, target.costs, attention.key
        self.element = byte_size(attention.scores.type)
        self.lanes = target.lanes(attention.scores.type)
        self.lanes *= planned_vscale(target) if target.is_scalable else 1
        self.width = 2 * self.lanes  # Of a register tile.
        self.columns = _count(attention.mixed.axes - attention.scores.axes)
        self.depth = attention.scores.axis.likely + self.columns  # Products for each score.
        self.bytes = self.key.likely * self.depth * byte_size(attention.values.type)

    def keys_within(self, most: int) -> int | None:
        bound, most = self.key.most, max(most, self.width)
        if not self.is_online or (bound is not None and bound <= most):
            return None
        if self.key.static and not self.skips:
            return even_size(self.key.static, most)
        return most - most % self.width

    def keys_for(self, queries: int) -> int | None:
        """A block had best stay in the first cache, but between blocks the sums are stored. A
        mask is prepared once for all heads only if its keys come at once."""
        target, row = self.target, queries * self.element
        room = target.l1_bytes if self.bytes <= cached_bytes(target) else 0
        if (
            self.keys_within((cached_bytes(target) if self.attention.given else room) // row)
            is None
        ):
            return None
        least = int(self.costs.store / OVERHEAD_THAT_MATTERS) if target.l2_bytes else 0
        return self.keys_within(max(target.l1_bytes // (row + self.depth * self.element), least))

    def best_queries(self, count: int) -> int:
        """The fewest that are about as quick as any whose block stays cached."""
        cycles = {self.width: self._cycles(count, self.width)}
        for size in range(2 * self.width, count + 1, self.width):
            keys = self.keys_for(size) or self.key.likely
            if size * (keys + self.depth) * self.element > cached_bytes(self.target):
                break
            cycles[size] = self._cycles(count, size)
        enough = min(cycles.values()) * (1 + OVERHEAD_THAT_MATTERS / 2)
        return next(size for size in cycles if cycles[size] <= enough)

    def _cycles(self, count: int, size: int) -> float:
        """A wider block reads the keys and values less often, but skips fewer."""
        costs, keys, parts = self.costs, self.key.likely, parts_of(count, size, self.lanes)
        query = keys * (self.depth + costs.math_function) / self.lanes / costs.issue_width
        stride = math.gcd(size * self.element, costs.l1_way_bytes or 1)
        if stride > self.width * self.element and (
            stride * (self.keys_for(size) or keys) > self.target.l1_bytes
        ):
            query *= costs.set_conflicts  # The second product reads down the columns of scores.
        passes = 1 if are_single_blocks(parts) else len(parts)
        total = passes * memory_cycles(self.bytes, self.target)
        each_block = reread_cycles(self.bytes, self.target)
        if isinstance(self.attention.scores.type, IntegerType):  # The kernels widen and pack them.
            each_block += keys * self.depth / self.lanes * costs.store / costs.issue_width
        for first, end, each in parts:
            block = each * query + each_block
            block += keys * costs.horizontal_reduction * (each == 1)
            total += (end - first) // each * block * (1 + self.skips * each / keys)
        return total
