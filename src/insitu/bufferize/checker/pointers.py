"""Where memrefs come from, what ops do to them, and what functions do to their arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from ...analysis import calls
from ...dialects import builtin, func, linalg
from ...dialects.insitu import WITNESS
from ...ir import CALL, CAST, ON_HEAP, PURE, VIEW, BaseMemRefType, Operation, StringAttr, Value
from ...ir.symbols import lookup
from .control import Edge, Timeline, incoming_values

Root = Value | Operation  # A memref that is not a view, or a `memref.global`.


class Effects(NamedTuple):
    """Of a function: positions of arguments, and for each result what it may point into."""

    reads: frozenset[int]
    writes: frozenset[int]
    results: tuple[frozenset[int | Operation], ...] = ()
    # For each result, the argument that it always is, if any. Empty if it is never returned.
    equal_to: tuple[frozenset[int] | None, ...] = ()


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, BaseMemRefType)


def is_cast(op: Operation) -> bool:
    """Whether each of its results is the memref in the same position, under another type."""
    is_renaming = op.name in ("memref.memory_space_cast", "memref.distinct_objects")
    return is_renaming or (op.has(CAST) and is_buffer(op.operands[0]))


def is_view(op: Operation) -> bool:
    return op.has(VIEW) and is_buffer(op.operands[0]) and not is_cast(op)


def is_followed(op: Operation) -> bool:
    """Whether it is known where the memrefs come from that an op without regions gives."""
    is_new = op.has(ON_HEAP) or op.has(CALL)
    return is_new or is_view(op) or is_cast(op) or op.name == "arith.select"


def arena_of(function: Operation) -> Value | None:
    marks = () if func.is_external(function) else func.argument_attributes(function)
    return function.body.args[-1] if marks and "insitu.arena" in marks[-1] else None


def is_unknown(op: Operation) -> bool:
    """Whether nothing says what it does to the memrefs that it takes."""
    return op.definition.effects is None and not op.has(PURE) and op.name != "func.call"


def touches_contents(op: Operation) -> bool:
    return op.name != WITNESS and (op.definition.effects is not None or not op.has(PURE))


class Pointers:
    """`sources` has, for each root that control flow or a call passes on, what it may be."""

    def __init__(self, timeline: Timeline, effects: Mapping[Operation, Effects]) -> None:
        self.timeline = timeline
        self._effects = effects
        self._roots: dict[Value, Root] = {}
        self._equals: dict[Value, Value | None] = {}  # None for what is not returned at all yet.
        self.sources: dict[Root, list[Root]] = {}
        # The ops that take or give a memref.
        self.users = [op for op in timeline.ops if any(map(is_buffer, (*op.operands, *op.results)))]
        self.arena = arena_of(timeline.function)
        # The views of a result's bytes that hold temporaries, and those results.
        self.rooms = {
            op.result: cast.operands[0]
            for op in self.users
            if op.name == "memref.view" and self.arena
            if (cast := op.operands[0].op) and builtin.exposes_bytes(cast)
            if cast.operands[0].op is None and cast.operands[0].block is self.arena.block
        }
        incoming = {new: old for new, old in incoming_values(self.users).items() if is_buffer(new)}
        self._find_equals(incoming)
        for op in self.users:
            if any(map(is_buffer, op.results)) and not self.is_temporary(op):
                self._define(op)
        for receiver, values in incoming.items():
            if self.root(receiver) is receiver:
                self.sources[receiver] = list(map(self.root, values))

    def root(self, value: Value) -> Root:
        value = self.first_name(value)
        return self._roots.get(value, value)

    def roots_taken(self, op: Operation) -> list[Root]:
        return [self.root(value) for value in op.operands if is_buffer(value)]

    def first_name(self, value: Value) -> Value:
        """The earliest memref that `value` is always equal to."""
        return self._resolve(value) or value

    def is_temporary(self, op: Operation) -> bool:
        """A view of the arena, or of a room in a result, is a buffer of its own."""
        source = op.operands[0] if op.name == "memref.view" else None
        return source is not None and (source is self.arena or source in self.rooms)

    def moves(self, edge: Edge) -> list[tuple[Value, Value]]:
        """What is passed to each receiver that is a root."""
        pairs = zip(edge.passed, edge.receivers)
        return [(old, new) for old, new in pairs if new in self.sources]

    def _resolve(self, value: Value) -> Value | None:
        path: list[Value] = []
        first: Value | None = value
        while first is not None and first in self._equals:
            path.append(first)
            first = self._equals[first]
        self._equals.update(dict.fromkeys(path, first))
        return first

    def _find_equals(self, incoming: Mapping[Value, list[Value]]) -> None:
        """Casts, results that are always an argument, and merges of only one memref."""
        for op in self.users:
            if is_cast(op):
                self._equals.update(zip(op.results, op.operands))
            elif op.name == "func.call":
                for result, positions in zip(op.results, self.effects(op).equal_to):
                    if positions is not None:
                        self._equals[result] = op.operands[min(positions)] if positions else None
        # What leaves a region is followed out of it at first, and may then lead back outside.
        direct, unsettled = dict(self._equals), list(incoming)
        while True:
            for receiver in unsettled:
                others = set(map(self._resolve, incoming[receiver])) - {receiver, None}
                if len(others) <= 1:
                    self._equals[receiver] = others.pop() if others else None
            count, unsettled = len(unsettled), [v for v in unsettled if v not in self._equals]
            if len(unsettled) == count:
                break
        for receiver in incoming.keys() & self._equals.keys():
            first = self._resolve(receiver)
            if first is None or _is_in_sight(self._base(first), receiver):
                direct[receiver] = first
        self._equals = direct

    def _base(self, value: Value) -> Value:
        while (op := value.op) is not None and is_view(op) and not self.is_temporary(op):
            value = self.first_name(op.operands[0])
        return value

    def _define(self, op: Operation) -> None:
        if is_view(op):
            self._roots[op.results[0]] = self.root(op.operands[0])
        elif op.name == "memref.get_global":
            self._roots[op.result] = lookup(op, op.props["name"]) or op
        elif op.name == "func.call":
            for result, sources in zip(op.results, self.effects(op).results):
                if sources and self.root(result) is result:
                    self.sources[result] = [
                        self.root(op.operands[source]) if isinstance(source, int) else source
                        for source in sources
                    ]
        elif not (is_followed(op) or op.regions) and (operands := self.roots_taken(op)):
            self.sources.update((v, list(operands)) for v in op.results if is_buffer(v))

    def effects(self, call: Operation) -> Effects:
        return self._effects.get(func.callee(call), _NOTHING)

    def origins(self, roots: Iterable[Root], seen: set[Root] | None = None) -> Iterator[Root]:
        """All that `roots` may be, themselves included, and less what has been `seen`."""
        seen = set() if seen is None else seen
        pending = list(roots)
        for root in pending:
            if root not in seen:
                seen.add(root)
                pending += self.sources.get(root, ())
                yield root

    def accesses(self, op: Operation) -> tuple[list[int], list[int]]:
        """The positions of the memrefs that `op` reads, and of those that it writes."""
        reads: Iterable[int]
        writes: Iterable[int]
        if op.name == "func.call":
            reads, writes = map(sorted, self.effects(op)[:2])
        elif linalg.is_structured(op):
            reads, writes = (arg.index for arg in op.body.args if arg.uses), op.span("outputs")
        elif (declared := op.definition.effects) is not None:
            reads, writes = ([i for name in group for i in op.span(name)] for group in declared[:2])
        else:
            reads, writes = range(len(op.operands)) if is_unknown(op) else (), ()
        return (
            [position for position in reads if is_buffer(op.operands[position])],
            [position for position in writes if is_buffer(op.operands[position])],
        )

    def summarize(self) -> Effects:
        function = self.timeline.function
        arguments = set(function.body.args)

        def outside(values: Iterable[Value]) -> Iterator[int | Operation]:
            for root in self.origins(self.root(value) for value in values if is_buffer(value)):
                if isinstance(root, Operation):
                    yield root
                elif root in arguments:
                    yield root.index

        accessed: tuple[list[Value], list[Value]] = [], []
        for op in self.users:
            for values, positions in zip(accessed, self.accesses(op)):
                values += (op.operands[position] for position in positions)
        reads, writes = (frozenset(i for i in outside(v) if isinstance(i, int)) for v in accessed)
        ends = [end for end in func.returns(function) if end in self.timeline.start]
        returned = list(zip(*(end.operands for end in ends)))
        results = tuple(frozenset(outside(values)) for values in returned)
        equal_to = []
        for choices in returned:
            names = {name for name in map(self._resolve, choices) if name is not None}
            is_one = len(names) <= 1 and names <= arguments and is_buffer(choices[0])
            equal_to.append(frozenset(name.index for name in names) if is_one else None)
        return Effects(reads, writes, results, tuple(equal_to))


_NOTHING = Effects(frozenset(), frozenset())


def declared_effects(function: Operation) -> Effects:
    """An external function reads and writes every argument that is not marked otherwise."""
    marks = (each.get("bufferization.access") for each in func.argument_attributes(function))
    access = [mark.value if isinstance(mark, StringAttr) else "read-write" for mark in marks]
    reads, writes = (
        frozenset(i for i, words in enumerate(access) if word in words)
        for word in ("read", "write")
    )
    return Effects(reads, writes)


def bottom_up(
    module: Operation, visit: Callable[[Pointers], bool], effects: dict[Operation, Effects]
) -> None:
    """Visit callees first, and a caller again whenever a visit has learnt more of its callee.

    `effects` has those of the external functions, and gains the others.
    """
    graph = calls.call_graph(module)
    for component in calls.strongly_connected(graph):
        timelines = {f: Timeline(f) for f in component if not func.is_external(f)}
        callers: dict[Operation, list[Operation]] = {function: [] for function in timelines}
        for function in timelines:
            count = len(func.signature(function).results)
            effects[function] = _NOTHING._replace(equal_to=(frozenset(),) * count)
            for callee in graph[function]:
                if callee in callers:
                    callers[callee].append(function)
        latest, pending = {}, dict.fromkeys(timelines)
        while pending:
            function, _ = pending.popitem()
            latest[function] = Pointers(timelines[function], effects)
            known, effects[function] = effects[function], latest[function].summarize()
            if known != effects[function]:
                pending.update(dict.fromkeys(callers[function]))
        pending = dict.fromkeys(timelines)
        while pending:
            function, _ = pending.popitem()
            if visit(latest[function]):
                pending.update(dict.fromkeys(callers[function]))


def _is_in_sight(value: Value, later: Value) -> bool:
    owner = later.block.parent_op
    around = (owner, *owner.ancestors()) if owner else ()
    regions = (later.block.parent, *(op.parent.parent for op in around if op.parent))
    return value.block.parent in regions
