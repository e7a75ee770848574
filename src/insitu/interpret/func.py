"""The func dialect. The value of a function type is the function's op."""

from __future__ import annotations

from ..dialects.func import callee, is_external
from ..ir import Operation
from ..ir.symbols import lookup
from .machine import Call, Frame, Run
from .rules import computes, rule
from .runner import call_external


@rule("func.call", "func.call_indirect")
def _call(op: Operation, frame: Frame) -> Run:
    args = frame.operands(op)
    function = callee(op) if op.name == "func.call" else args.pop(0)
    if is_external(function):
        return call_external(function, args, frame.machine, op.loc)
    return (yield Call(function, args))


computes("func.constant")(lambda op: lookup(op, op.props["value"]))
