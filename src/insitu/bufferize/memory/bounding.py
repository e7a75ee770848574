"""Bounds on the dynamic sizes of each allocation, by the shapes of the entry's arguments."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...analysis import calls
from ...analysis.indices.intervals import Cause, Interval, Intervals, exactly
from ...analysis.indices.sizes import Algebra, Size
from ...dialects import func, memref
from ...ir import Operation
from .extents import Extent, Extents, unknown
from .results import own_extents

# For each entry, the shapes of its last arguments: the buffers that its caller gives for results.
Outputs = Mapping[Operation, Collection[tuple[Size, ...]]]


def bound_allocations(
    module: Operation,
    entries: Outputs,
    algebra: Algebra,
    addressed: Collection[Operation],
    vscale: Interval,
) -> dict[Operation, Extent]:
    """A callee's arguments are bounded by all of its calls together."""
    if not any(map(_is_dynamic_allocation, module.walk())):
        return {}
    graph, found = calls.call_graph(module), {}
    passed: dict[Operation, list[list[Extent]]] = {}
    # These cannot be told the entry's shapes, and neither can what they call.
    cut_off = set(addressed)
    reached_from = {f: {f} if f in entries else set() for f in graph}
    for component in reversed(calls.strongly_connected(graph)):
        origins = {entry for function in component for entry in reached_from[function]}
        for callee in (callee for function in component for callee in graph[function]):
            reached_from[callee] |= origins
        is_recursive = calls.is_recursive(component, graph)
        if cut_off.intersection(component):
            cut_off.update(component, *(graph[function] for function in component))
        for function in (f for f in component if not func.is_external(f)):
            # A dim is a size of one entry's argument, and means nothing in a call of another.
            if is_recursive or function in cut_off or len(origins) > 1:
                how = "an indirect call" if function in cut_off else "each of several entries"
                how = "recursion" if is_recursive else how
                cause = Cause(f"what {how} passes to this function", function.loc)
                arguments = [unknown(value.type, cause) for value in function.body.args]
            elif function in entries:
                arguments = own_extents(function, algebra, knows_integers=False)
                shapes = [tuple(map(exactly, shape)) for shape in entries[function]]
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
