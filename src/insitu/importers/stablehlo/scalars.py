"""Scalar code written as Python expressions. Each operator emits one arith op."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...dialects import arith
from ...dialects.common.slices import Index, index_value
from ...dialects.stablehlo.elementwise import kind_of
from ...ir import Builder, IntegerType, Type, Value
from ..arrays import value_range
from .types import signless

# By kind of element: float, signed, and unsigned or boolean.
_COMPARISONS = {
    "EQ": ("oeq", "eq", "eq"),
    "NE": ("une", "ne", "ne"),
    "LT": ("olt", "slt", "ult"),
    "LE": ("ole", "sle", "ule"),
    "GT": ("ogt", "sgt", "ugt"),
    "GE": ("oge", "sge", "uge"),
}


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

    def like(self, other: Operand) -> Scalar:
        """A number becomes a constant of this type."""
        return other if isinstance(other, Scalar) else number(self.builder, other, self.type)

    def op(self, name: str, *others: Operand) -> Scalar:
        operands = [self.value, *(self.like(other).value for other in others)]
        return Scalar(self.builder, self.builder.value(name, operands, self.value.type), self.type)

    def _pick(self, choices: Sequence[str]) -> str:
        return choices[min("fsub".index(self.kind), len(choices) - 1)]

    def _arith(self, names: str, other: Operand) -> Scalar:
        """`names` has one for each kind: float, signed, unsigned, boolean. The last repeats."""
        return self.op(f"arith.{self._pick(names.split())}", other)

    def __add__(self, other: Operand) -> Scalar:
        return self._arith("addf addi addi ori", other)

    def __sub__(self, other: Operand) -> Scalar:
        return self._arith("subf subi", other)

    def __mul__(self, other: Operand) -> Scalar:
        return self._arith("mulf muli muli andi", other)

    def __truediv__(self, other: Operand) -> Scalar:
        return self._arith("divf divsi divui", other)

    def __mod__(self, other: Operand) -> Scalar:
        return self._arith("remf remsi remui", other)

    def __radd__(self, other: float) -> Scalar:
        return self.like(other) + self

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Scalar:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return self.op("arith.negf") if self.kind == "f" else 0 - self

    def __abs__(self) -> Scalar:
        return self.op("math.absf") if self.kind == "f" else self.maximum(-self)

    def __and__(self, other: Operand) -> Scalar:
        return self.op("arith.andi", other)

    def __or__(self, other: Operand) -> Scalar:
        return self.op("arith.ori", other)

    def __xor__(self, other: Operand) -> Scalar:
        return self.op("arith.xori", other)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Scalar:
        return self.op("arith.shli", other)

    def __rshift__(self, other: Operand) -> Scalar:
        return self.op("arith.shrsi" if self.kind == "s" else "arith.shrui", other)

    def maximum(self, other: Operand) -> Scalar:
        return self._arith("maximumf maxsi maxui ori", other)

    def minimum(self, other: Operand) -> Scalar:
        return self._arith("minimumf minsi minui andi", other)

    def compare(self, direction: str, other: Operand) -> Scalar:
        name = "arith.cmpf" if self.kind == "f" else "arith.cmpi"
        operands, predicate = [self.value, self.like(other).value], _COMPARISONS[direction]
        found = self.builder.value(name, operands, ir.I1, predicate=self._pick(predicate))
        return Scalar(self.builder, found)

    def equals(self, other: Operand) -> Scalar:
        return self.compare("EQ", other)

    def __lt__(self, other: Operand) -> Scalar:
        return self.compare("LT", other)

    def __le__(self, other: Operand) -> Scalar:
        return self.compare("LE", other)

    def __gt__(self, other: Operand) -> Scalar:
        return self.compare("GT", other)

    def __ge__(self, other: Operand) -> Scalar:
        return self.compare("GE", other)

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


def number(builder: Builder, value: float, type: Type) -> Scalar:
    return Scalar(builder, arith.constant(builder, value, signless(type.element)), type)


def typed(builder: Builder, values: Sequence[Value], written: Sequence[Value]) -> list[Scalar]:
    """Elements of the `written` values, with the types that those have."""
    return [Scalar(builder, value, old.type) for value, old in zip(values, written)]


def converted(builder: Builder, value: Value, source: Type, target: Type) -> Value:
    return Scalar(builder, value, source).to(target.element).value
