"""Control flow, structured or not, as edges; and when each value is born and last used."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from ...dialects.common.slices import constant_int
from ...dialects.scf import forall_bounds
from ...ir import FOR_LOOP, Block, Operation, Region, Value
from ...ir.dominance import reverse_postorder

_ONE_REGION_RUNS_ONCE = frozenset(
    """func.func scf.if affine.if scf.index_switch scf.execute_region memref.alloca_scope
    vector.mask""".split()  # noqa: SIM905
)
CARRIERS = _ONE_REGION_RUNS_ONCE | {"scf.for", "affine.for", "scf.while", "scf.forall"}


class Edge(NamedTuple):
    """From a terminator, or from the start of an op with regions, to a block or an op's end."""

    source: Operation
    target: Block | Operation
    passed: Sequence[Value] = ()
    receivers: Sequence[Value] = ()
    possible: bool = True


def entry_edges(op: Operation) -> list[Edge]:
    if op.has(FOR_LOOP) or op.name == "scf.forall":
        inits, trips = _last(op.operands, len(op.results)), _trips(op)
        return [
            Edge(op, op.body, inits, _last(op.body.args, len(inits))),
            Edge(op, op, inits, op.results, not trips),
        ]
    if op.name == "scf.while":
        return [Edge(op, op.body, op.operands, op.body.args)]
    edges = [Edge(op, region.blocks[0] if region.blocks else op) for region in op.regions]
    return edges if op.name in _ONE_REGION_RUNS_ONCE else [*edges, Edge(op, op)]


def exit_edges(end: Operation) -> list[Edge]:
    """Those of the last op of a block. A region of an unknown op may run any number of times."""
    op, values = end.parent_op, end.operands
    assert op is not None and end.block.parent is not None
    if end.successors:
        passing = end.definition.successor_operands
        return [
            Edge(end, block, [values[i] for i in passing(end, edge)] if passing else (), block.args)
            for edge, block in enumerate(end.successors)
        ]
    if op.has(FOR_LOOP) or op.name == "scf.forall":
        carried = _last(op.body.args, len(op.results))
        values = carried if op.name == "scf.forall" else values
        return [
            Edge(end, op.body, values, carried, _trips(op) != 1),
            Edge(end, op, values, op.results),
        ]
    if end.name == "scf.condition":
        after = op.regions[1].blocks[0]
        return [Edge(end, after, values[1:], after.args), Edge(end, op, values[1:], op.results)]
    if op.name == "scf.while":
        return [Edge(end, op.body, values, op.body.args)]
    if op.name in _ONE_REGION_RUNS_ONCE:
        return [] if op.name == "func.func" else [Edge(end, op, values, op.results)]
    entries = (region.blocks[0] for region in op.regions if region.blocks)
    return [*(Edge(end, entry) for entry in entries), Edge(end, op)]


def incoming_values(ops: Iterable[Operation]) -> dict[Value, list[Value]]:
    """What the edges of these ops, and the selects among them, may pass to each receiver."""
    incoming: dict[Value, list[Value]] = {}
    for op in ops:
        for edge in exit_edges(op) if op.next is None else entry_edges(op) if op.regions else ():
            for value, receiver in zip(edge.passed, edge.receivers):
                incoming.setdefault(receiver, []).append(value)
        if op.name == "arith.select":
            incoming[op.result] = op.operands[1:]
    return incoming


def _last(values: list[Value], count: int) -> list[Value]:
    return values[len(values) - count :]


def _trips(op: Operation) -> int:
    """Zero where it is not known."""
    if op.name == "affine.for":
        return 0
    axes = [op.operands[:3]] if op.name == "scf.for" else zip(*forall_bounds(op))
    count = 1
    for bounds in axes:
        lower, upper, step = map(constant_int, bounds)
        if lower is None or upper is None or not step or not 0 <= lower < upper:
            return 0
        count *= -((lower - upper) // step)
    return count


class Timeline:
    """Numbers the reachable code of a function so that only the edges that repeat go backwards."""

    def __init__(self, function: Operation) -> None:
        self.function = function
        self.ops: list[Operation] = []
        self.blocks: dict[Operation, list[Block]] = {}
        self.start: dict[Operation | Block, int] = {}
        self.end: dict[Operation, int] = {}
        self._loop_ends: dict[Block, Operation] = {}  # The last branch of the cf loop around it.
        self._clock = 0
        self._number(function)

    def position(self, target: Block | Operation) -> int:
        """Where an edge arrives."""
        return self.start[target] if isinstance(target, Block) else self.end[target]

    def birth(self, value: Value) -> int:
        maker = value.op or value.block
        return self.position(maker) if maker in self.start else 0

    def last_op(self, birth: int, user: Operation) -> Operation:
        """The op after which a use by `user` of something born at `birth` cannot happen again."""
        while (parent := user.parent_op) is not None and self.start[parent] > birth:
            user = parent
        if self.start[user.block] > birth:
            return self._loop_ends.get(user.block, user)
        return user

    def _number(self, op: Operation) -> None:
        self.start[op] = self._clock = self._clock + 1
        if op.regions:
            self.blocks[op] = []
            for region in op.regions:
                self.blocks[op] += self._number_region(region)
            self._clock += 1
        self.end[op] = self._clock

    def _number_region(self, region: Region) -> list[Block]:
        order = reverse_postorder(region)
        for block in order:
            self.start[block] = self._clock = self._clock + 1
            for op in block.ops:
                self.ops.append(op)
                self._number(op)
        last, header = None, self._clock + 1
        for block in reversed(order) if len(order) > 1 else ():
            if self.start[block] < header:
                last = block.terminator
            header = min([header, *(self.start[other] for other in block.successors)])
            if last is not None and header <= self.start[block]:
                self._loop_ends[block] = last
        return order


class Lifetimes:
    """When the things that an analysis tracks can be forgotten. Others are never forgotten."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.births: dict[Hashable, int] = {}
        self.deaths: dict[Hashable, int] = {}
        self._last: dict[Hashable, Operation] = {}

    def born(self, key: Hashable, maker: Operation | Block) -> None:
        self.births[key] = self.deaths[key] = self._timeline.position(maker)
        if isinstance(maker, Operation):
            self._last[key] = maker

    def used(self, key: Hashable, user: Operation) -> None:
        if key in self.births:
            last = self._timeline.last_op(self.births[key], user)
            if self._timeline.end[last] > self.deaths[key]:
                self.deaths[key], self._last[key] = self._timeline.end[last], last

    def follow(self, tracked: Callable[[Value], Hashable | None]) -> None:
        """Record the births and uses of values, each under the key that it is tracked by."""
        timeline = self._timeline
        arguments = [v for blocks in timeline.blocks.values() for b in blocks for v in b.args]
        for value in (*arguments, *(result for op in timeline.ops for result in op.results)):
            if tracked(value) is value:
                self.born(value, value.op or value.block)
        for op in timeline.ops:
            for operand in op.operands:
                self.used(tracked(operand), op)

    def keep(self, key: Hashable) -> None:
        self.deaths[key] = self._timeline.end[self._timeline.function]
        self._last.pop(key, None)

    def by_last_op(self) -> dict[Operation, list[Hashable]]:
        dying: dict[Operation, list[Hashable]] = {}
        for key, op in self._last.items():
            dying.setdefault(op, []).append(key)
        return dying

    def is_over(self, key: Hashable, position: int) -> bool:
        """At `position`, is it past its last use, or left over from an earlier trip of a loop?"""
        return key in self.births and not self.births[key] < position <= self.deaths[key]
