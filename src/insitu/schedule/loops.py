"""Arithmetic on the bounds of loops."""

from __future__ import annotations

from ..dialects import affine
from ..dialects.common.slices import index_value
from ..ir import INDEX, Builder, Value
from ..ir.affine import dim


def last_multiple(builder: Builder, lower: Value, upper: Value, step: Value) -> Value:
    """Where the whole steps from `lower` end, short of `upper`; `lower` if there are none."""
    if lower.type is INDEX:
        end = dim(0) + (dim(1) - dim(0)) // dim(2) * dim(2)
        return index_value(builder, affine.maximum(builder, [dim(0), end], [lower, upper, step]))
    upper = builder.value("arith.maxsi", [lower, upper])
    rest = builder.value("arith.remui", [builder.value("arith.subi", [upper, lower]), step])
    return builder.value("arith.subi", [upper, rest])
