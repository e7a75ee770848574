"""A rough estimate of the cycles that buffer code takes on one thread."""

from __future__ import annotations

import math

from ...analysis.indices import upper_bound
from ...dialects import func, linalg
from ...dialects.common.slices import Slice, constant_int
from ...ir import Operation, Type, Value, VectorType, byte_size, is_unranked
from ...targets import Target

_GUESSED_EXTENT = 1024
_GUESSED_TRIPS = 16
_MOST_CYCLES = 1e15
_BYTES_COPIED = 24  # In a cycle.
# For each register. Most ops take half a cycle. Those that only rearrange mostly fold away.
_CYCLES = {"arith.divf": 4.0, "math.sqrt": 4, "vector.gather": 8, "vector.scatter": 8}
_CYCLES |= {"math.fma": 0.5, "math.absf": 0.5, "vector.transfer_write": 2}
_FREE = """
arith.constant ub.poison scf.yield affine.apply memref.subview vector.shape_cast vector.broadcast
vector.transpose vector.extract vector.insert
"""
_CYCLES |= dict.fromkeys(_FREE.split(), 0)
_MATH_FUNCTION = 8


def trips(op: Operation) -> int:
    """How often one run of the op is likely to run its regions."""
    if op.name == "scf.for":
        return _likely_trips(*op.operands[:3])
    if op.name == "scf.parallel":
        return math.prod(map(_likely_trips, *map(op.group, list(op.definition.operands)[:3])))
    if linalg.is_structured(op):
        sizes: dict[int, int] = {}
        for operand, indexing in zip(op.operands, linalg.indexing_maps(op)):
            for expr, extent in zip(indexing.results, _likely_shape(operand)):
                if expr.kind == "dim":
                    sizes[expr.value] = min(extent, sizes.get(expr.value, extent))
        return math.prod(sizes.values())
    return _GUESSED_TRIPS if op.name == "scf.while" else 1


def _likely_trips(lower: Value, upper: Value, step: Value) -> int:
    end = upper_bound(upper)
    extent = _GUESSED_EXTENT if end is None else end - (constant_int(lower) or 0)
    return max(-(-extent // max(constant_int(step) or _GUESSED_TRIPS, 1)), 0)


def _likely_shape(buffer: Value) -> list[int]:
    shape, op = buffer.type.shape, buffer.defined_by("memref.subview")
    if op and op.operands[0].type.rank == len(shape):
        shape = tuple(map(upper_bound, Slice.of(op).sizes))
    return [_GUESSED_EXTENT if size is None else size for size in shape]


def inner_ops(op: Operation) -> list[Operation]:
    return [inner for region in op.regions for block in region.blocks for inner in block.ops]


class Cycles:
    """Remembers its answers. Ask about callees first: a call of any other counts for little."""

    def __init__(self, target: Target) -> None:
        self._register_bytes = target.vector_bits // 8
        self._known: dict[Operation, float] = {}

    def __call__(self, op: Operation) -> float:
        if not op.regions:
            return self._of_leaf(op)
        if op not in self._known:
            count = min(trips(op), _MOST_CYCLES)
            self._known[op] = min(count * (1 + sum(map(self, inner_ops(op)))), _MOST_CYCLES)
        return self._known[op]

    def _of_leaf(self, op: Operation) -> float:
        name = op.name
        if name == "func.call":
            return self._known.get(func.callee(op), _GUESSED_EXTENT)
        if name == "memref.copy":
            type = op.operands[0].type
            count = (
                _GUESSED_EXTENT if is_unranked(type) else math.prod(_likely_shape(op.operands[0]))
            )
            return min(count * byte_size(type.element), _MOST_CYCLES) / _BYTES_COPIED
        each = _CYCLES.get(name, _MATH_FUNCTION if name.startswith("math.") else 0.5)
        if not each:
            return 0
        types = [value.type for value in (*op.operands, *op.results)]
        registers = max(map(self._registers, types), default=1)
        if name == "vector.transfer_read" and op.result.type.rank:
            # Along an axis that it only repeats, nothing is loaded.
            pairs = zip(op.props["permutation_map"].results, op.result.type.static_shape)
            shape = [size if expr.kind == "dim" else 1 for expr, size in pairs]
            registers = self._registers(VectorType(shape, op.result.type.element))
        elif name == "vector.contract":
            sizes = {
                expr: size
                for map, type in zip(op.props["indexing_maps"], types)
                for expr, size in zip(map.results, type.static_shape)
            }
            lanes = self._register_bytes // byte_size(op.result.type.element)
            registers = max(registers, math.prod(sizes.values()) // lanes)
        return each * registers

    def _registers(self, type: Type) -> int:
        if not isinstance(type, VectorType) or not type.rank:
            return 1
        *rows, row = type.static_shape
        return math.prod(rows) * -(-row * byte_size(type.element) // self._register_bytes)
