"""Narrows the layouts that private functions take to those that their callers pass."""

from __future__ import annotations

from collections.abc import Collection

from ...analysis import calls
from ...analysis.accesses import is_buffer
from ...dialects import func, memref
from ...ir import BaseMemRefType, Builder, MemRefType, Operation, Value
from . import layouts, views


def narrow_parameters(module: Operation, fixed: Collection[Operation]) -> None:
    """`fixed` are the functions that others than their calls here may call."""
    sites: dict[Operation, list[Operation]] = {}
    for function in func.functions(module):
        for call in calls.calls_in(function):
            sites.setdefault(func.callee(call), []).append(call)
    for component in reversed(calls.components(module)):
        for function in component:
            if function in sites and function not in fixed and not func.is_external(function):
                _narrow(function, sites[function])


def _uncast(buffer: Value) -> Value:
    """Without the casts that only forget what is known of the layout."""
    while cast := buffer.defined_by("memref.cast"):
        source = cast.operands[0]
        is_alike = isinstance(source.type, MemRefType) and source.type.shape == buffer.type.shape
        if not is_alike or not layouts.fits(source.type, buffer.type):
            break
        buffer = source
    return buffer


def _narrow(function: Operation, sites: list[Operation]) -> None:
    for parameter in filter(is_buffer, function.body.args):
        if not isinstance(parameter.type, MemRefType) or parameter.type.layout is None:
            continue
        passed = [_uncast(call.operands[parameter.index]) for call in sites]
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
