"""The counters and the carried values of a loop, whichever op spells it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .affine import AffineMap
from .core import Operation, Value
from .traits import FOR_LOOP


class Extreme(NamedTuple):
    """Of the results of a map: the greatest for a lower bound, the least for an upper one."""

    map: AffineMap
    inputs: Sequence[Value]


class Extent(NamedTuple):
    shaped: Value
    axis: int


Bound = int | Value | Extreme | Extent


class Counter(NamedTuple):
    """It runs from `lower` to below `upper`. A linalg body may have any number of `values`."""

    values: Sequence[Value]
    lower: Bound
    upper: Bound
    step: int | Value


class Carried(NamedTuple):
    initial: Value
    argument: Value
    yielded: Value
    result: Value


def counters_of(op: Operation) -> Sequence[Counter]:
    """Empty unless the op's body runs over signed indices."""
    return op.definition.counters(op) if op.definition.counters else ()


def counter_of(value: Value) -> Counter | None:
    is_query = value.op is not None and value.op.name == "linalg.index"
    loop = value.block.parent_op if is_query or value.op is None else None
    return next((c for c in counters_of(loop) if value in c.values), None) if loop else None


def carried_by(loop: Operation) -> list[Carried]:
    assert loop.has(FOR_LOOP)
    initial, body = loop.operands[len(loop.operands) - len(loop.results) :], loop.body
    return list(map(Carried, initial, body.args[1:], body.terminator.operands, loop.results))


def counting_arguments(
    op: Operation, lower: Iterable[Bound], upper: Iterable[Bound], step: Iterable[int | Value]
) -> list[Counter]:
    """For a declaration, if the counters are the first arguments of the body."""
    return list(map(Counter, ([value] for value in op.body.args), lower, upper, step))
