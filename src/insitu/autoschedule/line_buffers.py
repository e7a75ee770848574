"""Chooses which layers of a block run row by row, and which write over their input.

The block is cut into runs of layers. A run is one layer as it is, or a chain in one loop with line
buffers. Each way to do a run has an estimate of its bytes and of the cycles that it adds. For a
budget of bytes, one sweep finds the quickest cut; the least budget is found by bisection.

With caches, a chain can also save time: what passes between its layers stays in the second cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..ir import Block, Operation, Value, byte_size
from ..schedule.chains import Chain, LineBuffer, Link, Timetable, link_of, timetable
from ..schedule.nest import Nest
from ..schedule.pack import constant_behind
from ..schedule.slide import slide
from ..targets import Target
from .cost_model import (
    arithmetic_cycles,
    lane_count,
    reread_cycles,
    spill_cycles,
    step_work,
    volume,
)
from .footprint import is_kernel, size_in_bytes
from .layers import Layers, row_loops
from .likely import likely_shape, likely_size, likely_sizes
from .steps import Steps, kind, require
from .traits import is_vectorizable
from .winograd import saved_cycles

# The time that may be added to a microcontroller's block, as a share of its own. Elsewhere it is
# `Steps.slowdown`, which is higher, as the estimate of a block assumes full vectors.
_ADDED_FOR_SPEED = 0.05
_ADDED_FOR_MEMORY = 0.15
_MOST_MEMORY = 0.9  # As a share of the peak as it is. The estimates are no finer.
_LEAST_SPEEDUP = 0.03  # As a share of a chain's arithmetic, for the same reason.
_GAIN_KEPT = 0.9  # Of the time that chains can save. The rest may go for a lower peak.
_CACHE_ROOM = 0.75  # The share of the second cache that a chain's rows and weights may fill.
# These keep the search linear.
_MOST_LAYERS = 16  # In a chain.
_MOST_CACHED_LAYERS = 8
_MOST_ROWS = 8
_TURNS = (1, 2, 4, 8)
_MOST_PATHS = 3  # That are kept at each cut.
_CLOSE_ENOUGH = 0.01  # As a share of the budget, for the bisection.


@kind("lines")
class Lines(NamedTuple):
    """Runs an op, and its latest producers up to `links` in all, `rows` at a time
    along one `loop`: a parallel one, or the outermost reduction. The rows that are still needed
    wait in line buffers. The result takes the storage of the input that is `overwritten`, counted
    from the last op's. Rows move down a buffer for so many `turns` before they are copied back.
    Each `band` of so many rows has a loop and buffers of its own. Gives the ops in the loop."""

    loop: int
    rows: int
    links: int
    overwritten: int | None = None
    turns: int | None = None
    band: int | None = None

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        root = nests[0]
        link = link_of(root.op, self.loop)
        chain = link and Chain(link)
        require(chain and chain.is_consistent, root, "it cannot run row by row along that loop")
        assert chain
        is_long_enough = self.links > 0 and all(chain.extend() for _ in range(self.links - 1))
        require(is_long_enough, root, f"'links' has to be 1 to {len(chain.links)}")
        inputs = dict(enumerate(chain.inputs))
        require(self.overwritten in (None, *inputs), root, "'overwritten' names no input")
        source = None if self.overwritten is None else inputs[self.overwritten]
        is_positive = all(n is None or n > 0 for n in (self.rows, self.turns, self.band))
        require(is_positive, root, "'rows', 'turns' and 'band' have to be above 0")
        table = timetable(chain, self.rows, source, self.band)
        reason = "'rows' does not divide every height and the band, or that input cannot be "
        require(table, root, reason + "overwritten, or a sum over the rows is cut into bands")
        assert table
        return slide(chain, table.with_turns(self.turns or 1))


class _Run(NamedTuple):
    """One way to do the layers from `first` up to some last one."""

    first: int
    size: int  # The bytes in use meanwhile, if no tensor has more storage than it needs.
    cycles: float = 0
    plan: Lines | None = None
    overwritten: Value | None = None
    growth: int = 0  # How many bytes more than that input its storage needs.
    padded: Sequence[Value] = ()  # Inputs that are taken to have been computed into their padding.


class _Path(NamedTuple):
    """The runs up to a cut."""

    cycles: float
    used: int  # By its last run.
    peak: int
    spare: Mapping[Value, int]  # The bytes that live tensors hold beyond their own.
    run: _Run | None
    before: _Path | None


def plan_line_buffers(block: Block, steps: Steps) -> dict[Operation, Lines]:
    """By the last op of each chain."""
    budget, target = steps.arena_budget, steps.target
    is_sought = steps.saves_memory or budget is not None
    if not (loops := row_loops(block)):
        return {}
    is_for_time = not steps.seeks_least_memory
    if is_for_time and not any(spill_cycles(size_in_bytes(op.result), target) for op in loops):
        return {}
    layers = Layers(block, loops, steps)
    wholes = [_whole(layers, index) for index in range(len(layers.ops))]
    peak = max((run.size for run in wholes), default=0)
    if is_for_time:
        runs = _CachedOffer(layers, _MOST_CACHED_LAYERS, peak, math.inf).beside(wholes)
        quickest = _quickest(layers, runs, peak)
        if quickest is None or quickest.cycles >= 0:
            return {}
        return _plans(
            layers, _least(layers, runs, 0, quickest.peak, quickest.cycles * _GAIN_KEPT) or quickest
        )
    most, cycles = peak - 1, math.inf
    if budget is None:
        is_scarce = steps.saves_memory and target.is_bare_metal  # A few KiB may be all its RAM.
        negligible = 0 if is_scarce else target.costs.negligible_bytes
        most = min(int(peak * _MOST_MEMORY), peak - negligible)
        cycles = sum(_cycles(op, target) for op in layers.structured)
        cycles -= sum(saved_cycles(Nest(op), None, steps) for op in layers.structured)
        if not target.is_bare_metal:
            cycles *= steps.slowdown - 1
        else:
            cycles *= _ADDED_FOR_MEMORY if steps.saves_memory else _ADDED_FOR_SPEED
    if (budget or 0) > most:
        return {}
    offer = _Offer(layers, _MOST_LAYERS if is_sought else 1, most, cycles)
    return _plans(layers, _least(layers, offer.beside(wholes), budget or 0, most, cycles))


def _plans(layers: Layers, path: _Path | None) -> dict[Operation, Lines]:
    last = len(layers.ops) - 1
    plans: dict[Operation, Lines] = {}
    while path and path.run:
        plans |= {layers.ops[last]: path.run.plan} if path.run.plan else {}
        last, path = path.run.first - 1, path.before
    return plans


def _least(
    layers: Layers, runs: Sequence[Sequence[_Run]], low: int, high: int, cycles: float
) -> _Path | None:
    """The quickest path for the least budget, from `low` to `high`, that so many cycles reach."""
    best, budget = None, low
    while low <= high:
        if (path := _quickest(layers, runs, budget)) and path.cycles <= cycles:
            best, high = path, path.peak - 1 - int(path.peak * _CLOSE_ENOUGH)
        else:
            low = budget + 1 + int(budget * _CLOSE_ENOUGH)
        budget = (low + high) // 2
    return best


def _quickest(layers: Layers, runs: Sequence[Sequence[_Run]], budget: int) -> _Path | None:
    paths = [[_Path(0, 0, 0, {}, None, None)]]
    for last, ways in enumerate(runs):
        found = (
            longer
            for run in ways
            if run.size <= budget
            for path in paths[run.first]
            if (longer := _extended(layers, path, run, last, budget))
        )
        kept: list[_Path] = []  # Each is slower than the one before, but holds less.
        for path in sorted(found, key=lambda path: path[:2]):
            if not kept or sum(path.spare.values()) < sum(kept[-1].spare.values()):
                kept.append(path)
        paths.append(kept[:-1][: _MOST_PATHS - 1] + kept[-1:])
    return next(iter(paths[-1]), None)


def _extended(layers: Layers, path: _Path, run: _Run, last: int, budget: int) -> _Path | None:
    used = run.size + sum(path.spare.values())
    used += sum(size_in_bytes(value) for value in run.padded if value in path.spare)
    source, peak = run.overwritten, max(path.peak, used)
    if source and run.growth:  # It has to be computed into the larger storage.
        is_new = run.first > 0 and source.op is layers.ops[run.first - 1]
        peak = max(peak, path.used + run.growth) if is_new and source not in path.spare else -1
    if not 0 <= peak <= budget:
        return None
    spare = {value: size for value, size in path.spare.items() if layers.end[value] > last}
    if source and (run.plan or source in path.spare):
        held = layers.sizes[source] + run.growth + path.spare.get(source, 0)
        spare[layers.ops[last].result] = held - layers.made(last)
    return _Path(path.cycles + run.cycles, used, peak, spare, run, path)


def _whole(layers: Layers, index: int) -> _Run:
    padding, padded = layers.padding(index)
    source = layers.updated(index)
    size = layers.live[index] + padding + (0 if source else layers.made(index))
    return _Run(index, size, overwritten=source, padded=padded)


class _Offer:
    """The chains of at most so many layers, bytes and added cycles."""

    def __init__(self, layers: Layers, length: int, size: int, cycles: float) -> None:
        self.layers, self.length, self.size, self.cycles = layers, length, size, cycles
        self._restarts: dict[Operation, float] = {}

    def beside(self, wholes: Sequence[_Run]) -> list[list[_Run]]:
        """All the ways to end at each layer."""
        return [[whole, *self._chains(last)] for last, whole in enumerate(wholes)]

    def _chains(self, last: int) -> Iterator[_Run]:
        layers, root = self.layers, self.layers.ops[last]
        link = link_of(root, layers.loops[root]) if root in layers.loops else None
        if link is None or not (chain := Chain(link)).is_consistent:
            return
        first, has_kernel, heights = last + 1, False, _row_counts(link.height or 2)
        while heights and _suits(chain, op := next(reversed(chain.links))):
            has_kernel |= is_kernel(op)
            if op not in layers.inner:
                first -= 1
                if op is not layers.ops[first] or last - first == self.length:
                    return
                if not self._is_worth_extending(first, last):
                    return
            is_whole = not any(value.op in layers.inner for value in chain.inputs)
            if has_kernel and is_whole and self._is_worth_planning(chain, first, last):
                found = {rows: list(self._runs(chain, rows, first, last)) for rows in heights}
                heights = [rows for rows in heights if found[rows] or first == last]
                yield from (run for runs in found.values() for run in runs if run.size <= self.size)
            if not chain.extend():
                return

    def _is_worth_extending(self, first: int, last: int) -> bool:
        return True

    def _is_worth_planning(self, chain: Chain, first: int, last: int) -> bool:
        return True

    def _runs(self, chain: Chain, rows: int, first: int, last: int) -> Iterator[_Run]:
        """None if no longer chain would do either."""
        layers, made = self.layers, self.layers.made(last)
        for source in (None, *self._dying(chain, last)):
            if (table := timetable(chain, rows, source)) is None:
                return
            own, cycles = self._own_bytes(chain, table), self._added_cycles(chain, table)
            if own > self.size or cycles > self.cycles:
                return
            size, growth, index = layers.live[first] + own + made, 0, None
            if source:
                lead = table.lead * byte_size(source.type.element)
                growth, index = max(lead, made - layers.sizes[source]), chain.inputs.index(source)
                size += growth - made
            plan = Lines(chain.root.loop, rows, len(chain.links), index)
            yield _Run(first, size, cycles, plan, source, growth)

    def _dying(self, chain: Chain, last: int) -> list[Value]:
        """The largest input that the chain could overwrite, if any."""
        layers, root = self.layers, chain.root.op
        inputs = [v for v in chain.inputs if layers.end.get(v, last + 1) <= last]
        inputs = [v for v in inputs if layers.may_overwrite(v, root) and chain.reads_all_of(v)]
        return sorted(inputs, key=layers.sizes.__getitem__)[-1:]

    def _own_bytes(self, chain: Chain, table: Timetable) -> int:
        """Of the line buffers, and of the largest rows that pass straight to the next op."""
        passing = (
            self.layers.sizes.get(value, 0) * beat.rows // _height(chain, value)
            for value, beat in table.beats.items()
            if value not in table.buffers and value.op is not chain.root.op
        )
        kept = sum(_bytes(value, lines) for value, lines in table.buffers.items())
        return kept + max(passing, default=0)

    def _added_cycles(self, chain: Chain, table: Timetable) -> float:
        """Each op starts many times."""
        cycles = self._copying_cycles(chain, table)
        for link in chain.links.values():
            nest, steps = Nest(link.op), self.layers.steps
            times = likely_size(nest, link.loop) // table.rows
            cycles += (times - 1) * self._restart(link)
            if saved := saved_cycles(nest, None, steps):  # That needs several rows at once.
                sizes = likely_sizes(nest)
                sizes[link.loop] = table.rows
                cycles += saved - times * saved_cycles(nest, sizes, steps)
        return cycles

    def _copying_cycles(self, chain: Chain, table: Timetable) -> float:
        """Rows are copied in and moved up."""
        cycles, costs = 0.0, self.layers.target.costs
        for value, lines in table.buffers.items():
            beat, row = table.beats[value], _bytes(value, lines) // lines.height
            rows = lines.kept / lines.turns + beat.rows * beat.is_copy
            times = _height(chain, value) // beat.rows
            cycles += times * rows * (row / costs.copy_bandwidth + costs.latency)
        return cycles

    def _restart(self, link: Link) -> float:
        """What it takes to set up an op's loops, and to read its weights once more."""
        if (op := link.op) not in self._restarts:
            target = self.layers.target
            setup = 0 if op in self.layers.inner else target.costs.call
            self._restarts[op] = reread_cycles(_fixed_bytes(link), target) + setup
        return self._restarts[op]


