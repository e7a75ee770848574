"""Reads of single elements take them from the codes, and convert only what they have read.

extract(dequantize(%q, %scales), [%i, %j])   =>   dequantize(%q[%i, %j], %scales[%i])
"""

from __future__ import annotations

from ...dialects import arith, linalg, tensor
from ...dialects.common.slices import index_value
from ...ir import PURE, SHAPE_QUERY, AffineMap, Builder, Operation, Value
from .scaled import as_scaled
from .terms import (
    Load,
    Term,
    emit,
    emit_scalar,
    loops_of,
    pinned,
    renumbered,
    tensor_loads,
    whole,
    with_loads,
)


def look_up_codes(table: Value, term: Term) -> None:
    """If only lookups read a dequantized constant, whose floats would otherwise be stored."""
    reads = [op for op in table.users() if not op.has(SHAPE_QUERY)]
    scaled = as_scaled(term) if all(op.name == "tensor.extract" for op in reads) else None
    if scaled is None or not arith.constant_attr(scaled.codes.value):
        return
    for read in reads:
        builder, point, elements = Builder.before(read), read.operands[1:], []
        for load in tensor_loads(term):
            at = [
                index_value(builder, e.value if e.is_constant else point[e.value]) for e in load.at
            ]
            elements.append((load, builder.value("tensor.extract", [load.value, at], load.type)))
        read.replace_with([emit_scalar(builder, term, elements)])


def rearranging_read(op: Operation) -> Operation | None:
    """The one lookup of an elementwise op that only computes indices for it, as a reversal does."""
    read, steps = op.body.terminator.operands[0].defined_by("tensor.extract"), op.body.ops[:-2]
    if len(op.operands) > 1 or op.body.args[0].uses or read not in op.body.ops[-2:-1]:
        return None
    are_plain = all(step.has(PURE) and not step.regions for step in steps)
    return read if are_plain and linalg.indexing_maps(op)[0].is_identity else None


def rearranged(op: Operation, read: Operation, term: Term) -> Term:
    """The op's result, from the term of what it reads. Each part of that is rearranged apart."""
    builder, source, steps = Builder.before(op), read.operands[0], op.body.ops[:-2]
    loops: dict[Value, set[int]] = {}  # Along which each index changes.
    for step in steps:
        own = {step.props["dim"]} if step.name == "linalg.index" else set()
        loops |= dict.fromkeys(step.results, own.union(*(loops.get(x, ()) for x in step.operands)))

    def of_load(load: Load) -> Load:
        if not (axes := sorted(loops_of(load))):
            return pinned(load)
        old, new = (tensor.sizes(builder, value) for value in (source, op.operands[0]))
        part = emit(builder, renumbered(load, axes), [old[axis] for axis in axes])
        point = [read.operands[1 + axis] for axis in axes]
        moving = {loop for index in point for loop in loops.get(index, ())}
        sizes = [size if loop in moving else 1 for loop, size in enumerate(new)]

        def body(inner: Builder, _: list[Value]) -> list[Value]:
            copies: dict[Value, Value] = {}
            for step in steps:
                inner.insert(step.clone(copies))
            at = [copies.get(index, index) for index in point]
            return [inner.value("tensor.extract", [part, at], load.type)]

        dest, maps = tensor.empty(builder, sizes, load.type), [AffineMap.identity(len(sizes))]
        made = linalg.build_generic(builder, [], [dest], maps, ["parallel"] * len(sizes), body)
        return pinned(whole(made.result))

    return with_loads(term, of_load)
