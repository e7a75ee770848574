"""Runs the ops behind an array in the interpreter, where a rule needs what no fold has given."""

from __future__ import annotations

from collections.abc import Sequence

from ... import interpret, ir, limits
from ...dialects import func
from ...errors import InsituError
from ...interpret.values import Array as NumPy
from ...ir import Block, Builder, Operation, Region, Value
from ...ir.bodies import outer_values
from ...ir.builder import create
from .. import lower_to_linalg

_MOST_OPS = 512  # This bounds the work for each node.
_PASSES_OVER_A_WEIGHT = 32


def new_function() -> Operation:
    """An empty `main`, in a module of its own."""
    module = create("builtin.module", regions=[Region([Block()])])
    type, body = ir.FunctionType([], []), Region([Block()])
    return Builder(module.body).op("func.func", regions=[body], sym_name="main", function_type=type)


def _operands(op: Operation) -> Sequence[Value]:
    return outer_values(op) if op.regions else op.operands


def deciding_arguments(values: Sequence[Value]) -> list[Value]:
    """The function's arguments whose elements, and not only their sizes, they come from."""
    pending, seen = list(values), dict.fromkeys(values)
    while pending:
        op = pending.pop().op
        for operand in _operands(op) if op and op.name != "tensor.dim" else ():
            if operand not in seen:
                seen[operand] = None
                pending.append(operand)
    return [each for each in seen if func.function_taking(each)]


def _computing(value: Value) -> list[Operation] | None:
    """Its ops in an order in which they can run, if it depends on no argument and no state."""
    found, entered, pending = dict[Operation, None](), set[Operation](), [value]
    while pending:
        op = pending[-1].op
        if op is None or op.name.startswith("ml_program.") or len(entered) > _MOST_OPS:
            return None
        if op in entered:
            found[op] = None
            pending.pop()
        else:
            entered.add(op)
            pending += [each for each in _operands(op) if each.op not in found]
    return list(found)


def _is_weight(op: Operation) -> bool:
    return isinstance(op.props.get("value"), ir.DenseResourceAttr)


def evaluated(value: Value) -> NumPy | None:
    if (ops := _computing(value)) is None:
        return None
    function, copies = new_function(), dict[Value, Value]()
    builder, module = Builder(function.body), function.parent_op
    assert module is not None
    for op in ops:
        builder.insert(op.clone(copies))
    builder.op("func.return", [[copies[value]]])
    func.set_signature(function, [], [(value.type, {})])
    stored = sum(op.results[0].type.element_count for op in ops if _is_weight(op))
    allowance = limits.EVALUATED_ELEMENTS + _PASSES_OVER_A_WEIGHT * stored
    try:
        lower_to_linalg(module, [function])
        found: NumPy = interpret.run(module, "main", [], allowance=allowance)[0]
    except InsituError:  # The program itself will compute or report it, if it ever gets there.
        return None
    return found
