"""The time of code as it stands, which has loops, vectors and calls in it already."""

from __future__ import annotations

import math

from ..analysis.indices import upper_bound
from ..dialects import func, linalg
from ..dialects.common.slices import Slice, constant_int
from ..ir import (
    FOR_LOOP,
    LOOP,
    SLICE,
    Operation,
    Type,
    Value,
    VectorType,
    byte_size,
    is_unranked,
)
from ..ir.bodies import inner_ops
from ..ir.loops import Counter, counters_of
from ..targets import Target
from .cost_model import MOST_CYCLES, estimate, instructions
from .likely import TYPICAL_SIZE

_TYPICAL_TRIPS = 16  # Of a loop that has no bounds. Also the step of one whose step is unknown.


def trips(op: Operation) -> int:
    """How often one run of the op is likely to run its regions."""
    if linalg.is_structured(op):
        sizes: dict[int, int] = {}
        for operand, indexing in zip(op.operands, linalg.indexing_maps(op)):
            for expr, extent in zip(indexing.results, _likely_shape(operand)):
                if expr.kind == "dim":
                    sizes[expr.value] = min(extent, sizes.get(expr.value, extent))
        return math.prod(sizes.values())
    if counters := counters_of(op):
        return math.prod(map(_likely_trips, counters))
    if op.has(FOR_LOOP):  # Over unsigned or narrow integers.
        return _likely_trips(Counter((), *op.operands[:3]))
    return _TYPICAL_TRIPS if op.has(LOOP) else 1


def _likely_trips(counter: Counter) -> int:
    lower, upper, step = counter.lower, counter.upper, counter.step
    end = upper_bound(upper) if isinstance(upper, int | Value) else None
    start = constant_int(lower) if isinstance(lower, int | Value) else None
    extent = TYPICAL_SIZE if end is None else end - (start or 0)
    return max(-(-extent // max(constant_int(step) or _TYPICAL_TRIPS, 1)), 0)


def _likely_shape(shaped: Value) -> list[int]:
    shape, op = shaped.type.shape, shaped.defined_as(SLICE)
    if op and op.operands[0].type.rank == len(shape):
        shape = tuple(map(upper_bound, Slice.of(op).sizes))
    return list(map(estimate, shape))


class Cycles:
    """Of any op as it stands, so that a structured op counts as scalar loops. It remembers its
    answers. Ask about callees first: a call of any other function counts for little."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._register_bytes = target.vector_bits // 8
        self._known: dict[Operation, float] = {}

    def __call__(self, op: Operation) -> float:
        if not op.regions:
            return self._of_leaf(op)
        if op not in self._known:
            count = min(trips(op), MOST_CYCLES)
            self._known[op] = min(count * (1 + sum(map(self, inner_ops(op)))), MOST_CYCLES)
        return self._known[op]

    def _of_leaf(self, op: Operation) -> float:
        if op.name == "func.call":
            return self._known.get(func.callee(op), TYPICAL_SIZE)
        if op.name == "memref.copy":
            type = op.operands[0].type
            count = TYPICAL_SIZE if is_unranked(type) else math.prod(_likely_shape(op.operands[0]))
            size = min(count * byte_size(type.element), MOST_CYCLES)
            return size / self.target.costs.copy_bandwidth
        each = instructions(op, self.target.costs)
        return each and each * self._registers_of(op) / self.target.costs.issue_width

    def _registers_of(self, op: Operation) -> int:
        types = [value.type for value in (*op.operands, *op.results)]
        if op.name == "vector.transfer_read" and op.result.type.rank:
            # Along an axis that it only repeats, nothing is loaded.
            pairs = zip(op.props["permutation_map"].results, op.result.type.static_shape)
            shape = [size if expr.kind == "dim" else 1 for expr, size in pairs]
            return self._registers(VectorType(shape, op.result.type.element))
        registers = max(map(self._registers, types), default=1)
        if op.name == "vector.contract":
            sizes = {
                expr: size
                for map, type in zip(op.props["indexing_maps"], types)
                for expr, size in zip(map.results, type.static_shape)
            }
            lanes = self.target.lanes(op.result.type.element)
            return max(registers, math.prod(sizes.values()) // lanes)
        return registers

    def _registers(self, type: Type) -> int:
        if not isinstance(type, VectorType) or not type.rank:
            return 1
        *rows, row = type.static_shape
        return math.prod(rows) * -(-row * byte_size(type.element) // self._register_bytes)
