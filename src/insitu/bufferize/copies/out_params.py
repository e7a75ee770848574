"""Turns the memref results of any buffer code into out-parameters, and computes into them."""

from __future__ import annotations

from ...analysis import calls
from ...dialects import func, memref
from ...ir import UNIT, MemRefType, Operation
from ...ir.symbols import is_public
from . import layouts, views
from .forwarding import forward_copies
from .leftovers import remove_leftovers
from .results import Deliveries, Delivery, deliver_results, receive_results, sizes_from_arguments


def convert_results(module: Operation, public_too: bool, mark: bool) -> None:
    graph = calls.call_graph(module)
    called = {callee for callees in graph.values() for callee in callees}
    fixed = calls.addressed_functions(module)
    deliveries: dict[Operation, Deliveries] = {}
    for component in calls.strongly_connected(graph):
        for function in component:
            if function not in fixed and (public_too or not is_public(function)):
                deliveries[function] = _deliveries(function, function in called)
        for function in component:
            receive_results(function, deliveries, None)
            changes = deliveries.get(function, {})
            outputs = deliver_results(function, changes, {"bufferize.result": UNIT} if mark else {})
            if outputs:
                forward_copies(function, _is_replaceable, (), outputs)
                remove_leftovers(function)


def _is_replaceable(op: Operation) -> bool:
    return op.name in memref.ALLOCATIONS and not views.relies_on_address(op.result)


def _deliveries(function: Operation, is_called: bool) -> Deliveries:
    """A result stays one if its callers could not know its size."""
    found = {}
    for index, type in enumerate(func.signature(function).results):
        if isinstance(type, MemRefType):
            sizes = () if type.is_static or not is_called else sizes_from_arguments(function, index)
            takes_dense = layouts.fits(layouts.dense_type(type), type)
            if sizes is not None:
                found[index] = Delivery(type if takes_dense else layouts.dense_type(type), sizes)
    return found
