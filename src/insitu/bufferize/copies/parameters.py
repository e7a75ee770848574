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
    while (cast := buffer.defined_by("memref.cast")) and layouts.fits(
        cast.operands[0].type, buffer.type
    ):
        source = cast.operands[0]
        if not isinstance(source.type, MemRefType) or source.type.shape != buffer.type.shape:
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
    signature = func.signature(function)
    func.set_signature(
        function,
        list(
            zip(
                (parameter.type for parameter in function.body.args),
                func.argument_attributes(function),
            )
        ),
        list(zip(signature.results, func.result_attributes(function))),
    )
