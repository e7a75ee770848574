"""Sizes that follow from the shapes of a program's arguments: forms whose symbols are `Dim`s.

Each of their divisors is positive. A constant one is an `int`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, TypeVar

from ... import limits
from ...ir import INDEX, Type, bit_width
from .linear import Dim, Linear, compounds_in, factors_of, folded, lifted, maximum, minimum, order
from .linear import Size as Size

Kind = Literal["add", "mul", "div", "min", "max"]  # `div` rounds down.
Ends = tuple[int, int]  # The least and the most.
T = TypeVar("T")

_KINDS: dict[str, Kind] = {"*": "mul", "floordiv": "div", "min": "min", "max": "max"}
_OPERATORS: dict[str, Any] = {"add": operator.add, "mul": operator.mul, "div": operator.floordiv}
_ON_NUMBERS = {**_OPERATORS, "min": min, "max": max}

# No tensor or memref has a size above 2 ** SIZE_BITS, and sums of a few such sizes fit in an index.
SIZE_BITS = min(limits.ADDRESSABLE_BYTES.bit_length(), bit_width(INDEX) - 2)


def signed_range(type: Type) -> range:
    """For `INDEX`, the numbers that a size, an offset or the arena's bytes can be."""
    half = 1 << bit_width(type) - 1
    return range(-half, half)


def dims_in(sizes: Iterable[Size]) -> list[Dim]:
    return sorted({s for size in sizes for s in lifted(size).symbols if isinstance(s, Dim)})


def split_product(size: Size) -> tuple[int, tuple[Linear, ...]]:
    """Its constant factor, and the others."""
    form = lifted(size)
    if not form.terms:
        return form.constant, ()
    if form.constant or len(form.terms) > 1:
        return 1, (form,)
    ((term, constant),) = form.terms.items()
    return constant, factors_of(term)


def in_order(forms: Iterable[Linear]) -> tuple[Linear, ...]:
    """The same in every process."""

    def key(form: Linear) -> tuple[object, ...]:
        return sorted((order(term), n) for term, n in form.terms.items()), form.constant

    return tuple(sorted(forms, key=key))


def compute(
    sizes: Iterable[Size],
    dim: Callable[[int, int], T],
    constant: Callable[[int], T],
    apply: Callable[[Kind, T, T], T],
    known: dict[Hashable, T] | None = None,
) -> list[T]:
    """The sizes in some other arithmetic. `known` keeps what is computed for later calls."""
    values = {} if known is None else known

    def value(form: Linear) -> T:
        if form not in values:
            parts = [constant(form.constant)] if form.constant or not form.terms else []
            for term in sorted(form.terms, key=order):
                if term not in values:
                    assert isinstance(term, Dim)
                    values[term] = dim(*term)
                n = form.terms[term]
                parts.append(values[term] if n == 1 else apply("mul", constant(n), values[term]))
            values[form] = functools.reduce(functools.partial(apply, "add"), parts)
        return values[form]

    forms = list(map(lifted, sizes))
    for term in compounds_in(forms, values):
        is_division = term.kind in ("floordiv", "mod")
        operands = list(map(value, term.operands if is_division else in_order(term.operands)))
        if term.kind == "mod":
            whole = apply("mul", apply("div", *operands), value(-term.operands[1]))
            values[term] = apply("add", whole, operands[0])
        else:
            values[term] = functools.reduce(functools.partial(apply, _KINDS[term.kind]), operands)
    return list(map(value, forms))


def evaluate(sizes: Iterable[Size], dim: Callable[[int, int], int]) -> list[int]:
    """Raises OverflowError where generated code, which computes in indices, would go wrong."""
    words = signed_range(INDEX)

    def checked(number: int) -> int:
        if not words.start <= number < words.stop:
            raise OverflowError
        return number

    return compute(sizes, dim, checked, lambda kind, a, b: checked(_ON_NUMBERS[kind](a, b)))


def enclose(
    size: Size, dim: Callable[[int, int], Ends], known: dict[Hashable, Ends] | None = None
) -> Ends:
    """By interval arithmetic, which always has an answer, if not the closest."""

    def apply(kind: Kind, left: Ends, right: Ends) -> Ends:
        right = (max(right[0], 1), max(right[1], 1)) if kind == "div" else right
        corners = [_ON_NUMBERS[kind](a, b) for a in left for b in right]
        return min(corners), max(corners)

    return compute([size], dim, lambda number: (number, number), apply, known)[0]


def substitute(size: Size, dim: Callable[[int, int], Linear]) -> Size:
    rules = {**_OPERATORS, "min": minimum, "max": maximum}
    return folded(compute([size], dim, Linear, lambda kind, a, b: rules[kind](a, b))[0])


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

    (text,) = compute([size], dim, str, join)
    return text if len(text) <= longest else None
