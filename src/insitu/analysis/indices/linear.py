"""The symbolic form of an integer: a constant plus multiples of terms.

A term is a symbol, which is anything hashable, or a `Compound` of other forms. Products are
multiplied out, so `(n + 1) * m` and `m + m * n` are equal. Equal forms have equal values. The
arithmetic is that of unbounded integers, with Python's `//` and `%`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from ...ir import AffineExpr, AffineMap
from ...ir.loops import Extent

# These bound the work for each op of a long chain.
_LONG = 8  # Terms, counting those inside of compounds.
_MOST_TERMS = 16  # A product of longer sums is not multiplied out.

VSCALE = "vscale"
VALUE = -1  # In place of an axis: the argument is an integer, and the `Dim` is its value.


class Dim(NamedTuple):
    """The symbol for a size of a function's argument."""

    argument: int
    axis: int


def is_natural(term: Hashable) -> bool:
    """Whether it is never negative, whatever else is known."""
    if isinstance(term, Compound):
        return term.is_natural
    if isinstance(term, Dim):
        return term.axis != VALUE
    return isinstance(term, Extent) or term == VSCALE


class Linear:
    """`constant + sum(factor * term)`. It is never changed."""

    __slots__ = ("_hash", "constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Hashable, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Linear):
            return NotImplemented  # An array of the importers compares itself with a form.
        return self is other or (self.constant == other.constant and self.terms == other.terms)

    def __reduce__(self) -> tuple[object, ...]:
        return Linear, (self.constant, self.terms)

    def __repr__(self) -> str:
        return " + ".join(
            [*(f"{n} * {term}" for term, n in self.terms.items()), str(self.constant)]
        )

    @property
    def as_constant(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def as_term(self) -> Hashable:
        """The term that it equals, or None."""
        if self.constant or len(self.terms) != 1:
            return None
        ((term, factor),) = self.terms.items()
        return term if factor == 1 else None

    @property
    def symbols(self) -> tuple[Hashable, ...]:
        return tuple({each: None for term in self.terms for each in symbols_of(term)})

    @property
    def is_natural(self) -> bool:
        return self.constant >= 0 and all(n > 0 and is_natural(t) for t, n in self.terms.items())

    @property
    def length(self) -> int:
        return sum(term.length if isinstance(term, Compound) else 1 for term in self.terms)

    @property
    def is_too_long(self) -> bool:
        return self.length > _LONG

    def without(self, term: Hashable) -> Linear:
        terms = self.terms.copy()
        terms.pop(term, None)
        return Linear(self.constant, terms)

    def __add__(self, other: Size) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        return self.plus(other, 1)

    def plus(self, other: Linear, times: int) -> Linear:
        """`self + other * times`, in one step."""
        terms = self.terms.copy() if other.terms else self.terms
        for term, factor in other.terms.items() if times else ():
            if total := terms.pop(term, 0) + factor * times:
                terms[term] = total
        return Linear(self.constant + other.constant * times, terms)

    def __neg__(self) -> Linear:
        return self * -1

    def __sub__(self, other: Size) -> Linear:
        return self + -other if isinstance(other, int) else self.plus(other, -1)

    def __mul__(self, other: Size) -> Linear:
        if isinstance(other, int):
            if other == 1:
                return self
            terms = {term: factor * other for term, factor in self.terms.items() if other}
            return Linear(self.constant * other, terms)
        if not other.terms:
            return self * other.constant
        if not self.terms:
            return other * self.constant
        if len(self.terms) * len(other.terms) > _MOST_TERMS:
            return _grouped(self) * _grouped(other)
        total = self * other.constant + (other - other.constant) * self.constant
        for left, m in self.terms.items():
            for right, n in other.terms.items():
                factors = factors_of(left) + factors_of(right)
                if len(factors) > _MOST_TERMS:
                    factors = symbol(left), symbol(right)
                total += compound("*", *factors) * (m * n)
        return total

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: int) -> Linear:
        return -self + other

    def __rfloordiv__(self, other: int) -> Linear:
        return Linear(other) // self

    def __rmod__(self, other: int) -> Linear:
        return Linear(other) % self

    def __floordiv__(self, other: Size) -> Linear:
        divisor = folded(other)
        if not isinstance(divisor, int) or divisor < 1:
            return compound("floordiv", self, lifted(other))
        whole, rest = self._split(divisor)
        return whole + compound("floordiv", rest, Linear(divisor))

    def __mod__(self, other: Size) -> Linear:
        divisor = folded(other)
        rest = self._split(divisor)[1] if isinstance(divisor, int) and divisor > 0 else self
        return compound("mod", rest, lifted(other))

    def _split(self, divisor: int) -> tuple[Linear, Linear]:
        """`whole` and `rest`, such that it is `whole * divisor + rest`."""
        whole = {term: n // divisor for term, n in self.terms.items() if n % divisor == 0}
        rest = {term: n for term, n in self.terms.items() if term not in whole}
        return Linear(self.constant // divisor, whole), Linear(self.constant % divisor, rest)

    def ceildiv(self, divisor: Size) -> Linear:
        """By a positive divisor."""
        return (self + divisor - 1) // divisor


Size = int | Linear
Kind = Literal["*", "floordiv", "mod", "min", "max"]
_COMMUTATIVE = ("*", "min", "max")


class Compound:
    """A term that is not linear. `compound` interns them, so deep ones compare in one step."""

    def __init__(self, kind: Kind, operands: tuple[Linear, ...]) -> None:
        self.kind, self.operands = kind, operands
        self.symbols = tuple({each: None for form in operands for each in form.symbols})
        inner = [term for form in operands for term in form.terms if isinstance(term, Compound)]
        self.depth: int = 1 + max((term.depth for term in inner), default=0)
        lengths = (form.length - (kind == "*") for form in operands)
        self.length: int = min(1 + sum(lengths), _LONG + 1)
        signs = [form.is_natural for form in operands]
        self.is_natural = any(signs) if kind == "max" else all(signs)
        # Of numbers alone, so that it orders terms in the same way in every process.
        self._hash = hash((*kind.encode(), *sorted(map(hash, operands))))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return _interned, (self.kind, self.operands)

    def __repr__(self) -> str:
        return f"{self.kind}{self.operands}"


_COMPOUNDS: WeakValueDictionary[Hashable, Compound] = WeakValueDictionary()


def _interned(kind: Kind, operands: tuple[Linear, ...]) -> Compound:
    key = kind, frozenset(Counter(operands).items()) if kind in _COMMUTATIVE else operands
    return _COMPOUNDS.get(key) or _COMPOUNDS.setdefault(key, Compound(kind, operands))


def compound(kind: Kind, *operands: Linear) -> Linear:
    """As it is written, but for a division of constants."""
    if kind not in _COMMUTATIVE and not any(form.terms for form in operands):
        left, right = (form.constant for form in operands)
        if right > 0:
            return Linear(left % right if kind == "mod" else left // right)
    return symbol(_interned(kind, operands))


def symbol(term: Hashable) -> Linear:
    return Linear(0, {term: 1})


def lane_count(size: int, is_scalable: bool) -> Linear:
    return Linear(0, {VSCALE: size}) if is_scalable else Linear(size)


def lifted(size: Size) -> Linear:
    return Linear(size) if isinstance(size, int) else size


def folded(size: Size) -> Size:
    """An `int` if it is constant."""
    return size if isinstance(size, int) or size.terms else size.constant


def symbols_of(term: Hashable) -> Sequence[Hashable]:
    return term.symbols if isinstance(term, Compound) else (term,)


def factors_of(term: Hashable) -> tuple[Linear, ...]:
    """Each is one term."""
    return term.operands if isinstance(term, Compound) and term.kind == "*" else (symbol(term),)


def product(factors: Iterable[Size]) -> Linear:
    return lifted(math.prod(factors))


def compounds_in(forms: Iterable[Linear], known: Container[Hashable] = ()) -> list[Compound]:
    """All that are not `known`, each after those inside of it."""
    found: dict[Compound, None] = {}
    pending = list(forms)
    while pending:
        for term in pending.pop().terms:
            if isinstance(term, Compound) and term not in found and term not in known:
                found[term] = None
                pending += term.operands
    return sorted(found, key=order)


def substituted(form: Linear, values: Mapping[Hashable, Linear]) -> Linear:
    """With other forms in place of some symbols."""
    total = Linear(form.constant)
    for term, factor in form.terms.items():
        if isinstance(term, Compound) and any(name in values for name in term.symbols):
            operands = [substituted(operand, values) for operand in term.operands]
            new = product(operands) if term.kind == "*" else compound(term.kind, *operands)
        else:
            new = values.get(term) or symbol(term)
        total += new * factor
    return total


def order(term: Hashable) -> tuple[int, ...]:
    """A key to sort `Dim`s and compounds of them."""
    return (0, *term) if isinstance(term, Dim) else (getattr(term, "depth", 0), hash(term))


def _grouped(form: Linear) -> Linear:
    """As one term, as if in parentheses."""
    return form if form.as_term is not None else compound("max", form)


def shortened(form: Linear) -> Linear:
    """A long sum as one term, so that a chain of additions takes linear time."""
    return _grouped(form) if len(form.terms) > 2 * _MOST_TERMS else form


def round_up(size: Size, multiple: int) -> Linear:
    return shortened(lifted(size)).ceildiv(multiple) * multiple


def minimum(left: Size, right: Size) -> Linear:
    return _extreme("min", lifted(left), lifted(right))


def maximum(left: Size, right: Size) -> Linear:
    return _extreme("max", lifted(left), lifted(right))


def _extreme(kind: Kind, left: Linear, right: Linear) -> Linear:
    if left.terms == right.terms:
        return left if (left.constant <= right.constant) == (kind == "min") else right
    for small, large in ((left, right), (right, left)):
        if _is_plainly_at_most(small, large):
            return small if kind == "min" else large
    return compound(kind, left, right)


def _is_plainly_at_most(small: Linear, large: Linear, depth: int = 2) -> bool:
    if (large - small).is_natural:
        return True
    if depth and isinstance(term := large.as_term, Compound) and term.kind == "max":
        return any(_is_plainly_at_most(small, other, depth - 1) for other in term.operands)
    if depth and isinstance(term := small.as_term, Compound) and term.kind == "min":
        return any(_is_plainly_at_most(other, large, depth - 1) for other in term.operands)
    return False


Divide = Callable[[str, Linear, Linear], Linear]  # By "floordiv", "ceildiv" or "mod".


def divided_as_written(kind: str, left: Linear, right: Linear) -> Linear:
    """Unlike `//` and `%`, this does not turn `4 * x // 4` into `x`, which may have wrapped."""
    if kind == "ceildiv":
        return -compound("floordiv", -left, right)
    return compound("mod" if kind == "mod" else "floordiv", left, right)


def of_expression(
    expr: AffineExpr,
    dims: Sequence[Linear],
    symbols: Sequence[Linear],
    divide: Divide = divided_as_written,
) -> Linear:
    if expr.is_constant:
        return Linear(expr.value)
    if expr.is_leaf:
        return (dims if expr.kind == "dim" else symbols)[expr.value]
    left, right = (of_expression(side, dims, symbols, divide) for side in (expr.lhs, expr.rhs))
    if expr.kind in ("+", "*"):
        return left + right if expr.kind == "+" else left * right
    return divide(expr.kind, left, right)


def of_map(
    map: AffineMap, inputs: Sequence[Linear], divide: Divide = divided_as_written
) -> list[Linear]:
    return [of_expression(expr, inputs, inputs[map.dim_count :], divide) for expr in map.results]
