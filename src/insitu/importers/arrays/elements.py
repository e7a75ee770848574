"""Element types: their ranges, and how they mix."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

from ... import ir
from ...dialects.stablehlo.elementwise import kind_of
from ...ir import ComplexType, FloatType, IntegerType, Type


class Range(NamedTuple):
    lowest: float
    highest: float


def value_range(element: Type) -> Range:
    if isinstance(element, FloatType | ComplexType):
        return Range(float("-inf"), float("inf"))
    width = ir.bit_width(element)
    lowest = -(1 << width - 1) if kind_of(element) == "s" else 0
    return Range(lowest, lowest + (1 << width) - 1)


def neutral(name: str, element: Type) -> float:
    """Of an op such as "add"."""
    lowest, highest = value_range(element)
    ones = highest if lowest == 0 else -1
    return {"maximum": lowest, "minimum": highest, "multiply": 1, "and": ones}.get(name, 0)


def is_narrow(element: Type) -> bool:
    """No op takes such a type. A constant may have it until it is converted."""
    if isinstance(element, FloatType):
        return element.width <= 8
    return isinstance(element, IntegerType) and 1 < element.width < 8


def real_type(element: Type) -> Type:
    return element.part if isinstance(element, ComplexType) else element


def element_of(dtype: Any) -> Type:
    """The element type for a NumPy dtype."""
    bits = 8 * dtype.itemsize
    if dtype.kind in "biu":
        return ir.I1 if dtype.kind == "b" else IntegerType(bits, "u" * (dtype.kind == "u"))
    if dtype.kind == "c":
        return ComplexType(ir.F32 if bits == 64 else ir.F64)
    return ir.BF16 if dtype.name == "bfloat16" else {16: ir.F16, 32: ir.F32, 64: ir.F64}[bits]


def level(element: Type) -> int:
    return 3 if isinstance(element, ComplexType) else {"b": 0, "f": 2}.get(kind_of(element), 1)


def _mixed(left: Type, right: Type) -> Type:
    if left is right:
        return left
    low, high = sorted((left, right), key=level)
    if isinstance(high, ComplexType):
        return ComplexType(_mixed(real_type(low), high.part))
    if level(low) < level(high):
        return high
    if ir.INDEX in (low, high):
        return ir.INDEX
    narrow, wide = sorted((low, high), key=lambda type: (ir.bit_width(type), kind_of(type)))
    if isinstance(wide, FloatType):
        return wide if ir.bit_width(narrow) < wide.width else ir.F32
    is_signed = kind_of(wide) == "u" and kind_of(narrow) == "s"
    return IntegerType(min(2 * ir.bit_width(wide), 64)) if is_signed else wide


def promoted(elements: list[Type], numbers: list[complex]) -> Type:
    """The higher kind wins, and then the wider type. A Python number has a kind, but no width."""
    found = reduce(_mixed, [ir.I1, *elements])
    for number in numbers:
        if isinstance(number, complex):
            found = _mixed(found, ComplexType(ir.F32))
        elif isinstance(number, float) and level(found) < 2:
            found = ir.F32
        elif found is ir.I1 and not isinstance(number, bool):
            found = ir.I32
    return found
