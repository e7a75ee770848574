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
from .footprint import size_in_bytes

_MOST_TRIPS = 8
_MOST_OPS = 1200  # In all trips, before constants are folded and chains are fused.
_LEAST_BYTES = 4096


def unroll_short_loops(module: Operation) -> bool:
    """Returns whether there was any. The outer loops of a nest stay."""
    loops = list(filter(_is_short, module.walk()))
    for loop in loops:
        unroll(loop, _MOST_TRIPS)
    return bool(loops)


def _is_short(loop: Operation) -> bool:
    if loop.name != "scf.for" or loop.props["unsignedCmp"] or not any(map(_is_large, loop.results)):
        return False
    trips, count = trip_count(loop), 0
    if not trips or trips > _MOST_TRIPS or None in map(constant_int, loop.operands[:3]):
        return False
    for op in body_ops(loop):
        is_pointwise = linalg.is_structured(op) and is_elementwise(Nest(op))
        touches = op.name != "tensor.empty" and any(map(_is_large, (*op.operands, *op.results)))
        if not is_pointwise and (op.regions or touches):
            return False
        count += len(body_ops(op)) if is_pointwise else 0
    return 0 < trips * count <= _MOST_OPS


def _is_large(value: Value) -> bool:
    return size_in_bytes(value) >= _LEAST_BYTES
