"""Refuses values that no machine could hold, before any size is computed from them."""

from __future__ import annotations

import math

from .. import limits
from ..ir import IntegerType, MemRefType, Operation, TensorType, Type, bit_width
from ..ir.bodies import defined_values


def refuse_oversized(module: Operation) -> None:
    seen: set[Type] = set()
    for op in module.walk():
        for value in defined_values(op):
            if value.type not in seen:
                seen.add(value.type)
                _check_type(op, value.type)


def _check_type(op: Operation, type: Type) -> None:
    scalar = type.element.element
    if isinstance(scalar, IntegerType) and scalar.width > limits.INTEGER_BITS:
        raise op.error(f"has the type '{scalar}', over the limit of {limits.INTEGER_BITS} bits")
    if isinstance(type, TensorType | MemRefType):
        # Strides are products of sizes even where another size is zero.
        elements = math.prod(size or 1 for size in type.shape)
        bits = bit_width(scalar) if hasattr(scalar, "width") else 8
        if elements * max(bits // 8, 1) > limits.ADDRESSABLE_BYTES:
            raise op.error(f"has the type '{type}', which is more than can be addressed")
