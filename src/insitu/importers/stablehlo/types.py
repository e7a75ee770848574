"""How values are held after lowering.

Integers are signless, because arith's are. A tensor of rank 0 is a scalar, so that counters and the
bodies of reductions need no memory. A tuple is its members, and a token is nothing.
"""

from __future__ import annotations

from ... import ir
from ...dialects import tensor
from ...dialects.stablehlo.control import is_token
from ...ir import Builder, IntegerType, Operation, TensorType, Type, Value
from ...ir.types import signless

_ELEMENTS = {
    *(ir.I1, ir.INDEX, ir.F16, ir.BF16, ir.F32, ir.F64),
    *map(ir.ComplexType, (ir.F32, ir.F64)),
    *(IntegerType(width, sign) for width in (8, 16, 32, 64) for sign in ("", "s", "u")),
}


def members(type: Type) -> list[Type]:
    if isinstance(type, ir.TupleType):
        return [leaf for member in type.types for leaf in members(member)]
    return [] if is_token(type) else [type]


def held_as(type: Type) -> Type:
    """Of a type that is no tuple. Those that StableHLO does not have stay as they are."""
    if not isinstance(type, TensorType):
        return type
    return signless(type if type.rank else type.element)


def held_types(values: list[Value]) -> list[Type]:
    return [held_as(member) for value in values for member in members(value.type)]


def change_type(builder: Builder, value: Value, type: Type) -> Value:
    """The same bits, with other signedness or static sizes, or in or out of a rank-0 tensor."""
    if value.type is type:
        return value
    if not isinstance(value.type, TensorType):
        value = builder.value("tensor.from_elements", [value], TensorType((), value.type))
    if value.type.element is not type.element:
        value = builder.value("tensor.bitcast", [value], value.type.with_element(type.element))
    if not isinstance(type, TensorType):
        return builder.value("tensor.extract", [value], type)
    return tensor.cast(builder, value, type)


def check_supported(op: Operation, type: Type, dynamic: bool = True) -> None:
    element = type.element
    if not isinstance(type, TensorType):
        raise op.error(f"is supported only on ranked tensors, not on '{type}'")
    if type.encoding is not None:
        raise op.error(f"is not supported on tensors with an encoding, such as '{type}'")
    if not (dynamic or type.is_static):
        raise op.error(f"is supported only on static shapes, not on '{type}'")
    if element in _ELEMENTS:
        return
    raise op.error(
        f"is not supported on '{element}'; the element types are i1, "
        "signed and unsigned integers of 8, 16, 32 or 64 bits, f16, bf16, f32, f64, "
        "complex<f32> and complex<f64>"
    )
