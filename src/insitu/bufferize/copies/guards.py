"""An assertion in front of a write may be all that keeps it in bounds, so it stays in front."""

from __future__ import annotations

from bisect import bisect_left

from ...analysis.accesses import VIEWS
from ...ir import Block, Operation, Value

_LONGEST_CHAIN = 16


class Guards:
    """Valid while no assertion is added, moved or erased."""

    def __init__(self) -> None:
        self._assertions: dict[Block, list[Operation]] = {}

    def stand_between(self, earlier: Operation, write: Operation) -> bool:
        """Whether the write would pass an assertion on its way up to `earlier`."""
        block = write.block
        if block not in self._assertions:
            self._assertions[block] = [op for op in block.ops if op.name == "cf.assert"]
        assertions, start = self._assertions[block], earlier.ancestor_in(block)
        first = bisect_left(assertions, start.order, key=lambda op: op.order) if start else 0
        return first < len(assertions) and assertions[first].is_before(write)


def is_fixed_view(buffer: Value) -> bool:
    """Whether its place and shape are constants, which the verifier has checked."""
    for _ in range(_LONGEST_CHAIN):
        op = buffer.op
        if not buffer.type.is_static:
            return False
        if op is None or op.name not in VIEWS:
            return True
        if len(op.operands) > 1:
            return False
        buffer = op.operands[0]
    return False
