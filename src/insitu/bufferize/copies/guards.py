"""An assertion in front of a write may be all that keeps it in bounds, so it stays in front."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from itertools import islice

from ...dialects.common.slices import index_value
from ...ir import Block, Builder, Operation, Value
from ...ir.views import view_chain
from . import layouts

_LONGEST_CHAIN = 16
FARTHEST_MOVE = 256  # Bounds the work for each op that is moved.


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


def holds_between(first: Operation, last: Operation, test: Callable[[Operation], bool]) -> bool:
    """Whether `last` follows `first` closely in its block, and the ops before it pass the test."""
    op: Operation | None = first
    for _ in range(FARTHEST_MOVE):
        if op is None or op is last or not test(op):
            break
        op = op.next
    return op is last


def is_fixed_view(buffer: Value) -> bool:
    """Whether its place and shape are constants, which the verifier has checked."""
    chain = list(islice(view_chain(buffer), _LONGEST_CHAIN))
    is_static = len(chain) < _LONGEST_CHAIN and all(value.type.is_static for value in chain)
    return is_static and all(view.op and len(view.op.operands) == 1 for view in chain[:-1])


def assert_same_shape(builder: Builder, left: Value, right: Value, message: str) -> None:
    for sizes in zip(layouts.sizes(builder, left), layouts.sizes(builder, right)):
        if sizes[0] != sizes[1]:
            operands = [index_value(builder, size) for size in sizes]
            agree = builder.value("arith.cmpi", operands, predicate="eq")
            builder.op("cf.assert", [agree], msg=message)
