"""Where memrefs come from, what ops do to them, and what functions do to their arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from ..analysis import calls
from ..dialects import func, linalg
from ..dialects.insitu import WITNESS
from ..ir import PURE, BaseMemRefType, Operation, StringAttr, Value
from ..ir.symbols import lookup
from .control import Timeline, entry_edges, exit_edges

Root = Value | Operation  # A memref that is not a view, or a `memref.global`.

VIEWS = frozenset(
    f"memref.{name}"
    for name in """cast memory_space_cast assume_alignment subview expand_shape collapse_shape
    reshape transpose view reinterpret_cast extract_strided_metadata""".split()  # noqa: SIM905
) | {"vector.type_cast"}
HEAP = ("memref.alloc", "memref.realloc", "bufferization.clone")


class Effects(NamedTuple):
    """Of a function: positions of arguments, and for each result what it may point into."""

    reads: frozenset[int]
    writes: frozenset[int]
    results: tuple[frozenset[int | Operation], ...]


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, BaseMemRefType)


def is_unknown(op: Operation) -> bool:
    """Whether nothing says what it does to the memrefs that it takes."""
    return op.definition.effects is None and not op.has(PURE) and op.name != "func.call"


def touches_contents(op: Operation) -> bool:
    return op.name != WITNESS and (op.definition.effects is not None or not op.has(PURE))


class Pointers:
    """`sources` has, for each root that control flow or a call passes on, what it may be."""

    def __init__(
        self,
        timeline: Timeline,
        effects: Mapping[Operation, Effects],
        starts_buffer: Callable[[Operation], bool] = lambda _: False,
    ) -> None:
        self.timeline = timeline
        self._effects = effects
        self._roots: dict[Value, Root] = {}
        self.sources: dict[Root, list[Root]] = {}
        self.users: list[Operation] = []  # The ops that take or give a memref.
        for op in timeline.ops:
            if any(map(is_buffer, op.results)):
                self.users.append(op)
                if not starts_buffer(op):
                    self._define(op)
            elif any(map(is_buffer, op.operands)):
                self.users.append(op)
        for op in self.users:
            edges = entry_edges(op) if op.regions else exit_edges(op) if op.next is None else ()
            for edge in edges:
                for value, receiver in zip(edge.passed, edge.receivers):
                    if is_buffer(value):
                        self.sources.setdefault(receiver, []).append(self.root(value))

    def root(self, value: Value) -> Root:
        return self._roots.get(value, value)

    def _define(self, op: Operation) -> None:
        if op.name in VIEWS:
            self._roots[op.results[0]] = self.root(op.operands[0])
        elif op.name == "memref.get_global":
            self._roots[op.result] = lookup(op, op.props["name"]) or op
        elif op.name == "func.call":
            for result, sources in zip(op.results, self.effects(op).results):
                if sources:
                    self.sources[result] = [
                        self.root(op.operands[source]) if isinstance(source, int) else source
                        for source in sources
                    ]
        elif op.name not in HEAP and op.name != "func.call_indirect" and not op.regions:
            operands = [self.root(value) for value in op.operands if is_buffer(value)]
            self.sources.update(
                (v, list(operands)) for v in op.results if is_buffer(v) and operands
            )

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
        returned = zip(*(end.operands for end in func.returns(function)))
        return Effects(reads, writes, tuple(frozenset(outside(values)) for values in returned))


_NOTHING = Effects(frozenset(), frozenset(), ())


def declared_effects(function: Operation) -> Effects:
    """An external function reads and writes every argument that is not marked otherwise."""
    marks = (each.get("bufferization.access") for each in func.argument_attributes(function))
    access = [mark.value if isinstance(mark, StringAttr) else "read-write" for mark in marks]
    reads, writes = (
        frozenset(i for i, words in enumerate(access) if word in words)
        for word in ("read", "write")
    )
    return Effects(reads, writes, ())


def bottom_up(module: Operation, visit: Callable[[Operation], bool]) -> None:
    """Visit callees first, and a caller again whenever a visit has learnt more of its callee."""
    graph = calls.call_graph(module)
    for component in calls.strongly_connected(graph):
        callers: dict[Operation, list[Operation]] = {function: [] for function in component}
        for function in component:
            for callee in graph[function]:
                if callee in callers:
                    callers[callee].append(function)
        pending = dict.fromkeys(component)
        while pending:
            function, _ = pending.popitem()
            if visit(function):
                pending.update(dict.fromkeys(callers[function]))
