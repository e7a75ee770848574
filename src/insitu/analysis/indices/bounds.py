"""What is known of an index value from the few ops that lead up to it."""

from __future__ import annotations

import math

from ...dialects.common.slices import Index, constant_int
from ...ir import AffineExpr, Value
from ...ir.affine import dim

# Each query looks this far up the use chain, which bounds its work.
_DEPTH = 5

_ARITHMETIC = {
    "arith.addi": dim(0) + dim(1),
    "arith.subi": dim(0) - dim(1),
    "arith.muli": dim(0) * dim(1),
}


def upper_bound(index: Index, depth: int = _DEPTH) -> int | None:
    """A constant that `index` never exceeds."""
    if (known := constant_int(index)) is not None:
        return known
    assert isinstance(index, Value)
    op = index.op
    if op is None or not depth:
        return None
    if op.name == "arith.minsi":
        bounds = [upper_bound(operand, depth - 1) for operand in op.operands]
    elif op.name in ("affine.min", "affine.apply"):
        map = op.props["map"]
        inputs = [upper_bound(operand, depth - 1) for operand in op.operands]
        bounds = [_expression_bound(expr, inputs, map.dim_count) for expr in map.results]
    else:
        return None
    return min((bound for bound in bounds if bound is not None), default=None)


def _expression_bound(expr: AffineExpr, inputs: list[int | None], dim_count: int) -> int | None:
    if expr.is_leaf:
        return expr.value if expr.is_constant else inputs[_position(expr, dim_count)]
    left = _expression_bound(expr.lhs, inputs, dim_count)
    if expr.kind == "+":
        right = _expression_bound(expr.rhs, inputs, dim_count)
        return None if left is None or right is None else left + right
    if not expr.rhs.is_constant or (factor := expr.rhs.value) <= 0:
        return None
    if expr.kind == "mod":
        return factor - 1
    if left is None:
        return None
    return {"*": left * factor, "floordiv": left // factor, "ceildiv": -(-left // factor)}[
        expr.kind
    ]


def known_divisor(index: Index, depth: int = _DEPTH) -> int:
    """The largest number that is known to divide `index`. For zero, which all divide, it is 0."""
    if (known := constant_int(index)) is not None:
        return abs(known)
    assert isinstance(index, Value)
    op = index.op
    if not depth:
        return 1
    if op is None:
        loop = index.block.parent_op
        if loop is None or loop.name != "scf.for" or index.index:
            return 1
        lower, step = loop.operand("lowerBound"), loop.operand("step")
        return math.gcd(known_divisor(lower, depth - 1), known_divisor(step, depth - 1))
    exprs: tuple[AffineExpr, ...]
    if op.name in _ARITHMETIC:
        exprs, dim_count = (_ARITHMETIC[op.name],), 2
    elif op.name in ("arith.minsi", "arith.maxsi"):
        exprs, dim_count = (dim(0), dim(1)), 2
    elif op.name in ("affine.apply", "affine.min", "affine.max"):
        exprs, dim_count = op.props["map"].results, op.props["map"].dim_count
    else:
        return 1
    inputs = [known_divisor(operand, depth - 1) for operand in op.operands]
    return math.gcd(*(_expression_divisor(expr, inputs, dim_count) for expr in exprs))


def _expression_divisor(expr: AffineExpr, inputs: list[int], dim_count: int) -> int:
    if expr.is_leaf:
        return abs(expr.value) if expr.is_constant else inputs[_position(expr, dim_count)]
    left, right = (_expression_divisor(side, inputs, dim_count) for side in (expr.lhs, expr.rhs))
    if expr.kind in ("+", "mod"):
        return math.gcd(left, right)
    return left * right if expr.kind == "*" else 1


def _position(leaf: AffineExpr, dim_count: int) -> int:
    return leaf.value + (dim_count if leaf.kind == "symbol" else 0)
