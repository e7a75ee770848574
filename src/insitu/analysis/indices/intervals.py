"""Arithmetic on bounds that are sizes. Integers count as never wrapping around."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...errors import Location
from .sizes import Algebra, Size, is_natural


class Cause(NamedTuple):
    """Why a value does not follow from the shapes of the arguments."""

    what: str
    location: Location | None


class Interval(NamedTuple):
    """Both ends are included. None is no bound."""

    low: Size | None = None
    high: Size | None = None
    cause: Cause | None = None

    @property
    def exact(self) -> Size | None:
        return self.low if self.low == self.high else None

    @property
    def is_natural(self) -> bool:
        return self.low is not None and is_natural(self.low)


def exactly(size: Size) -> Interval:
    return Interval(size, size)


_End = Size | None


def _both(combine: Callable[[Size, Size], Size], left: _End, right: _End) -> _End:
    end = None if left is None or right is None else combine(left, right)
    return None if isinstance(end, int) and abs(end) >= 1 << 63 else end


def _either(combine: Callable[[Size, Size], Size], left: _End, right: _End) -> _End:
    return right if left is None else left if right is None else combine(left, right)


class Intervals:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra

    def _ends(self, combine: Callable[[Size, Size], Size], a: Interval, b: Interval) -> Interval:
        low = _both(combine, a.low, b.low)
        is_exact = a.low == a.high and b.low == b.high
        return Interval(
            low, low if is_exact else _both(combine, a.high, b.high), a.cause or b.cause
        )

    def add(self, a: Interval, b: Interval) -> Interval:
        return self._ends(self.algebra.add, a, b)

    def negate(self, a: Interval) -> Interval:
        low, high = (_both(self.algebra.multiply, end, -1) for end in (a.high, a.low))
        return Interval(low, high, a.cause)

    def subtract(self, a: Interval, b: Interval) -> Interval:
        return self.add(a, self.negate(b))

    def multiply(self, a: Interval, b: Interval) -> Interval:
        algebra = self.algebra
        if (a.is_natural and b.is_natural) or None not in (a.exact, b.exact):
            return self._ends(algebra.multiply, a, b)
        for factor, other in ((a, b), (b, a)):
            if factor.exact is not None and factor.is_natural:
                return self._ends(algebra.multiply, factor, other)
            if isinstance(factor.exact, int):
                return self.multiply(self.negate(factor), self.negate(other))
        corners = [_both(algebra.multiply, x, y) for x in a[:2] for y in b[:2]]
        return self.join(Interval(end, end, a.cause or b.cause) for end in corners)

    def floor_divide(self, a: Interval, b: Interval) -> Interval:
        divide, cause = self.algebra.divide, a.cause or b.cause
        if not b.is_natural:
            return Interval(cause=cause)
        if b.exact is not None:
            return self._ends(divide, a, b)
        if not a.is_natural:
            return Interval(cause=cause)
        return Interval(_both(divide, a.low, b.high) or 0, _both(divide, a.high, b.low), cause)

    def ceil_divide(self, a: Interval, b: Interval) -> Interval:
        return self.floor_divide(self.add(a, self.add(b, exactly(-1))), b)

    def truncating_divide(self, a: Interval, b: Interval) -> Interval:
        up, down = (self.floor_divide(self.max(x, exactly(0)), b) for x in (a, self.negate(a)))
        return self.subtract(up, down)

    def modulo(self, a: Interval, b: Interval) -> Interval:
        if not b.is_natural:
            return Interval(cause=a.cause or b.cause)
        if None not in (a.exact, b.exact):
            return self.subtract(a, self.multiply(self.floor_divide(a, b), b))
        return Interval(0, _both(self.algebra.add, b.high, -1), a.cause or b.cause)

    def remainder(self, a: Interval, b: Interval) -> Interval:
        """It has the sign of `a`."""
        if None not in (a.exact, b.exact):
            return self.subtract(a, self.multiply(self.truncating_divide(a, b), b))
        found = self.modulo(a, b)
        return found if a.is_natural else found._replace(low=self.negate(found).low)

    def min(self, a: Interval, b: Interval) -> Interval:
        low, high = _both(self.algebra.min, a.low, b.low), _either(self.algebra.min, a.high, b.high)
        return Interval(low, high, a.cause or b.cause)

    def max(self, a: Interval, b: Interval) -> Interval:
        low, high = _either(self.algebra.max, a.low, b.low), _both(self.algebra.max, a.high, b.high)
        return Interval(low, high, a.cause or b.cause)

    def join(self, intervals: Iterable[Interval]) -> Interval:
        def two(a: Interval, b: Interval) -> Interval:
            if a == b:
                return a
            low = _both(self.algebra.min, a.low, b.low)
            return Interval(low, _both(self.algebra.max, a.high, b.high), a.cause or b.cause)

        return functools.reduce(two, dict.fromkeys(intervals))

    # A truth value is 0 or 1.

    def less(self, a: Interval, b: Interval) -> Interval:
        return self.min(self.max(self.subtract(b, a), exactly(0)), exactly(1))

    def differ(self, a: Interval, b: Interval) -> Interval:
        return self.max(self.less(a, b), self.less(b, a))

    def select(self, condition: Interval, yes: Interval, no: Interval) -> Interval:
        if yes == no or None in (condition.exact, yes.exact, no.exact):
            return self.join([yes, no])
        otherwise = self.subtract(exactly(1), condition)
        return self.add(self.multiply(condition, yes), self.multiply(otherwise, no))