class _CachedOffer(_Offer):
    """The chains that save time, since no tensor within them would have stayed in the cache."""

    def _is_worth_extending(self, first: int, last: int) -> bool:
        return all(self._spills(first, last).values())

    def _is_worth_planning(self, chain: Chain, first: int, last: int) -> bool:
        """Unless windows overlap in rows that the chain makes, strips do as well."""
        spills = self._spills(first, last)
        has_halo = any(read.extent > read.stride for v in spills for read in chain.readers[v])
        return (
            has_halo and chain.root.axis is not None and sum(spills.values()) > self._doubt(chain)
        )

    def _spills(self, first: int, last: int) -> dict[Value, float]:
        results = (op.results[0] for op in self.layers.ops[first:last])
        return {value: spill_cycles(size_in_bytes(value), self.layers.target) for value in results}

    def _doubt(self, chain: Chain) -> float:
        return _LEAST_SPEEDUP * sum(_cycles(op, self.layers.target) for op in chain.links)

    def _runs(self, chain: Chain, rows: int, first: int, last: int) -> Iterator[_Run]:
        if (table := timetable(chain, rows)) is None:
            return
        layers, doubt = self.layers, self._doubt(chain)
        weights = sum(map(_fixed_bytes, chain.links.values()))
        spilled, options = sum(self._spills(first, last).values()), []
        for turns in _TURNS:
            own = self._own_bytes(chain, longer := table.with_turns(turns))
            # What stays in the cache falls from all to none as the chain grows to twice the room.
            saved = min(2 - (own + weights) / (_CACHE_ROOM * layers.target.l2_bytes), 1) * spilled
            options.append((self._copying_cycles(chain, longer) - saved, own, turns))
        cycles, own, turns = next(x for x in options if x[0] <= min(options)[0] + doubt / 4)
        if cycles >= 0:
            return
        cycles += self._added_cycles(chain, table) - self._copying_cycles(chain, table) + doubt
        height, threads = _height(chain, chain.root.op.result), layers.steps.threads
        band = -(-height // (rows * threads)) * rows if threads > 1 else None
        plan = Lines(chain.root.loop, rows, len(chain.links), None, turns, band)
        yield _Run(first, layers.live[first] + own + layers.made(last), cycles, plan)


def _fixed_bytes(link: Link) -> int:
    """Of the inputs that each of its rows needs whole, such as weights."""
    moving = {read.position for read in link.reads}
    return sum(size_in_bytes(v) for i, v in enumerate(link.op.operands[:-1]) if i not in moving)


def _height(chain: Chain, value: Value) -> int:
    axis = chain.root.axis if value.op is chain.root.op else chain.readers[value][0].axis
    return likely_shape(value)[axis or 0]


def _bytes(value: Value, lines: LineBuffer) -> int:
    return lines.element_count(likely_shape(value)) * byte_size(value.type.element)


def _row_counts(height: int) -> list[int]:
    """One row at a time, a few, and many."""
    counts = [rows for rows in range(1, min(height // 2, _MOST_ROWS) + 1) if height % rows == 0]
    return sorted({*counts[:3], *counts[-1:]})


def _suits(chain: Chain, op: Operation) -> bool:
    """A slice of a weight could no longer be packed at compile time."""
    sources = (read.source for read in chain.links[op].reads)
    return is_vectorizable(Nest(op)) and not (is_kernel(op) and any(map(constant_behind, sources)))


def _cycles(op: Operation, target: Target) -> float:
    nest = Nest(op)
    vectors = volume(nest, nest.loops) / lane_count([op], target)
    return arithmetic_cycles(vectors, step_work(op, target.costs), is_kernel(op), target.costs)
