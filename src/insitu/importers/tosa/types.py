"""StableHLO's ops do not take i4, i48 and 8-bit floats, so those are held in wider types."""

from __future__ import annotations

from ... import ir
from ...ir import FloatType, IntegerType, Type
from ..arrays import Array
from ..arrays.elements import is_narrow


def is_float(x: Array) -> bool:
    return isinstance(x.element, FloatType)


def is_integer(x: Array) -> bool:
    return isinstance(x.element, IntegerType) and x.element is not ir.I1


def held_as(element: Type) -> Type:
    if is_narrow(element):
        return ir.F32 if isinstance(element, FloatType) else IntegerType(8)
    return ir.I64 if element is IntegerType(48) else element


def held(x: Array) -> Array:
    if (element := held_as(x.element)) is x.element:
        return x
    return x.builder.make(f"arith.ext{'f' if is_float(x) else 'si'}", [x.value], x.shape, element)


def written(x: Array, element: Type) -> Array:
    """From the type in which `element` is held."""
    if element is x.element:
        return x
    return x.builder.make(f"arith.trunc{'f' if is_float(x) else 'i'}", [x.value], x.shape, element)


def rounded_to(x: Array, element: Type) -> Array:
    """The nearest values of that type, as they are held."""
    return held(written(x.astype(held_as(element)), element))
