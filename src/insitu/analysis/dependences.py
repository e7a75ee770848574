"""Whether two accesses in a nest of `scf.for` loops can touch the same element.

Each question names two runs of the accesses. The second run gets its own symbols for what may
differ from the first. They cannot meet if, along some axis, the difference of their indices is
never zero. Accesses are taken to be in bounds, and an element of a buffer to have one index.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from itertools import islice
from typing import NamedTuple

from ..ir import LOAD, STORE, Operation, Value
from ..ir.loops import counters_of
from .indices import Linear, Prover, Ranges, minimum, symbol
from .indices.linear import substituted

_DEPTH = 24  # How far up the use chain an index is followed.
_MOST_ANCESTORS = 16  # The bounds of loops further out are not used.
_MOST_STRIDE = 1 << 31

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


class _NestProver(Prover):
    """Also follows narrow integers that are marked not to overflow, as those of C are."""

    def _keeps_value(self, op: Operation) -> bool:
        return super()._keeps_value(op) or "nsw" in (op.props.get("overflowFlags") or ())

    def _arithmetic(self, op: Operation) -> Linear | None:
        """A product with a huge factor is no stride but a hash, which is meant to wrap around."""
        form = super()._arithmetic(op)
        is_hash = form is not None and any(abs(n) > _MOST_STRIDE for n in form.terms.values())
        return None if is_hash else form


class _Second(NamedTuple):
    """A symbol in the second run."""

    name: Hashable


class Dependences:
    """Valid while the loops that it was asked about keep their bounds."""

    def __init__(self, may_overlap: MayOverlap) -> None:
        self.prover = _NestProver(depth=_DEPTH)
        self._may_overlap = may_overlap

    def forms(self, access: Access) -> tuple[Linear, ...]:
        return tuple(map(self.prover.form, access.indices))

    def bounds(self, loop: Operation) -> tuple[Linear, Linear, Linear]:
        lower, upper, step = map(self.prover.form, loop.operands[:3])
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

        ranges = Ranges()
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
        pairs = zip(self.forms(first), map(renamed, self.forms(second)))
        return not any(_is_never_zero(ranges, theirs - ours) for ours, theirs in pairs)


# From a counter's value in the first run, and the loop's bounds and step: its range in the second.
_Range = Callable[[Linear, Linear, Linear, Linear], tuple[Linear, Linear]]


def _loops_around(op: Operation) -> Iterable[Operation]:
    """Outermost first."""
    ancestors = islice(op.ancestors(), _MOST_ANCESTORS)
    return reversed(
        [outer for outer in ancestors if outer.name == "scf.for" and counters_of(outer)]
    )


def _is_never_zero(ranges: Ranges, form: Linear) -> bool:
    if not form.terms:
        return form.constant != 0
    divisor = ranges.divisor(form - form.constant)
    if divisor and form.constant % divisor:
        return True
    return ranges.at_least(form, 1) or ranges.at_least(-form, 1)
