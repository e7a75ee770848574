"""The default schedule's own steps, taken from a script."""

from __future__ import annotations

from collections.abc import Sequence

from ...autoschedule import DefaultSchedule
from ...autoschedule.script import kind_named, read_plan
from ...ir import Operation
from ..nest import Nest
from .rules import Results, rule
from .state import State


@rule("transform.insitu.prepare")
def _prepare(state: State, op: Operation) -> Results:
    default = _default(state, op)
    if state.one(op, op.operands[0]) is not default.module:
        raise op.error("applies only to the whole module")
    return _one_each(op, default.prepare())


@rule("transform.insitu.step", consumes=["targets"])
def _step(state: State, op: Operation) -> Results:
    try:
        kind = kind_named(op.props["kind"])
        plan = read_plan(kind, op.attrs)
    except ValueError as error:
        raise op.error(str(error)) from None
    if not 0 < len(op.operands) <= kind.most_ops:
        raise op.error(f"takes at least 1 handle and at most {kind.most_ops}")
    lists = [state.get(handle) for handle in op.operands]
    remaining: list[Operation] = []
    for targets in zip(*lists):
        nests = [Nest.given_to("schedule", target) for target in targets]
        remaining += _default(state, op).steps.run(plan, *nests)
    return _one_each(op, remaining)


def _default(state: State, op: Operation) -> DefaultSchedule:
    if state.default is None:
        raise op.error("applies only when compiling, not under `insitu-opt` or `--interpret`")
    return state.default


def _one_each(op: Operation, ops: Sequence[Operation]) -> Results:
    """Edited sizes may leave more ops or fewer. Those without a handle are scheduled by default."""
    return [ops[position : position + 1] for position in range(len(op.results))]
