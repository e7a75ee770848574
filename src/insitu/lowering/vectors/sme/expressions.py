"""Each op that only rearranges or combines vectors, as an expression. None emits code."""

from __future__ import annotations

from collections.abc import Callable

from ....dialects import vector
from ....dialects.common.slices import folded
from ....dialects.vector.types import dimensions
from ....ir import I1, DenseAttr, FloatAttr, IntegerAttr, Operation, Value
from ..matching import ELEMENTWISE_OPS
from ..moves import AXIS_MOVES, Axes, followed_axes, trailing_axes
from . import nodes
from .nodes import Along, At, Constant, Coordinate, Leaf, Node

Get = Callable[[Value], Node]
Rule = Callable[[Operation, Get], Node | None]


def _following(node: Node, axes: Axes) -> Node:
    return nodes.remap(node, [At(0) if axis is None else Along(axis) for axis in axes])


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


def _move(op: Operation, get: Get) -> Node | None:
    axes = followed_axes(op)
    return None if axes is None else _following(get(op.operands[0]), axes)


def _extract(op: Operation, get: Get) -> Node:
    point = [folded(index) for index in vector.position(op)]
    if vector.POISON_INDEX in point:
        return nodes.constant(None, op.result.type.element)
    at: list[Coordinate] = [*map(At, point), *nodes.along(*range(op.result.type.rank))]
    return nodes.remap(get(op.operands[0]), at)


def _insert(op: Operation, get: Get) -> Node:
    part, dest = op.operands[:2]
    here = [nodes.bounded("eq", Along(i), index) for i, index in enumerate(vector.position(op))]
    inserted = _following(get(part), trailing_axes(dimensions(part.type), dest.type.rank))
    return nodes.select(nodes.every(here), inserted, get(dest))


def _create_mask(op: Operation, get: Get) -> Node | None:
    edges = [nodes.bounded("slt", Along(axis), size) for axis, size in enumerate(op.operands)]
    return nodes.every(edges) if op.result.type.rank else None


EXPRESSIONS: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE_OPS, _elementwise),
    "arith.constant": _constant,
    "ub.poison": lambda op, get: nodes.constant(None, op.result.type.element),
    "vector.bitcast": _bitcast,
    **dict.fromkeys(AXIS_MOVES, _move),
    "vector.extract": _extract,
    "vector.insert": _insert,
    "vector.create_mask": _create_mask,
}
