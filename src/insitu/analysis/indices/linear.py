"""Index values as sums of multiples of other values, so that they can be compared."""

from __future__ import annotations

from collections.abc import Hashable

from ...dialects.common.slices import Index, constant_int
from ...ir import INDEX, AffineExpr, Operation, Value

# Longer sums are left opaque, which bounds the work for each value.
_MOST_TERMS = 8


class Linear:
    """`constant + sum(factor * term)`. A term is a Value, or a tuple `(kind, left, right)` of
    two Linears joined by `*`, `mod`, `floordiv` or `ceildiv`. Equal forms have equal values."""

    __slots__ = ("_hash", "constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Hashable, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}
        self._hash = hash((constant, frozenset(self.terms.items())))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Linear)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __repr__(self) -> str:
        return " + ".join(
            [*(f"{n} * {term}" for term, n in self.terms.items()), str(self.constant)]
        )

    @property
    def as_constant(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def is_too_long(self) -> bool:
        return _size(self) > _MOST_TERMS

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        terms = dict(self.terms)
        for term, factor in other.terms.items():
            if total := terms.pop(term, 0) + factor:
                terms[term] = total
        return Linear(self.constant + other.constant, terms)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def __mul__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            terms = {term: factor * other for term, factor in self.terms.items() if other}
            return Linear(self.constant * other, terms)
        if not other.terms:
            return self * other.constant
        return Linear(0, {("*", self, other): 1}) if self.terms else other * self.constant


def of_expression(expr: AffineExpr, dims: list[Linear], symbols: list[Linear]) -> Linear:
    if expr.is_constant:
        return Linear(expr.value)
    if expr.is_leaf:
        return (dims if expr.kind == "dim" else symbols)[expr.value]
    left, right = of_expression(expr.lhs, dims, symbols), of_expression(expr.rhs, dims, symbols)
    if expr.kind in ("+", "*"):
        return left + right if expr.kind == "+" else left * right
    if not left.terms and not right.terms and right.constant > 0:
        constants = [form.constant for form in dims], [form.constant for form in symbols]
        if not any(form.terms for form in (*dims, *symbols)):
            return Linear(expr.evaluate(*constants))
    return Linear(0, {(expr.kind, left, right): 1})


class LinearForms:
    """The form of each index value, remembered. Valid while the ops that made them stand."""

    def __init__(self) -> None:
        self._forms: dict[Value, Linear] = {}

    def __call__(self, index: Index) -> Linear:
        if isinstance(index, int):
            return Linear(index)
        forms, pending = self._forms, [index]
        while pending:
            value = pending[-1]
            op = value.defined_by("affine.apply", "arith.addi", "arith.subi", "arith.muli")
            if value in forms:
                pending.pop()
            elif op is None or value.type is not INDEX:
                constant = constant_int(value)
                forms[value] = Linear(0, {value: 1}) if constant is None else Linear(constant)
            elif missing := [operand for operand in op.operands if operand not in forms]:
                pending += missing
            else:
                form = _combine(op, [forms[operand] for operand in op.operands])
                forms[value] = Linear(0, {value: 1}) if form.is_too_long else form
        return forms[index]


def _size(form: Linear) -> int:
    return sum(
        1 + _size(term[1]) + _size(term[2]) if isinstance(term, tuple) else 1 for term in form.terms
    )


def _combine(op: Operation, inputs: list[Linear]) -> Linear:
    if op.name == "affine.apply":
        map = op.props["map"]
        return of_expression(map.results[0], inputs[: map.dim_count], inputs[map.dim_count :])
    left, right = inputs
    if op.name == "arith.muli":
        return left * right
    return left + right if op.name == "arith.addi" else left - right
