"""Forward dataflow over one function.

The state is a single table with a trail of its changes. A path through an op's regions is kept as
its difference from the state in front of the op, so a branch or loop costs what it changes, not
what is known. What a loop's header has learnt is kept between visits, so nesting does not multiply.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from ...ir import Block, Operation
from .control import Edge, Timeline, entry_edges, exit_edges

Changes = dict[Hashable, Any]


class State:
    """Its entries are never changed in place. An empty one is the same as none."""

    def __init__(self) -> None:
        self._cells: Changes = {}
        self._trail: list[tuple[Hashable, Any]] = []
        self.get = self._cells.get

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._cells)

    def set(self, key: Hashable, value: Any) -> None:
        self._trail.append((key, self.get(key)))
        self._store(key, value)

    def _store(self, key: Hashable, value: Any) -> None:
        if value:
            self._cells[key] = value
        else:
            self._cells.pop(key, None)

    def mark(self) -> int:
        return len(self._trail)

    def changes(self, mark: int) -> Changes:
        before = dict(reversed(self._trail[mark:]))
        return {key: self.get(key) for key, old in before.items() if self.get(key) is not old}

    def rewind(self, mark: int) -> None:
        while len(self._trail) > mark:
            self._store(*self._trail.pop())


class Dataflow(ABC):
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.state = State()
        self._headers: dict[Block, Changes] = {}
        self._relevant: set[Operation] = set()

    @abstractmethod
    def step(self, op: Operation) -> bool:
        """What `op` itself does, ahead of its regions. Says whether anything can follow it."""

    @abstractmethod
    def finish(self, op: Operation) -> None:
        """What follows an op and its regions. It is not called for the last op of a block."""

    @abstractmethod
    def cross(self, edge: Edge, changed: Callable[[], Iterable[Hashable]]) -> bool:
        """Pass values along `edge`, and say whether it can be taken."""

    @abstractmethod
    def meet(self, key: Hashable, old: Any, new: Any, passes: int) -> Any:
        """What holds on both paths. `passes` counts the trips round the loop that is closed."""

    def run(self, relevant: Iterable[Operation]) -> None:
        """The regions that hold none of the `relevant` ops are passed over."""
        for op in relevant:
            outer = op if op.regions else op.parent_op
            while outer is not None and outer not in self._relevant:
                self._relevant.add(outer)
                outer = outer.parent_op
        self._solve(self.timeline.function)

    def _solve(self, op: Operation) -> bool:
        """Says whether the end of `op` can be reached."""
        passes = 0
        while True:
            arrived: dict[Block | Operation, Changes] = {}
            departures = self._depart(entry_edges(op), self.state.mark())
            repeat = self._arrive(departures, arrived, passes)
            for block in self.timeline.blocks[op]:
                if block in self._headers:
                    arrived[block] = self._meet(self._headers[block], arrived.get(block), 0)
                if block in arrived:
                    repeat |= self._arrive(self._block(block, arrived[block]), arrived, passes)
            if not repeat:
                break
            passes += 1
        for key, value in arrived.get(op, {}).items():
            self.state.set(key, value)
        return op in arrived

    def _block(self, block: Block, entry: Changes) -> list[tuple[Edge, Changes]]:
        state, departures = self.state, []
        mark = state.mark()
        for key, value in entry.items():
            state.set(key, value)
        for op in block.ops:
            if not self.step(op) or (op in self._relevant and not self._solve(op)):
                break
            if op.next is not None:
                self.finish(op)
            else:
                departures = self._depart(exit_edges(op), mark)
        state.rewind(mark)
        return departures

    def _depart(self, edges: Iterable[Edge], base: int) -> list[tuple[Edge, Changes]]:
        state, departures = self.state, []
        for edge in edges:
            mark = state.mark()
            if edge.possible and self.cross(edge, lambda: state.changes(base)):
                departures.append((edge, state.changes(base)))
            state.rewind(mark)
        return departures

    def _arrive(
        self,
        departures: Iterable[tuple[Edge, Changes]],
        arrived: dict[Block | Operation, Changes],
        passes: int,
    ) -> bool:
        """Says whether a block that has been run has to be run again."""
        repeat = False
        for edge, changes in departures:
            target, repeats = edge.target, self.repeats(edge)
            old = arrived.get(target)
            new = changes if old is None else self._meet(old, changes, passes if repeats else 0)
            arrived[target] = new
            if repeats and isinstance(target, Block) and new is not old:
                self._headers[target], repeat = new, True
        return repeat

    def repeats(self, edge: Edge) -> bool:
        return self.timeline.position(edge.target) <= self.timeline.start[edge.source]

    def _meet(self, old: Changes, new: Changes | None, passes: int) -> Changes:
        """`old` itself, if it allows for `new` already."""
        if new is None:
            return old
        weakened = {}
        for key in old | new:
            base = self.state.get(key)
            left, right = old.get(key, base), new.get(key, base)
            if left is not right and (both := self.meet(key, left, right, passes) or None) != left:
                weakened[key] = both
        return old | weakened if weakened else old
