"""Some exporters pad by reading out of bounds and discarding the value. Such a read is steered to
index 0 wherever no `select` picks it, so that its check fails only where one does.

                                            %j = select %inside, %i, 0
    %x = load %t[%i]                        %x = load %t[%j]
    select %inside, %x, %zero       =>      select %inside, %x, %zero
"""

from __future__ import annotations

from ...analysis.effects import is_pure, is_speculatable
from ...dialects import arith
from ...ir import I1, INDEX, Operation, Value
from .guard import Guard

_MOST_OPS = 256  # That are visited for one read.


def steer_discarded_read(guard: Guard) -> None:
    read = guard.op
    is_picked = _Picks(guard).of(read)
    for position, index in enumerate(read.operands):
        if index.type is INDEX:
            steered = guard.builder.value("arith.select", [is_picked, index, guard.value(0)])
            read.set_operand(position, steered)


class _Picks:
    """Writes conditions in front of the read. One that is not known there counts as true."""

    def __init__(self, guard: Guard) -> None:
        self._guard, self._budget = guard, _MOST_OPS
        self._no, self._yes = (arith.constant(guard.builder, bit, I1) for bit in (0, 1))

    def of(self, op: Operation) -> Value:
        """Whether a result of `op` is needed."""
        needs = [self._by(user, value) for value in op.results for user in value.users()]
        return self._guard.arith("ori", self._no, *needs)

    def _by(self, user: Operation, value: Value) -> Value:
        if not self._may_follow(user):
            return self._yes
        is_needed = self.of(user)
        if user.name != "arith.select" or user.operands.count(value) > 1:
            return is_needed
        condition, if_true, _ = user.operands
        if condition.type is not I1 or (early := self._ahead(condition)) is None:
            return is_needed
        picks = early if value is if_true else self._guard.arith("xori", early, self._yes)
        return self._guard.arith("andi", is_needed, picks)

    def _ahead(self, value: Value) -> Value | None:
        """The same value, computed in front of the read."""
        op, read = value.op, self._guard.op
        if op is None or op.block is not read.block or op.is_before(read):
            return value
        if op is read or not self._may_follow(op):
            return None
        inputs = {old: new for old in op.operands if (new := self._ahead(old))}
        if not inputs.keys() >= set(op.operands):
            return None
        self._guard.builder.insert(copy := op.clone(inputs))
        return copy.results[value.index]

    def _may_follow(self, op: Operation) -> bool:
        self._budget -= 1
        is_plain = op.block is self._guard.op.block and bool(op.results) and not op.regions
        return self._budget > 0 and is_plain and is_pure(op) and is_speculatable(op)
