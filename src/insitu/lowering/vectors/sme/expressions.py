"""Each op that only rearranges or combines vectors, as an expression. None emits code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....dialects import vector
from ....dialects.common.slices import folded
from ....dialects.vector.building import UNIT
from ....dialects.vector.types import Dimension, dimensions
from ....ir import I1, DenseAttr, FloatAttr, IntegerAttr, Operation, Value
from ..matching import ELEMENTWISE_OPS
from . import nodes
from .nodes import Along, At, Constant, Coordinate, Leaf, Node

Get = Callable[[Value], Node]
Rule = Callable[[Operation, Get], Node | None]


def spread(node: Node, source: Sequence[Dimension], dims: Sequence[Dimension]) -> Node:
    """Broadcast."""
    axes = enumerate(source, len(dims) - len(source))
    return nodes.remap(node, [At(0) if dim == UNIT else Along(axis) for axis, dim in axes])


def _elementwise(op: Operation, get: Get) -> Node | None:
    if len(op.results) != 1:
        return None
    name = "math.fma" if op.name == "vector.fma" else op.name
    return nodes.apply(name, list(map(get, op.operands)), op.result.type.element, **op.props)


def _bitcast(op: Operation, get: Get) -> Node | None:
    (source,), type = op.operands, op.result.type
    is_lanewise = dimensions(source.type) == dimensions(type)
    return nodes.apply("arith.bitcast", [get(source)], type.element) if is_lanewise else None


def _constant(op: Operation, get: Get) -> Node | None:
    value, element = op.props["value"], op.result.type.element
    if isinstance(value, DenseAttr) and value.is_splat:
        value = value.splat()
    if not isinstance(value, IntegerAttr | FloatAttr):
        return None
    if element is I1:
        return nodes.TRUE if value.value else nodes.FALSE
    return Leaf(Constant(value), (), element)


def _broadcast(op: Operation, get: Get) -> Node:
    (source,) = op.operands
    return spread(get(source), dimensions(source.type), dimensions(op.result.type))


def _transpose(op: Operation, get: Get) -> Node:
    order = op.props["permutation"]
    return nodes.remap(get(op.operands[0]), nodes.along(*map(order.index, range(len(order)))))


def _shape_cast(op: Operation, get: Get) -> Node | None:
    before, after = (dimensions(value.type) for value in (op.operands[0], op.result))
    if [d for d in before if d != UNIT] != [d for d in after if d != UNIT]:
        return None
    axes = (axis for axis, dim in enumerate(after) if dim != UNIT)
    at: list[Coordinate] = [At(0) if dim == UNIT else Along(next(axes)) for dim in before]
    return nodes.remap(get(op.operands[0]), at)


def _extract(op: Operation, get: Get) -> Node:
    point = [folded(index) for index in vector.position(op)]
    if vector.POISON_INDEX in point:
        return nodes.constant(None, op.result.type.element)
    at: list[Coordinate] = [*map(At, point), *nodes.along(*range(op.result.type.rank))]
    return nodes.remap(get(op.operands[0]), at)


def _insert(op: Operation, get: Get) -> Node:
    part, dest = op.operands[:2]
    here = [nodes.bounded("eq", Along(i), index) for i, index in enumerate(vector.position(op))]
    inserted = spread(get(part), dimensions(part.type), dimensions(dest.type))
    return nodes.select(nodes.every(here), inserted, get(dest))


def _create_mask(op: Operation, get: Get) -> Node | None:
    edges = [nodes.bounded("slt", Along(axis), size) for axis, size in enumerate(op.operands)]
    return nodes.every(edges) if op.result.type.rank else None


def _constant_mask(op: Operation, get: Get) -> Node:
    sizes = op.props["mask_dim_sizes"]
    if not all(sizes):
        return nodes.FALSE
    pairs = enumerate(zip(sizes, op.result.type.static_shape))
    return nodes.every([nodes.bounded("slt", Along(i), n) for i, (n, whole) in pairs if n < whole])


EXPRESSIONS: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE_OPS, _elementwise),
    "arith.constant": _constant,
    "ub.poison": lambda op, get: nodes.constant(None, op.result.type.element),
    "vector.bitcast": _bitcast,
    "vector.broadcast": _broadcast,
    "vector.transpose": _transpose,
    "vector.shape_cast": _shape_cast,
    "vector.extract": _extract,
    "vector.insert": _insert,
    "vector.create_mask": _create_mask,
    "vector.constant_mask": _constant_mask,
}
