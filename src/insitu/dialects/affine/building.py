"""Builds index arithmetic, folded and composed. Expressions have one dim for each operand."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import islice

from ...ir import AffineExpr, AffineMap, Builder, Value
from ...ir.affine import constant, dim, simplified, symbol
from ..common.slices import Index, constant_int, index_value
from .scopes import Scope, in_affine_loop

# A chain of applies, each composed into the next, would otherwise grow without bound.
_MOST_LEAVES_COMPOSED = 24
_ARITH = {"+": "addi", "*": "muli", "floordiv": "floordivsi", "ceildiv": "ceildivsi"}


def apply(builder: Builder, expr: AffineExpr, operands: Sequence[Index]) -> Index:
    return _build(builder, "apply", *_composed([expr], operands))


def add(builder: Builder, *terms: Index) -> Index:
    return apply(builder, sum(map(dim, range(len(terms))), constant(0)), terms)


def subtract(builder: Builder, left: Index, right: Index) -> Index:
    return apply(builder, dim(0) - dim(1), [left, right])


def multiply(builder: Builder, *factors: Index) -> Index:
    return apply(builder, math.prod(map(dim, range(len(factors))), start=constant(1)), factors)


def count_trips(builder: Builder, lower: Index, upper: Index, step: Index) -> Index:
    """Of a loop with a positive step."""
    trips = (dim(1) - dim(0) + dim(2) - 1) // dim(2)
    return maximum(builder, [trips, constant(0)], [lower, upper, step])


def minimum(builder: Builder, exprs: Iterable[AffineExpr], operands: Sequence[Index]) -> Index:
    composed, values = _composed(exprs, operands)
    return _build(builder, "min", _without_dominated(composed, 1), values)


def maximum(builder: Builder, exprs: Iterable[AffineExpr], operands: Sequence[Index]) -> Index:
    composed, values = _composed(exprs, operands)
    return _build(builder, "max", _without_dominated(composed, -1), values)


def expand(builder: Builder, expr: AffineExpr, operands: Sequence[Index]) -> Value:
    """The expression in arith ops."""
    if expr.is_leaf:
        return index_value(builder, expr.value if expr.is_constant else operands[expr.value])
    left, right = expand(builder, expr.lhs, operands), expand(builder, expr.rhs, operands)
    if expr.kind != "mod":
        return builder.value(f"arith.{_ARITH[expr.kind]}", [left, right])
    quotient = builder.value("arith.floordivsi", [left, right])
    return builder.value("arith.subi", [left, builder.value("arith.muli", [quotient, right])])


def _composed(
    exprs: Iterable[AffineExpr], operands: Sequence[Index]
) -> tuple[list[AffineExpr], list[Value]]:
    positions: dict[Value, int] = {}

    def leaf(operand: Index) -> AffineExpr:
        known = constant_int(operand)
        if known is not None:
            return constant(known)
        assert isinstance(operand, Value)
        return dim(positions.setdefault(operand, len(positions)))

    def inlined(operand: Index) -> AffineExpr:
        producer = operand.defined_by("affine.apply") if isinstance(operand, Value) else None
        if producer is None:
            return leaf(operand)
        map: AffineMap = producer.props["map"]
        if any(islice(map.results[0].leaves(), _MOST_LEAVES_COMPOSED, None)):
            return leaf(operand)
        inputs = [leaf(value) for value in producer.operands]
        return map.results[0].substitute(inputs, inputs[map.dim_count :])

    inputs = [inlined(operand) for operand in operands]
    return [simplified(expr.substitute(inputs)) for expr in exprs], list(positions)


def _without_dominated(exprs: list[AffineExpr], sign: int) -> list[AffineExpr]:
    """Of expressions that differ by a constant, keep the least (`sign` 1) or the greatest."""
    best: dict[frozenset[tuple[AffineExpr, int]], tuple[int, AffineExpr]] = {}
    for expr in exprs:
        terms, offset = expr.linear_terms()
        key = frozenset(terms.items())
        if key not in best or sign * offset < best[key][0]:
            best[key] = sign * offset, expr
    return [expr for _, expr in best.values()]


def _nonlinear_dims(exprs: Iterable[AffineExpr]) -> set[int]:
    """The dims on the right of a product or division, where MLIR takes only symbols."""
    found: set[int] = set()
    pending = list(exprs)
    while pending:
        expr = pending.pop()
        if expr.kind == "+":
            pending += (expr.lhs, expr.rhs)
        elif not expr.is_leaf:
            found |= expr.rhs.dims()
            pending.append(expr.lhs)
    return found


def _build(builder: Builder, name: str, exprs: list[AffineExpr], values: list[Value]) -> Index:
    if len(exprs) == 1:
        name = "apply"
        if exprs[0].is_leaf:
            return exprs[0].value if exprs[0].is_constant else values[exprs[0].value]
    nonlinear = _nonlinear_dims(exprs)
    symbols = sorted(nonlinear)
    if symbols and name == "apply" and in_affine_loop(owner := builder.block.parent_op):
        scope = Scope(owner)
        if any(scope.forbids_as_symbol(values[position]) for position in symbols):
            return expand(builder, exprs[0], values)
    dims = sorted({position for expr in exprs for position in expr.dims()} - nonlinear)
    inputs = [constant(0)] * len(values)
    for make, positions in ((dim, dims), (symbol, symbols)):
        for new, old in enumerate(positions):
            inputs[old] = make(new)
    map = AffineMap(len(dims), len(symbols), [expr.substitute(inputs) for expr in exprs])
    return builder.value(f"affine.{name}", [[values[i] for i in dims + symbols]], map=map)
