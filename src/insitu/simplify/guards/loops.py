"""Tests once, in front of a loop, the indices that move evenly with its counters.

                                        assert %n <= 0 or %k and %k + %n - 1 are in %table
    for %i in 0 to %n                   for %i in 0 to %n
      load %table[%k + %i]       =>       load %table[%k + %i]

Such an index is in bounds in every trip if it is in the first and in the last.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from ...analysis.effects import is_pure, is_speculatable, nested, own_effects
from ...analysis.indices import Linear, LinearForms
from ...analysis.indices.sizes import SIZE_BITS
from ...analysis.reaches import Reach
from ...dialects.common.slices import Index, constant_int
from ...dialects.vector.lengths import limited_lanes
from ...ir import Operation, ShapedType, Value
from ...ir.loops import Bound, Counter, Extent, Extreme, counters_of
from .guard import Facts, Guard

_MOST_COUNTERS = 3  # Each doubles the corners to test.
_MOST_STEPS = 64  # Of the computation of one index.


class LoopRanges:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._forms = facts, LinearForms()
        self._is_quiet = functools.cache(_is_quiet)
        self._counters: dict[Operation, dict[Value, Counter]] = {}

    def split(self, op: Operation, reach: Reach, axes: Sequence[int]) -> Corners | None:
        """Those of the `axes` that can be tested in front of the loop around `op`."""
        loop = op.parent_op
        if loop is None or not (counters := self._counters_of(loop)):
            return None
        if limited_lanes(op) or any(v and loop.defines(v) for v in (reach.mask, reach.steps)):
            return None
        sizes = [n for span in reach.spans for n in (span.length, span.stride)]
        sizes += [span.start for span in reach.spans if span.is_clipped]
        if not reach.whole.type.is_static:
            sizes.append(self._facts.origin(reach.whole))
        if _computation(loop, sizes, {}) is None:
            return None
        slopes = {axis: self._slopes(loop, reach, axis) for axis in range(len(reach.spans))}
        even = {axis: found for axis, found in slopes.items() if found is not None}
        if reach.wraps and len(even) < len(slopes):
            return None
        even = {axis: even[axis] for axis in axes if axis in even}
        steepest: dict[Value, int] = {}
        for value, slope in (pair for found in even.values() for pair in found.items()):
            first = counters[value].values[0]
            steepest[first] = steepest.get(first, 0) + abs(slope)
        if not even or len(steepest) > (_MOST_COUNTERS if self._is_quiet(loop) else 0):
            return None
        return Corners(Guard(loop, self._facts, op), reach, list(even), steepest)

    def _counters_of(self, loop: Operation) -> dict[Value, Counter]:
        if loop not in self._counters:
            self._counters[loop] = {v: c for c in counters_of(loop) for v in c.values}
        return self._counters[loop]

    def _slopes(self, loop: Operation, reach: Reach, axis: int) -> dict[Value, int] | None:
        """By how much each counter moves the start, if nothing else does."""
        counters, start = self._counters[loop], reach.spans[axis].start
        if _computation(loop, [start, *reach.inputs], counters) is None:
            return None
        form = self._forms(start)
        if (map := reach.map) is not None:
            form = self._forms.of_map(map, reach.inputs)[axis]
        slopes = {t: n for t, n in form.terms.items() if isinstance(t, Value) and t in counters}
        moves = (abs(n) * (constant_int(counters[t].step) or 1) for t, n in slopes.items())
        if any(move >> SIZE_BITS for move in moves):
            return None  # It may stay in bounds by wrapping around.
        rest = form - Linear(0, dict(slopes.items()))
        others = [name for name in rest.symbols if isinstance(name, Value)]
        return None if _computation(loop, others, {}) is None else slopes


def _is_quiet(loop: Operation) -> bool:
    """What a loop prints or calls has to happen up to the trip that fails."""
    return not any(own_effects(op).unknown and op.name != "cf.assert" for op in nested(loop))


def _computation(
    loop: Operation, results: Sequence[Index], given: dict[Value, Counter]
) -> list[Operation] | None:
    """The ops of the loop's body that compute them from `given` values and from outer ones."""
    found: dict[Operation, None] = {}
    pending = [value for value in results if isinstance(value, Value)]
    while pending:
        value = pending.pop()
        if value in given or value.block is not loop.body or value.op in found:
            continue
        op = value.op
        if op is None or op.regions or op.name == "linalg.index" or len(found) > _MOST_STEPS:
            return None
        if isinstance(value.type, ShapedType) or not (is_pure(op) and is_speculatable(op)):
            return None
        found[op] = None
        pending += op.operands
    return sorted(found, key=lambda op: op.order)


class Corners:
    """An access in the first and the last trips of a loop. `guard` stands in front of that."""

    def __init__(
        self, guard: Guard, reach: Reach, axes: list[int], slopes: dict[Value, int]
    ) -> None:
        self.guard, self.axes = guard, axes
        self._reach, self._slopes = reach, slopes

    def reaches(self, message: str) -> Iterator[Reach]:
        guard, loop = self.guard, self.guard.builder.anchor
        assert loop is not None
        counters = counters_of(loop)
        ranges = [(self._bound(c.lower, "maxsi"), self._bound(c.upper, "minsi")) for c in counters]
        guard.excuses += [guard.compare("sge", *pair) for pair in ranges]
        ends = []
        for counter, (lower, upper) in zip(counters, ranges):
            if not (slope := self._slopes.get(counter.values[0], 0) if counter.values else 0):
                ends.append([lower])
                continue
            step = guard.arith("maxsi", counter.step, 1)
            span = guard.arith("subi", upper, lower, 1)
            span = guard.arith("subi", span, guard.arith("remui", span, step))
            # Otherwise an index could wrap around, and be in bounds again in the last trip.
            farthest = 1 << guard.facts.distance_bits(_MOST_COUNTERS)
            guard.require(guard.compare("ult", span, farthest // slope), message)
            ends.append([lower, guard.arith("addi", lower, span)])
        by_value = {value: counter for counter in counters for value in counter.values}
        for corner in itertools.product(*ends):
            mapping = {v: end for c, end in zip(counters, corner) for v in c.values}
            yield self._at(loop, mapping, by_value)

    def _at(
        self, loop: Operation, mapping: dict[Value, Value], counters: dict[Value, Counter]
    ) -> Reach:
        def moved(index: Index) -> Index:
            if isinstance(index, int):
                return index
            if (ops := _computation(loop, [index], counters)) is None:
                return 0
            for op in ops:
                if op.results[0] not in mapping:
                    self.guard.builder.insert(op.clone(mapping))
            return mapping.get(index, index)

        spans = [
            s._replace(start=moved(s.start), length=moved(s.length), stride=moved(s.stride))
            for s in self._reach.spans
        ]
        inputs = [self.guard.value(moved(value)) for value in self._reach.inputs]
        return self._reach._replace(spans=spans, inputs=inputs)

    def _bound(self, bound: Bound, pick: str) -> Value:
        guard = self.guard
        if isinstance(bound, Extent):
            return guard.value(guard.sizes(bound.shaped)[bound.axis])
        return guard.reduce(pick, guard.expand(*bound) if isinstance(bound, Extreme) else [bound])
