"""Short ways to build the vector ops that rewrites are made of. Each skips what does nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ... import ir
from ...ir import Block, Builder, Operation, Type, Value
from .. import arith
from ..common.slices import Index, index_value, split
from .types import Dimension, dimensions, vector_of, vector_or_scalar

UNIT: Dimension = (1, False)


def under_mask(builder: Builder, mask: Value | None, op: Operation) -> Operation:
    """Insert a detached op, within a `vector.mask` if there is a mask."""
    op.loc = op.loc or builder.loc
    if mask is None:
        return builder.insert(op)
    block = Block()
    block.insert(op)
    block.insert(ir.create("vector.yield", op.results, loc=op.loc))
    types = [result.type for result in op.results]
    return builder.op("vector.mask", [mask], types, regions=[ir.Region([block])])


def masked_value(
    builder: Builder, mask: Value | None, name: str, operands: Sequence[Value], /, **props: Any
) -> Value:
    return under_mask(builder, mask, ir.create(name, operands, **props)).result


def lanes_along(builder: Builder, dimension: Dimension) -> Index:
    size, is_scalable = dimension
    if not is_scalable:
        return size
    vscale = builder.value("vector.vscale")
    return builder.value("arith.muli", [vscale, arith.constant(builder, size, vscale.type)])


def undefined(builder: Builder, type: Type) -> Value:
    return builder.value("ub.poison", (), type)


def extract(builder: Builder, source: Value, *position: Index) -> Value:
    static, dynamic = split(position)
    type = vector_or_scalar(dimensions(source.type)[len(position) :], source.type.element)
    if type is source.type:
        return source
    return builder.value("vector.extract", [source, dynamic], type, static_position=static)


def insert(builder: Builder, part: Value, dest: Value, *position: Index) -> Value:
    static, dynamic = split(position)
    return builder.value("vector.insert", [part, dest, dynamic], static_position=static)


def stack(builder: Builder, type: Type, rows: Iterable[Value]) -> Value:
    whole = undefined(builder, type)
    for position, row in enumerate(rows):
        whole = insert(builder, row, whole, position)
    return whole


def transpose(builder: Builder, source: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return source
    return builder.value("vector.transpose", [source], permutation=tuple(order))


def broadcast(builder: Builder, source: Value, dims: Sequence[Dimension]) -> Value:
    if dimensions(source.type) == list(dims):
        return source
    return builder.value("vector.broadcast", [source], vector_of(dims, source.type.element))


def reshape(builder: Builder, source: Value, dims: Sequence[Dimension]) -> Value:
    type = vector_of(dims, source.type.element)
    return source if type is source.type else builder.value("vector.shape_cast", [source], type)


def interleave(builder: Builder, lines: Sequence[Value]) -> Value:
    """Lane `i` of each, then lane `i + 1` of each. Their number is a power of two."""
    while half := len(lines) // 2:
        pairs = zip(lines[:half], lines[half:])
        lines = [builder.value("vector.interleave", pair) for pair in pairs]
    return lines[0]


def section(builder: Builder, source: Value, axis: int, position: Index) -> Value:
    """What lies at one position along any axis. Part of a box of lanes is again such a box."""
    if (box := source.defined_by("vector.create_mask")) and source.type.rank > 1:
        bounds, dims = list(box.operands), dimensions(source.type)
        pair = [index_value(builder, position), bounds.pop(axis)]
        is_inside = builder.value("arith.cmpi", pair, predicate="slt")
        bounds[0] = select(builder, is_inside, bounds[0], index_value(builder, 0))
        del dims[axis]
        return builder.value(box.name, bounds, vector_of(dims, source.type.element))
    order = [axis, *(other for other in range(source.type.rank) if other != axis)]
    return extract(builder, transpose(builder, source, order), position)


def like(builder: Builder, op: Operation, operands: Sequence[Value]) -> list[Value]:
    """An elementwise op again, on operands of another shape."""
    shape = next((v.type for v in operands if isinstance(v.type, ir.VectorType)), None)
    elements = [result.type.element for result in op.results]
    types = [shape.with_element(element) if shape else element for element in elements]
    copy = Operation(op.definition, list(operands), types, dict(op.props), op.loc)
    return builder.insert(copy).results


def arith_name(kind: str, type: Type) -> str:
    """Of the arith op for a combining kind of the vector dialect, such as "addf" for "add"."""
    if kind in ("add", "mul", "and", "or", "xor"):
        return kind + ("f" if isinstance(type.element, ir.FloatType) else "i")
    return kind


def combine(builder: Builder, kind: str, left: Value, right: Value) -> Value:
    return builder.value(f"arith.{arith_name(kind, left.type)}", [left, right])


def neutral(builder: Builder, kind: str, type: Type) -> Value:
    return arith.constant(builder, arith.neutral(arith_name(kind, type), type), type)


def select(builder: Builder, mask: Value | None, chosen: Value, otherwise: Value) -> Value:
    return chosen if mask is None else builder.value("arith.select", [mask, chosen, otherwise])


def both(builder: Builder, left: Value | None, right: Value | None) -> Value | None:
    return builder.value("arith.andi", [left, right]) if left and right else left or right
