"""Proves inequalities between index values, whatever `vscale` and the dynamic sizes are.

To show that a sum is never negative, its latest term is replaced by one of that term's bounds,
until a constant is left. A loop's counter is a whole step short of the end if the step divides
the range, which is how full tiles are told from ragged ones. Each query does bounded work.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ...dialects.common.slices import Index, constant_int
from ...dialects.vector.lengths import MOST_VSCALE
from ...ir import INDEX, AffineMap, IntegerType, Operation, Type, Value, bit_width
from ...ir.loops import Bound, Extent, Extreme, counter_of
from .bounds import known_divisor
from .linear import Linear, of_expression

_VSCALE = "vscale"
_DEPTH = 10  # How far up the use chain a value is followed.
_MOST_STEPS = 200

_LEAST = ("affine.min", "arith.minsi")
_GREATEST = ("affine.max", "arith.maxsi")
_BOUNDING = frozenset(
    f"arith.{name}"
    for name in ("index_cast", "index_castui", "extsi", "extui", "andi", "remui", "minui")
)
_LARGEST_SIZE = 1 << 48  # No address space holds more.
_ARITHMETIC = {"arith.addi": Linear.__add__, "arith.subi": Linear.__sub__}


def lane_count(size: int, is_scalable: bool) -> Linear:
    return Linear(0, {_VSCALE: size}) if is_scalable else Linear(size)


class _Counter(NamedTuple):
    lower: Linear
    upper: Linear
    step: Linear


class Prover:
    """Valid while the ops that it has looked at stand. False means only "not proved".

    Arithmetic on indices is taken never to wrap around, unless it `may_wrap`.
    """

    def __init__(self, may_wrap: bool = False) -> None:
        self._may_wrap = may_wrap
        self._ranges: dict[Hashable, tuple[Linear, Linear]] = {}
        self._forms: dict[Value, Linear] = {}
        self._extremes: dict[Hashable, tuple[bool, list[Linear]]] = {}  # (is least, of what)
        self._counters: dict[Hashable, _Counter] = {}
        self._ages: dict[Hashable, int] = {_VSCALE: 0}  # A term's bounds have only older terms.
        self._steps = 0

    def form(self, index: Index, depth: int = _DEPTH) -> Linear:
        if (number := constant_int(index)) is not None:
            return Linear(number)
        assert isinstance(index, Value)
        if index not in self._forms:
            is_wanted = index.type is INDEX or (self._may_wrap and _is_word(index.type))
            known = self._describe(index, depth - 1) if depth and is_wanted else None
            self._forms[index] = self._aged(known or Linear(0, {index: 1}))
        return self._forms[index]

    def exact(self, index: Index, depth: int = _DEPTH) -> Linear:
        """A form that equals the value, and not just in its low bits."""
        form = self.form(index, depth)
        return form if self._fits(form) else self._aged(Linear(0, {index: 1}))

    def _fits(self, form: Linear) -> bool:
        if not self._may_wrap:
            return True
        if not all(self._fits(f) for t in form.terms if isinstance(t, tuple) for f in t[1:]):
            return False
        return isinstance(_sole_term(form), Value) or (
            self.at_least(form, -1 << 63) and self.at_least(Linear((1 << 63) - 1), form)
        )

    def of_map(
        self, map: AffineMap, operands: Sequence[Value], depth: int = _DEPTH
    ) -> list[Linear] | None:
        """The exact results, if none wraps around."""
        inputs = [self.form(operand, depth) for operand in operands]
        dims, symbols = inputs[: map.dim_count], inputs[map.dim_count :]
        found = [self._aged(_by_remainders(of_expression(e, dims, symbols))) for e in map.results]
        return found if all(self._fits(form) for form in found) else None

    def is_within(self, index: Index, size: Linear) -> bool:
        form = self.exact(index)
        return self.at_least(form, 0) and self.at_least(size, form + 1)

    def results(self, op: Operation, depth: int = _DEPTH) -> list[Linear]:
        """The results of an affine op's map, or the operands of another op."""
        inputs = [self.form(operand, depth) for operand in op.operands]
        if (map := op.props.get("map")) is None:
            return inputs
        dims, symbols = inputs[: map.dim_count], inputs[map.dim_count :]
        return [self._aged(_by_remainders(of_expression(e, dims, symbols))) for e in map.results]

    def size(self, shaped: Value, axis: int) -> Linear:
        if (size := shaped.type.shape[axis]) is not None:
            return Linear(size)
        return self._aged(Linear(0, {_Size(shaped, axis): 1}))

    def at_least(self, left: Linear, right: Linear | int) -> bool:
        self._steps = _MOST_STEPS
        return self._never_negative(left - right)

    def _aged(self, form: Linear) -> Linear:
        for term in form.terms:
            if term not in self._ages:
                if isinstance(term, tuple):
                    self._aged(term[1])
                    self._aged(term[2])
                self._ages[term] = len(self._ages)
        return form

    def _describe(self, value: Value, depth: int) -> Linear | None:
        op = value.op
        if counter := counter_of(value):
            if value is not counter.values[0]:
                return self.form(counter.values[0], depth + 1)
            lower, upper = (
                self._bound(counter.lower, False, depth),
                self._bound(counter.upper, True, depth),
            )
            if lower and upper:
                self._counters[value] = _Counter(lower, upper, self.exact(counter.step, depth))
        elif op is None:
            pass
        elif op.name in _LEAST or op.name in _GREATEST:
            map = op.props.get("map")
            cases = (
                self.of_map(map, op.operands, depth)
                if map
                else [self.exact(v, depth) for v in op.operands]
            )
            if cases:
                self._extremes[value] = op.name in _LEAST, cases
        elif self._may_wrap and op.name in _BOUNDING:
            return self._describe_bits(op, depth)
        elif value.type is not INDEX:
            pass
        elif op.name == "vector.vscale":
            return lane_count(1, True)
        elif op.name == "affine.apply":
            return self.results(op, depth)[0]
        elif op.name in _ARITHMETIC:
            return _ARITHMETIC[op.name](*self.results(op, depth))
        elif op.name == "arith.muli":
            left, right = self.results(op, depth)
            return _by_remainders(left * right)
        elif op.name in ("tensor.dim", "memref.dim"):
            source, axis = op.operands[0], constant_int(op.operands[1])
            if axis is not None and 0 <= axis < len(getattr(source.type, "shape", ())):
                return self.size(source, axis)
        return None

    def _bound(self, bound: Bound, is_least: bool, depth: int) -> Linear | None:
        if isinstance(bound, Extent):
            return self.size(*bound)
        if not isinstance(bound, Extreme):
            return self.exact(bound, depth)
        cases = self.of_map(*bound, depth)
        if cases is None or len(cases) == 1:
            return cases[0] if cases else None
        self._extremes[term := object()] = is_least, cases
        return self._aged(Linear(0, {term: 1}))

    def _describe_bits(self, op: Operation, depth: int) -> Linear | None:
        """Casts, and the ops whose result is small whatever their first operand is."""
        source, last = op.operands[0].type, self.exact(op.operands[-1], depth)
        if len(op.operands) == 1:
            if not _is_word(source) or bit_width(source) > bit_width(op.result.type):
                return None
            if not op.name.endswith("ui") or self.at_least(last, 0):
                return last
            if bit_width(source) < bit_width(op.result.type):
                self._ranges[op.result] = Linear(0), Linear((1 << bit_width(source)) - 1)
        elif self.at_least(last, 0):
            self._ranges[op.result] = Linear(0), last - (op.name == "arith.remui")
        return None

    def _never_negative(self, form: Linear) -> bool:
        if not form.terms:
            return form.constant >= 0
        self._steps -= 1
        if self._steps < 0:
            return False
        term = max(self._aged(form).terms, key=self._ages.__getitem__)
        factor = form.terms[term]
        rest = form - Linear(0, {term: factor})
        if term in self._extremes:
            is_least, cases = self._extremes[term]
            holds = (self._never_negative(rest + case * factor) for case in cases)
            return all(holds) if is_least == (factor > 0) else any(holds)
        return any(
            self._never_negative(rest * scale + bound * factor)
            for bound, scale in self._bounds(term, from_below=factor > 0)
        )

    def _bounds(self, term: Hashable, from_below: bool) -> Iterator[tuple[Linear, int]]:
        """Pairs of a bound on a multiple of `term`, and that multiple."""
        if term is _VSCALE or isinstance(term, _Size):
            if from_below:
                yield Linear(int(term is _VSCALE)), 1
            elif self._may_wrap:
                yield Linear(MOST_VSCALE if term is _VSCALE else _LARGEST_SIZE), 1
        elif term in self._ranges:
            yield self._ranges[term][not from_below], 1
        elif counter := self._counters.get(term):
            for bound in [counter.lower] if from_below else self._last_values(counter):
                yield bound, 1
        elif isinstance(term, tuple) and term[0] != "*":
            kind, dividend, divisor = term
            if kind == "mod" and self._never_negative(divisor - 1):
                yield (Linear(0) if from_below else divisor - 1), 1
                if not from_below and self._never_negative(dividend):
                    yield dividend, 1
            elif kind != "mod" and (scale := divisor.as_constant or 0) > 0:
                least = dividend - (scale - 1 if kind == "floordiv" else 0)
                yield (least if from_below else least + (scale - 1)), scale
        elif self._may_wrap and isinstance(term, Value) and _is_word(term.type):
            half = 1 << bit_width(term.type) - 1
            yield Linear(-half if from_below else half - 1), 1

    def _last_values(self, counter: _Counter) -> Iterator[Linear]:
        lower, upper, step = counter
        # In a loop that runs, `max(lower, end)` is `end`.
        is_least, cases = self._extremes.get(_sole_term(upper), (True, []))
        if not is_least and len(ends := [case for case in cases if case != lower]) == 1:
            upper = ends[0]
        if self._divides(step, upper - lower):
            yield upper - step
        elif (span := (upper - lower).as_constant) and (stride := step.as_constant or 0) > 0:
            yield lower + (span - 1) // stride * stride
        else:
            yield upper - math.gcd(_divisor(step), _divisor(upper - lower))

    def _divides(self, step: Linear, form: Linear) -> bool:
        self._steps -= 1
        if _is_multiple(form, step):
            return True
        for term, factor in form.terms.items() if self._steps > 0 else ():
            counter = self._counters.get(term)
            if term in self._extremes:
                congruent = self._extremes[term][1]
            elif counter and _is_multiple(counter.step, step):
                congruent = [counter.lower]
            elif isinstance(term, tuple) and term[0] == "mod" and _is_multiple(term[2], step):
                congruent = [term[1]]
            else:
                continue
            rest = form - Linear(0, {term: factor})
            return all(self._divides(step, rest + case * factor) for case in congruent)
        return False


