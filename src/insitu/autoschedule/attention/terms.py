"""One element of an attention's result, as a formula without any reshape or transpose."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...dialects import arith
from ...errors import Location
from ...ir import Operation, Type, Value
from .axes import Axis, Group, Layout


@dataclass(eq=False)
class Term:
    type: Type
    operands: tuple[Term, ...] = field(default=(), kw_only=True)
    axes: frozenset[Axis] = field(init=False)  # Those along which it varies.

    def __post_init__(self) -> None:
        self.axes = frozenset(self._own_axes()).union(*(each.axes for each in self.operands))

    def _own_axes(self) -> Iterable[Axis]:
        return ()

    def is_op(self, *names: str) -> bool:
        return isinstance(self, Computed) and self.name in names

    @property
    def number(self) -> float | None:
        return None


@dataclass(eq=False)
class Number(Term):
    value: float

    @property
    def number(self) -> float:
        return self.value


@dataclass(eq=False)
class Scalar(Term):
    """A value from outside, or the one element that fills a constant."""

    value: Value

    @property
    def number(self) -> float | None:
        found = arith.uniform(self.value)
        return None if found is None else found.value


@dataclass(eq=False)
class Read(Term):
    source: Value
    layout: Layout

    def _own_axes(self) -> Iterable[Axis]:
        return (axis for group in self.layout for axis in group)


@dataclass(eq=False)
class Carried(Term):
    """What a loop has gathered so far."""

    along: frozenset[Axis]

    def _own_axes(self) -> Iterable[Axis]:
        return self.along


@dataclass(eq=False)
class Position(Term):
    group: Group

    def _own_axes(self) -> Iterable[Axis]:
        return self.group


@dataclass(eq=False)
class Computed(Term):
    name: str
    props: Mapping[str, Any] = field(default_factory=dict)
    loc: Location | None = None


@dataclass(eq=False)
class Reduced(Term):
    """Its operands are the start, and what the op `name` folds into that along `axis`."""

    name: str
    axis: Axis
    origin: Operation | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.axes -= {self.axis}


def call(name: str, *operands: Term) -> Term:
    """An op whose result has the type of its last operand."""
    return Computed(operands[-1].type, name, operands=operands)


def walk(*roots: Term) -> list[Term]:
    """Each term once, after its operands."""
    seen: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in seen:
            for operand in term.operands:
                visit(operand)
            seen[term] = None

    for root in roots:
        visit(root)
    return list(seen)


def substituted(root: Term, known: dict[Term, Term]) -> Term:
    """With terms replaced as `known` says, to which it adds those that it makes."""
    if root not in known:
        operands = tuple(substituted(operand, known) for operand in root.operands)
        known[root] = root if operands == root.operands else replace(root, operands=operands)
    return known[root]


def depending_on(source: Term, root: Term) -> set[Term]:
    found = {source}
    for term in walk(root):
        if not found.isdisjoint(term.operands):
            found.add(term)
    return found
