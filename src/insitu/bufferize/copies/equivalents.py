"""Drops the memref results that are always one of the function's arguments."""

from __future__ import annotations

from ...analysis import calls
from ...dialects import func, memref
from ...ir import BaseMemRefType, Operation, Value
from ...ir.symbols import is_public
from .leftovers import remove_leftovers
from .results import Deliveries, Delivery, deliver_results, receive_results


def drop_equivalent_results(module: Operation, modify_public_functions: bool) -> None:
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


def _uncast(buffer: Value) -> Value:
    while cast := buffer.defined_by("memref.cast"):
        buffer = cast.operands[0]
    return buffer
