"""Chooses which layers of a block run row by row, and which write over their input.

The block is cut into runs of layers. A run is one layer as it is, or a chain in one loop with line
buffers. Each way to do a run has an estimate of its bytes and of the cycles that it adds. For a
budget of bytes, one sweep finds the quickest cut; the least budget is found by bisection.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..ir import Block, Operation, Value, byte_size
from ..schedule.chains import Chain, Link, Timetable, link_of, timetable
from ..schedule.nest import Nest
from ..schedule.pack import constant_behind
from ..schedule.slide import slide
from ..targets import Target
from .cost_model import arithmetic_cycles, lane_count, reread_cycles, step_work, volume
from .footprint import is_kernel, size_in_bytes
from .layers import Layers, row_loops
from .likely import likely_sizes
from .steps import Steps, kind, require
from .traits import is_vectorizable
from .winograd import saved_cycles

# The time that may be added to a block, as a share of its own.
_SLOWDOWN_FOR_SPEED = 0.05
_SLOWDOWN_FOR_MEMORY = 0.15
_SLOWDOWN_WITH_CACHES = 0.4  # Higher, as the estimate of a block assumes full vectors.
_MOST_MEMORY = 0.9  # As a share of the peak as it is. The estimates are no finer.
# These keep the search linear.
_MOST_LAYERS = 16  # In a chain.
_MOST_ROWS = 8
_MOST_PATHS = 3  # That are kept at each cut.
_CLOSE_ENOUGH = 0.01  # As a share of the budget, for the bisection.


@kind("lines")
class Lines(NamedTuple):
    """Runs an op, and its latest producers up to `links` in all, `rows` at a time
    along one `loop`: a parallel one, or the outermost reduction. The rows that are still needed
    wait in line buffers. The result takes the storage of the input that is `overwritten`, counted
    from the last op's. Gives the ops in the loop."""

    loop: int
    rows: int
    links: int
    overwritten: int | None = None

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
        table = timetable(chain, self.rows, source) if self.rows > 0 else None
        reason = "'rows' does not divide every height, or that input cannot be overwritten"
        require(table, root, reason)
        assert table
        return slide(chain, table)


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
    # With a cache, whole layers are quicker, and threads share them.
    if not (is_sought or target.is_bare_metal) or not (loops := row_loops(block)):
        return {}
    layers = Layers(block, loops, steps)
    wholes = [_whole(layers, index) for index in range(len(layers.ops))]
    peak = max((run.size for run in wholes), default=0)
    most, cycles = peak - 1, math.inf
    if budget is None:
        is_scarce = steps.saves_memory and target.is_bare_metal  # A few KiB may be all its RAM.
        negligible = 0 if is_scarce else target.costs.negligible_bytes
        most = min(int(peak * _MOST_MEMORY), peak - negligible)
        cycles = sum(_cycles(op, target) for op in layers.structured)
        cycles -= sum(saved_cycles(Nest(op), None, steps) for op in layers.structured)
        if not target.is_bare_metal:
            cycles *= _SLOWDOWN_WITH_CACHES
        else:
            cycles *= _SLOWDOWN_FOR_MEMORY if steps.saves_memory else _SLOWDOWN_FOR_SPEED
    if (budget or 0) > most:
        return {}
    offer = _Offer(layers, _MOST_LAYERS if is_sought else 1, most, cycles)
    runs = [[whole, *offer.chains(last)] for last, whole in enumerate(wholes)]
    path, last = _least(layers, runs, budget or 0, most, cycles), len(runs) - 1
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

    def chains(self, last: int) -> Iterator[_Run]:
        layers, root = self.layers, self.layers.ops[last]
        link = link_of(root, layers.loops[root]) if root in layers.loops else None
        if link is None or not (chain := Chain(link)).is_consistent:
            return
        first, has_kernel, heights = last + 1, False, _row_counts(link.height)
        while heights and _suits(chain, op := next(reversed(chain.links))):
            has_kernel |= is_kernel(op)
            if op not in layers.inner:
                first -= 1
                if op is not layers.ops[first] or last - first == self.length:
                    return
            if has_kernel and not any(value.op in layers.inner for value in chain.inputs):
                found = {rows: list(self._runs(chain, rows, first, last)) for rows in heights}
                heights = [rows for rows in heights if found[rows] or first == last]
                yield from (run for runs in found.values() for run in runs if run.size <= self.size)
            if not chain.extend():
                return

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
            self.layers.sizes.get(value, 0) // beat.times
            for value, beat in table.beats.items()
            if value not in table.buffers and value.op is not chain.root.op
        )
        buffers = table.buffers.items()
        kept = sum(math.prod(lines.shape) * byte_size(v.type.element) for v, lines in buffers)
        return kept + max(passing, default=0)

    def _added_cycles(self, chain: Chain, table: Timetable) -> float:
        """Rows are copied in and moved up, and each op starts many times."""
        cycles, costs = 0.0, self.layers.target.costs
        for value, lines in table.buffers.items():
            beat = table.beats[value]
            rows = lines.corner[lines.axis] + beat.rows * beat.is_copy
            row = math.prod(lines.shape) // lines.shape[lines.axis] * byte_size(value.type.element)
            cycles += beat.times * rows * (row / costs.copy_bandwidth + costs.latency)
        for link in chain.links.values():
            times = link.height // table.rows
            cycles += (times - 1) * self._restart(link)
            nest, steps = Nest(link.op), self.layers.steps
            if saved := saved_cycles(nest, None, steps):  # That needs several rows at once.
                sizes = likely_sizes(nest)
                sizes[link.loop] = table.rows
                cycles += saved - times * saved_cycles(nest, sizes, steps)
        return cycles

    def _restart(self, link: Link) -> float:
        """What it takes to set up an op's loops, and to read its weights once more."""
        if (op := link.op) not in self._restarts:
            target, moving = self.layers.target, {read.position for read in link.reads}
            fixed = (value for i, value in enumerate(op.operands[:-1]) if i not in moving)
            setup = 0 if op in self.layers.inner else target.costs.call
            self._restarts[op] = reread_cycles(sum(map(size_in_bytes, fixed)), target) + setup
        return self._restarts[op]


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
