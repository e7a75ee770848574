"""Whether a buffer keeps its contents from one op to another, in code that anyone wrote."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, islice, takewhile
from typing import NamedTuple

from ..ir import FRESH, SHAPE_QUERY, VIEW, Block, Operation, Value
from .accesses import Access, BufferAccesses, Location, repeats
from .effects import own_effects
from .timeline import Timeline, position_of

# Bounds the work for one query. A longer stretch of accesses counts as a write.
_MOST_COMPARISONS = 512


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
            if user.has(VIEW) and position == 0:
                pending.append(user.results[0])
            elif user.name == "memref.dealloc":
                usage.frees.append(user)
            elif user.name == "func.return":
                usage.returns.append(user)
            elif value in effects.reads and value not in (*effects.writes, *effects.frees):
                # A writable tensor may be updated in its buffer.
                (usage.others if user.props.get("writable") else usage.reads).append(user)
            elif not user.has(SHAPE_QUERY):
                usage.others.append(user)
    return usage


class Hazards(BufferAccesses):
    """A `to_buffer` counts as memory of its own: bufferization copies wherever that shows."""

    def __init__(self, function: Operation, distinct: Collection[Value] = ()) -> None:
        casts = [op.result for op in function.walk() if op.name == "bufferization.to_buffer"]
        super().__init__(function, {*distinct, *casts})
        self.function = function
        self._writes: dict[Value | None, Timeline] = defaultdict(Timeline)
        for access in sorted(chain(*self.own.values()), key=position_of):
            if access.writes and access.op.name != "func.return":
                self._writes[self.family(access.root)].add(access)

    def _visit_effects(
        self, op: Operation, buffers: list[int], flows: list[tuple[Operation, int, Value]]
    ) -> None:
        """A tensor may need its buffer for any length of time, but gives no way to write it."""
        if op.name == "bufferization.to_tensor" and not op.props["writable"]:
            self._record(op, 0, False)
            if (root := self.locate(op.operands[0]).root) is not None:
                self.handed_on.add(root)
                self._carried_since[root] = -2
        elif op.name != "bufferization.to_buffer":
            super()._visit_effects(op, buffers, flows)

    def may_overlap(self, left: Location | Access, right: Location | Access) -> bool:
        for ours, theirs in ((left.root, right.root), (right.root, left.root)):
            is_new = ours and (ours.defined_as(FRESH) or ours.defined_by("bufferization.to_buffer"))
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

    def touching(self, place: Location, first: int, last: int) -> list[Access] | None:
        """The accesses that may overlap a place at these positions, or None if too many do."""
        return self._overlapping(place, self.between(place.root, first, last, place.path))

    def writes(self, place: Location, first: int, last: int) -> list[Access] | None:
        """Likewise for those that may write or free it. Edits may move only reads."""
        timeline = self._writes[self.family(place.root)]
        return self._overlapping(place, timeline.between(place, first, last))

    def _overlapping(self, place: Location, accesses: Iterator[Access]) -> list[Access] | None:
        found = list(islice(accesses, _MOST_COMPARISONS))
        if len(found) == _MOST_COMPARISONS:
            return None
        return [access for access in found if self.may_overlap(access, place)]

    def is_kept(self, buffer: Value, first: Operation, users: list[Operation]) -> bool:
        """Whether each of `users` would find in `buffer` what is there just after `first`."""
        last = max((self.last_run(first.block, user) for user in users), default=0)
        return self.writes(self.locate(buffer), self.start[first] + 1, last) == []

    def is_kept_for_good(self, buffer: Value, first: Operation) -> bool:
        """Whether nothing that may run after `first` changes `buffer`."""
        root, start = self.locate(buffer).root, self.start[first] + 1
        later = self.writes(Location(root), start, len(self.start))
        for op in self._enclosing(first):
            if op.block in self._cycles:
                start = min(start, self._cycles[op.block][0])
            if op is not first and repeats(op):
                start = min(start, self.start[op])
        earlier = self.writes(Location(root), start, self.start[first])
        if later != [] or earlier is None:
            return False
        # What a later trip writes to its own new buffer does not reach this one.
        is_new = root is not None and root.defined_as(FRESH) and root.block is first.block
        return all(is_new and access.root is root for access in earlier)

    def _enclosing(self, op: Operation) -> Iterator[Operation]:
        return takewhile(lambda outer: outer is not self.function, (op, *op.ancestors()))
