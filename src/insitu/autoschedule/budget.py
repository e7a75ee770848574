"""Which ops are worth scheduling in a module that has thousands.

Vector code is several times longer than a plain loop, and LLVM's time goes by length. An op that
runs few iterations in the whole program cannot repay that.
"""

from __future__ import annotations

from ..analysis.calls import call_graph, calls_in, is_recursive, strongly_connected
from ..analysis.indices import trip_count
from ..ir import Operation
from ..ir.symbols import lookup
from ..schedule.nest import Nest
from .traits import volume

_MOST_OPS = 1000
_LIGHT = 1 << 14  # Iterations.
_RUN_ONCE = frozenset({"builtin.module", "scf.if", "scf.index_switch", "affine.if"})


def within_budget(module: Operation, ops: list[Operation]) -> list[Operation]:
    if len(ops) <= _MOST_OPS:
        return ops
    calls = _call_counts(module)
    return [op for op in ops if volume(nest := Nest(op), nest.loops) * _runs(op, calls) >= _LIGHT]


def _call_counts(module: Operation) -> dict[Operation, int]:
    """How often each function may run, up to `_LIGHT`."""
    graph = call_graph(module)
    counts: dict[Operation, int] = {}
    for component in reversed(strongly_connected(graph)):
        if is_recursive(component, graph):
            counts |= dict.fromkeys(component, _LIGHT)
        for function in component:
            counts.setdefault(function, 1)
            for call in calls_in(function):
                if callee := lookup(call, call.props["callee"]):
                    counts[callee] = min(counts.get(callee, 0) + _runs(call, counts), _LIGHT)
    return counts


def _runs(op: Operation, calls: dict[Operation, int]) -> int:
    """What cannot be counted, such as a branch that may loop, counts as running often."""
    count = 1
    for outer in op.ancestors():
        if any(len(region.blocks) > 1 for region in outer.regions):
            return _LIGHT
        if outer.name in ("scf.for", "affine.for"):
            trips = trip_count(outer)
            count *= _LIGHT if trips is None else trips
        elif outer.name == "func.func":
            count *= calls.get(outer, 1)
        elif outer.name not in _RUN_ONCE:
            return _LIGHT
    return count
