"""Bounds on the dynamic sizes of each allocation, by the shapes of the entries' arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping

from ...analysis import calls
from ...analysis.indices import (
    Cause,
    Dim,
    FunctionFacts,
    Interval,
    Linear,
    Ranges,
    Size,
    join,
    symbol,
)
from ...analysis.indices.arguments import CHECKED, Bounds, axis_names, size_bounds
from ...analysis.indices.flow import slots_of
from ...analysis.indices.linear import VALUE, lifted
from ...analysis.indices.sizes import Ends, enclose
from ...dialects import func
from ...ir import INDEX, UNINITIALIZED, MemRefType, Operation

# For each entry, the shapes of its result buffers, which are its last arguments.
Entries = Mapping[Operation, Collection[tuple[Size, ...]]]


def bound_allocations(
    module: Operation, entries: Entries, addressed: Collection[Operation], vscales: range
) -> dict[Operation, list[Interval]]:
    """A callee's arguments are bounded by all of its calls together.

    A `Dim` stands for a size of whichever entry is running, or for 0 if that has no such size.
    """
    if not any(map(_is_dynamic_allocation, module.walk())):
        return {}
    graph, found = calls.call_graph(module), {}
    passed: dict[Operation, list[list[list[Interval]]]] = {}
    # These cannot be told the entry's shapes, and neither can what they call.
    cut_off = set(addressed)
    for component in reversed(calls.strongly_connected(graph)):
        is_recursive = calls.is_recursive(component, graph)
        if cut_off.intersection(component):
            cut_off.update(component, *(graph[function] for function in component))
        for function in (f for f in component if not func.is_external(f)):
            if is_recursive or function in cut_off:
                how = "recursion" if is_recursive else "an indirect call"
                unknown = Interval(cause=Cause(f"what {how} passes to this function", function.loc))
                arguments = [[unknown] * len(slots_of(value)) for value in function.body.args]
            elif function in entries:
                arguments = own_intervals(function, knows_integers=False)
                shapes = [list(map(_exactly, shape)) for shape in entries[function]]
                arguments[len(arguments) - len(shapes) :] = shapes
            else:
                columns = zip(*passed.get(function, ()))
                arguments = [list(map(join, zip(*column))) for column in columns]
            facts = FunctionFacts(function, arguments, vscales)
            for op in function.walk():
                if op.name == "func.call":
                    intervals = list(map(facts.intervals, op.operands))
                    passed.setdefault(func.callee(op), []).append(intervals)
                elif _is_dynamic_allocation(op):
                    found[op] = facts.intervals(op.result)
    return _at_their_bounds(found, entries)


def _at_their_bounds(
    found: dict[Operation, list[Interval]], entries: Entries
) -> dict[Operation, list[Interval]]:
    """Constants, if every open size of every entry is bounded."""
    stated = {entry: open_sizes(entry, len(entries[entry])) for entry in entries}
    bounded = {e: {dim: ends for dim, ends in own.items() if ends} for e, own in stated.items()}
    if bounded != stated or not any(stated.values()):
        return found
    dims = {dim for own in bounded.values() for dim in own}
    ends = {e: {dim: own.get(dim, (0, 0)) for dim in dims} for e, own in bounded.items()}
    columns = {dim: [end for own in ends.values() for end in own[dim]] for dim in dims}
    shared = _greatest_within({dim: (min(each), max(each)) for dim, each in columns.items()})
    greatest = {entry: _greatest_within(own) for entry, own in ends.items()}

    def widest(op: Operation, interval: Interval) -> Interval:
        if interval.high is None:
            return interval
        most = next((greatest[outer] for outer in op.ancestors() if outer in greatest), shared)
        return Interval(Linear(), Linear(max(most(interval.high), 0)), interval.cause)

    return {op: [widest(op, interval) for interval in shape] for op, shape in found.items()}


def _greatest_within(bounds: Mapping[Dim, Ends]) -> Callable[[Linear], int]:
    """The search sees terms that cancel, but gives up on a long form."""
    ranges, known = Ranges(), dict[Hashable, Ends]()
    for dim, ends in bounds.items():
        ranges.declare(dim, *ends)

    def greatest(size: Linear) -> int:
        _, most = enclose(size, lambda *dim: bounds[Dim(*dim)], known)
        return most if (closer := ranges.most(size)) is None else min(most, closer)

    return greatest


def open_sizes(entry: Operation, outputs: int) -> dict[Dim, Bounds | None]:
    """Of its arguments, without the last `outputs`, which hold results."""
    bounds, found = size_bounds(entry) if CHECKED in entry.attrs else {}, {}
    for argument in entry.body.args[: len(entry.body.args) - outputs]:
        if isinstance(argument.type, MemRefType):
            for axis, name in enumerate(axis_names(entry, argument.index)):
                if argument.type.shape[axis] is None:
                    found[Dim(argument.index, axis)] = bounds.get(name)
    return found


def own_intervals(function: Operation, knows_integers: bool) -> list[list[Interval]]:
    """Each size of an argument is a `Dim`."""
    found = []
    for i, type in enumerate(value.type for value in function.body.args):
        if isinstance(type, MemRefType):
            found.append([_exactly(symbol(Dim(i, axis))) for axis in range(type.rank)])
        elif knows_integers and type is INDEX:
            found.append([_exactly(symbol(Dim(i, VALUE)))])
        else:
            what = f"the value of argument {i} of @{function.props['sym_name']}"
            found.append([Interval(cause=Cause(what, function.loc))])
    return found


def _exactly(size: Size) -> Interval:
    return Interval(lifted(size), lifted(size))


def _is_dynamic_allocation(op: Operation) -> bool:
    return op.has(UNINITIALIZED) and not op.result.type.is_static