class _Size:
    """One dynamic size of a tensor or memref, however many `dim` ops ask for it."""

    def __init__(self, shaped: Value, axis: int) -> None:
        self.key = shaped, axis

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Size) and self.key == other.key


def _is_word(type: Type) -> bool:
    return type is INDEX or (isinstance(type, IntegerType) and 1 < type.width <= 64)


def _sole_term(form: Linear) -> Hashable:
    return next(iter(form.terms)) if not form.constant and [*form.terms.values()] == [1] else None


def _divisor(form: Linear) -> int:
    return math.gcd(
        form.constant,
        *(n * (known_divisor(t) if isinstance(t, Value) else 1) for t, n in form.terms.items()),
    )


def _ratio(form: Linear, unit: Linear) -> int | None:
    """The integer by which `unit` has to be multiplied to give `form`."""
    term, size = next(iter(unit.terms.items()), (None, unit.constant))
    ratio = (form.terms.get(term, 0) if unit.terms else form.constant) // size if size else 0
    return ratio if unit * ratio == form else None


def _is_multiple(form: Linear, step: Linear) -> bool:
    if step.as_constant:
        return _divisor(form) % step.constant == 0
    return _ratio(form, step) is not None


def _by_remainders(form: Linear) -> Linear:
    """`(x floordiv s) * s` as `x - x mod s`, whose bounds are known even if `s` is not."""
    for term, factor in form.terms.items():
        if not isinstance(term, tuple):
            continue
        pairs = [term[1:], term[:0:-1]] if term[0] == "*" else [(Linear(0, {term: 1}), Linear(1))]
        for first, second in pairs:
            if first.constant or len(first.terms) != 1:
                continue
            ((quotient, times),) = first.terms.items()
            if not isinstance(quotient, tuple) or quotient[0] != "floordiv":
                continue
            _, dividend, divisor = quotient
            if ratio := _ratio(second * (factor * times), divisor):
                whole: Linear = dividend - Linear(0, {("mod", dividend, divisor): 1})
                return _by_remainders(form - Linear(0, {term: factor})) + whole * ratio
    return form
