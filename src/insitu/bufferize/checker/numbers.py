"""The offsets and sizes in an arena, for one choice of the sizes of the entry's arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

from ...analysis import calls
from ...analysis.indices.sizes import signed_range
from ...dialects import func
from ...dialects.common.slices import constant_int
from ...ir import INDEX, Operation, Value
from .pointers import arena_of

Dim = Callable[[int, int], int]  # From the position of an argument and an axis.

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.muli": operator.mul,
    "arith.floordivsi": lambda left, right: left // (right or 1),
    "arith.minsi": min,
    "arith.maxsi": max,
}


def plan_numbers(functions: Iterable[Operation], dim: Dim) -> dict[Value, int]:
    """Callers come first. An argument has a number only if every call passes the same one."""
    numbers: dict[Value, int] = {}
    passed: dict[Value, set[int | None]] = {}
    called: set[Operation] = set()
    words = signed_range(INDEX)

    def number(value: Value) -> int | None:
        return numbers.get(value, constant_int(value))

    for function in functions:
        if func.is_external(function):
            continue
        for argument in function.body.args:
            first, *others = passed.get(argument, [None])
            if first is not None and not others:
                numbers[argument] = first
        for op in function.body.ops if arena_of(function) else ():
            if op.name in _ARITHMETIC and op.result.type is INDEX:
                left, right = map(number, op.operands)
                if left is not None and right is not None and left in words and right in words:
                    numbers[op.result] = _ARITHMETIC[op.name](left, right)
            elif op.name == "memref.dim" and function not in called:
                source, axis = op.operands[0], number(op.operands[1])
                if source.op is None and axis is not None:
                    numbers[op.result] = dim(source.index, axis)
        for call in calls.calls_in(function):
            callee = func.callee(call)
            called.add(callee)
            for argument, value in zip(callee.body.args if arena_of(callee) else (), call.operands):
                passed.setdefault(argument, set()).add(number(value))
    return numbers
