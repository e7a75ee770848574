"""Integers that follow from the shapes of a program's arguments, and bounds on those that vary.

A size is an `int` or a `Formula`. Formulas are interned and kept as sums of products, so that
sizes which are equal nearly always are the same object.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeVar

Kind = Literal["dim", "add", "mul", "div", "min", "max"]
T = TypeVar("T")

_MOST_TERMS = 16  # Larger products of sums stay as they are written.


class Formula:
    """`dim` has the position of an argument and an axis. `div` rounds down, by at least 1."""

    __slots__ = ("is_natural", "kind", "operands", "serial")

    def __init__(self, kind: Kind, operands: tuple[Size, ...], serial: int) -> None:
        self.kind = kind
        self.operands = operands
        self.serial = serial  # Greater than its operands'.
        signs = list(map(is_natural, operands))
        self.is_natural: bool = any(signs) if kind == "max" else all(signs)

    @property
    def place(self) -> tuple[int, int]:
        argument, axis = self.operands
        assert isinstance(argument, int) and isinstance(axis, int)
        return argument, axis


Size = int | Formula
_Terms = dict[tuple[Formula, ...], int]  # From factors to their coefficient.


def is_natural(size: Size) -> bool:
    """Whether it is known not to be negative."""
    return size >= 0 if isinstance(size, int) else size.is_natural


def _order(size: Size) -> tuple[int, int]:
    return (0, size) if isinstance(size, int) else (1, size.serial)


def split_product(size: Size) -> tuple[int, tuple[Formula, ...]]:
    """Its constant factor, and the others."""
    factors = size.operands if isinstance(size, Formula) and size.kind == "mul" else (size,)
    constant = math.prod(factor for factor in factors if isinstance(factor, int))
    return constant, tuple(factor for factor in factors if isinstance(factor, Formula))


def _terms(size: Size) -> _Terms:
    parts = size.operands if isinstance(size, Formula) and size.kind == "add" else (size,)
    return {factors: constant for constant, factors in map(split_product, parts)}


def _surely_at_most(small: Size, large: Size, depth: int = 2) -> bool:
    if isinstance(small, int) and isinstance(large, int):
        return small <= large
    gap = _terms(large)
    for factors, constant in _terms(small).items():
        gap[factors] = gap.get(factors, 0) - constant
    if all(n == 0 or (n > 0 and all(map(is_natural, factors))) for factors, n in gap.items()):
        return True
    if depth and isinstance(large, Formula) and large.kind == "max":
        return any(_surely_at_most(small, other, depth - 1) for other in large.operands)
    if depth and isinstance(small, Formula) and small.kind == "min":
        return any(_surely_at_most(other, large, depth - 1) for other in small.operands)
    return False


class Algebra:
    """Makes the formulas of one program."""

    def __init__(self) -> None:
        self._made: dict[tuple[Kind, tuple[Size, ...]], Formula] = {}

    def _formula(self, kind: Kind, *operands: Size) -> Formula:
        key = kind, operands
        if key not in self._made:
            self._made[key] = Formula(kind, operands, len(self._made))
        return self._made[key]

    def _gather(self, kind: Kind, operands: list[Size]) -> Size:
        return (
            operands[0]
            if len(operands) == 1
            else self._formula(kind, *sorted(operands, key=_order))
        )

    def _from_terms(self, terms: _Terms) -> Size:
        parts = [
            self._gather("mul", [*factors] if constant == 1 and factors else [constant, *factors])
            for factors, constant in terms.items()
            if constant
        ]
        total = self._gather("add", parts) if parts else 0
        # A long sum becomes one factor, so that a chain of additions takes linear time.
        return total if len(parts) <= 2 * _MOST_TERMS else self._formula("max", total)

    def dim(self, argument: int, axis: int) -> Formula:
        return self._formula("dim", argument, axis)

    def add(self, *sizes: Size) -> Size:
        total: _Terms = {}
        for size in sizes:
            for factors, constant in _terms(size).items():
                total[factors] = total.get(factors, 0) + constant
        return self._from_terms(total)

    def subtract(self, left: Size, right: Size) -> Size:
        return self.add(left, self.multiply(right, -1))

    def multiply(self, *sizes: Size) -> Size:
        one: Size = 1
        return functools.reduce(self._multiply, sizes, one)

    def _multiply(self, left: Size, right: Size) -> Size:
        if isinstance(left, int) and isinstance(right, int):
            return left * right
        first, second = _terms(left), _terms(right)
        degree = max(map(len, first)) + max(map(len, second))
        if isinstance(left, Formula) and isinstance(right, Formula):  # noqa: SIM102
            if max(len(first) * len(second), degree) > _MOST_TERMS:
                return self._gather("mul", [left, right])
        total: _Terms = {}
        for a, m in first.items():
            for b, n in second.items():
                factors = tuple(sorted(a + b, key=_order))
                total[factors] = total.get(factors, 0) + m * n
        return self._from_terms(total)

    def divide(self, left: Size, right: Size) -> Size:
        """Rounded down. A divisor below 1 counts as 1."""
        divisor = self.max(right, 1)
        if not isinstance(divisor, int):
            return self._formula("div", left, divisor)
        terms = _terms(left)
        whole = {f: n // divisor for f, n in terms.items() if n % divisor == 0}
        rest = self._from_terms({f: n for f, n in terms.items() if f not in whole})
        part = rest // divisor if isinstance(rest, int) else self._formula("div", rest, divisor)
        return self.add(self._from_terms(whole), part)

    def divide_up(self, left: Size, right: Size) -> Size:
        return self.divide(self.add(left, self.max(right, 1), -1), right)

    def round_up(self, size: Size, multiple: int) -> Size:
        return self.multiply(self.divide_up(size, multiple), multiple)

    def min(self, left: Size, right: Size) -> Size:
        if _surely_at_most(left, right):
            return left
        return right if _surely_at_most(right, left) else self._gather("min", [left, right])

    def max(self, left: Size, right: Size) -> Size:
        if _surely_at_most(right, left):
            return left
        return right if _surely_at_most(left, right) else self._gather("max", [left, right])


def formulas_in(sizes: Iterable[Size], known: Mapping[Formula, object] = {}) -> list[Formula]:
    """All that are not `known`, each after its operands."""
    found: set[Formula] = set()
    pending = list(sizes)
    while pending:
        size = pending.pop()
        if isinstance(size, Formula) and size not in found and size not in known:
            found.add(size)
            pending += size.operands
    return sorted(found, key=_order)


def compute(
    sizes: Iterable[Size],
    values: dict[Formula, T],
    constant: Callable[[int], T],
    apply: Callable[[Kind, T, T], T],
) -> list[T]:
    """The sizes in some other arithmetic. `values` has the dims, and gains what is computed."""

    def value(size: Size) -> T:
        return constant(size) if isinstance(size, int) else values[size]

    wanted = list(sizes)
    for formula in formulas_in(wanted, values):
        step = functools.partial(apply, formula.kind)
        values[formula] = functools.reduce(step, map(value, formula.operands))
    return list(map(value, wanted))


def dims_in(sizes: Iterable[Size]) -> dict[Formula, tuple[int, int]]:
    """The argument and the axis of each dim that they depend on."""
    return {formula: formula.place for formula in formulas_in(sizes) if formula.kind == "dim"}


_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.floordiv,
    "min": min,
    "max": max,
}


def evaluate(sizes: Iterable[Size], dim: Callable[[int, int], int]) -> list[int]:
    """Raises OverflowError where generated code, which has 64 bits, would go wrong."""

    def checked(number: int) -> int:
        if not -(1 << 63) <= number < 1 << 63:
            raise OverflowError
        return number

    wanted = list(sizes)
    values = {formula: dim(*place) for formula, place in dims_in(wanted).items()}
    return compute(wanted, values, checked, lambda kind, a, b: checked(_ON_INTEGERS[kind](a, b)))


def spell(size: Size, dim: Callable[[int, int], str], longest: int = 200) -> str | None:
    """As an expression, unless that would be too long."""

    def join(kind: Kind, left: str, right: str) -> str:
        if kind in ("min", "max"):
            return f"{kind}({left}, {right})"[: longest + 1]
        if kind == "add":
            return f"{right} + {left}".replace("+ -", "- ")[: longest + 1]
        left, right = (f"({s})" if any(c in s for c in "+-/") else s for s in (left, right))
        if kind == "div":
            return f"{left} / {f'({right})' if '*' in right else right}"[: longest + 1]
        return f"{left} * {right}"[: longest + 1]

    values = {formula: dim(*place) for formula, place in dims_in([size]).items()}
    (text,) = compute([size], values, str, join)
    return text if len(text) <= longest else None
