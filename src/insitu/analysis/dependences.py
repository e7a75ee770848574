"""Whether two accesses in a nest of `scf.for` loops can touch the same element.

Each question names two runs of the accesses. The second run gets its own symbols for what may
differ from the first. They cannot meet if, along some axis, the difference of their indices is
never zero. Accesses are taken to be in bounds, and an element of a buffer to have one index.

Indices may wrap around, so a form is right in its low 64 bits only, and a difference that may
reach a multiple of 2 ** 64 may be zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import NamedTuple

from ..ir import INDEX, LOAD, STORE, Operation, Value
from ..ir.loops import Extent, counters_of
from .indices import Linear, Prover, Ranges, minimum, symbol
from .indices.linear import substituted
from .indices.ranges import Ends
from .indices.reading import CASTS, arith_name

_DEPTH = 24  # How far up the use chain an index is followed.
_MOST_ANCESTORS = 16  # The bounds of loops further out are not used.
_MODULUS = 1 << INDEX.width
SMALL = 1 << 30  # The sum of a few products of two such numbers still fits in an index.

MayOverlap = Callable[[Value, Value], bool]  # For two buffers that are not the same value.


class Access(NamedTuple):
    """Of one element."""

    op: Operation
    buffer: Value
    indices: list[Value]
    writes: bool


def access_of(op: Operation) -> Access | None:
    if not (op.has(LOAD) or op.has(STORE)):
        return None
    buffer, *indices = op.operands[op.has(STORE) :]
    return Access(op, buffer, indices, op.has(STORE))


def accesses_in(op: Operation) -> list[Access]:
    return list(filter(None, map(access_of, op.walk())))


def is_made_in(loop: Operation, value: Hashable) -> bool:
    """Whether a symbol gets its value inside the loop."""
    shaped = getattr(value, "shaped", value)
    return isinstance(shaped, Value) and loop.defines(shaped)


class SmallInputs(NamedTuple):
    """What comes from outside of `root` and has been taken to be within `SMALL` of zero. Whoever
    gives this to `Dependences` has to test it before `root` runs."""

    root: Operation
    names: dict[Value | Extent, None]


class _NestProver(Prover):
    """Also follows narrow integers that are marked not to overflow, as those of C are."""

    def __init__(self, small: SmallInputs | None) -> None:
        super().__init__(may_wrap=True, depth=_DEPTH)
        self._small = small
        self._hoped: dict[Value | Extent, None] | None = None

    def holds(self, test: Callable[[], bool]) -> bool:
        """If need be, by taking more inputs to be small."""
        if (found := test()) or self._small is None:
            return found
        self._hoped = {}
        if found := test():
            self._small.names.update(self._hoped)
        self._hoped = None
        return found

    def is_exact(self, index: Value) -> bool:
        """Whether its form has all of its value: only one of type `index` is followed otherwise."""
        return index.type is not INDEX or bool(index.op and arith_name(index.op) in CASTS)

    def exact(self, index: Value | int) -> Linear:
        form = self.form(index)
        if isinstance(index, int) or self.is_exact(index) or self._unwrapped(form) is form:
            return form
        return symbol(index)

    def _unwrapped(self, form: Linear) -> Linear:
        unwrapped = super()._unwrapped
        return form if self.holds(lambda: unwrapped(form) is form) else unwrapped(form)

    def _natural_ends(self, name: Hashable) -> Ends:
        low, high = super()._natural_ends(name)
        if self._hoped is None or self._small is None or is_made_in(self._small.root, name):
            return low, high
        if not isinstance(name, Value | Extent) or high is None or high.constant <= SMALL:
            return low, high
        self._hoped[name] = None
        return low if isinstance(name, Extent) else Linear(-SMALL), Linear(SMALL)

    def _keeps_value(self, op: Operation) -> bool:
        return super()._keeps_value(op) or "nsw" in (op.props.get("overflowFlags") or ())

    def _describe(self, name: Value | Extent) -> Linear | None:
        """Only of a value or a size can it be told in which loops it varies."""
        form = super()._describe(name)
        is_plain = form is not None and all(isinstance(x, Value | Extent) for x in form.symbols)
        return form if is_plain else None


class _Second(NamedTuple):
    """A symbol in the second run."""

    name: Hashable


class _TwoRuns(Ranges):
    """The counters of both. Once it has a `prover`, that bounds the other symbols."""

    prover: Prover | None = None

    def _natural_ends(self, name: Hashable) -> Ends:
        if self.prover is None:
            return super()._natural_ends(name)
        return self.prover.bounds(symbol(name.name if isinstance(name, _Second) else name))


class Dependences:
    """Valid while the loops that it was asked about keep their bounds."""

    def __init__(self, may_overlap: MayOverlap, small: SmallInputs | None = None) -> None:
        self.prover = _NestProver(small)
        self._may_overlap = may_overlap

    def forms(self, access: Access) -> tuple[Linear, ...]:
        return tuple(map(self.prover.form, access.indices))

    def bounds(self, loop: Operation) -> tuple[Linear, Linear, Linear]:
        lower, upper, step = map(self.prover.exact, loop.operands[:3])
        return lower, upper, step

    def always_runs(self, loop: Operation) -> bool:
        lower, upper, _ = self.bounds(loop)
        return self.prover.at_least(upper, lower + 1)

    def is_in_bounds(self, access: Access) -> bool:
        """Wherever in its loops it may be put, and whatever the data are."""
        prover = Prover(may_wrap=True)
        return all(
            prover.is_within(index, prover.size(access.buffer, axis))
            for axis, index in enumerate(access.indices)
        )

    def slopes(self, access: Access, loop: Operation, varying: set[Value]) -> list[int] | None:
        """How far each index moves in a trip, if none of the `varying` values has another say."""
        counter, step = loop.body.args[0], self.bounds(loop)[2].as_constant
        forms = self.forms(access)
        others = (name for form in forms for name in form.without(counter).symbols)
        if step is None or not varying.isdisjoint(others):
            return None
        return [form.terms.get(counter, 0) * step for form in forms]

    def in_one_trip(self, first: Access, second: Access, loop: Operation) -> bool:
        return self._conflict(first, second, loop, {loop: lambda at, *_: (at, at + 1)})

    def in_any_trips(self, first: Access, second: Access, loop: Operation) -> bool:
        return self._conflict(first, second, loop, {})

    def carried(
        self,
        first: Access,
        second: Access,
        loop: Operation,
        within: int | None = None,
        against: Operation | None = None,
    ) -> bool:
        """Whether `second` may depend on `first` in an earlier trip of `loop`: one fewer than
        `within` trips ago, and in a later trip of the inner loop `against`, if those are given."""

        def later(at: Linear, lower: Linear, upper: Linear, step: Linear) -> tuple[Linear, Linear]:
            return at + step, upper if within is None else minimum(upper, at + step * within)

        ranges: dict[Operation, _Range] = {loop: later}
        if against:
            ranges[against] = lambda at, lower, *_: (lower, at)
        return self._conflict(first, second, loop, ranges)

    def _conflict(
        self, first: Access, second: Access, loop: Operation, narrowed: dict[Operation, _Range]
    ) -> bool:
        if not (first.writes or second.writes):
            return False
        if first.buffer is not second.buffer:
            return self._may_overlap(first.buffer, second.buffer)

        def renamed(form: Linear) -> Linear:
            inner = [name for name in form.symbols if is_made_in(loop, name)]
            return substituted(form, {name: symbol(_Second(name)) for name in inner})

        ranges = _TwoRuns()
        for outer in _loops_around(first.op):
            ranges.declare_counter(outer.body.args[0], *self.bounds(outer))
        for outer in _loops_around(second.op):
            if loop.defines(counter := outer.body.args[0]):
                lower, upper, step = map(renamed, self.bounds(outer))
                if step.as_constant is None:
                    step = Linear(1)
                if outer in narrowed:
                    lower, upper = narrowed[outer](symbol(counter), lower, upper, step)
                ranges.declare_counter(_Second(counter), lower, upper, step)
        for ours, theirs in zip(first.indices, second.indices):
            difference = renamed(self.prover.form(theirs)) - self.prover.form(ours)
            if self._is_never_zero(ranges, difference, map(self.prover.is_exact, (ours, theirs))):
                return False
        return True

    def _is_never_zero(self, ranges: _TwoRuns, form: Linear, are_exact: Iterable[bool]) -> bool:
        ranges.prover, divisor = None, ranges.divisor(form - form.constant)
        if form.constant % math.gcd(divisor, _MODULUS):
            return True
        skips_zero = divisor and form.constant % divisor
        if not (skips_zero or ranges.at_least(form, 1) or ranges.at_least(-form, 1)):
            return False
        ranges.prover = self.prover
        return all(are_exact) or self.prover.holds(
            lambda: ranges.at_least(_MODULUS - 1, form) and ranges.at_least(form, 1 - _MODULUS)
        )


# From a counter's value in the first run, and the loop's bounds and step: its range in the second.
_Range = Callable[[Linear, Linear, Linear, Linear], tuple[Linear, Linear]]


def _loops_around(op: Operation) -> Iterable[Operation]:
    """Outermost first."""
    ancestors = islice(op.ancestors(), _MOST_ANCESTORS)
    return reversed(
        [outer for outer in ancestors if outer.name == "scf.for" and counters_of(outer)]
    )
