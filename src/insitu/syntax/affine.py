"""Parses affine expressions, maps and sets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import limits
from ..ir import AffineExpr, AffineMap, IntegerSet
from ..ir.affine import Kind, binary, constant, dim, symbol

if TYPE_CHECKING:
    from .values import ValueParser

Leaf = Callable[[], AffineExpr]

_PRODUCTS: dict[str, Kind] = {"*": "*", "mod": "mod", "floordiv": "floordiv", "ceildiv": "ceildiv"}


def expression(parser: ValueParser, leaf: Leaf) -> AffineExpr:
    """`leaf` reads a dim or a symbol, however the caller spells them."""
    start, total = parser.start, _sum(parser, leaf)
    level = {total}
    for _ in range(limits.AFFINE_DEPTH):
        if any(expr.is_constant and not -(2**63) <= expr.value < 2**63 for expr in level):
            raise parser.error("the constants here make one that is too large for index", start)
        level = {side for expr in level if not expr.is_leaf for side in (expr.lhs, expr.rhs)}
        if not level:
            return total
    raise parser.error(
        f"affine expression is deeper than the limit of {limits.AFFINE_DEPTH}", start
    )


def _sum(parser: ValueParser, leaf: Leaf) -> AffineExpr:
    total = _product(parser, leaf)
    while parser.token in ("+", "-"):
        subtract = parser.advance() == "-"
        term = _product(parser, leaf)
        total = total - term if subtract else total + term
    return total


def _product(parser: ValueParser, leaf: Leaf) -> AffineExpr:
    left = _factor(parser, leaf)
    while parser.token in _PRODUCTS:
        start, kind = parser.start, _PRODUCTS[parser.advance()]
        right = _factor(parser, leaf)
        if right.dims() and (kind != "*" or left.dims()):
            which = "an" if kind == "*" else "the right"
            message = f"non-affine expression: {which} operand of {kind} must be free of dims"
            raise parser.error(message, start)
        left = binary(kind, left, right)
    return left


def _factor(parser: ValueParser, leaf: Leaf) -> AffineExpr:
    if parser.token in ("(", "-"):
        with parser.nested():
            if parser.advance() == "-":
                return -_factor(parser, leaf)
            inner = _sum(parser, leaf)
        parser.expect(")")
        return inner
    if not parser.at_number():
        return leaf()
    start, value = parser.start, parser.integer()
    if value >= 2**63:
        raise parser.error("constant too large for index", start)
    return constant(value)


def _inputs(parser: ValueParser) -> tuple[int, int, Leaf]:
    names: dict[str, AffineExpr] = {}

    def declare(make: Callable[[int], AffineExpr], first: int) -> None:
        if parser.token in names:
            raise parser.error(f"redefinition of identifier '{parser.token}'")
        position = len(names) - first
        names[parser.keyword()] = make(position)

    def leaf() -> AffineExpr:
        if parser.token not in names:
            raise parser.expected("a declared dim or symbol")
        return names[parser.advance()]

    parser.advance()
    parser.expect("<")
    dim_count = len(parser.delimited("(", lambda: declare(dim, 0)))
    if parser.token == "[":
        parser.delimited("[", lambda: declare(symbol, dim_count))
    return dim_count, len(names) - dim_count, leaf


def affine_map(parser: ValueParser) -> AffineMap:
    dim_count, symbol_count, leaf = _inputs(parser)
    parser.expect("->")
    results = parser.delimited("(", lambda: expression(parser, leaf))
    parser.expect(">")
    return AffineMap(dim_count, symbol_count, results)


def affine_set(parser: ValueParser) -> IntegerSet:
    def constraint() -> tuple[AffineExpr, bool]:
        left = expression(parser, leaf)
        if parser.token not in ("=", "<", ">"):
            raise parser.expected("'==', '<=' or '>='")
        relation = parser.advance()
        parser.expect("=")
        right = expression(parser, leaf)
        return (right - left if relation == "<" else left - right), relation == "="

    dim_count, symbol_count, leaf = _inputs(parser)
    parser.expect(":")
    constraints = parser.delimited("(", constraint) or [(constant(0), True)]
    parser.expect(">")
    return IntegerSet(dim_count, symbol_count, constraints)
