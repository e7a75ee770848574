"""Interchange and distribution. Each has a test, which says whether it keeps all dependences."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from ...analysis.dependences import Dependences, access_of, accesses_in
from ...analysis.effects import is_observable, is_pure
from ...ir import Builder, Operation, Value
from ..nest import body_ops

_BEFORE, _CORE, _AFTER = range(3)


def can_interchange(outer: Operation, inner: Operation, dependences: Dependences) -> bool:
    others = [op for op in body_ops(outer) if op is not inner]
    if outer.results or inner.results or any(map(outer.defines, inner.operands)):
        return False
    if not all(is_pure(op) and not op.regions for op in others):
        return False
    accesses = accesses_in(inner)
    return not any(
        dependences.carried(first, second, outer, against=inner)
        for first in accesses
        for second in accesses
    )


def sink_into(outer: Operation, inner: Operation) -> None:
    """Makes the nest perfect. The outer loop's other ops are pure."""
    start = inner.body.first
    assert start is not None
    for op in [op for op in body_ops(outer) if op is not inner]:
        op.move_before(start)


def interchange(outer: Operation, inner: Operation) -> None:
    """The ops stay where they are, and trade their bounds and counters."""
    sink_into(outer, inner)
    counters = outer.body.args[0], inner.body.args[0]
    uses = [list(counter.uses) for counter in counters]
    for users, counter in zip(uses, reversed(counters)):
        for user, position in users:
            user.set_operand(position, counter)
    counters[0].type, counters[1].type = counters[1].type, counters[0].type
    bounds = list(outer.operands)
    outer.set_operands(list(inner.operands))
    inner.set_operands(bounds)


class Distribution:
    """Parts the innermost of some nested `loops` from what runs before and after it.

        for %i {                      for %i { A }
          A; for %j { B }; C    =>    for %i { for %j { B } }
        }                             for %i { C }

    Values that follow from the counters and from memory that stays unwritten are computed again.
    """

    def __init__(self, loops: Sequence[Operation]) -> None:
        self._loops = loops
        self._parts = {loops[-1]: _CORE}
        for outer, inner in pairwise(loops):
            for op in body_ops(outer):
                if op is not inner:
                    self._parts[op] = _BEFORE if op.is_before(inner) else _AFTER

    @property
    def is_needed(self) -> bool:
        return any(part != _CORE and is_observable(op) for op, part in self._parts.items())

    def is_legal(self, dependences: Dependences) -> bool:
        parts = {inner: part for op, part in self._parts.items() for inner in op.walk()}
        accesses = accesses_in(self._loops[0])
        if any(op.name == "cf.assert" for op in parts):
            return False
        fleeting: set[Value] = set()  # What would be another value, if computed again.
        for op in self._loops[0].walk():
            used = fleeting.intersection(op.operands)
            if any(parts.get(op) != parts[value.op] for value in used if value.op):
                return False
            access = access_of(op)
            writes = (other for other in accesses if other.writes) if access and op.results else ()
            if (
                used
                or op.regions
                or (
                    access
                    and any(dependences.in_any_trips(access, w, self._loops[0]) for w in writes)
                )
            ):
                fleeting.update(op.results)
        for loop in self._loops[:-1]:
            inside = accesses_in(loop)
            pairs = ((a, b) for a in inside for b in inside if parts[a.op] > parts[b.op])
            if any(dependences.carried(first, second, loop) for first, second in pairs):
                return False
        return True

    def apply(self) -> list[Operation]:
        """Leaves the loops with only the innermost. Returns the new nests, and leaves dead code."""
        top, made = self._loops[0], []
        for kept, builder in ((_BEFORE, Builder.before(top)), (_AFTER, Builder.after(top))):
            if any(part == kept and is_observable(op) for op, part in self._parts.items()):
                made.append(builder.insert(top.clone()))
                self._keep(kept, dict(zip(top.walk(), made[-1].walk())))
        self._keep(_CORE, {op: op for op in top.walk()})
        return made

    def _keep(self, kept: int, copies: dict[Operation, Operation]) -> None:
        for op in (op for op, part in self._parts.items() if part != kept):
            for access in accesses_in(copies[op]):
                if access.writes:
                    access.op.erase()
