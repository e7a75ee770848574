"""Moves a run of ops into a function of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir import Block, Builder, FunctionType, Operation, Region, Value
from ..ir.bodies import outer_values
from ..ir.symbols import unique_name


def outline_ops(
    ops: Sequence[Operation],
    outputs: Sequence[Value],
    host: Operation,
    stem: str,
    repeats: Callable[[Value], object],
    also: Sequence[Value] = (),
) -> tuple[Operation, Operation]:
    """A function in front of `host` that returns `outputs`, and the call that replaces the ops.

    Values from outside are passed, unless `repeats` says that their ops are to be copied.
    Those in `also` are for code that is yet to be added.
    """
    inputs: dict[Value, None] = {}
    repeated: dict[Operation, None] = {}
    pending = [*outer_values(*ops), *also][::-1]
    while pending:
        value = pending[-1]
        if value.op and repeats(value):
            used = outer_values(value.op) if value.op.regions else value.op.operands
            missing = [v for v in used if v not in inputs and v.op not in repeated]
            if missing:
                pending += missing
                continue
            repeated[value.op] = None
        else:
            inputs[value] = None
        pending.pop()
    name = unique_name(host, stem)
    types = [value.type for value in outputs]
    type = FunctionType([value.type for value in inputs], types)
    body = [Region([Block(type.inputs)])]
    part = Builder.before(host).op("func.func", regions=body, sym_name=name, function_type=type)
    builder, mapping = Builder(part.body, None, ops[0].loc), dict(zip(inputs, part.body.args))
    for op in (*repeated, *ops):
        builder.insert(op.clone(mapping))
    builder.op("func.return", [[mapping[value] for value in outputs]])
    call = Builder.before(ops[0]).op("func.call", [list(inputs)], types, callee=name)
    for value, result in zip(outputs, call.results):
        value.replace_uses(result)
    for op in reversed(ops):
        op.erase()
    return part, call
