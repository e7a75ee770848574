"""Proves inequalities between index values, whatever `vscale` and the dynamic sizes are.

To show that a sum is never negative, its latest term is replaced by one of that term's bounds,
until a constant is left. A loop's counter is a whole step short of the end if the step divides
the range, which is how full tiles are told from ragged ones. Each query does bounded work.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ..dialects.common.slices import Index, constant_int
from ..dialects.scf import forall_bounds
from ..ir import INDEX, Operation, Value
from .bounds import known_divisor
from .linear import Linear, of_expression

_VSCALE = "vscale"
_DEPTH = 10  # How far up the use chain a value is followed.
_MOST_STEPS = 200

_LEAST = ("affine.min", "arith.minsi")
_GREATEST = ("affine.max", "arith.maxsi")
_ARITHMETIC = {"arith.addi": Linear.__add__, "arith.subi": Linear.__sub__}


def lane_count(size: int, is_scalable: bool) -> Linear:
    return Linear(0, {_VSCALE: size}) if is_scalable else Linear(size)


class _Counter(NamedTuple):
    lower: Linear
    upper: Linear
    step: Linear


class Prover:
    """Valid while the ops that it has looked at stand. False means only "not proved"."""

    def __init__(self) -> None:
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
            known = self._describe(index, depth - 1) if depth and index.type is INDEX else None
            self._forms[index] = self._aged(known or Linear(0, {index: 1}))
        return self._forms[index]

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
        if op is None:
            if bounds := _range_of(value):
                self._counters[value] = _Counter(*(self.form(bound, depth) for bound in bounds))
        elif op.name == "vector.vscale":
            return lane_count(1, True)
        elif op.name == "affine.apply":
            return self.results(op, depth)[0]
        elif op.name in _ARITHMETIC:
            return _ARITHMETIC[op.name](*self.results(op, depth))
        elif op.name == "arith.muli":
            left, right = self.results(op, depth)
            return _by_remainders(left * right)
        elif op.name in _LEAST or op.name in _GREATEST:
            self._extremes[value] = op.name in _LEAST, self.results(op, depth)
        elif op.name in ("tensor.dim", "memref.dim"):
            source, axis = op.operands[0], constant_int(op.operands[1])
            if axis is not None and 0 <= axis < len(getattr(source.type, "shape", ())):
                return self.size(source, axis)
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


def _range_of(argument: Value) -> Sequence[Index]:
    """The lower bound, upper bound and step, if this is a loop's counter."""
    loop, position = argument.block.parent_op, argument.index
    if loop is None:
        return ()
    if loop.name == "scf.for":
        return () if position or loop.props["unsignedCmp"] else loop.operands[:3]
    if loop.name == "scf.forall":
        return [group[position] for group in forall_bounds(loop) if position < len(group)]
    return ()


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
