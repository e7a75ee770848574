"""The counters of a loop, whichever op spells it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from ..dialects import linalg, scf
from ..dialects.affine.loops import parallel_operands
from ..dialects.common.slices import Index, merge
from ..ir import INDEX, AffineMap, Operation, Value


class Extreme(NamedTuple):
    """Of the results of a map: the greatest for a lower bound, the least for an upper one."""

    map: AffineMap
    inputs: Sequence[Value]


class Extent(NamedTuple):
    shaped: Value
    axis: int


Bound = Index | Extreme | Extent


class Counter(NamedTuple):
    """It runs from `lower` to below `upper`. A linalg body may have any number of `values`."""

    values: Sequence[Value]
    lower: Bound
    upper: Bound
    step: Index


def counters_of(op: Operation) -> list[Counter]:
    """Empty unless the op is a loop over signed indices."""
    describe = _structured if linalg.is_structured(op) else _COUNTERS.get(op.name)
    return describe(op) if describe else []


def counter_of(value: Value) -> Counter | None:
    if value.op is None:
        loop, position = value.block.parent_op, value.index
        if loop is None or linalg.is_structured(loop) or value.block is not loop.body:
            return None
    elif value.op.name == "linalg.index":
        loop, position = value.op.parent_op, value.op.props["dim"]
    else:
        return None
    counters = counters_of(loop) if loop else []
    return counters[position] if position < len(counters) else None


def _with_arguments(op: Operation, *bounds: Sequence[Index | Extreme | Extent]) -> list[Counter]:
    return [Counter([value], *three) for value, *three in zip(op.body.args, *bounds)]


def _for(op: Operation) -> list[Counter]:
    is_plain = op.operands[0].type is INDEX and not op.props["unsignedCmp"]
    return [Counter(op.body.args[:1], *op.operands[:3])] if is_plain else []


def _affine_for(op: Operation) -> list[Counter]:
    lower, upper = (
        Extreme(op.props[f"{side}BoundMap"], op.group(f"{side}BoundOperands"))
        for side in ("lower", "upper")
    )
    return [Counter(op.body.args[:1], lower, upper, op.props["step"])]


def _affine_parallel(op: Operation) -> list[Counter]:
    sides = []
    for side, inputs in zip(("lower", "upper"), parallel_operands(op)):
        map = op.props[f"{side}BoundsMap"]
        results = iter(map.results)
        groups = [list(islice(results, count)) for count in op.props[f"{side}BoundsGroups"]]
        sides.append(
            [Extreme(AffineMap(map.dim_count, map.symbol_count, g), inputs) for g in groups]
        )
    return _with_arguments(op, *sides, op.props["steps"])


def _generate(op: Operation) -> list[Counter]:
    sizes = merge(op.result.type.shape, op.operands)
    return _with_arguments(op, [0] * len(sizes), sizes, [1] * len(sizes))


def _structured(op: Operation) -> list[Counter]:
    ranges = linalg.loop_ranges(op)
    uppers: dict[int, Bound] = {loop: n for loop, n in enumerate(ranges) if n is not None}
    for operand, map in zip(op.operands, linalg.indexing_maps(op)):
        for axis, index in enumerate(map.results):
            if index.kind == "dim":
                uppers.setdefault(index.value, Extent(operand, axis))
    values: list[list[Value]] = [[] for _ in ranges]
    for inner in op.body.ops:
        if inner.name == "linalg.index":
            values[inner.props["dim"]].append(inner.result)
    return [Counter(values[loop], 0, uppers[loop], 1) for loop in range(len(ranges))]


_COUNTERS: dict[str, Callable[[Operation], list[Counter]]] = {
    "scf.for": _for,
    "scf.forall": lambda op: _with_arguments(op, *scf.forall_bounds(op)),
    "scf.parallel": lambda op: _with_arguments(
        op, *map(op.group, ("lowerBound", "upperBound", "step"))
    ),
    "affine.for": _affine_for,
    "affine.parallel": _affine_parallel,
    "tensor.generate": _generate,
}
