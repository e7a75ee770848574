"""The call graph of a module."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from ..dialects import func
from ..ir import Operation
from ..ir.symbols import lookup

Node = TypeVar("Node")
CallGraph = Mapping[Operation, Sequence[Operation]]


def calls_in(function: Operation) -> list[Operation]:
    return [op for op in function.walk() if op.name == "func.call"]


def call_graph(module: Operation) -> dict[Operation, list[Operation]]:
    """Each function's callees. An indirect call may reach any function whose address is taken."""
    graph: dict[Operation, dict[Operation, None]] = {f: {} for f in func.functions(module)}
    addressed: dict[object, dict[Operation, None]] = {}
    indirect: dict[tuple[Operation, object], None] = {}
    for function, callees in graph.items():
        for op in function.walk():
            if op.name == "func.call" and (callee := lookup(op, op.props["callee"])) in graph:
                callees[callee] = None
            elif op.name == "func.constant" and (target := lookup(op, op.props["value"])) in graph:
                addressed.setdefault(op.result.type, {})[target] = None
            elif op.name == "func.call_indirect":
                indirect[function, op.operands[0].type] = None
    for function, type in indirect:
        graph[function].update(addressed.get(type, {}))
    return {function: list(callees) for function, callees in graph.items()}


def callers_among(functions: Sequence[Operation], graph: CallGraph) -> CallGraph:
    callers: dict[Operation, list[Operation]] = {function: [] for function in functions}
    for function in functions:
        for callee in graph[function]:
            callers.get(callee, []).append(function)
    return callers


def addressed_functions(module: Operation) -> set[Operation]:
    """Those that may be called through a pointer, so that their signatures cannot change."""
    names = {op.props["value"] for op in module.walk() if op.name == "func.constant"}
    return {function for function in func.functions(module) if function.props["sym_name"] in names}


def components(module: Operation) -> list[list[Operation]]:
    """The sets of functions that call each other, callees first. Declarations are included."""
    return strongly_connected(call_graph(module))


def reachable(module: Operation, entry: Operation | None) -> dict[Operation, None]:
    """The functions that `entry` may call and itself, or else all of them. Callers come first."""
    graph = call_graph(module)
    groups = strongly_connected(graph, [entry] if entry else ())
    return {function: None for group in reversed(groups) for function in group}


def is_recursive(component: Sequence[Operation], graph: CallGraph) -> bool:
    return len(component) > 1 or component[0] in graph[component[0]]


def strongly_connected(
    graph: Mapping[Node, Iterable[Node]], roots: Iterable[Node] = ()
) -> list[list[Node]]:
    """Tarjan's algorithm, with an explicit stack."""
    found: list[list[Node]] = []
    pending: list[Node] = []
    # The lowest position in `pending` that a node reaches; past the end once it has a component.
    lowest: dict[Node, int] = {}
    path: list[tuple[Node, int, Iterator[Node]]] = []

    def enter(node: Node) -> None:
        lowest[node] = len(pending)
        path.append((node, len(pending), iter(graph[node])))
        pending.append(node)

    for root in roots or graph:
        if root not in lowest:
            enter(root)
        while path:
            node, position, callees = path[-1]
            callee = next(callees, None)
            if callee is None:
                path.pop()
                if lowest[node] == position:
                    found.append(pending[position:])
                    lowest.update(dict.fromkeys(found[-1], len(graph)))
                    del pending[position:]
                else:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
            elif callee in lowest:
                lowest[node] = min(lowest[node], lowest[callee])
            else:
                enter(callee)
    return found
