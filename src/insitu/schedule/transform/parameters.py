"""Arithmetic on parameters, with the semantics that the same ops have in a program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from typing import Any

from ...errors import CompileError, ExecutionError
from ...ir import FloatType, IndexType, IntegerType, Operation, Type, Value, bit_width
from .rules import Outcome, Results, Step, each, rule
from .state import State


@each("transform.get_precision_of_op", consumes=False)
def _precision(step: Step) -> Outcome:
    from ...dialects import linalg

    target = step.target
    values = linalg.outputs(target) if linalg.is_structured(target) else target.results
    element = values[0].type.element if values else None
    if not isinstance(element, IntegerType | IndexType | FloatType):
        raise step.fail("expected an op whose result has numbers as elements")
    return [bit_width(element)]


def _evaluate(op: Operation, values: dict[Value, Any]) -> None:
    from ...interpret import evaluate

    try:
        results = evaluate(op, [values[operand] for operand in op.operands], values)
    except ExecutionError as error:
        raise CompileError(error.message, error.location) from None
    values.update(zip(op.results, results))


def _array(op: Operation, entries: Sequence[Any], element: Type) -> Any:
    import numpy as np

    from ...interpret import dtype_of

    if not all(isinstance(entry, int | float) for entry in entries):
        raise op.error("computes only with numbers")
    return np.array(entries).astype(dtype_of(element))


def _common_length(op: Operation, lists: Iterable[Sized]) -> int:
    """A list of one entry is repeated."""
    lengths = set(map(len, lists)) - {1}
    if len(lengths) > 1:
        raise op.error(f"got lists of unequal lengths {sorted(lengths)}")
    return max(lengths, default=1)


def compute(state: State, op: Operation) -> Results:
    """An arith op that stands in a sequence applies to each entry of its operands."""
    is_scalar = all(isinstance(v.type, IntegerType | IndexType | FloatType) for v in op.results)
    if op.name.partition(".")[0] not in ("arith", "index", "math") or not is_scalar:
        raise op.error("cannot stand in a schedule: only transform ops and scalar arithmetic can")
    lists = {value: _array(op, state.get(value), value.type) for value in op.operands}
    results: list[list[Any]] = [[] for _ in op.results]
    for position in range(_common_length(op, lists.values())):
        values = {value: entries[position % len(entries)] for value, entries in lists.items()}
        _evaluate(op, values)
        for entries, result in zip(results, op.results):
            entries.append(values[result].item())
    return results


@rule("transform.process_param")
def _process(state: State, op: Operation) -> Results:
    lists = [state.get(param) for param in op.operands]
    count, values = _common_length(op, lists), {}
    for argument, entries in zip(op.body.args, lists):
        if argument.type.shape[0] not in (None, count):
            raise op.error(f"got a list of {count} for an argument of type '{argument.type}'")
        values[argument] = _array(op, (entries * count)[:count], argument.type.element)
    for inner in op.body.ops[:-1]:
        _evaluate(inner, values)
    return [[int(n) for n in values[value]] for value in op.body.terminator.operands]
