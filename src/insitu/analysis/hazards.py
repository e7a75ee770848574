"""Whether a buffer keeps its contents from one op to another, in code that anyone wrote."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ..ir import Block, Operation, Value
from .accesses import ALLOCATIONS, VIEWS, Access, BufferAccesses, Location, repeats
from .effects import own_effects

# Bounds the work for one query. A longer stretch of accesses counts as a write.
_MOST_COMPARISONS = 512
_SHAPE_QUERIES = ("memref.dim", "memref.rank", "shape.shape_of")


class Usage(NamedTuple):
    """The ops that use a buffer or its views, other than for its shape."""

    reads: list[Operation]
    frees: list[Operation]
    returns: list[Operation]
    others: list[Operation]  # These write it or hand it on, or may.


def usage_of(buffer: Value) -> Usage:
    usage, pending = Usage([], [], [], []), [buffer]
    while pending:
        value = pending.pop()
        for user, position in value.uses:
            effects = own_effects(user)
            if user.name in VIEWS and position == 0:
                pending.append(user.results[0])
            elif user.name == "memref.dealloc":
                usage.frees.append(user)
            elif user.name == "func.return":
                usage.returns.append(user)
            elif value in effects.reads and value not in (*effects.writes, *effects.frees):
                # A writable tensor may be updated in its buffer.
                (usage.others if user.props.get("writable") else usage.reads).append(user)
            elif user.name not in _SHAPE_QUERIES:
                usage.others.append(user)
    return usage


class Hazards(BufferAccesses):
    """A `to_buffer` counts as memory of its own: bufferization copies wherever that shows."""

    def __init__(self, function: Operation) -> None:
        casts = [op.result for op in function.walk() if op.name == "bufferization.to_buffer"]
        super().__init__(function, casts)
        self.function = function

    def may_overlap(self, left: Location | Access, right: Location | Access) -> bool:
        for ours, theirs in ((left.root, right.root), (right.root, left.root)):
            is_new = ours is not None and ours.defined_by(*ALLOCATIONS, "bufferization.to_buffer")
            if is_new and self._comes_from_outside(theirs):
                return False
        return super().may_overlap(left, right)

    def _comes_from_outside(self, root: Value | None) -> bool:
        if root is None:
            return False
        return root.op.name == "memref.get_global" if root.op else root.block is self.function.body

    def is_in_cycle(self, op: Operation) -> bool:
        """Whether branches may lead back to its block."""
        return op.block in self._cycles

    def block_beside(self, block: Block, position: int) -> Block | None:
        """The block of the same region that holds a position."""
        op = self._order[position]
        return next((o.block for o in self._enclosing(op) if o.block.parent is block.parent), None)

    def last_run(self, first: Operation, user: Operation) -> int:
        """The last position that may run between `first` and an op that it dominates."""
        home, last, anchor = first.block, self.end[user], user
        while (block := anchor.block) is not home:
            if block in self._cycles:
                last = max(last, self._cycles[block][1])
            if block.parent is home.parent or block.parent_op is None:
                break
            anchor = block.parent_op
            if repeats(anchor):
                last = self.end[anchor]
        return last

    def touching(self, place: Location, first: int, last: int) -> list[Access] | None:
        """The accesses that may overlap a place at these positions, or None if too many do."""
        found = list(islice(self.between(place.root, first, last), _MOST_COMPARISONS))
        if len(found) == _MOST_COMPARISONS:
            return None
        return [access for access in found if self.may_overlap(access, place)]

    def writes(self, place: Location, first: int, last: int) -> list[Access] | None:
        """Likewise for those that may write or free it."""
        found = self.touching(place, first, last)
        if found is None:
            return None
        return [access for access in found if access.writes and access.op.name != "func.return"]

    def is_kept(self, buffer: Value, first: Operation, users: list[Operation]) -> bool:
        """Whether each of `users` would find in `buffer` what is there just after `first`."""
        last = max((self.last_run(first, user) for user in users), default=0)
        return self.writes(self.locate(buffer), self.start[first] + 1, last) == []

    def is_kept_for_good(self, buffer: Value, first: Operation) -> bool:
        """Whether nothing that may run after `first` changes `buffer`."""
        start = self.start[first] + 1
        for op in self._enclosing(first):
            if op.block in self._cycles:
                start = min(start, self._cycles[op.block][0])
            if op is not first and repeats(op):
                start = min(start, self.start[op])
        return self.writes(Location(self.locate(buffer).root), start, len(self.start)) == []

    def _enclosing(self, op: Operation) -> Iterator[Operation]:
        for outer in (op, *op.ancestors()):
            if outer is self.function:
                return
            yield outer
