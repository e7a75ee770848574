"""The real types that stand for complex ones."""

from __future__ import annotations

from ... import ir
from ...dialects.complex import part_of
from ...ir import FunctionType, Type

_ELEMENTS = frozenset(map(ir.ComplexType, (ir.F16, ir.BF16, ir.F32, ir.F64)))


def is_split(type: Type) -> bool:
    """Other complex types, such as those of integers, can only be moved."""
    return type.element in _ELEMENTS


def plane_type(type: Type) -> Type:
    return type.with_element(part_of(type.element))


def packed(type: Type) -> Type:
    if isinstance(type, FunctionType):
        return FunctionType(map(packed, type.inputs), map(packed, type.results))
    return type.with_element(ir.IntegerType(ir.bit_width(type.element))) if is_split(type) else type
