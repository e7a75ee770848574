"""Loads and stores of tiles: by slice instructions where rows are contiguous, or else by lines."""

from __future__ import annotations

from collections.abc import Sequence

from ....dialects import arm_sme, vector
from ....dialects.common.slices import Index, index_value
from ....dialects.vector.types import vector_of
from ....ir import AffineMap, Builder, MemRefType, Operation, Type, Value
from ..matching import has_dense_rows, plus
from . import nodes
from .lines import Lines, each_row, position
from .nodes import TRUE, Along, At, Bound, Coordinate, Leaf, Node, Unlowerable
from .storage import Storage, plane_of, recast

LOADS_AND_STORES = ("vector.load", "vector.store", "vector.maskedload", "vector.maskedstore")
ACCESSES = (*vector.TRANSFERS, *LOADS_AND_STORES)


class Transfer:
    """A window of a memref, whose axes are in the order of the vector's.

    Each line that is read may go through `casts`, which give it the elements of `type`.
    """

    def __init__(
        self,
        builder: Builder,
        op: Operation,
        type: Type,
        mask: Node,
        casts: Sequence[Operation] = (),
    ) -> None:
        self.builder, self.mask, self.casts = builder, mask, casts
        self.ways = op.result.type.static_shape[-1] // type.static_shape[-1] if casts else 1
        self.base, self.indices = op.operand("base"), op.group("indices")
        self.element, self.base_axes = type.element, vector.base_axes(op, type)
        if not isinstance(self.base.type, MemRefType) or self.base_axes[0] < 0:
            raise Unlowerable(f"'{type}' cannot be moved to or from '{self.base.type}'")
        self.storage = Storage(type)
        self.lane_axis = self.base_axes[self.storage.scalable[-1]]
        is_last = self.lane_axis == self.base.type.rank - 1
        self.is_contiguous = is_last and has_dense_rows(self.base.type)

    def _address(self, builder: Builder, at: Sequence[Coordinate], start: int) -> list[Value]:
        indices = list(self.indices)
        for axis, coordinate in zip(self.base_axes, at):
            shift = position(builder, coordinate if isinstance(coordinate, At) else At(0, start))
            indices[axis] = plus(builder, indices[axis], shift)
        return indices

    def _along_lanes(self, lines: Lines, mask: Node) -> tuple[AffineMap, list[bool], Value | None]:
        return AffineMap.projection(self.base.type.rank, [self.lane_axis]), [True], lines.mask(mask)

    def _read_line(self, lines: Lines, at: list[Coordinate], mask: Node, padding: Node) -> Value:
        builder, words = lines.builder, lines.type(self.element)
        lines = Lines(builder, lines.start * self.ways, lines.row[0] * self.ways)
        indices, type = self._address(builder, at, lines.start), lines.type(self.base.type.element)
        layout = self._along_lanes(lines, mask)
        line = vector.transfer_read(builder, self.base, indices, type, lines.get(padding), *layout)
        for cast in self.casts:
            type = words if cast is self.casts[-1] else lines.type(cast.result.type.element)
            line = builder.value(cast.name, [line], type)
        return line

    def _write_line(self, lines: Lines, at: list[Coordinate], mask: Node, line: Node) -> None:
        indices = self._address(lines.builder, at, lines.start)
        layout = self._along_lanes(lines, mask)
        vector.transfer_write(lines.builder, lines.vector(line), self.base, indices, *layout)

    def read(self, padding: Node, is_vertical: bool) -> Node:
        """Rows may go into the columns of tiles, so that those can be transposed accumulators."""
        (first, second), dims = self.storage.scalable, self.storage.dims
        order = list(range(len(dims)))
        if is_vertical:
            order[first], order[second] = second, first
        storage = Storage(vector_of([dims[axis] for axis in order], self.element))
        tiles: list[Value] = []
        for _, at in self.storage.sections():
            tiles += self._read_plane(storage, at, padding, is_vertical)
        return nodes.remap(storage.node(tiles), nodes.along(*order))

    def _read_plane(
        self, storage: Storage, at: list[Coordinate], padding: Node, is_vertical: bool
    ) -> list[Value]:
        mask, side = nodes.remap(self.mask, at), arm_sme.side(storage.stored)
        # A load makes idle lanes zero, and the loop leaves idle rows as they are.
        is_blank = mask == TRUE or nodes.is_undefined(padding)
        skips = is_blank or nodes.is_zero(padding)
        initial = nodes.constant(0 if skips and not is_blank else None, storage.stored)
        tiles = storage.fill(self.builder, initial)
        limits, mask = _row_limits(mask) if skips else ([], mask)
        is_direct = (
            skips and self.is_contiguous and not self.casts and storage.stored is self.element
        )
        layout = "vertical" if is_vertical else "horizontal"

        def load_row(inside: Builder, row: At, carried: list[Value]) -> list[Value]:
            here, active = _in_row(at, row), nodes.remap(mask, [row, Along(0)])
            index, found = index_value(inside, row.offset), []
            for number, tile in enumerate(carried):
                lines = Lines(inside, number * side, side)
                if is_direct:
                    name, indices = "load", self._address(inside, here, lines.start)
                    operands = [self.base, lines.vector(active), tile, *indices, index]
                else:
                    line = nodes.held(self._read_line(lines, here, active, padding))
                    stored = Lines(inside, 0, side).vector(recast(line, storage.stored))
                    name, operands = "insert", [stored, tile, index]
                name = f"arm_sme.{name}_tile_slice"
                found.append(inside.value(name, operands, tile.type, layout=layout))
            return found

        across = storage.counts[-1]
        for number, start in enumerate(range(0, self.storage.extents[0], side)):
            band = _band(number, across, is_vertical)
            loop = start, side, load_row, tiles[band], limits, is_direct or bool(self.casts)
            tiles[band] = each_row(self.builder, *loop)
        return tiles

    def write(self, node: Node) -> None:
        for _, at in self.storage.sections():
            self._write_plane(at, nodes.remap(self.mask, at), nodes.remap(node, at))

    def _write_plane(self, at: list[Coordinate], mask: Node, plane: Node) -> None:
        height, width = self.storage.extents
        limits, mask = _row_limits(mask)
        grid = plane_of(plane) if self.is_contiguous else None
        is_vertical = isinstance(plane, Leaf) and plane.at[-1:] == nodes.along(0)
        lanes = grid.side if grid else nodes.grain(plane, width)
        span = grid.side if grid else nodes.grain(plane, height)

        def store_row(inside: Builder, row: At, _: list[Value]) -> list[Value]:
            here, active = _in_row(at, row), nodes.remap(mask, [row, Along(0)])
            for number, start in enumerate(range(0, width, lanes)):
                lines = Lines(inside, start, lanes)
                if grid is None:
                    self._write_line(lines, here, active, nodes.remap(plane, [row, Along(0)]))
                    continue
                tile = grid.tiles[_band(row.base // span, grid.counts[1], is_vertical)][number]
                operands = [tile, index_value(inside, row.offset), lines.vector(active), self.base]
                operands += self._address(inside, here, start)
                layout = "vertical" if is_vertical else "horizontal"
                inside.op("arm_sme.store_tile_slice", operands, layout=layout)
            return []

        for start in range(0, height, span):
            each_row(self.builder, start, span, store_row, (), limits, grid is not None)


def _band(number: int, across: int, is_vertical: bool) -> slice:
    """A column or a row of tiles."""
    if is_vertical:
        return slice(number, None, across)
    return slice(number * across, (number + 1) * across)


def _in_row(at: Sequence[Coordinate], row: At) -> list[Coordinate]:
    return [row if c == Along(0) else Along(0) if c == Along(1) else c for c in at]


def _row_limits(mask: Node) -> tuple[list[Index], Node]:
    """What a loop over the rows can do of a mask by ending early, and the rest."""
    limits, rest = [], []
    for part in nodes.conjuncts(mask):
        bound = part.source if isinstance(part, Leaf) and part.at == nodes.along(0) else None
        if isinstance(bound, Bound) and bound.predicate == "slt":
            limits.append(bound.limit)
        else:
            rest.append(part)
    return limits, nodes.every(rest)
