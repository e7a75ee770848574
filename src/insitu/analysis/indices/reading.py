"""The forms of the IR's integers and sizes. They are valid while the ops that were read stand.

The symbols are the values that are not followed further, the `Extent` of a tensor or memref whose
size is stated nowhere, and `VSCALE`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ...dialects.common.slices import Index, constant_int
from ...dialects.vector.lengths import MOST_VSCALE
from ...ir import INDEX, AffineMap, IntegerType, Operation, Type, Value, bit_width
from ...ir.loops import Bound, Counter, Extent, Extreme, counter_of
from .arguments import GIVEN, checked_bounds
from .linear import (
    VSCALE,
    Compound,
    Linear,
    divided_as_written,
    factors_of,
    maximum,
    minimum,
    of_map,
    product,
    symbol,
)
from .ranges import Ends, Ranges, ratio
from .shapes import same_shape, stated_size
from .sizes import SIZE_BITS, signed_range

_DEPTH = 10  # How far up the use chain a value is followed.
_MOST_UPDATES = 64  # And how far up a chain of ops that keep a shape.

# These commute with wrapping around, so their forms are right in the low bits at least.
_RING: dict[str, Callable[[Linear, Linear], Linear]] = {
    "addi": Linear.__add__,
    "subi": Linear.__sub__,
    "muli": Linear.__mul__,
}
_EXTREMES = {"minsi": minimum, "maxsi": maximum, "minui": minimum, "maxui": maximum}
_DIVISIONS = {
    **dict.fromkeys(("floordivsi", "divsi", "divui"), "floordiv"),
    **dict.fromkeys(("ceildivsi", "ceildivui"), "ceildiv"),
    **dict.fromkeys(("remsi", "remui"), "mod"),
}
CASTS = ("index_cast", "extsi", "trunci", "index_castui", "extui")
_INDEX_DIALECT = {"casts": "index_cast", "castu": "index_castui", "constant": "constant"}


def arith_name(op: Operation) -> str:
    """Of an op of `arith`, or of its twin there if it is one of `index`."""
    dialect, _, name = op.name.partition(".")
    if dialect == "index":
        return _INDEX_DIALECT.get(name, name + "i")
    return name if dialect == "arith" else ""


class LinearForms:
    """Reads only sums, products and affine maps, but any number of them. Each symbol is a value."""

    def __init__(self) -> None:
        self._forms: dict[Value, Linear] = {}

    def __call__(self, index: Index) -> Linear:
        if isinstance(index, int):
            return Linear(index)
        if (known := self._forms.get(index)) is not None:
            return known
        forms, pending = self._forms, [index]
        while pending:
            value = pending[-1]
            op = value.defined_by("affine.apply", "arith.addi", "arith.subi", "arith.muli")
            if value in forms:
                pending.pop()
            elif op is None or value.type is not INDEX:
                constant = constant_int(value)
                forms[value] = symbol(value) if constant is None else Linear(constant)
            elif missing := [operand for operand in op.operands if operand not in forms]:
                pending += missing
            else:
                inputs, rule = [forms[v] for v in op.operands], _RING.get(arith_name(op))
                form = rule(*inputs) if rule else of_map(op.props["map"], inputs)[0]
                forms[value] = symbol(value) if form.is_too_long else form
        return forms[index]

    def of_map(self, map: AffineMap, operands: Sequence[Value]) -> list[Linear]:
        return of_map(map, [self(operand) for operand in operands])


class _Wrapped(NamedTuple):
    """The symbol for the low bits of a form that may not fit in an index."""

    form: Linear


class Prover(Ranges):
    """Reads each value when it is first asked for, with the ranges of the loops' counters.

    Arithmetic on indices is taken never to wrap around, unless it `may_wrap`. That on other
    integers always may.
    """

    def __init__(self, may_wrap: bool = False, depth: int = _DEPTH) -> None:
        super().__init__()
        self._may_wrap, self._depth = may_wrap, depth
        self._forms: dict[Hashable, Linear] = {}

    def form(self, index: Index) -> Linear:
        """If arithmetic may wrap, it equals the value only in the bits that an index has."""
        if (number := constant_int(index)) is not None:
            return Linear(number)
        assert isinstance(index, Value)
        return self._read(index) if _is_word(index.type) else symbol(index)

    def exact(self, index: Index) -> Linear:
        return self._unwrapped(self.form(index))

    def size(self, shaped: Value, axis: int) -> Linear:
        """Sizes that are passed on unchanged have the same form."""
        for _ in range(_MOST_UPDATES):
            if (size := shaped.type.shape[axis]) is not None:
                return Linear(size)
            if Extent(shaped, axis) in self._forms or (earlier := same_shape(shaped)) is None:
                break
            shaped = earlier
        return self._read(Extent(shaped, axis))

    def assign(self, name: Value | Extent, form: Linear) -> None:
        """Give a value or a size a form, before anything that depends on it is read."""
        self._forms[name] = form

    def of_map(self, map: AffineMap, operands: Sequence[Value]) -> list[Linear]:
        """The exact results."""
        return [self._unwrapped(form) for form in self._of_map(map, operands)]

    def results(self, op: Operation) -> list[Linear]:
        """The results of an affine op's map, or the operands of another op."""
        map = op.props.get("map")
        return self._of_map(map, op.operands) if map else [self.form(v) for v in op.operands]

    def bound(self, bound: Bound, is_upper: bool) -> Linear:
        """Of a loop."""
        if isinstance(bound, Extent):
            return self.size(*bound)
        if isinstance(bound, Extreme):
            return functools.reduce(minimum if is_upper else maximum, self.of_map(*bound))
        return self.exact(bound)

    def is_within(self, index: Index, size: Linear) -> bool:
        form = self.exact(index)
        return self.at_least(form, 0) and self.at_least(size, form + 1)

    # Wrapping.

    def _unwrapped(self, form: Linear) -> Linear:
        term = form.as_term
        # One that is no product or quotient fits, since its operands do.
        if not self._may_wrap or (term is not None and _kind(term) not in ("*", "floordiv")):
            return form
        words = signed_range(INDEX)
        fits = self.at_least(form, words[0]) and self.at_least(words[-1], form)
        return form if fits else symbol(_Wrapped(form))

    def _natural_ends(self, name: Hashable) -> Ends:
        low, high = super()._natural_ends(name)
        if not self._may_wrap:
            return low, high
        if name == VSCALE or isinstance(name, Extent):
            return low, Linear(MOST_VSCALE if name == VSCALE else 1 << SIZE_BITS)
        type = INDEX if isinstance(name, _Wrapped) else getattr(name, "type", None)
        if type is None or not _is_word(type):
            return low, high
        return Linear(signed_range(type)[0]), Linear(signed_range(type)[-1])

    def _keeps_value(self, op: Operation) -> bool:
        """Whether an op's result may be taken not to wrap, or else is checked where it matters."""
        return op.result.type is INDEX

    # Reading.

    def _read(self, name: Value | Extent) -> Linear:
        if name not in self._forms:
            self._depth -= 1
            form = self._describe(name) if self._depth >= 0 else None
            self._depth += 1
            self._forms[name] = form or symbol(name)
        return self._forms[name]

    def _describe(self, name: Value | Extent) -> Linear | None:
        """None if it stays a symbol, of which facts may then have been declared."""
        if isinstance(name, Extent):
            return self._stated_size(name)
        if counter := counter_of(name):
            if name is not counter.values[0]:
                return self.form(counter.values[0])
            self._declare_loop(counter)
            return None
        op = name.op
        if op is None or len(op.results) > 1 or GIVEN in op.attrs:
            return None
        if op.name in ("tensor.dim", "memref.dim"):
            source, axis = op.operands[0], constant_int(op.operands[1])
            is_known = axis is not None and 0 <= axis < len(getattr(source.type, "shape", ()))
            return self.size(source, axis or 0) if is_known else None
        if op.name == "affine.apply":
            return self.results(op)[0]
        if op.name in ("affine.min", "affine.max"):
            return self.bound(Extreme(op.props["map"], op.operands), op.name == "affine.min")
        return symbol(VSCALE) if op.name == "vector.vscale" else self._arithmetic(op)

    def _declare_loop(self, counter: Counter) -> None:
        lower, upper = self.bound(counter.lower, False), self.bound(counter.upper, True)
        self.declare_counter(counter.values[0], lower, upper, self.exact(counter.step))

    def _stated_size(self, extent: Extent) -> Linear | None:
        if (stated := stated_size(*extent)) is None:
            if bounds := checked_bounds(*extent):
                self.declare(extent, *bounds)
            return None
        parts = [self.size(*p) if isinstance(p, Extent) else self.form(p) for p in stated.parts]
        form = product(parts) if stated.is_product else sum(parts, Linear())
        # A check cannot rely on a number that it is yet to find negative or too large.
        is_size = isinstance(form.as_term, Extent) or (not form.terms and form.constant >= 0)
        return form if is_size or not self._may_wrap else None

    def _arithmetic(self, op: Operation) -> Linear | None:
        name = arith_name(op)
        if name == "constant" and isinstance(number := op.props["value"], int):
            return Linear(number)
        if not name or not all(_is_word(value.type) for value in (op.result, *op.operands)):
            return None
        if name in _RING and self._keeps_value(op):
            return _by_remainders(_RING[name](*self.results(op)))
        if name in CASTS:
            return self._cast(op, name.endswith("ui"))
        if name in ("shli", "shrsi", "shrui"):
            return self._shift(op, name)
        if name not in _EXTREMES and name not in _DIVISIONS and name != "andi":
            return None
        left, right = map(self.exact, op.operands)
        is_signed = name.endswith("si") or (self.at_least(right, 0) and self.at_least(left, 0))
        if is_signed and name in _EXTREMES:
            return _EXTREMES[name](left, right)
        if is_signed and name in _DIVISIONS and (divisor := self._as_divisor(right)):
            return self._divide_signed(name, left, divisor)
        # These are small whatever the other operand is.
        for limit in (right,) if name == "remui" else (right, left):
            if name in ("andi", "minui", "remui") and self.at_least(limit, 0):
                self.declare(op.result, 0, limit - (name == "remui"))
                break
        return None

    def _cast(self, op: Operation, is_unsigned: bool) -> Linear | None:
        form = self.exact(op.operands[0])
        before, after = bit_width(op.operands[0].type), bit_width(op.result.type)
        if before > after:
            return None
        if not is_unsigned or self.at_least(form, 0):
            return form
        if before < after:
            self.declare(op.result, 0, (1 << before) - 1)
        return None

    def _shift(self, op: Operation, name: str) -> Linear | None:
        value, bits = self.exact(op.operands[0]), self.form(op.operands[1]).as_constant
        if bits is None or not 0 <= bits < bit_width(op.result.type) - 1:
            return None
        if name == "shli":
            return value * (1 << bits) if self._keeps_value(op) else None
        return value // (1 << bits) if name == "shrsi" or self.at_least(value, 0) else None

    def _of_map(self, map: AffineMap, operands: Sequence[Value]) -> list[Linear]:
        inputs = [self.form(operand) for operand in operands]
        return [_by_remainders(form) for form in of_map(map, inputs, self._divide)]

    def _as_divisor(self, form: Linear) -> Linear | None:
        return form if self.at_least(form, 1) else None

    def _divide(self, kind: str, left: Linear, right: Linear) -> Linear:
        left, right = self._unwrapped(left), self._unwrapped(right)
        is_negated = self._may_wrap and kind == "ceildiv"  # It is computed from `-left`.
        if is_negated and not self.at_least(left, -signed_range(INDEX)[-1]):
            return symbol(_Wrapped(divided_as_written(kind, left, right)))
        if (divisor := self._as_divisor(right)) is None:
            return divided_as_written(kind, left, right)
        if kind == "ceildiv":
            return left.ceildiv(divisor)
        return left % divisor if kind == "mod" else left // divisor

    def _divide_signed(self, name: str, left: Linear, divisor: Linear) -> Linear:
        kind = _DIVISIONS[name]
        if name not in ("divsi", "remsi") or self.at_least(left, 0):
            return self._divide(kind, left, divisor)
        # These round towards zero.
        above, below = maximum(left, 0), maximum(-left, 0)
        if kind == "mod":
            return above % divisor - below % divisor
        return above // divisor - below // divisor


def upper_bound(index: Index) -> int | None:
    """A constant that `index` never exceeds."""
    prover = Prover()
    return prover.most(prover.form(index))


def known_divisor(index: Index) -> int:
    """The largest number that is known to divide `index`. For zero, which all divide, it is 0."""
    prover = Prover()
    return prover.divisor(prover.form(index))


def _is_word(type: Type) -> bool:
    return type is INDEX or (isinstance(type, IntegerType) and 1 < type.width <= 64)


def _kind(term: Hashable) -> str | None:
    return term.kind if isinstance(term, Compound) else None


def _by_remainders(form: Linear) -> Linear:
    """`(x floordiv s) * s` as `x - x mod s`, whose bounds are known though `s` is not."""
    for term, factor in form.terms.items():
        for quotient in (factors := factors_of(term)) if _kind(term) == "*" else ():
            if isinstance(division := quotient.as_term, Compound) and division.kind == "floordiv":
                dividend, divisor = division.operands
                others = list(factors)
                others.remove(quotient)
                if times := ratio(product(others) * factor, divisor):
                    whole = dividend - dividend % divisor
                    return _by_remainders(form.without(term)) + whole * times
    return form
