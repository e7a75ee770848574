"""Structured linalg ops on memrefs, as loops around loads, their body and stores."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from ..dialects import affine, linalg, scf
from ..dialects.affine.scopes import Scope
from ..dialects.common.slices import Index, index_value
from ..dialects.scf.nests import build_nest
from ..ir import INDEX, AffineMap, Block, Builder, MemRefType, Operation, Region, TensorType, Value
from ..ir.affine import dim, symbol
from ..ir.bodies import move_body
from ..ir.rewrite import Rules


def _trip_counts(builder: Builder, op: Operation) -> list[Index]:
    found: dict[int, Index] = {i: n for i, n in enumerate(linalg.loop_ranges(op)) if n is not None}
    for operand, indexing in zip(op.operands, linalg.indexing_maps(op)):
        for axis, index in enumerate(indexing.results):
            if index.kind == "dim" and index.value not in found:
                position = index_value(builder, axis)
                found[index.value] = builder.value("memref.dim", [operand, position], INDEX)
    return [found[loop] for loop in range(len(found))]


def _build_point(builder: Builder, op: Operation, point: Sequence[Value], is_affine: bool) -> None:
    maps = linalg.indexing_maps(op)

    def access(kind: str, position: int, *stored: Value) -> Operation:
        buffer, exprs = op.operands[position], maps[position].results
        if is_affine:
            used = sorted(maps[position].dims())
            dims = [dim(used.index(loop) if loop in used else 0) for loop in range(len(point))]
            map = AffineMap(len(used), 0, [expr.substitute(dims) for expr in exprs])
            inputs = [point[loop] for loop in used]
            return builder.op(f"affine.{kind}", [*stored, buffer, inputs], map=map)
        indices = [index_value(builder, affine.apply(builder, expr, point)) for expr in exprs]
        return builder.op(f"memref.{kind}", [*stored, buffer, indices])

    elements = [
        access("load", i).result
        if argument.uses and isinstance(operand.type, MemRefType)
        else operand
        for i, (operand, argument) in enumerate(zip(op.operands, op.body.args))
    ]
    for inner in op.body.ops:
        if inner.name == "linalg.index":
            inner.replace_with([point[inner.props["dim"]]])
    for position, value in zip(op.span("outputs"), move_body(builder, op.body, elements)):
        access("store", position, value)


def _has_tensors(op: Operation) -> bool:
    return any(isinstance(operand.type, TensorType) for operand in op.operands)


def _build_loops(builder: Builder, op: Operation, counts: Sequence[Index]) -> list[Value]:
    def body(inner: Builder, point: list[Value], carried: list[Value]) -> list[Value]:
        _build_point(inner, op, point, is_affine=False)
        return []

    return list(build_nest(builder, [0] * len(counts), counts, [1] * len(counts), [], body))


def _to_loops(builder: Builder, op: Operation) -> list[Value] | None:
    return None if _has_tensors(op) else _build_loops(builder, op, _trip_counts(builder, op))


def _to_parallel_loops(builder: Builder, op: Operation) -> list[Value] | None:
    """A loop is parallel if it is one of the indices of every output."""
    if _has_tensors(op):
        return None
    counts, maps = _trip_counts(builder, op), linalg.indexing_maps(op)
    kinds = linalg.iterator_types(op)
    written = [maps[position].results for position in op.span("outputs")]

    def is_parallel(loop: int) -> bool:
        return kinds[loop] == "parallel" and all(dim(loop) in indices for indices in written)

    point: list[Value] = []
    zero, one, *ends = (index_value(builder, number) for number in (0, 1, *counts))
    for parallel, group in groupby(range(len(counts)), is_parallel):
        uppers = [ends[loop] for loop in group]
        for together in [uppers] if parallel else [[upper] for upper in uppers]:
            if parallel:
                bounds = [[zero] * len(together), together, [one] * len(together)]
                regions = [Region([Block([INDEX] * len(together))])]
                loop = builder.op("scf.parallel", bounds, [], regions=regions)
            else:
                loop = scf.build_for(builder, zero, together[0], one, [])
            end = builder.inside(loop.body).op("scf.reduce" if parallel else "scf.yield")
            builder = Builder.before(end)
            point += loop.body.args
    _build_point(builder, op, point, is_affine=False)
    return []


def _to_affine_loops(builder: Builder, op: Operation) -> list[Value] | None:
    if _has_tensors(op):
        return None
    counts, scope, point = _trip_counts(builder, op), Scope(op), []
    if not all(isinstance(count, int) or scope.is_symbol(count) for count in counts):
        return _build_loops(builder, op, counts)  # Affine loops cannot have such bounds.
    for count in counts:
        symbols = [count] if isinstance(count, Value) else []
        upper = AffineMap(0, len(symbols), [symbol(0) if isinstance(count, Value) else count])
        bounds = {"lowerBoundMap": AffineMap(0, 0, [0]), "upperBoundMap": upper, "step": 1}
        regions = [Region([Block([INDEX])])]
        loop = builder.op("affine.for", [[], symbols], [], regions=regions, **bounds)
        builder.inside(loop.body).op("affine.yield")
        builder = builder.inside(loop.body)
        point.append(loop.body.args[0])
    _build_point(builder, op, point, is_affine=True)
    return []


TO_LOOPS: Rules = dict.fromkeys(linalg.STRUCTURED, _to_loops)
TO_PARALLEL_LOOPS: Rules = dict.fromkeys(linalg.STRUCTURED, _to_parallel_loops)
TO_AFFINE_LOOPS: Rules = dict.fromkeys(linalg.STRUCTURED, _to_affine_loops)
