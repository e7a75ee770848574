"""Unrolls a loop of a few trips over elementwise ops, such as the rounds of a random number
generator, so that all its trips fuse into one pass over memory."""

from __future__ import annotations

from ..analysis.indices import trip_count
from ..dialects import linalg
from ..dialects.common.slices import constant_int
from ..ir import Operation, Value
from ..schedule.fuse_elementwise import is_elementwise
from ..schedule.loops import unroll
from ..schedule.nest import Nest, body_ops
from ..targets import Costs
from .footprint import size_in_bytes

# These bound the code.
_MOST_TRIPS = 8
_MOST_OPS = 1200  # In all trips, before constants are folded and chains are fused.


def unroll_short_loops(module: Operation, costs: Costs) -> bool:
    """Returns whether there was any. The outer loops of a nest stay."""
    loops = [op for op in module.walk() if _is_short(op, costs)]
    for loop in loops:
        unroll(loop, _MOST_TRIPS)
    return bool(loops)


def _is_short(loop: Operation, costs: Costs) -> bool:
    def is_large(value: Value) -> bool:
        return size_in_bytes(value) >= max(costs.negligible_bytes, 1)

    if loop.name != "scf.for" or loop.props["unsignedCmp"] or not any(map(is_large, loop.results)):
        return False
    trips, count = trip_count(loop), 0
    if not trips or trips > _MOST_TRIPS or None in map(constant_int, loop.operands[:3]):
        return False
    for op in body_ops(loop):
        is_pointwise = linalg.is_structured(op) and is_elementwise(Nest(op))
        touches = op.name != "tensor.empty" and any(map(is_large, (*op.operands, *op.results)))
        if not is_pointwise and (op.regions or touches):
            return False
        count += len(body_ops(op)) if is_pointwise else 0
    return 0 < trips * count <= _MOST_OPS
