"""Bounds on the dynamic sizes of each allocation, by the shapes of the entry's arguments."""

from __future__ import annotations

from collections.abc import Collection

from ...analysis import calls
from ...analysis.indices.intervals import Cause, Interval, Intervals, exactly
from ...analysis.indices.sizes import Algebra, Size
from ...dialects import func, memref
from ...ir import Operation
from .extents import Extent, Extents, unknown
from .results import own_extents


def bound_allocations(
    module: Operation,
    entry: Operation,
    algebra: Algebra,
    addressed: Collection[Operation],
    outputs: Collection[tuple[Size, ...]],
    vscale: Interval,
) -> dict[Operation, Extent]:
    """A callee's arguments are bounded by all of its calls together.

    `outputs` are the shapes of the entry's last arguments, which its caller works out.
    """
    if not any(map(_is_dynamic_allocation, module.walk())):
        return {}
    graph, found = calls.call_graph(module), {}
    passed: dict[Operation, list[list[Extent]]] = {}
    # These cannot be told the entry's shapes, and neither can what they call.
    cut_off = set(addressed)
    for component in reversed(calls.strongly_connected(graph)):
        is_recursive = calls.is_recursive(component, graph)
        if cut_off.intersection(component):
            cut_off.update(component, *(graph[function] for function in component))
        for function in (f for f in component if not func.is_external(f)):
            if is_recursive or function in cut_off:
                how = "recursion" if is_recursive else "an indirect call"
                cause = Cause(f"what {how} passes to this function", function.loc)
                arguments = [unknown(value.type, cause) for value in function.body.args]
            elif function is entry:
                arguments = own_extents(entry, algebra, knows_integers=False)
                shapes = [tuple(map(exactly, shape)) for shape in outputs]
                arguments[len(arguments) - len(shapes) :] = shapes
            else:
                arguments = [
                    tuple(map(Intervals(algebra).join, zip(*column)))
                    for column in zip(*passed.get(function, ()))
                ]
            extents = Extents(algebra, function, arguments, vscale)
            for op in function.walk():
                if op.name == "func.call":
                    passed.setdefault(func.callee(op), []).append([extents[v] for v in op.operands])
                elif _is_dynamic_allocation(op):
                    found[op] = extents[op.result]
    return found


def _is_dynamic_allocation(op: Operation) -> bool:
    return op.name in memref.ALLOCATIONS and not op.result.type.is_static
