"""Bounds a size that counts things, as that of `nonzero` or of what a mask selects does.

    %n = a sum of %m truth values
    tensor.empty(%n)                    =>      tensor.empty(min(%n, %m))

The value is the same. But a sum goes through memory, where the arena's planner cannot follow it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.indices.reading import CASTS, arith_name
from ...analysis.indices.shapes import SIZE_GROUPS
from ...dialects import arith, linalg
from ...dialects.common import shapes
from ...dialects.common.slices import Index, constant_int, index_value
from ...ir import I1, INDEX, Builder, Operation, Value, bit_width
from ...ir.loops import Extent

_DEEPEST = 8
_NARROWEST = 32

Factors = list[Index | Extent]  # A number is from 0 to their product.


def bound_counts(module: Operation) -> None:
    pending = [
        v for op in module.walk() if op.name in SIZE_GROUPS for v in op.group(SIZE_GROUPS[op.name])
    ]
    seen = set[Value]()
    while pending:
        if (size := pending.pop()) in seen or size.op is None or size.type is not INDEX:
            continue
        seen.add(size)
        if factors := _count(size):
            _clamp(size, size.op, factors)
        elif size.op.name.startswith(("arith.", "affine.")) and size.op.name != "arith.minsi":
            pending += size.op.operands


def _clamp(count: Value, op: Operation, factors: Factors) -> None:
    builder, uses = Builder.after(op), list(count.uses)
    sizes = (shapes.size(builder, *f) if isinstance(f, Extent) else f for f in factors)
    most = arith.combine(builder, "muli", *(arith.combine(builder, "maxsi", n, 0) for n in sizes))
    bounded = builder.value("arith.minsi", [count, index_value(builder, most)])
    for user, position in uses:
        user.set_operand(position, bounded)


def _count(value: Value) -> Factors | None:
    while value.op and arith_name(value.op) in CASTS and _is_wide(value.op.operands[0]):
        value = value.op.operands[0]
    if not _is_wide(value):
        return None
    if read := value.defined_by("tensor.extract"):
        return _sum_of_bits(read.operands[0])
    loop = value.defined_by("scf.for")
    start = loop and loop.operands[3 + value.index]
    return _added(value, start, _DEEPEST) if start and constant_int(start) == 0 else None


def _is_wide(value: Value) -> bool:
    return value.type.is_static and not value.type.rank and bit_width(value.type) >= _NARROWEST


def _is_bit(value: Value, depth: int = _DEEPEST) -> bool:
    """Whether it is 0 or 1. An i1 counts only once it is extended by zeros."""
    op = value.op
    if op is None:
        maker = value.block.parent_op
        if maker is None or not depth or maker.name != "linalg.generic":
            return False
        inputs = maker.group("inputs")
        source = (
            inputs[value.index].defined_by("linalg.generic") if value.index < len(inputs) else None
        )
        is_map = (
            source is not None
            and len(source.results) == 1
            and "reduction" not in linalg.iterator_types(source)
        )
        return (
            source is not None
            and is_map
            and _is_written_whole(source)
            and _is_bit(source.body.terminator.operands[0], depth - 1)
        )
    name = arith_name(op)
    if name in ("extui", "index_castui") and op.operands[0].type is I1:
        return True
    if name in CASTS or name == "select":
        cases = op.operands[name == "select" :]
        return depth > 0 and all(case.type is not I1 and _is_bit(case, depth - 1) for case in cases)
    return value.type is not I1 and constant_int(value) in (0, 1)


def _is_written_whole(op: Operation) -> bool:
    written = linalg.indexing_maps(op)[-1].results
    return all(index.kind == "dim" for index in written) and len(set(written)) == len(written)


def _sum_of_bits(sums: Value) -> Factors | None:
    """At most the number of trips."""
    op = sums.defined_by("linalg.generic")
    if op is None or len(op.results) != 1:
        return None
    fill = op.group("outputs")[0].defined_by("linalg.fill")
    is_counting = _added(op.body.terminator.operands[0], op.body.args[-1], _DEEPEST) == []
    if fill is None or constant_int(fill.operands[0]) != 0 or not is_counting:
        return None
    maps = linalg.indexing_maps(op)
    loops = {
        index.value: Extent(operand, axis)
        for operand, map in zip(op.operands, maps)
        for axis, index in enumerate(map.results)
        if index.kind == "dim"
    }
    kept = {index.value for index in maps[-1].results if index.kind == "dim"}
    return [extent for loop, extent in loops.items() if loop not in kept]


def _added(value: Value, base: Value, depth: int) -> Factors | None:
    """How much greater than `base` it can be."""
    op = value.op
    if value is base:
        return []
    if op is None or not depth:
        return None
    cases: Sequence[Value] = ()
    if op.name == "arith.addi" and base in op.operands:
        return [] if _is_bit(op.operands[op.operands[0] is base]) else None
    if op.name == "scf.for" and op.operands[3 + value.index] is base:
        lower, upper = op.operands[:2]
        yielded, carried = op.body.terminator.operands[value.index], op.body.args[1 + value.index]
        inner = _added(yielded, carried, depth - 1)
        if inner is None or upper.type is not INDEX or op.props["unsignedCmp"]:
            return None
        is_invariant = not any(isinstance(factor, Value) and op.defines(factor) for factor in inner)
        return [upper, *inner] if is_invariant and constant_int(lower) in (0, 1) else None
    if op.name == "arith.select":
        cases = op.operands[1:]
    elif op.name == "scf.if":
        cases = [region.blocks[0].terminator.operands[value.index] for region in op.regions]
    return [] if cases and all(_added(case, base, depth - 1) == [] for case in cases) else None
