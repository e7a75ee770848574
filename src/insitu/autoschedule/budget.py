"""Weighs what vectorizing an op saves against the time that it takes to compile.

Ops are ranked by the cycles that vector code saves in one run of the program, and each has to save
its price. The first op's is one cycle, and the price rises steadily with the rank, up to the saving
that repays compiling in any module. So a small program is vectorized throughout, a huge one where
its time goes, and one more op moves the price of the others by under 0.3%.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..analysis.calls import call_graph, calls_in, is_recursive, strongly_connected
from ..analysis.indices import trip_count
from ..ir import FOR_LOOP, RUNS_ONCE, Operation
from ..ir.symbols import lookup
from ..schedule.nest import Nest
from ..targets import Target
from .cost_model import vectorizing_gain

# On a structured op that is to become plain loops. It holds after bufferization too.
STAYS_SCALAR = "insitu.stays_scalar"

# These weigh the time of compiling, so they are the same for every target.
_OPS_THAT_DOUBLE_THE_PRICE = 256
_FULL_PRICE = 1 << 15  # Cycles.
_OFTEN = _FULL_PRICE  # An op that runs so many times repays it, however small it is.


def not_worth_vectorizing(
    module: Operation, ops: list[Operation], target: Target
) -> list[Operation]:
    return below_their_price(module, {op: vectorizing_gain(Nest(op), target.costs) for op in ops})


def below_their_price(
    module: Operation, savings: Mapping[Operation, float], price: float = 1
) -> list[Operation]:
    """`savings` are for one run of each op, and `price` is that of the first."""
    calls = _call_counts(module) if savings else {}
    gains = {op: saving * max(_runs(op, calls), 1) for op, saving in savings.items()}
    ranked = sorted(gains, key=gains.__getitem__, reverse=True)
    for rank, op in enumerate(ranked):
        if gains[op] < price:
            return ranked[rank:]
        price = min(price * 2 ** (1 / _OPS_THAT_DOUBLE_THE_PRICE), _FULL_PRICE)
    return []


def _call_counts(module: Operation) -> dict[Operation, int]:
    """How many times each function may run, up to `_OFTEN`."""
    graph = call_graph(module)
    counts: dict[Operation, int] = {}
    for component in reversed(strongly_connected(graph)):
        if is_recursive(component, graph):
            counts |= dict.fromkeys(component, _OFTEN)
        for function in component:
            counts.setdefault(function, 1)
            for call in calls_in(function):
                if callee := lookup(call, call.props["callee"]):
                    counts[callee] = min(counts.get(callee, 0) + _runs(call, counts), _OFTEN)
    return counts


def _runs(op: Operation, calls: dict[Operation, int]) -> int:
    """What cannot be counted, such as a branch that may loop, counts as running often."""
    count = 1
    for outer in op.ancestors():
        if any(len(region.blocks) > 1 for region in outer.regions):
            return _OFTEN
        if outer.name == "func.func":
            count *= calls.get(outer, 1)
            break
        if not outer.has(RUNS_ONCE):
            trips = trip_count(outer) if outer.has(FOR_LOOP) else None
            count *= _OFTEN if trips is None else trips
    return min(count, _OFTEN)
