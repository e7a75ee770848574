"""Passes that change the memref parameters and results of functions, and their calls."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ...analysis import calls
from ...analysis.accesses import is_buffer
from ...dialects import func, memref
from ...ir import (
    CAST,
    UNINITIALIZED,
    UNIT,
    BaseMemRefType,
    Builder,
    MemRefType,
    Operation,
    Type,
    Value,
)
from ...ir.symbols import is_public
from ...ir.views import view_source
from . import layouts, views
from .forwarding import forward_copies
from .leftovers import remove_leftovers
from .results import Deliveries, Delivery, deliver_results, receive_results, sizes_from_arguments


def drop_equivalent_results(module: Operation, modify_public_functions: bool) -> None:
    """Drop the memref results that are always one of the function's arguments."""
    fixed = calls.addressed_functions(module)
    deliveries: dict[Operation, Deliveries] = {}
    for component in calls.components(module):
        # Calls of earlier components go first: a result may be passed through them.
        for function in component:
            receive_results(function, deliveries, None)
        found = {
            function: _equivalents(function)
            for function in component
            if function not in fixed and (modify_public_functions or not is_public(function))
        }
        for function in component:
            receive_results(function, found, None)
            if found.get(function):
                deliver_results(function, found[function], {})
                remove_leftovers(function)
        deliveries.update(found)


def _equivalents(function: Operation) -> Deliveries:
    found, ends = {}, func.returns(function)
    for index, type in enumerate(func.signature(function).results):
        if ends and isinstance(type, BaseMemRefType):
            first, *others = {_uncast(end.operands[index]) for end in ends}
            is_argument = not others and func.function_taking(first)
            if is_argument and (first.type is type or memref.can_cast(first.type, type)):
                found[index] = Delivery(argument=first.index, is_there=True)
    return found


def convert_results(module: Operation, public_too: bool, mark: bool) -> None:
    """Turn memref results into out-parameters, and compute into those."""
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
    return op.has(UNINITIALIZED) and not views.relies_on_address(op.result)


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


def narrow_parameters(module: Operation, fixed: Collection[Operation]) -> None:
    """Narrow the layouts that functions take to those that their callers pass, unless `fixed`."""
    sites: dict[Operation, list[Operation]] = {}
    for function in func.functions(module):
        for call in calls.calls_in(function):
            sites.setdefault(func.callee(call), []).append(call)
    for component in reversed(calls.components(module)):
        for function in component:
            if function in sites and function not in fixed and not func.is_external(function):
                _narrow(function, sites[function])


def _uncast(buffer: Value, is_skipped: Callable[[Type, Type], bool] = lambda *_: True) -> Value:
    while (source := view_source(buffer, CAST)) and is_skipped(source.type, buffer.type):
        buffer = source
    return buffer


def _only_forgets_layout(source: Type, target: Type) -> bool:
    is_alike = isinstance(source, MemRefType) and source.shape == target.shape
    return is_alike and layouts.fits(source, target)


def _narrow(function: Operation, sites: list[Operation]) -> None:
    for parameter in filter(is_buffer, function.body.args):
        if not isinstance(parameter.type, MemRefType) or parameter.type.layout is None:
            continue
        passed = [_uncast(call.operands[parameter.index], _only_forgets_layout) for call in sites]
        types = [
            v.type for v in passed if v is not parameter and isinstance(v.type, BaseMemRefType)
        ]
        type = layouts.join(types) if types else None
        if type is None or (changes := views.retyping(parameter, type)) is None:
            continue
        views.retype(changes)
        for call, buffer in zip(sites, passed):
            builder = Builder.before(views.passing_point(call))
            call.set_operand(parameter.index, memref.cast(builder, buffer, type))
    narrowed = [parameter.type for parameter in function.body.args]
    inputs = list(zip(narrowed, func.argument_attributes(function)))
    func.set_signature(function, inputs, func.typed_results(function))
