"""The range of an index within one trip of a loop, as a function of the trip's number."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ...analysis.indices import Linear, LinearForms, of_expression, static_trips, upper_bound
from ...dialects.common.slices import Index, constant_int
from ...ir import INDEX, Operation, Value

_DEPTH = 12  # How far up the use chain a value is followed.
_NOTHING = Linear(0)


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


class Bands:
    """None stands for an index of which nothing is known."""

    def __init__(self, loop: Operation) -> None:
        self.trips = static_trips(loop)
        self._loop = loop
        self._forms = LinearForms()
        self._known: dict[Hashable, Band | None] = {}

    def of(self, index: Index, depth: int = _DEPTH) -> Band | None:
        if (number := constant_int(index)) is not None:
            return Band(number, number)
        is_index = isinstance(index, Value) and index.type is INDEX
        return self._of_form(self._forms(index), depth) if is_index else None

    def most(self, size: Index) -> int | None:
        bounds = [upper_bound(size), (ends := self._ends(self.of(size))) and ends[1]]
        return min((bound for bound in bounds if isinstance(bound, int)), default=None)

    def _ends(self, band: Band | None) -> tuple[int, int] | None:
        """Over all trips."""
        if band is None or band.base.terms or (band.slope and not self.trips):
            return None
        drift = band.slope * ((self.trips or 1) - 1)
        return band.low + min(drift, 0), band.high + max(drift, 0)

    def _of_form(self, form: Linear, depth: int) -> Band | None:
        total = Band(form.constant, form.constant)
        for term, factor in form.terms.items():
            if term not in self._known:
                self._known[term] = self._of_term(term, depth - 1) if depth else None
            if (band := self._known[term]) is None:
                return None
            total = total.plus(band.times(factor))
        return total

    def _of_term(self, term: Hashable, depth: int) -> Band | None:
        fixed = Band(0, 0, 0, Linear(0, {term: 1}))
        if isinstance(term, tuple):
            kind, left, right = term[0], *(self._of_form(form, depth) for form in term[1:])
            if all(band and band.low == band.high and not band.slope for band in (left, right)):
                return fixed
            return _divided(kind, left, term[2].as_constant or 0)
        assert isinstance(term, Value)
        if not self._loop.defines(term):
            return fixed
        if term.op is None:
            owner = term.block.parent_op
            is_counter = owner and owner.name == "scf.for" and not term.index
            return self._counter(owner, depth) if owner and is_counter else None
        if term.op.name in ("affine.min", "affine.max"):
            return self._extreme(term.op, depth)
        return None

    def _counter(self, loop: Operation, depth: int) -> Band | None:
        lower, step = self.of(loop.operands[0], depth), constant_int(loop.operands[2])
        if lower is None or step is None or step <= 0 or loop.props["unsignedCmp"]:
            return None
        if loop is self._loop:
            return lower.plus(Band(0, 0, step))
        span = self._forms(loop.operands[1]) - self._forms(loop.operands[0])
        ends = self._ends(self._of_form(span, depth))
        most = ends[1] if ends else upper_bound(loop.operands[1]) if lower == Band(0, 0) else None
        return None if most is None else lower.plus(Band(0, max(most - 1, 0) // step * step))

    def _extreme(self, op: Operation, depth: int) -> Band | None:
        """Known where one case always wins, as when a clamp never takes effect."""
        map, inputs = op.props["map"], [self._forms(operand) for operand in op.operands]
        dims, symbols = inputs[: map.dim_count], inputs[map.dim_count :]
        cases = [of_expression(expr, dims, symbols) for expr in map.results]
        sign = 1 if op.name == "affine.min" else -1
        for case in cases:
            gaps = (self._ends(self._of_form((other - case) * sign, depth)) for other in cases)
            if all(gap and gap[0] >= 0 for gap in gaps):
                return self._of_form(case, depth)
        return None


def _divided(kind: str, band: Band | None, divisor: int) -> Band | None:
    if divisor <= 0:
        return None
    if kind == "mod":
        return Band(0, divisor - 1)
    if kind != "floordiv" or band is None or band.base.terms or band.slope % divisor:
        return None
    return Band(band.low // divisor, band.high // divisor, band.slope // divisor)
