"""Scalar code written as Python expressions. Each operator emits one arith or complex op."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ir
from ...dialects import arith
from ...dialects.common.slices import Index, index_value
from ...dialects.complex import COUNTERPARTS, part_of
from ...dialects.stablehlo.elementwise import kind_of
from ...ir import Builder, IntegerType, Type, Value
from ...ir.types import signless
from ..arrays import value_range

# By kind of element: float, signed, and unsigned or boolean.
_COMPARISONS = {
    "EQ": ("oeq", "eq", "eq"),
    "NE": ("une", "ne", "ne"),
    "LT": ("olt", "slt", "ult"),
    "LE": ("ole", "sle", "ule"),
    "GT": ("ogt", "sgt", "ugt"),
    "GE": ("oge", "sge", "uge"),
}
_Operator = Callable[["Scalar", "Operand"], "Scalar"]


def _arith(*names: str) -> _Operator:
    """One name for each kind: float, signed, unsigned, boolean. The last repeats."""
    return lambda x, other: x.op(f"arith.{x._pick(names)}", other)


def _reflected(operator: _Operator) -> _Operator:
    return lambda x, other: operator(x.like(other), x)


def _comparison(direction: str) -> _Operator:
    return lambda x, other: x.compare(direction, other)


def _extremum(direction: str, of_reals: _Operator) -> _Operator:
    def choose(x: Scalar, other: Operand) -> Scalar:
        return x.compare(direction, other).select(x, other) if x.kind == "c" else of_reals(x, other)

    return choose


class Scalar:
    """A value, its element type as StableHLO has it, and where the ops on it go."""

    __slots__ = ("builder", "type", "value")

    def __init__(self, builder: Builder, value: Value, type: Type | None = None) -> None:
        self.builder = builder
        self.value = value
        self.type = (type or value.type).element

    @property
    def kind(self) -> str:
        return kind_of(self.type)

    @property
    def width(self) -> int:
        return ir.bit_width(self.type)

    @property
    def parts(self) -> tuple[Scalar, Scalar]:
        """The real and the imaginary one."""
        if self.kind != "c":
            return self, self.like(0)
        return self._real("complex.re"), self._real("complex.im")

    def _real(self, name: str) -> Scalar:
        return Scalar(self.builder, self.builder.value(name, [self.value]))

    def with_imaginary(self, part: Scalar) -> Scalar:
        operands, type = [self.value, part.value], ir.ComplexType(self.type)
        return Scalar(self.builder, self.builder.value("complex.create", operands, type))

    def conjugate(self) -> Scalar:
        return self.op("complex.conj") if self.kind == "c" else self

    def like(self, other: Operand) -> Scalar:
        """A number becomes a constant of this type."""
        if isinstance(other, Scalar):
            return other
        constant = arith.constant(self.builder, other, signless(self.type))
        return Scalar(self.builder, constant, self.type)

    def op(self, name: str, *others: Operand) -> Scalar:
        if isinstance(self.type, ir.ComplexType):
            name = COUNTERPARTS.get(name, name)
        operands = [self.value, *(self.like(other).value for other in others)]
        return Scalar(self.builder, self.builder.value(name, operands, self.value.type), self.type)

    def _pick(self, choices: Sequence[str]) -> str:
        return choices[min("fsub".index(self.kind.replace("c", "f")), len(choices) - 1)]

    __add__ = _arith("addf", "addi", "addi", "ori")
    __sub__ = _arith("subf", "subi")
    __mul__ = _arith("mulf", "muli", "muli", "andi")
    __truediv__ = _arith("divf", "divsi", "divui")
    __mod__ = _arith("remf", "remsi", "remui")
    __and__ = _arith("andi")
    __or__ = _arith("ori")
    __xor__ = _arith("xori")
    __lshift__ = _arith("shli")
    __rshift__ = _arith("shrui", "shrsi", "shrui")
    maximum = _extremum("GE", _arith("maximumf", "maxsi", "maxui", "ori"))
    minimum = _extremum("LE", _arith("minimumf", "minsi", "minui", "andi"))

    __radd__ = _reflected(__add__)
    __rsub__ = _reflected(__sub__)
    __rmul__ = _reflected(__mul__)
    __rtruediv__ = _reflected(__truediv__)

    equals = _comparison("EQ")
    __lt__ = _comparison("LT")
    __le__ = _comparison("LE")
    __gt__ = _comparison("GT")
    __ge__ = _comparison("GE")

    def __neg__(self) -> Scalar:
        return self.op("arith.negf") if self.kind in "fc" else 0 - self

    def __abs__(self) -> Scalar:
        if self.kind == "c":
            return self._real("complex.abs")
        return self.op("math.absf") if self.kind == "f" else self.maximum(-self)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def compare(self, direction: str, other: Operand) -> Scalar:
        """Complex numbers are ordered by their real parts first."""
        if self.kind == "c":
            (a, b), (c, d) = self.parts, self.like(other).parts
            return a.equals(c).select(b.compare(direction, d), a.compare(direction, c))
        name = "arith.cmpf" if self.kind == "f" else "arith.cmpi"
        operands, predicate = [self.value, self.like(other).value], _COMPARISONS[direction]
        found = self.builder.value(name, operands, ir.I1, predicate=self._pick(predicate))
        return Scalar(self.builder, found)

    def __bool__(self) -> bool:
        raise TypeError("a Scalar has no value until the program runs; use `select`")

    def is_nan(self) -> Scalar:
        return self.compare("NE", self)

    def select(self, chosen: Operand, otherwise: Operand) -> Scalar:
        """At most one of the two may be a number."""
        model = chosen if isinstance(chosen, Scalar) else otherwise
        assert isinstance(model, Scalar)
        operands = [self.value, model.like(chosen).value, model.like(otherwise).value]
        found = self.builder.value("arith.select", operands, model.value.type)
        return Scalar(self.builder, found, model.type)

    def _cast(self, name: str, type: Type) -> Scalar:
        held = signless(type)
        if held is self.value.type:
            return Scalar(self.builder, self.value, type)
        return Scalar(self.builder, self.builder.value(f"arith.{name}", [self.value], held), type)

    def bitcast(self, type: Type) -> Scalar:
        if "c" in (self.kind, kind_of(type)) and type is not self.type:
            found = self.builder.value("complex.bitcast", [self.value], signless(type))
            return Scalar(self.builder, found, type)
        return self._cast("bitcast", type)

    def signed(self) -> Scalar:
        """The same bits as a signed integer."""
        return self.bitcast(IntegerType(self.width))

    def unsigned(self) -> Scalar:
        return self.bitcast(IntegerType(self.width, "u"))

    def order(self) -> Scalar:
        """A signed integer that sorts as the float does in IEEE 754's total order."""
        bits = self.signed()
        return bits ^ ((bits >> self.width - 1).unsigned() >> 1)

    def to(self, type: Type) -> Scalar:
        """The value in another type, as `stablehlo.convert` gives it."""
        source, target, width = self.kind, kind_of(type), ir.bit_width(type)
        if type is self.type:
            return self
        if target == "c":
            real, imaginary = (part.to(part_of(type)) for part in self.parts)
            return real.with_imaginary(imaginary)
        if source == "c":
            return self.parts[0].to(type)
        if target == "b":
            return self.compare("NE", 0)
        if ir.INDEX in (self.type, type):
            if "f" in (source, target):
                return self.to(ir.I64).to(type)
            return self._cast("index_cast" if source == "s" else "index_castui", type)
        if source == target == "f":
            wide = self.to(ir.F32) if width == self.width else self
            return wide._cast("extf" if width > wide.width else "truncf", type)
        if source == "f":
            return self._to_integer(type)
        if target == "f":
            return self._cast("sitofp" if source == "s" else "uitofp", type)
        extension = "extsi" if source == "s" else "extui"
        return self._cast(extension if width > self.width else "trunci", type)

    def _to_integer(self, type: Type) -> Scalar:
        """What is out of range saturates, and NaN gives 0, as in XLA."""
        source = self.to(ir.F32) if self.width < 32 else self
        lowest, highest = value_range(type)
        is_above, is_below = source >= highest + 1, source < lowest
        inside = ((source >= lowest) & ~is_above).select(source, 0)
        found = inside._cast("fptosi" if lowest else "fptoui", type)
        return is_above.select(highest, is_below.select(lowest, found) if lowest else found)


Operand = Scalar | int | float


def index_scalar(builder: Builder, index: Index) -> Scalar:
    return Scalar(builder, index_value(builder, index))


def typed(builder: Builder, values: Sequence[Value], written: Sequence[Value]) -> list[Scalar]:
    """Elements of the `written` values, with the types that those have."""
    return [Scalar(builder, value, old.type) for value, old in zip(values, written)]


def converted(builder: Builder, value: Value, source: Type, target: Type) -> Value:
    return Scalar(builder, value, source).to(target.element).value
