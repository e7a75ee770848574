"""Recognizes the terms that stand for `(q - zero) * scale`, where `q` is a narrow integer."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import I8, I16, I32, FloatType, IntegerType, Type, bit_width
from .terms import Call, Load, Term, call, evaluate, loops_of, number, operands_of

NARROW = (I8, I16)
Bounds = tuple[int, int]


class Scaled(NamedTuple):
    codes: Load
    is_signed: bool
    zero: Term | None = None  # A signed integer of any width.
    scale: Term | None = None

    @property
    def range(self) -> Bounds:
        return type_range(self.codes.type, self.is_signed)

    @property
    def magnitude(self) -> int:
        """The most that `q` can be away from `zero`."""
        (low, high), (least, most) = self.range, bounds(self.zero)
        return max(high - least, most - low)

    @property
    def has_code_for_zero(self) -> bool:
        (low, high), (least, most) = self.range, bounds(self.zero)
        return low <= least and most <= high

    def widened(self, type: Type) -> Term:
        return call("extsi" if self.is_signed else "extui", self.codes, type=type)


def type_range(type: Type, is_signed: bool = True) -> Bounds:
    count = 1 << bit_width(type)
    return (-count // 2, count // 2 - 1) if is_signed else (0, count - 1)


def bounds(term: Term | None) -> Bounds:
    """Of an integer, read as signed."""
    if term is None:
        return 0, 0
    if (values := evaluate(term)) is not None and values.size:
        return int(values.min()), int(values.max())
    widest = low, high = type_range(term.type)
    for source in operands_of(term, "extui"):
        return type_range(source.type, is_signed=False)
    for source in operands_of(term, "extsi", "trunci"):
        low, high = bounds(source) if bit_width(source.type) > 1 else (-1, 0)
    if pair := operands_of(term, "subi"):
        left, right = map(bounds, pair)
        low, high = left[0] - right[1], left[1] - right[0]
    return (low, high) if widest[0] <= low and high <= widest[1] else widest


def resized(term: Term, type: Type) -> Term:
    """A signed integer in another width."""
    if term.type is type:
        return term
    return call("extsi" if bit_width(type) > bit_width(term.type) else "trunci", term, type=type)


def as_scaled(term: Term) -> Scaled | None:
    """An integer term equals it up to wrapping around, and a float one up to rounding."""
    if not isinstance(term, Call) or not isinstance(term.type, IntegerType | FloatType):
        return None
    for source in operands_of(term, "extsi", "extui", "sitofp", "uitofp"):
        is_signed = "si" in term.name
        if isinstance(source, Load):
            is_narrow = source.type in NARROW and _holds(term.type, 1 << bit_width(source.type))
            return Scaled(source, is_signed) if is_narrow and loops_of(source) else None
        inner = as_scaled(source)
        if inner is None or not is_signed:
            return None
        return inner if all(_holds(t, inner.magnitude) for t in (source.type, term.type)) else None
    pair = operands_of(term, "subi", "subf", "addi", "addf", "mulf")
    for main, other in (pair, pair[::-1])[: 1 if "sub" in term.name else 2] if pair else ():
        inner = as_scaled(main)
        if inner and not loops_of(other) >= loops_of(inner.codes):
            return _times(inner, other) if "mul" in term.name else _shifted(inner, term, other)
    return None


def _holds(type: Type, magnitude: int) -> bool:
    """Whether it has all integers up to that. Floats narrower than f32 also round products."""
    if isinstance(type, FloatType):
        return type.width >= 32 and magnitude <= 1 << 24
    return magnitude < 1 << bit_width(type) - 1


def _times(inner: Scaled, scale: Term) -> Scaled:
    return inner._replace(scale=call("mulf", inner.scale, scale) if inner.scale else scale)


def _shifted(inner: Scaled, term: Call, amount: Term) -> Scaled | None:
    zero = _as_integer(amount)
    if zero is None or inner.zero or inner.scale:
        return None
    if "add" in term.name:
        zero = call("subi", number(0, zero.type), zero)
    found = inner if bounds(zero) == (0, 0) else inner._replace(zero=zero)
    is_exact = isinstance(term.type, IntegerType) or _holds(term.type, found.magnitude)
    return found if is_exact else None


def _as_integer(term: Term) -> Term | None:
    """A float has to be a small whole number."""
    if isinstance(term.type, IntegerType):
        return term
    for source in operands_of(term, "sitofp", "uitofp"):
        if source.type in NARROW:
            return call("extsi" if operands_of(term, "sitofp") else "extui", source, type=I32)
    for source in operands_of(term, "sitofp"):
        return source if source.type is I32 else None
    values = evaluate(term)
    if values is None or not ((abs(values) < 1 << 24) & (values == values.round())).all():
        return None
    return call("fptosi", term, type=I32)
