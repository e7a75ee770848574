"""Affine expressions, maps and sets. Python's operators build expressions; `//` is floordiv."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

from .interning import Interned, Show
from .types import Attribute

Kind = Literal["dim", "symbol", "constant", "+", "*", "mod", "floordiv", "ceildiv"]


class AffineExpr(Interned):
    """A leaf has a `value`, its position or constant. The others have `lhs` and `rhs`."""

    __slots__ = fields = ("kind", "value", "lhs", "rhs")
    kind: Kind
    value: int
    lhs: AffineExpr
    rhs: AffineExpr

    @property
    def is_leaf(self) -> bool:
        return self.lhs is None

    @property
    def is_constant(self) -> bool:
        return self.kind == "constant"

    def leaves(self) -> Iterator[AffineExpr]:
        pending = [self]
        while pending:
            expr = pending.pop()
            if expr.is_leaf:
                yield expr
            else:
                pending += (expr.rhs, expr.lhs)

    def dims(self) -> set[int]:
        return {leaf.value for leaf in self.leaves() if leaf.kind == "dim"}

    def known_divisor(self) -> int:
        """The largest number that is known to divide every value of this expression."""
        if self.is_leaf:
            return abs(self.value) if self.is_constant else 1
        left, right = self.lhs.known_divisor(), self.rhs.known_divisor()
        if self.kind == "*":
            return left * right
        if self.kind in ("+", "mod"):
            return math.gcd(left, right)
        return left // right if self.rhs.is_constant and right and left % right == 0 else 1

    def evaluate(self, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
        """Over anything that has Python's integer operators, such as ints and arrays."""
        if self.is_leaf:
            if self.is_constant:
                return self.value
            return (dims if self.kind == "dim" else symbols)[self.value]
        left, right = self.lhs.evaluate(dims, symbols), self.rhs.evaluate(dims, symbols)
        return _EVALUATE[self.kind](left, right)

    def substitute(
        self, dims: Sequence[AffineExpr], symbols: Sequence[AffineExpr] | None = None
    ) -> AffineExpr:
        if self.kind == "dim":
            return dims[self.value]
        if self.is_leaf:
            return self if self.is_constant or symbols is None else symbols[self.value]
        left, right = self.lhs.substitute(dims, symbols), self.rhs.substitute(dims, symbols)
        return binary(self.kind, left, right)

    def linear_terms(self) -> tuple[dict[AffineExpr, int], int]:
        """Coefficients and a constant. A term is a dim, a symbol or something not linear."""
        terms: dict[AffineExpr, int] = {}
        total, pending = 0, [(self, 1)]
        while pending:
            expr, factor = pending.pop()
            if expr.is_constant:
                total += factor * expr.value
            elif expr.kind == "+":
                pending += ((expr.rhs, factor), (expr.lhs, factor))
            elif expr.kind == "*" and expr.rhs.is_constant:
                pending.append((expr.lhs, factor * expr.rhs.value))
            else:
                terms[expr] = terms.get(expr, 0) + factor
        return {term: factor for term, factor in terms.items() if factor}, total

    def __add__(self, other: AffineExpr | int) -> AffineExpr:
        return _add(self, _lift(other))

    def __mul__(self, other: AffineExpr | int) -> AffineExpr:
        return _multiply(self, _lift(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> AffineExpr:
        return self * -1

    def __sub__(self, other: AffineExpr | int) -> AffineExpr:
        return self + -other

    def __rsub__(self, other: int) -> AffineExpr:
        return -self + other

    def __floordiv__(self, other: AffineExpr | int) -> AffineExpr:
        return _divide("floordiv", self, _lift(other))

    def ceildiv(self, other: AffineExpr | int) -> AffineExpr:
        return _divide("ceildiv", self, _lift(other))

    def __mod__(self, other: AffineExpr | int) -> AffineExpr:
        return _modulo(self, _lift(other))

    def render(self, show: Show) -> str:
        return self.spell()

    def spell(self, dims: Sequence[str] | None = None, symbols: Sequence[str] | None = None) -> str:
        """The MLIR text, with other names for dims and symbols if they are given."""

        def text(expr: AffineExpr, tight: bool = False) -> str:
            if expr.is_constant:
                return str(expr.value)
            if expr.is_leaf:
                names = dims if expr.kind == "dim" else symbols
                return f"{expr.kind[0]}{expr.value}" if names is None else names[expr.value]
            return f"({compound(expr)})" if tight else compound(expr)

        def compound(expr: AffineExpr) -> str:
            left, right = expr.lhs, expr.rhs
            if expr.kind == "*" and right.is_constant and right.value == -1:
                return f"-{text(left, True)}"
            if expr.kind != "+":
                return f"{text(left, True)} {expr.kind} {text(right, True)}"
            if right.is_constant and right.value < 0:
                return f"{text(left)} - {-right.value}"
            if right.kind == "*" and right.rhs.is_constant and right.rhs.value < 0:
                if right.rhs.value == -1:
                    return f"{text(left)} - {text(right.lhs, right.lhs.kind == '+')}"
                return f"{text(left)} - {text(right.lhs, True)} * {-right.rhs.value}"
            return f"{text(left)} + {text(right)}"

        return text(self)


_EVALUATE: dict[str, Any] = {
    "+": lambda a, b: a + b,
    "*": lambda a, b: a * b,
    "mod": lambda a, b: a % b,
    "floordiv": lambda a, b: a // b,
    "ceildiv": lambda a, b: -(-a // b),
}


def dim(position: int) -> AffineExpr:
    return AffineExpr.intern("dim", position, None, None)


def symbol(position: int) -> AffineExpr:
    return AffineExpr.intern("symbol", position, None, None)


def constant(value: int) -> AffineExpr:
    return AffineExpr.intern("constant", int(value), None, None)


def binary(kind: Kind, lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    if kind == "+":
        return _add(lhs, rhs)
    if kind == "*":
        return _multiply(lhs, rhs)
    return _modulo(lhs, rhs) if kind == "mod" else _divide(kind, lhs, rhs)


def _lift(value: AffineExpr | int) -> AffineExpr:
    return value if isinstance(value, AffineExpr) else constant(value)


def _node(kind: Kind, lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    return AffineExpr.intern(kind, 0, lhs, rhs)


def _fold(kind: Kind, lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    value = _EVALUATE[kind](lhs.value, rhs.value)
    return constant(value) if -(2**63) <= value < 2**63 else _node(kind, lhs, rhs)


def _belongs_right(lhs: AffineExpr, rhs: AffineExpr) -> bool:
    """MLIR's order for commutative operands: dims, then symbols, then constants."""
    return lhs.is_constant or (_has_dims(rhs) and not _has_dims(lhs))


def _has_dims(expr: AffineExpr) -> bool:
    return expr.kind == "dim" or any(leaf.kind == "dim" for leaf in expr.leaves())


def _ordered(kind: Kind, lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    is_reversed = lhs.kind == rhs.kind != "constant" and lhs.is_leaf and lhs.value > rhs.value
    return _node(kind, rhs, lhs) if is_reversed else _node(kind, lhs, rhs)


def _scaled(expr: AffineExpr) -> tuple[AffineExpr, int]:
    return (expr.lhs, expr.rhs.value) if expr.kind == "*" and expr.rhs.is_constant else (expr, 1)


def _add(lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    return _simpler_sum(lhs, rhs) or _ordered("+", lhs, rhs)


def _simpler_sum(lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr | None:
    if lhs.is_constant and rhs.is_constant:
        return _fold("+", lhs, rhs)
    if _belongs_right(lhs, rhs):
        return rhs + lhs
    if rhs.is_constant and rhs.value == 0:
        return lhs
    (left, left_factor), (right, right_factor) = _scaled(lhs), _scaled(rhs)
    if left is right:
        return left * (left_factor + right_factor)
    if lhs.kind == "+" and lhs.rhs.is_constant:
        return lhs.lhs + (lhs.rhs.value + rhs.value) if rhs.is_constant else lhs.lhs + rhs + lhs.rhs
    # x - (x floordiv q) * q is x mod q.
    if right_factor == -1 and right.kind == "*":
        return lhs % right.rhs if right.lhs is _node("floordiv", lhs, right.rhs) else None
    if rhs.kind != "*" or rhs.lhs.kind != "floordiv":
        return None
    if right_factor < 0 and right is _node("floordiv", lhs, constant(-right_factor)):
        return lhs % right.rhs
    last = _simpler_sum(lhs.rhs, rhs) if lhs.kind == "+" else None
    return last and lhs.lhs + last


def _multiply(lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    if lhs.is_constant and rhs.is_constant:
        return _fold("*", lhs, rhs)
    if _belongs_right(lhs, rhs):
        lhs, rhs = rhs, lhs
    if rhs.is_constant and rhs.value in (0, 1):
        return lhs if rhs.value else rhs
    if lhs.kind == "*" and lhs.rhs.is_constant:
        return lhs.lhs * (lhs.rhs.value * rhs.value) if rhs.is_constant else lhs.lhs * rhs * lhs.rhs
    return _ordered("*", lhs, rhs)


def _divide(kind: Kind, lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    if not rhs.is_constant or rhs.value == 0:
        return _node(kind, lhs, rhs)
    if lhs.is_constant:
        return _fold(kind, lhs, rhs)
    term, factor = _scaled(lhs)
    if factor % rhs.value == 0:
        return term * (factor // rhs.value)
    if kind == "floordiv" and lhs.kind == "+":
        parts = (lhs.lhs, lhs.rhs)
        if any(part.known_divisor() % rhs.value == 0 for part in parts):
            return parts[0] // rhs + parts[1] // rhs
    return _node(kind, lhs, rhs)


def _modulo(lhs: AffineExpr, rhs: AffineExpr) -> AffineExpr:
    if not rhs.is_constant or rhs.value < 1:
        return _node("mod", lhs, rhs)
    if lhs.is_constant:
        return _fold("mod", lhs, rhs)
    if lhs.known_divisor() % rhs.value == 0:
        return constant(0)
    if lhs.kind == "+":
        for multiple, rest in ((lhs.lhs, lhs.rhs), (lhs.rhs, lhs.lhs)):
            if multiple.known_divisor() % rhs.value == 0:
                return rest % rhs
    inner = lhs.rhs.value if lhs.kind == "mod" and lhs.rhs.is_constant else 0
    if inner >= 1 and inner % rhs.value == 0:
        return lhs.lhs % rhs
    return _node("mod", lhs, rhs)


def simplified(expr: AffineExpr) -> AffineExpr:
    """Like terms collected, in MLIR's order: dims, symbols, other terms, the constant."""
    if expr.is_leaf:
        return expr
    terms, offset = expr.linear_terms()
    total = constant(offset)
    for term, factor in terms.items():
        if not term.is_leaf:
            term = binary(term.kind, simplified(term.lhs), simplified(term.rhs))
        total = _node("+", total, _node("*", term, constant(factor)))
    terms, offset = total.linear_terms()
    total = constant(0)
    for term in sorted(terms, key=lambda term: (not term.is_leaf, term.kind != "dim", term.value)):
        total += term * terms[term]
    return total + offset


def _spell_inputs(dim_count: int, symbol_count: int) -> str:
    symbols = f"[{', '.join(f's{i}' for i in range(symbol_count))}]" if symbol_count else ""
    return f"({', '.join(f'd{i}' for i in range(dim_count))}){symbols}"


class AffineMap(Attribute):
    __slots__ = fields = ("dim_count", "symbol_count", "results")
    dim_count: int
    symbol_count: int
    results: tuple[AffineExpr, ...]

    def __new__(
        cls, dim_count: int, symbol_count: int, results: Iterable[AffineExpr | int]
    ) -> Self:
        return cls.intern(dim_count, symbol_count, tuple(map(_lift, results)))

    @classmethod
    def identity(cls, rank: int) -> Self:
        return cls.projection(rank, range(rank))

    @classmethod
    def projection(cls, dim_count: int, positions: Iterable[int]) -> Self:
        return cls(dim_count, 0, map(dim, positions))

    @property
    def input_count(self) -> int:
        return self.dim_count + self.symbol_count

    @property
    def positions(self) -> tuple[int, ...] | None:
        """The dim that each result is, if the map is a projected permutation."""
        picked = tuple(result.value for result in self.results if result.kind == "dim")
        return picked if len(set(picked)) == len(self.results) else None

    @property
    def is_identity(self) -> bool:
        return self.positions == tuple(range(self.dim_count))

    @property
    def is_permutation(self) -> bool:
        return len(self.results) == self.dim_count and self.positions is not None

    def dims(self) -> set[int]:
        return {position for result in self.results for position in result.dims()}

    def evaluate(self, inputs: Sequence[Any]) -> list[Any]:
        """The results for the values of the dims, followed by those of the symbols."""
        symbols = inputs[self.dim_count :]
        return [result.evaluate(inputs, symbols) for result in self.results]

    def compose(self, inner: AffineMap) -> AffineMap:
        """`self(inner(x))`. Our symbols come first, then those of `inner`."""
        dims = [dim(i) for i in range(inner.dim_count)]
        shifted = [symbol(self.symbol_count + i) for i in range(inner.symbol_count)]
        inputs = [result.substitute(dims, shifted) for result in inner.results]
        results = [result.substitute(inputs) for result in self.results]
        return AffineMap(inner.dim_count, self.symbol_count + inner.symbol_count, results)

    def inverse(self) -> AffineMap | None:
        """Each dim from the first result that is that dim; None if some dim has none."""
        first = {result: i for i, result in reversed(list(enumerate(self.results)))}
        if any(dim(i) not in first for i in range(self.dim_count)):
            return None
        positions = (first[dim(i)] for i in range(self.dim_count))
        return AffineMap.projection(len(self.results), positions)

    def render(self, show: Show) -> str:
        results = ", ".join(result.spell() for result in self.results)
        return f"affine_map<{_spell_inputs(self.dim_count, self.symbol_count)} -> ({results})>"


class IntegerSet(Attribute):
    """Each constraint is an expression and whether it is `== 0` rather than `>= 0`."""

    __slots__ = fields = ("dim_count", "symbol_count", "constraints")
    dim_count: int
    symbol_count: int
    constraints: tuple[tuple[AffineExpr, bool], ...]

    def __new__(
        cls, dim_count: int, symbol_count: int, constraints: Iterable[tuple[AffineExpr, bool]]
    ) -> Self:
        return cls.intern(dim_count, symbol_count, tuple(constraints))

    def render(self, show: Show) -> str:
        rows = (f"{expr.spell()} {'==' if equal else '>='} 0" for expr, equal in self.constraints)
        inputs = _spell_inputs(self.dim_count, self.symbol_count)
        return f"affine_set<{inputs} : ({', '.join(rows)})>"
