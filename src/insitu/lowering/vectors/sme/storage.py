"""Where an expression is stored once it has to be computed.

With one scalable dimension, that is an ordinary vector which has this dimension last. With two,
it is a grid of tiles for each position along the fixed ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....dialects import arm_sme
from ....dialects.common.slices import index_value
from ....dialects.vector import building
from ....dialects.vector.lengths import GRANULE_BITS
from ....dialects.vector.types import dimensions, vector_of, vector_or_scalar
from ....ir import I1, I64, INDEX, Builder, IntegerType, Type, Value, bit_width
from . import nodes
from .lines import Lines, each_row, position
from .nodes import Along, At, Coordinate, Grid, Leaf, Node, Unlowerable
from .products import Products

_MOST_PARTS = 256


def fits_no_tiles(type: Type) -> bool:
    """Whether SME could not keep such a value. A mask stays an expression, and needs no place."""
    if not nodes.is_expression(type) or type.element is I1:
        return False
    try:
        Storage(type)
    except Unlowerable:
        return True
    return False


class Storage:
    def __init__(self, type: Type) -> None:
        self.dims = dims = dimensions(type)
        self.element = type.element
        self.fixed = [axis for axis, (_, flag) in enumerate(dims) if not flag]
        self.scalable = [axis for axis, (_, flag) in enumerate(dims) if flag]
        self.extents = [dims[axis][0] for axis in self.scalable]
        self.is_tiled = len(self.scalable) > 1
        self.stored = self._tile_element() if self.is_tiled else self.element
        self.counts = tuple(dims[axis][0] for axis in self.fixed)
        if self.is_tiled:
            self.counts += tuple(size // arm_sme.side(self.stored) for size in self.extents)
        if math.prod(self.counts) > _MOST_PARTS:
            raise Unlowerable(f"'{type}' is too large")

    def _tile_element(self) -> Type:
        """Elements that would not fill a tile are widened until they do."""
        side, element = math.gcd(16, *self.extents), I64 if self.element is INDEX else self.element
        fills = element in arm_sme.ELEMENTS and side >= arm_sme.side(element)
        is_narrow = side > 1 and bit_width(element) <= GRANULE_BITS // side
        if len(self.scalable) > 2 or not (fills or is_narrow):
            raise Unlowerable(f"no SME tiles can hold '{vector_of(self.dims, self.element)}'")
        return element if fills else IntegerType(GRANULE_BITS // side)

    def types(self) -> list[Type]:
        if self.is_tiled:
            return [arm_sme.tile_of(self.stored)] * math.prod(self.counts)
        return [vector_or_scalar([self.dims[i] for i in self.fixed + self.scalable], self.element)]

    def node(self, parts: Sequence[Value]) -> Node:
        source = Grid(tuple(parts), self.counts) if self.is_tiled else parts[0]
        leaf = Leaf(source, nodes.along(*self.fixed, *self.scalable), self.stored)
        return recast(leaf, self.element)

    def sections(self) -> Iterator[tuple[tuple[int, ...], list[Coordinate]]]:
        """Each position along the fixed axes, and coordinates that leave only the scalable ones."""
        for point in itertools.product(*(range(self.dims[axis][0]) for axis in self.fixed)):
            found: dict[int, Coordinate] = dict(zip(self.fixed, map(At, point)))
            found.update(zip(self.scalable, nodes.along(0, 1)))
            yield point, [found[axis] for axis in range(len(self.dims))]

    def compute(self, builder: Builder, node: Node, products: Products) -> list[Value]:
        node = recast(node, self.stored)
        sections = [nodes.remap(node, coordinates) for _, coordinates in self.sections()]
        if not self.is_tiled:
            lines = Lines(builder, 0, *self.extents)
            rows = list(map(lines.vector if self.extents else lines.get, sections))
            if not self.fixed:
                return rows
            whole = building.undefined(builder, self.types()[0])
            for (point, _), row in zip(self.sections(), rows):
                whole = building.insert(builder, row, whole, *point)
            return [whole]
        parts = []
        for section in sections:
            initial, terms = products.split(section)
            tiles = self.fill(builder, initial)
            products.add(builder, tiles, self.counts[-2], terms)
            parts += tiles
        return parts

    def fill(self, builder: Builder, plane: Node) -> list[Value]:
        """The tiles of one section."""
        (down, across), type = self.counts[-2:], arm_sme.tile_of(self.stored)
        side, count = arm_sme.side(self.stored), down * across
        own = next((leaf for leaf in nodes.leaves(plane) if self._tiles_of(leaf)), None)
        if own is plane:
            return self._tiles_of(own)
        if nodes.is_zero(plane):
            return [builder.value("arm_sme.zero", (), type) for _ in range(count)]
        # Tiles that the rows are computed from are overwritten, if nothing else needs them.
        tiles = self._tiles_of(own) if own else []
        tiles = tiles or [builder.value("arm_sme.get_tile", (), type) for _ in range(count)]
        if nodes.is_undefined(plane):
            return tiles

        def set_row(inside: Builder, row: At, carried: list[Value]) -> list[Value]:
            first = row.base // side * across
            grid = Grid((*tiles[:first], *carried, *tiles[first + across :]), (down, across))
            current = {own: replace(own, source=grid, at=nodes.along(0, 1))} if own else {}
            node = nodes.with_leaves(plane, lambda leaf: current.get(leaf, leaf))
            line = nodes.remap(node, [row, Along(0)])
            slices = [Lines(inside, i * side, side).vector(line) for i in range(across)]
            index = index_value(inside, position(inside, row, side))
            name = "arm_sme.insert_tile_slice"
            return [inside.value(name, [*pair, index], type) for pair in zip(slices, carried)]

        span = min(nodes.grain(plane, side), side)
        for start in range(0, down * side, span):
            band = slice(start // side * across, (start // side + 1) * across)
            tiles[band] = each_row(builder, start, span, set_row, tiles[band])
        return tiles

    def _tiles_of(self, leaf: Leaf) -> list[Value]:
        """Those of a leaf that lies in tiles just as a section of this storage would."""
        if leaf.element is not self.stored or leaf.at[-2:] != nodes.along(0, 1):
            return []
        grid = plane_of(leaf)
        return list(grid.tiles) if grid and grid.counts == self.counts[-2:] else []


def recast(node: Node, element: Type) -> Node:
    """The same bits as another element, zero-extended or truncated."""
    if node.element is element:
        return node
    for type in (IntegerType(bit_width(node.element)), IntegerType(bit_width(element)), element):
        if type is not node.element:
            growth = bit_width(type) - bit_width(node.element)
            stem = "extui" if growth > 0 else "trunci" if growth else "bitcast"
            stem = "index_cast" if INDEX in (type, node.element) else stem
            node = nodes.apply(f"arith.{stem}", [node], type)
    return node


def plane_of(node: Node) -> Grid | None:
    """The tiles that hold a two-dimensional node as it is, or transposed."""
    if not isinstance(node, Leaf) or not isinstance(grid := node.source, Grid):
        return None
    point = [at.offset for at in node.at if isinstance(at, At) and isinstance(at.offset, int)]
    if len(nodes.varying(node)) != 2 or len(point) != len(node.at) - 2:
        return None
    first, counts = grid.place([*point, 0, 0]), grid.counts[-2:]
    return Grid(grid.tiles[first : first + math.prod(counts)], counts)
