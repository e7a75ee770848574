"""Vectors as expressions that give an element for each position.

A vector with two scalable dimensions fits in no list of registers. Broadcasts, transposes, masks
and elementwise ops that make such vectors, or their columns, emit no code. They build a tree,
whose leaves say how their own axes follow those of the vector, and which is evaluated one line (a
row or a column) at a time where the vector is stored, printed or put in tiles.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....dialects import arm_sme
from ....dialects.common.slices import Index, folded
from ....ir import I1, FloatAttr, FloatType, IntegerAttr, Type, Value, VectorType


class Unlowerable(Exception):
    """The op that is being lowered gives this a location."""


@dataclass(frozen=True)
class Along:
    axis: int


@dataclass(frozen=True)
class At:
    """`base * vscale + offset`. Any `span` divides `base`, and `offset < span * vscale`."""

    offset: Index
    base: int = 0
    span: int | None = None


Coordinate = Along | At


@dataclass(frozen=True)
class Grid:
    """Tiles in row-major order. `counts` has the fixed sizes, then the tiles down and across."""

    tiles: tuple[Value, ...]
    counts: tuple[int, ...]

    @property
    def side(self) -> int:
        return arm_sme.side(self.tiles[0].type.element)

    def place(self, key: Sequence[int]) -> int:
        flat = 0
        for position, count in zip(key, self.counts, strict=True):
            flat = flat * count + position
        return flat


@dataclass(frozen=True)
class Bound:
    """True where the leaf's only coordinate compares so with `limit`: 'slt' or 'eq'."""

    predicate: str
    limit: Index


@dataclass(frozen=True)
class Constant:
    number: IntegerAttr | FloatAttr | None  # None if undefined.


@dataclass(frozen=True)
class Leaf:
    source: Value | Grid | Bound | Constant  # A value is a scalar, or a vector of rows.
    at: tuple[Coordinate, ...]
    element: Type


@dataclass(frozen=True)
class Apply:
    name: str
    operands: tuple[Node, ...]
    element: Type
    props: tuple[tuple[str, Any], ...] = ()


Node = Leaf | Apply


def is_expression(type: Type) -> bool:
    """Whether a scalable dimension is not the last, so that the rows cannot be counted."""
    return isinstance(type, VectorType) and any(type.scalable[:-1])


def needs_tiles(type: Type) -> bool:
    return isinstance(type, VectorType) and sum(type.scalable) > 1


def along(*axes: int) -> tuple[Along, ...]:
    return tuple(map(Along, axes))


def held(value: Value) -> Leaf:
    return Leaf(value, along(*range(value.type.rank)), value.type.element)


def constant(number: float | None, element: Type) -> Leaf:
    if number is None:
        return Leaf(Constant(None), (), element)
    if isinstance(element, FloatType):
        return Leaf(Constant(FloatAttr(float(number), element)), (), element)
    return Leaf(Constant(IntegerAttr(int(number), element)), (), element)


TRUE, FALSE = constant(1, I1), constant(0, I1)


def is_undefined(node: Node) -> bool:
    return isinstance(node, Leaf) and node.source == Constant(None)


def is_zero(node: Node, either_sign: bool = False) -> bool:
    zeros = (0.0, -0.0) if either_sign else (0.0,)
    return any(node == constant(zero, node.element) for zero in zeros)


def bounded(predicate: str, coordinate: Coordinate, limit: Index) -> Node:
    limit = folded(limit)
    offset = coordinate.offset if isinstance(coordinate, At) and not coordinate.base else None
    if isinstance(limit, int) and isinstance(offset, int):
        return TRUE if (offset < limit if predicate == "slt" else offset == limit) else FALSE
    return Leaf(Bound(predicate, limit), (coordinate,), I1)


def apply(name: str, operands: Sequence[Node], element: Type, **props: Any) -> Node:
    if name == "arith.select" and operands[0] in (TRUE, FALSE):
        return operands[1 if operands[0] == TRUE else 2]
    if name == "arith.andi" and TRUE in operands:
        return operands[operands[0] == TRUE]
    if name in ("arith.addf", "arith.addi") and operands[1] == constant(-0.0, element):
        return operands[0]
    return Apply(name, tuple(operands), element, tuple(props.items()))


def select(mask: Node, chosen: Node, otherwise: Node) -> Node:
    return apply("arith.select", [mask, chosen, otherwise], chosen.element)


def every(masks: Sequence[Node]) -> Node:
    found: Node = TRUE
    for mask in masks:
        found = apply("arith.andi", [found, mask], I1)
    return found


def conjuncts(mask: Node) -> list[Node]:
    if isinstance(mask, Apply) and mask.name == "arith.andi":
        return [part for operand in mask.operands for part in conjuncts(operand)]
    return [] if mask == TRUE else [mask]


# The lowering bounds the size of every tree, and so the depth of these recursions.


def leaves(node: Node) -> Iterator[Leaf]:
    if isinstance(node, Leaf):
        yield node
    else:
        for operand in node.operands:
            yield from leaves(operand)


def size(node: Node) -> int:
    return 1 if isinstance(node, Leaf) else 1 + sum(map(size, node.operands))


def with_leaves(node: Node, change: Callable[[Leaf], Node]) -> Node:
    if isinstance(node, Leaf):
        return change(node)
    operands = [with_leaves(operand, change) for operand in node.operands]
    return apply(node.name, operands, node.element, **dict(node.props))


def remap(node: Node, coordinates: Sequence[Coordinate]) -> Node:
    """The node with each of its axes following the given coordinate."""

    def moved(leaf: Leaf) -> Node:
        at = tuple(coordinates[c.axis] if isinstance(c, Along) else c for c in leaf.at)
        if isinstance(leaf.source, Bound):
            return bounded(leaf.source.predicate, at[0], leaf.source.limit)
        return replace(leaf, at=at)

    return with_leaves(node, moved)


def varying(node: Node) -> set[int]:
    return {c.axis for leaf in leaves(node) for c in leaf.at if isinstance(c, Along)}


def grain(node: Node, whole: int) -> int:
    """The longest run of rows, in units of `vscale`, that stays within each of the node's tiles."""
    sides = (leaf.source.side for leaf in leaves(node) if isinstance(leaf.source, Grid))
    return min((side for side in sides if whole % side == 0), default=whole)
