"""Evaluates expressions as one-dimensional vectors, in loops over rows."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from ....analysis.indices import known_divisor
from ....dialects import arith, scf
from ....dialects.arith import compare
from ....dialects.common.slices import Index, index_value
from ....dialects.vector import building
from ....dialects.vector.types import dimensions, vector_of
from ....ir import Builder, Operation, Type, Value, VectorType
from ....ir.definition import definition_of
from ..matching import extract_run, index_op, insert_run
from .nodes import TRUE, Along, Apply, At, Bound, Constant, Coordinate, Grid, Leaf, Node

_UNROLL = 4  # As far as an instruction's own offset reaches among the slices of a 32-bit tile.

_Choice = tuple[Value | None, int, Index]  # If this holds, that tile, and the offset within it.


def scaled(builder: Builder, count: int) -> Index:
    return building.lanes_along(builder, (count, True)) if count else 0


def position(builder: Builder, at: At, within: int | None = None) -> Index:
    """As a number; `within` counts from the start of its tile of that side."""
    base = at.base % within if within else at.base
    return index_op(builder, "addi", scaled(builder, base), at.offset)


def each_row(
    builder: Builder,
    start: int,
    span: int,
    body: Callable[[Builder, At, list[Value]], list[Value]],
    carried: Sequence[Value] = (),
    limits: Sequence[Index] = (),
    unrolls: bool = False,
) -> list[Value]:
    """A loop over `span * vscale` rows from `start * vscale`, short of each of the limits."""
    count = scaled(builder, span)
    for limit in limits:
        left = index_op(builder, "subi", limit, scaled(builder, start))
        count = index_op(builder, "minsi", count, left)
    divisors = map(known_divisor, limits)
    step = math.gcd(_UNROLL, span, *divisors) if unrolls else 1
    loop = scf.build_for(builder, 0, count, step, carried)
    inside, (row, *values) = builder.inside(loop.body), loop.body.args
    for shift in range(step):
        values = body(inside, At(index_op(inside, "addi", row, shift), start, span), values)
    inside.op("scf.yield", values)
    return list(loop.results)


class Lines:
    """Values of nodes that have at most the axis 0, for `lanes * vscale` from `start * vscale`."""

    def __init__(self, builder: Builder, start: int = 0, lanes: int = 1) -> None:
        self.builder = builder
        self.start = start
        self.row = (lanes, True)
        self._known: dict[Node, Value] = {}

    def type(self, element: Type) -> VectorType:
        return vector_of([self.row], element)

    def vector(self, node: Node) -> Value:
        if isinstance(node, Leaf) and isinstance(node.source, Constant):
            return self._constant(node.source, self.type(node.element))
        return building.broadcast(self.builder, self.get(node), [self.row])

    def mask(self, node: Node) -> Value | None:
        return None if node == TRUE else self.vector(node)

    def get(self, node: Node) -> Value:
        """A scalar, if the node is the same in every lane."""
        if node not in self._known:
            self._known[node] = self._leaf(node) if isinstance(node, Leaf) else self._apply(node)
        return self._known[node]

    def _constant(self, constant: Constant, type: Type) -> Value:
        if constant.number is None:
            return building.undefined(self.builder, type)
        return arith.constant(self.builder, constant.number, type)

    def _alike(self, nodes: Sequence[Node]) -> list[Value]:
        values = [self.get(node) for node in nodes]
        is_vector = any(isinstance(value.type, VectorType) for value in values)
        return [self.vector(node) for node in nodes] if is_vector else values

    def _apply(self, node: Apply) -> Value:
        operands = self._alike(node.operands)
        type = self.type(node.element) if operands[0].type.rank else node.element
        definition = definition_of(node.name)
        props = definition.defaults | dict(node.props)
        op = Operation(definition, operands, [type], props, self.builder.loc)
        return self.builder.insert(op).result

    def _leaf(self, leaf: Leaf) -> Value:
        source, builder = leaf.source, self.builder
        if isinstance(source, Constant):
            return self._constant(source, leaf.element)
        if isinstance(source, Bound):
            return self._compare(source, leaf.at[0])
        if isinstance(source, Grid):
            return self._from_tiles(source, leaf.at)
        # Rows run along the scalable axis, wherever that is.
        dims = dimensions(source.type)
        order = sorted(range(len(leaf.at)), key=lambda axis: dims[axis][1])
        source = building.transpose(builder, source, order)
        fixed = [position(builder, at) for axis in order if isinstance(at := leaf.at[axis], At)]
        line = building.extract(builder, source, *fixed)
        return extract_run(builder, line, self.start, self.row) if line.type.rank else line

    def _compare(self, bound: Bound, at: Coordinate) -> Value:
        builder = self.builder
        if isinstance(at, At):
            return compare(builder, bound.predicate, position(builder, at), bound.limit)

        def below(limit: Index) -> Value:
            type = self.type(TRUE.element)
            return builder.value("vector.create_mask", [index_value(builder, limit)], type)

        limit = index_op(builder, "subi", bound.limit, scaled(builder, self.start))
        if bound.predicate == "slt":
            return below(limit)
        through = below(index_op(builder, "addi", limit, 1))
        return builder.value("arith.xori", [through, below(limit)])

    def _from_tiles(self, grid: Grid, at: Sequence[Coordinate]) -> Value:
        if not any(isinstance(coordinate, Along) for coordinate in at):
            return self._slice(grid, at, 0)
        side = grid.side
        starts = range(self.start, self.start + self.row[0], side)
        pieces = [self._slice(grid, at, start // side) for start in starts]
        if len(pieces) == 1:
            return extract_run(self.builder, pieces[0], self.start % side, self.row)
        line = building.undefined(self.builder, self.type(pieces[0].type.element))
        for number, piece in enumerate(pieces):
            line = insert_run(self.builder, piece, line, number * side)
        return line

    def _slice(self, grid: Grid, at: Sequence[Coordinate], across: int) -> Value:
        """A slice or an element. Where its tile is known only at run time, each is tried."""
        builder, is_vertical = self.builder, isinstance(at[-2], Along)
        sides = [None] * (len(at) - 2) + [grid.side] * 2
        choices: list[list[_Choice]] = [
            self._choices(c, count, side) if isinstance(c, At) else [(None, across, 0)]
            for c, count, side in zip(at, grid.counts, sides)
        ]
        found = None
        for choice in itertools.product(*choices):
            conditions, key, offsets = zip(*choice)
            index = index_value(builder, offsets[-1 if is_vertical else -2])
            operands = [grid.tiles[grid.place(key)], index]
            layout = "vertical" if is_vertical else "horizontal"
            value = builder.value("arm_sme.extract_tile_slice", operands, layout=layout)
            if not is_vertical and isinstance(at[-1], At):
                value = building.extract(builder, value, offsets[-1])
            holds = functools.reduce(functools.partial(building.both, builder), conditions)
            found = building.select(builder, holds, value, found) if found else value
        assert found is not None
        return found

    def _choices(self, at: At, count: int, side: int | None) -> list[_Choice]:
        builder = self.builder
        is_first = isinstance(at.offset, int) and not at.base and at.offset < (side or 0)
        if side is None:
            if isinstance(at.offset, int):
                return [(None, at.offset, 0)]
            number: Index = at.offset
            offset: Index = 0
        elif count == 1 or is_first or (at.span and side % at.span == 0):
            return [(None, at.base // side, position(builder, at, side))]
        else:
            whole, rows = position(builder, at), scaled(builder, side)
            number, offset = (index_op(builder, stem, whole, rows) for stem in ("divui", "remui"))
        return [(self._compare(Bound("eq", i), At(number)), i, offset) for i in range(count)]
