"""Bounds, inequalities and divisors of forms, from what has been declared of their symbols.

One search answers them all. To bound a form from below, its newest term is replaced by a bound
on that term, which has only older ones, until none is left that the answer may not have:

    n - i - 1,  with i <= n - 4       =>      n - (n - 4) - 1      =>      3

Each query does bounded work. So None and False mean only "not found".
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from .linear import (
    VSCALE,
    Compound,
    Linear,
    Size,
    compound,
    is_natural,
    lifted,
    maximum,
    minimum,
    product,
    symbols_of,
)

_MOST_STEPS = 200

Ends = tuple[Linear | None, Linear | None]  # Both are included. None is no bound.
Keep = Callable[[Hashable], bool]  # Whether a symbol may appear in a bound.


class Progression(NamedTuple):
    """The values of a loop's counter."""

    lower: Linear
    upper: Linear  # It is excluded.
    step: Linear


class _Bound(NamedTuple):
    """At least one of the `cases` is a bound on `scale` times a term."""

    cases: Sequence[Linear]
    scale: int = 1


def _no_symbol(_: Hashable) -> bool:
    return False


class Ranges:
    def __init__(self) -> None:
        self._ends: dict[Hashable, Ends] = {}
        self._counters: dict[Hashable, Progression] = {}
        self._ages: dict[Hashable, int] = {}  # A symbol of which nothing is declared is oldest.
        self._steps = 0

    # Facts. Each replaces the last one of its kind about that symbol.

    def declare(self, name: Hashable, low: Size | None = None, high: Size | None = None) -> None:
        """`low <= name <= high`."""
        first, last = (None if end is None else lifted(end) for end in (low, high))
        self._ends[name] = first, last
        self._note_age(name)

    def declare_counter(self, name: Hashable, lower: Size, upper: Size, step: Size = 1) -> None:
        """It is in `range(lower, upper, step)`, and the step is positive."""
        self._counters[name] = Progression(lifted(lower), lifted(upper), lifted(step))
        self._note_age(name)

    def forget(self, name: Hashable) -> None:
        self._ends.pop(name, None)
        self._counters.pop(name, None)

    def _note_age(self, name: Hashable) -> None:
        self._ages.setdefault(name, len(self._ages) + 1)

    def _age(self, term: Hashable) -> tuple[int, int, bool]:
        """A compound is just newer than what is in it, and a quotient than its remainder."""
        if not isinstance(term, Compound):
            return self._ages.get(term, 0), 0, False
        age = max(map(self._ages.get, term.symbols, itertools.repeat(0)), default=0)
        return age, term.depth, term.kind == "floordiv"

    def _natural_ends(self, name: Hashable) -> Ends:
        """What holds of a symbol without being declared."""
        return Linear(int(name == VSCALE)) if is_natural(name) else None, None

    # Queries.

    def at_least(self, left: Size, right: Size) -> bool:
        self._steps = _MOST_STEPS
        return self._is_natural(lifted(left) - right)

    def bounds(self, form: Linear, keep: Keep = _no_symbol) -> Ends:
        """In terms of the symbols to `keep`."""
        self._steps = _MOST_STEPS
        low = self._end(form, True, keep)
        self._steps = _MOST_STEPS
        return low, self._end(form, False, keep)

    def least(self, form: Linear) -> int | None:
        self._steps = _MOST_STEPS
        return None if (low := self._least(form, _no_symbol)) is None else low.constant

    def most(self, form: Linear) -> int | None:
        return None if (low := self.least(-form)) is None else -low

    def divisor(self, form: Linear) -> int:
        """The largest number that is known to divide it. For zero, which all divide, it is 0."""
        self._steps = _MOST_STEPS
        return self._divisor(form)

    def divides(self, step: Size, form: Linear) -> bool:
        self._steps = _MOST_STEPS
        return self._divides(lifted(step), form)

    # The search.

    def _is_natural(self, form: Linear) -> bool:
        low = self._least(form, None)
        return low is not None and low.constant >= 0

    def _end(self, form: Linear, from_below: bool, keep: Keep | None) -> Linear | None:
        found = self._least(form if from_below else -form, keep or _no_symbol)
        return found if from_below or found is None else -found

    def _least(self, form: Linear, keep: Keep | None) -> Linear | None:
        """Without `keep`, only the sign matters, so the search stops once that is settled."""
        if not form.terms:
            return form
        terms = [t for t in form.terms if keep is None or not all(map(keep, symbols_of(t)))]
        if not terms:
            return form
        self._steps -= 1
        if self._steps < 0:
            return None
        term = max(terms, key=self._age) if len(terms) > 1 else terms[0]
        factor, rest, best = form.terms[term], form.without(term), None
        for cases, scale in self._bounds_on(term, factor > 0, keep):
            lows = []
            for case in cases:
                low = self._least((rest * scale).plus(case, factor), keep)
                if low is None or (keep is None and low.constant < 0):
                    break
                lows.append(low)
            else:
                low = functools.reduce(minimum, lows)
                low = low if scale == 1 else low.ceildiv(scale)
                if keep is None:
                    return low
                best = low if best is None else maximum(best, low)
        return best

    def _bounds_on(self, term: Hashable, from_below: bool, keep: Keep | None) -> Iterator[_Bound]:
        if isinstance(term, Compound):
            if term.kind == "*":
                yield from self._bounds_on_product(term.operands, from_below, keep)
            elif term.kind in ("floordiv", "mod"):
                yield from self._bounds_on_division(term, from_below, keep)
            elif (term.kind == "min") == from_below:
                yield _Bound(term.operands)
            else:
                yield from (_Bound([case]) for case in term.operands)
        if counter := self._counters.get(term):
            yield _Bound([counter.lower if from_below else self._last_value(counter)])
        if term in self._ends and (end := self._ends[term][not from_below]):
            yield _Bound([end])
        if not isinstance(term, Compound) and (end := self._natural_ends(term)[not from_below]):
            yield _Bound([end])

    def _bounds_on_product(
        self, factors: Sequence[Linear], from_below: bool, keep: Keep | None
    ) -> Iterator[_Bound]:
        def rank(factor: Linear) -> tuple[bool, tuple[int, ...]]:
            return not (keep and all(map(keep, factor.symbols))), self._age(factor.as_term)

        *others, newest = sorted(factors, key=rank)
        rest = product(others)
        if rest.is_natural or self._is_natural(rest):
            for cases, scale in self._bounds_on(newest.as_term, from_below, keep):
                yield _Bound([case * rest for case in cases], scale)
        elif (low := self._end(newest, True, keep)) and (high := self._end(newest, False, keep)):
            yield _Bound([low * rest, high * rest])

    def _bounds_on_division(
        self, term: Compound, from_below: bool, keep: Keep | None
    ) -> Iterator[_Bound]:
        dividend, divisor = term.operands
        if not self._is_natural(divisor - 1):
            return
        if term.kind == "mod":
            yield _Bound([Linear(0) if from_below else divisor - 1])
            if not from_below and self._is_natural(dividend):
                yield _Bound([dividend])
            return
        if not divisor.terms:
            yield _Bound([dividend - compound("mod", dividend, divisor)], divisor.constant)
        if end := self._end(dividend, from_below, keep):
            # A greater divisor brings the quotient nearer to zero.
            least = maximum(self._end(divisor, True, keep) or 1, 1)
            is_fixed = all(map(keep or _no_symbol, divisor.symbols))
            yield _Bound([end // least] if is_fixed else [end // least, Linear(0)])

    def _last_value(self, counter: Progression) -> Linear:
        """It is a whole step short of the end if the step divides the range, as for full tiles."""
        lower, upper, step = counter
        # In a loop that runs, `max(lower, end)` is `end`.
        if isinstance(term := upper.as_term, Compound) and term.kind == "max":
            ends = [case for case in term.operands if case != lower]
            upper = ends[0] if len(ends) == 1 else upper
        span, stride = (upper - lower).as_constant, step.as_constant or 0
        if span is not None and stride > 0:
            return lower + max(span - 1, 0) // stride * stride
        if stride == 1 or self._divides(step, upper - lower):
            return upper - step
        return upper - math.gcd(self._divisor(step), self._divisor(upper - lower))

    # Divisibility.

    def _divisor(self, form: Linear) -> int:
        return math.gcd(form.constant, *(n * self._term_divisor(t) for t, n in form.terms.items()))

    def _term_divisor(self, term: Hashable) -> int:
        self._steps -= 1
        if self._steps < 0 or (isinstance(term, Compound) and term.kind == "floordiv"):
            return 1
        if isinstance(term, Compound):
            divisors = map(self._divisor, term.operands)
            return math.prod(divisors) if term.kind == "*" else math.gcd(*divisors)
        if counter := self._counters.get(term):
            return math.gcd(self._divisor(counter.lower), self._divisor(counter.step))
        return 1

    def _is_multiple(self, form: Linear, step: Linear) -> bool:
        if step.as_constant:
            return self._divisor(form) % step.constant == 0
        return ratio(form, step) is not None

    def _divides(self, step: Linear, form: Linear) -> bool:
        """Each term may be replaced by what it is congruent to, so that others cancel."""
        self._steps -= 1
        if self._is_multiple(form, step):
            return True
        for term, factor in form.terms.items() if self._steps > 0 else ():
            if isinstance(term, Compound) and term.kind in ("min", "max"):
                congruent = term.operands
            elif isinstance(term, Compound):
                if term.kind != "mod" or not self._is_multiple(term.operands[1], step):
                    continue
                congruent = term.operands[:1]
            elif (counter := self._counters.get(term)) and self._is_multiple(counter.step, step):
                congruent = (counter.lower,)
            else:
                continue
            rest = form.without(term)
            return all(self._divides(step, rest + case * factor) for case in congruent)
        return False


def ratio(form: Linear, unit: Linear) -> int | None:
    """The integer by which `unit` has to be multiplied to give `form`."""
    term, size = next(iter(unit.terms.items()), (None, unit.constant))
    times = (form.terms.get(term, 0) if unit.terms else form.constant) // size if size else 0
    return times if unit * times == form else None
