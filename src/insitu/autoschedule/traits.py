"""What the default schedule asks about an op before it chooses sizes."""

from __future__ import annotations

from collections.abc import Iterable

from ..dialects.insitu import IN_BOUNDS
from ..ir import AffineMap, Operation, Shape, Value
from ..schedule import lanes
from ..schedule.aliasing import MOST_VIEWS, has_independent_buffers
from ..schedule.nest import Nest, body_ops, linear, panel


def is_vectorizable(nest: Nest) -> bool:
    """Whether `tile` and `vectorize` accept the op, and there is anything for them to do."""
    return has_vector_form(nest) and has_safe_buffers(nest)


def has_safe_buffers(nest: Nest) -> bool:
    """Whether its buffers will still be known not to overlap once tiling has added its views."""
    return has_independent_buffers(nest, MOST_VIEWS // 2)


def has_vector_form(nest: Nest) -> bool:
    return (
        0 not in nest.sizes
        and nest.has_plain_operands
        and bool(nest.outputs)
        and all(nest.visits_once(map, nest.parallels) for map in nest.output_maps)
        and all(map(_runs_forwards, nest.maps))
        and lanes.obstacle(nest.op) is None
    )


def _runs_forwards(map: AffineMap) -> bool:
    forms = [linear(expr) for expr in map.results]
    loops = [loop for form in forms if form for loop in form[0]]
    return all(forms) and len(loops) == len(set(loops))


def is_product(nest: Nest) -> bool:
    """Whether no window slides over an operand, which may be packed into panels."""
    exprs = (expr for map in nest.maps for expr in map.results)
    return all(expr.is_leaf or panel(expr) for expr in exprs)


def inner_steps(map: AffineMap, shape: Shape) -> dict[int, int]:
    """The loops that move along an operand's contiguous axis, and by how many elements."""
    last = next((expr for expr, size in zip(map.results[::-1], shape[::-1]) if size != 1), None)
    form = last and linear(last)
    return dict(form[0]) if form else {}


def gathered_rows(op: Operation) -> list[tuple[frozenset[int], int]]:
    """For each read in the body that runs along a row of its tensor: the loops that choose the
    row, and the one along it. Vectors that span only the latter are plain loads."""
    body = body_ops(op)
    if not any(inner.name == "tensor.extract" for inner in body):
        return []
    loops = {arg: frozenset(map.dims()) for arg, map in zip(op.body.args, Nest(op).maps)}
    counters, found = dict[Value, int](), []

    def moving(values: Iterable[Value]) -> frozenset[int]:
        return frozenset().union(*(loops.get(value, ()) for value in values))

    for inner in body:
        loops |= dict.fromkeys(inner.results, moving(inner.operands))
        if inner.name == "linalg.index":
            counters[inner.result] = inner.props["dim"]
            loops[inner.result] = frozenset([inner.props["dim"]])
        elif inner.name == "arith.addi":
            for counter, shift in (inner.operands, inner.operands[::-1]):
                if counter in counters and counters[counter] not in moving([shift]):
                    counters[inner.result] = counters[counter]
        elif inner.name == IN_BOUNDS and inner.operands[0] in counters:
            counters[inner.result] = counters[inner.operands[0]]
        elif inner.name == "tensor.extract" and inner.operands[-1] in counters:
            along = counters[inner.operands[-1]]
            if along not in moving(inner.operands[:-1]):
                found.append((loops[inner.result] - {along}, along))
    return found
