"""The range of an index within one trip of a loop, as a function of the trip's number."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ...analysis.indices import Compound, Linear, Prover, static_trips, symbol
from ...dialects.common.slices import Index, constant_int
from ...ir import INDEX, Operation, Value
from ...ir.loops import Extent, counter_of, counters_of

_DEPTH = 24  # How far up the use chain a value is followed.
_NOTHING = Linear(0)
_TRIP = "trip"
_MOST_TRIPS = 1 << 46  # No loop gets further: at a nanosecond each, these take about a day.
_FOLLOWED = (
    *(f"affine.{name}" for name in ("apply", "min", "max")),
    *(f"arith.{name}" for name in ("addi", "subi", "muli", "minsi")),
)


class Band(NamedTuple):
    """In trip `t`, from `base + slope * t + low` to `base + slope * t + high`, both included.
    `base` is the same in all trips, and has no constant."""

    low: int
    high: int
    slope: int = 0
    base: Linear = _NOTHING

    def plus(self, other: Band) -> Band:
        low, high = self.low + other.low, self.high + other.high
        return Band(low, high, self.slope + other.slope, self.base + other.base)

    def times(self, factor: int) -> Band:
        low, high = sorted((self.low * factor, self.high * factor))
        return Band(low, high, self.slope * factor, self.base * factor)

    def is_parallel_to(self, other: Band) -> bool:
        return (self.slope, self.base) == (other.slope, other.base)

    def meets_in_another_trip(self, other: Band, trips: int | None) -> bool:
        if not self.is_parallel_to(other):
            return True
        # They meet if the slope, times the distance between the trips, lies between these.
        least, most, slope = self.low - other.high, self.high - other.low, abs(self.slope)
        if not slope:
            return least <= 0 <= most
        first, last = -(-least // slope), most // slope
        if trips is not None:
            first, last = max(first, 1 - trips), min(last, trips - 1)
        return first <= last and (first, last) != (0, 0)


class _Checkable(Prover):
    """Reads only what `check_trips` can follow too, so that it confirms each choice."""

    def __init__(self, loop: Operation) -> None:
        super().__init__(depth=_DEPTH)
        self._loop = loop

    def _describe(self, name: Value | Extent) -> Linear | None:
        assert isinstance(name, Value)
        owner = name.block.parent_op
        is_inner = not name.op and owner and owner.name == "scf.for" and self._loop.defines(name)
        return super()._describe(name) if is_inner or name.defined_by(*_FOLLOWED) else None


class Bands:
    """None stands for an index of which nothing is known."""

    def __init__(self, loop: Operation) -> None:
        self.trips = static_trips(loop)
        self._loop, self._prover = loop, _Checkable(loop)
        self._bands: dict[Index, Band | None] = {}
        self._stride = 0
        for (counter,), lower, upper, step in counters_of(loop):
            if (stride := constant_int(step) or 0) > 0:
                self._stride = stride
                first, end = self._prover.bound(lower, False), self._prover.bound(upper, True)
                self._prover.declare_counter(_TRIP, 0, (end - first).ceildiv(stride))
                self._prover.assign(counter, first + symbol(_TRIP) * stride)

    def of(self, index: Index) -> Band | None:
        if index not in self._bands:
            form = self._prover.form(index)
            anchor = self._anchor(form, _DEPTH)
            low, high = self._prover.least(form - anchor), self._prover.most(form - anchor)
            slope, base = anchor.terms.get(_TRIP, 0), anchor.without(_TRIP)
            self._bands[index] = (
                None
                if low is None or high is None or self._may_come_round(slope)
                else Band(low, high, slope, base)
            )
        return self._bands[index]

    def most(self, size: Index) -> int | None:
        return self._prover.most(self._prover.form(size))

    def _may_come_round(self, slope: int) -> bool:
        """Whether an index may wrap around to where it has been. The counter itself cannot."""
        trips = _MOST_TRIPS if self.trips is None else self.trips
        return abs(slope) > self._stride and abs(slope) * trips > 1 << INDEX.width

    def _anchor(self, form: Linear, depth: int) -> Linear:
        """A guess at `base + slope * trip`. A poor one only makes the band wide."""
        total = _NOTHING
        for term, factor in form.terms.items():
            if term == _TRIP or all(map(self._is_invariant, symbol(term).symbols)):
                total += symbol(term) * factor
            elif depth and (start := self._start_of(term)):
                total += self._anchor(start, depth - 1) * factor
        return total

    def _start_of(self, term: Hashable) -> Linear | None:
        """For an inner loop's counter, its first value. For a clamp, what is clamped."""
        if isinstance(term, Value) and (counter := counter_of(term)):
            return self._prover.bound(counter.lower, False)
        if isinstance(term, Compound) and term.kind in ("min", "max"):
            moving = (c for c in term.operands if not all(map(self._is_invariant, c.symbols)))
            return next(moving)
        return None

    def _is_invariant(self, name: Hashable) -> bool:
        return isinstance(name, Value) and not self._loop.defines(name)
