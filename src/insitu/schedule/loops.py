"""What the primitives on loops share. They edit bounds, so they take only an `scf.for`."""

from __future__ import annotations

from ..dialects import affine
from ..dialects.common.slices import Index, index_value
from ..ir import INDEX, Builder, Operation, Value
from ..ir.affine import constant, dim
from .nest import Refusal


def is_scf_for(op: Operation) -> bool:
    return op.name == "scf.for"


def signed_bounds(primitive: str, loop: Operation) -> list[Value]:
    """The lower bound, the upper bound and the step."""
    if not is_scf_for(loop) or loop.props["unsignedCmp"]:
        raise Refusal(primitive, loop, "it is not an scf.for with signed bounds")
    return loop.operands[:3]


def build_trip_count(builder: Builder, loop: Operation) -> Index:
    trips = (dim(1) - dim(0)).ceildiv(dim(2))
    return affine.maximum(builder, [trips, constant(0)], loop.operands[:3])


def last_multiple(builder: Builder, lower: Value, upper: Value, step: Value) -> Value:
    """Where the whole steps from `lower` end, short of `upper`; `lower` if there are none."""
    if lower.type is INDEX:
        end = dim(0) + (dim(1) - dim(0)) // dim(2) * dim(2)
        return index_value(builder, affine.maximum(builder, [dim(0), end], [lower, upper, step]))
    upper = builder.value("arith.maxsi", [lower, upper])
    rest = builder.value("arith.remui", [builder.value("arith.subi", [upper, lower]), step])
    return builder.value("arith.subi", [upper, rest])
