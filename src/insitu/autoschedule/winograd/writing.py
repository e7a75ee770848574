"""Writes one block of a convolution as transforms, and a matrix product for each of 36 points.

The last tile along an axis overlaps the one before it, so nothing is read or written past an edge.
Where the points of a tile lie apart, an odd number of rows is between them: they then fall into
different sets of the cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from ...dialects import affine, arith, linalg, scf, tensor, vector
from ...dialects.common.slices import Index, index_value
from ...dialects.insitu import PREFETCH
from ...dialects.scf.nests import build_nest
from ...ir import F32, AffineMap, Builder, Operation, Value, VectorType
from ...ir.affine import constant, dim
from ...provenance import PACKING
from ...schedule.nest import Nest, with_maps
from ...schedule.shaped import empty_like, marked, replace, unit_slice
from ...targets import Target
from ..cost_model import estimate
from .blocks import BYTES, Blocks, lanes_of, tile_count
from .transforms import POINTS, TAPS, TILE, Transforms, along_both_axes
from .windows import Windows

# The error of a result is about this, times the root of the number of channels, times how much
# larger the products are than the result. It was measured on sums of 64 to 512 channels.
_ROUNDING = 7e-8
_FEWEST_CHANNELS = 128  # With fewer, the errors of the transforms themselves count as much.
_ALLOWED_ERROR = 7e-6  # Of the largest result, with a margin to the 1e-5 that is promised.
_TINY = 1e-30  # Smaller sums of squares may have underflowed, and tell nothing.

_Body = Callable[[Builder, list[Value], list[Value]], Sequence[Value]]


def _loops(
    builder: Builder, ranges: Sequence[tuple[int, int]], carried: Sequence[Value], body: _Body
) -> Sequence[Value]:
    """From zero, each with its end and its step."""
    ends, steps = zip(*ranges)
    return build_nest(builder, [0] * len(ends), ends, steps, carried, body)


def _blank(builder: Builder, *shape: int) -> Value:
    return marked(tensor.empty(builder, shape, F32), PACKING)


def _zeros(builder: Builder, dest: Value) -> Operation:
    return linalg.fill(builder, arith.constant(builder, 0, F32), dest)


def _indices(builder: Builder, map: AffineMap, point: Mapping[int, Index]) -> list[Index]:
    loops = [point.get(loop, 0) for loop in range(map.dim_count)]
    return [affine.apply(builder, expr, loops) for expr in map.results]


class BlockWriter:
    """It transforms the block's image at once. `write_panel` does the rest, for each panel."""

    def __init__(self, nest: Nest, windows: Windows, blocks: Blocks, target: Target) -> None:
        self.windows, self.blocks, self.target = windows, blocks, target
        self.type = VectorType([lanes := lanes_of(target)], F32)
        self.lanes, self.channels = lanes, estimate(nest.sizes[windows.channel])
        self.extents = {loop: estimate(nest.sizes[loop]) for loop in (windows.y, windows.x)}
        self.tile_loops = [(tile_count(extent), 1) for extent in self.extents.values()]
        self.tiles = math.prod(count for count, _ in self.tile_loops)
        self.made: list[Operation] = []
        self.image = self._transformed_image(Builder.before(nest.op), nest)

    def write_panel(self, nest: Nest, fetches_next: bool) -> None:
        """Replace the convolution of one panel. Its structured ops are added to `made`."""
        builder, initial = Builder.before(nest.op), nest.outputs[0]
        products = self._products(builder, nest, fetches_next)
        result, *energies = self._results(builder, nest, products)
        choice = scf.build_if(builder, self._is_accurate(builder, *energies), [result.type])
        accurate, direct = (builder.inside(region.blocks[0]) for region in choice.regions)
        accurate.op("scf.yield", [[result]])
        zeros = _zeros(direct, result)
        again = with_maps(direct, nest, [*nest.inputs, zeros.result], nest.maps)
        direct.op("scf.yield", [again.results])
        self.made += [zeros, again]
        total, fill = choice.result, initial.defined_by("linalg.fill")
        start = arith.uniform(fill.operands[0]) if fill else None
        if start is None or start.value != 0:
            maps, iterators = (
                [AffineMap.identity(total.type.rank)] * 2,
                ["parallel"] * total.type.rank,
            )
            add = linalg.build_generic(
                builder,
                [total],
                [initial],
                maps,
                iterators,
                lambda b, x: [b.value("arith.addf", x)],
            )
            self.made.append(add)
            total = add.result
        replace(nest.op, [total])

    def _load(self, builder: Builder, source: Value, indices: Sequence[Index]) -> Value:
        at, zero = [index_value(builder, i) for i in indices], arith.constant(builder, 0, F32)
        return vector.transfer_read(builder, source, at, self.type, zero, in_bounds=[True])

    def _store(self, builder: Builder, value: Value, dest: Value, at: Sequence[Index]) -> Value:
        indices = [index_value(builder, index) for index in at]
        return vector.transfer_write(builder, value, dest, indices, in_bounds=[True]).result

    def _tile(self, builder: Builder, counters: Sequence[Value]) -> tuple[Index, list[list[Index]]]:
        """Its number, and the rows and the columns that it reads."""
        lines = []
        for counter, extent in zip(counters, self.extents.values()):
            first = affine.apply(builder, dim(0) * TILE, [counter])
            if extent % TILE:
                first = affine.minimum(builder, [dim(0), constant(extent - TILE)], [first])
            lines.append([affine.apply(builder, dim(0) + i, [first]) for i in range(POINTS)])
        return affine.apply(builder, dim(0) * self.tile_loops[1][0] + dim(1), counters[:2]), lines

    def _transformed_image(self, builder: Builder, nest: Nest) -> Value:
        """By block of channels, point, tile and channel."""
        windows, depth = self.windows, self.blocks.depth
        source, map = nest.inputs[windows.image], nest.maps[windows.image]

        def body(inside: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
            (dest,), (tile, (ys, xs)), (block, lane) = (
                carried,
                self._tile(inside, counters),
                counters[2:],
            )
            channel = affine.apply(inside, dim(0) * depth + dim(1), [block, lane])

            def pixel(y: Index, x: Index) -> Value:
                point = {windows.y: y, windows.x: x, windows.channel: channel}
                at = _indices(inside, map, point)
                return Transforms(inside).lifted(self._load(inside, source, at))

            columns = ([pixel(y, x) for y in ys] for x in xs)
            for row, column, value in along_both_axes(Transforms(inside).of_image, columns):
                dest = self._store(inside, value, dest, [block, row * POINTS + column, tile, lane])
            return [dest]

        count = self.channels // depth
        blank = _blank(builder, count, POINTS**2, self.tiles | 1, depth)
        return _loops(builder, [*self.tile_loops, (count, 1), (depth, self.lanes)], [blank], body)[
            0
        ]

    def _transformed_filter(self, builder: Builder, nest: Nest, block: Index) -> Value:
        """By point, channel and feature."""
        windows, (_, _, width, depth) = self.windows, self.blocks
        source, map = nest.inputs[1 - windows.image], nest.maps[1 - windows.image]

        def body(inside: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
            (dest,), channel = (
                carried,
                affine.apply(inside, dim(0) * depth + dim(1), [block, counters[0]]),
            )
            point: dict[int, Index] = {windows.channel: channel, windows.feature: counters[1]}

            def tap(y: int, x: int) -> Value:
                at = _indices(inside, map, point | {windows.tap_y: y, windows.tap_x: x})
                return Transforms(inside).lifted(self._load(inside, source, at))

            columns = ([tap(y, x) for y in range(TAPS)] for x in range(TAPS))
            for row, column, value in along_both_axes(Transforms(inside).of_filter, columns):
                dest = self._store(inside, value, dest, [row * POINTS + column, *counters])
            return [dest]

        blank = _blank(builder, POINTS**2, depth | 1, width)
        return _loops(builder, [(depth, 1), (width, self.lanes)], [blank], body)[0]

    def _products(self, builder: Builder, nest: Nest, fetches_next: bool) -> Value:
        """By point, tile and feature."""
        (_, _, width, depth), tiles = self.blocks, self.tiles
        count, start = self.channels // depth, _blank(builder, POINTS**2, tiles | 1, width)
        if count > 1:
            self.made.append(zeros := _zeros(builder, start))
            start = zeros.result

        def of_block(outer: Builder, blocks: list[Value], carried: list[Value]) -> Sequence[Value]:
            filter = self._transformed_filter(outer, nest, blocks[0])

            def of_point(inside: Builder, points: list[Value], sums: list[Value]) -> list[Value]:
                def matrix(source: Value, at: list[Value], *shape: int) -> Value:
                    box = unit_slice([*at, 0, 0], [*[1] * len(at), *shape])
                    return tensor.extract_slice(inside, source, box, shape)

                if fetches_next:
                    self._fetch(inside, nest.inputs[1 - self.windows.image], [*blocks, *points])
                left = matrix(self.image, [*blocks, *points], tiles, depth)
                right, total = (
                    matrix(filter, points, depth, width),
                    matrix(sums[0], points, tiles, width),
                )
                if count == 1:
                    self.made.append(zeros := _zeros(inside, total))
                    total = zeros.result
                self.made.append(
                    op := linalg.build_named(inside, "linalg.matmul", [left, right], [total])
                )
                box = unit_slice([*points, 0, 0], [1, tiles, width])
                return [tensor.insert_slice(inside, op.result, sums[0], box)]

            return _loops(outer, [(POINTS**2, 1)], carried, of_point)

        return _loops(builder, [(count, 1)], [start], of_block)[0]

    def _fetch(self, builder: Builder, panel: Value, product: Sequence[Value]) -> None:
        """Each product asks for its share of the filter's next panel, which lies after this one."""
        size, line = panel.type.element_count, self.target.costs.cache_line_bytes // BYTES
        share = size // (self.channels // self.blocks.depth * POINTS**2)
        first = (dim(0) * POINTS**2 + dim(1)) * share

        def body(inside: Builder, offsets: list[Value], _: list[Value]) -> list[Value]:
            at = affine.apply(inside, first + dim(2) + size, [*product, *offsets])
            point = [*[0] * (panel.type.rank - 1), at]
            inside.op(PREFETCH, [panel, [index_value(inside, index) for index in point]])
            return []

        _loops(builder, [(share, line)], [], body)

    def _results(self, builder: Builder, nest: Nest, products: Value) -> Sequence[Value]:
        """The result, and the largest sums of squares in any tile: of its products, and its own."""
        windows = self.windows

        def of_tile(outer: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
            tile, (ys, xs) = self._tile(outer, counters)

            def body(inside: Builder, lanes: list[Value], so_far: list[Value]) -> list[Value]:
                (dest, *squares), transforms = so_far, Transforms(inside)

                def summed(which: int, line: Sequence[Value]) -> Sequence[Value]:
                    total = inside.value("arith.mulf", [line[0], line[0]])
                    for value in line[1:]:
                        total = inside.value("vector.fma", [value, value, total])
                    squares[which] = inside.value("arith.addf", [squares[which], total])
                    return line

                def product(row: int, column: int) -> Value:
                    value = self._load(inside, products, [row * POINTS + column, tile, *lanes])
                    return transforms.normalized(value, row, column)

                span, line = range(POINTS), []
                columns = (summed(0, [product(row, column) for row in span]) for column in span)
                for row, column, value in along_both_axes(transforms.of_products, columns):
                    point = {windows.y: ys[row], windows.x: xs[column], windows.feature: lanes[0]}
                    dest = self._store(inside, value, dest, _indices(inside, nest.maps[-1], point))
                    line.append(value)
                    if column == TILE - 1:
                        summed(1, line[-TILE:])
                return [dest, *squares]

            zeros = [arith.constant(outer, 0, self.type)] * 2
            dest, *sums = _loops(
                outer, [(self.blocks.width, self.lanes)], [carried[0], *zeros], body
            )
            totals = (outer.value("vector.reduction", [each], F32, kind="add") for each in sums)
            return [
                dest,
                *(outer.value("arith.maximumf", pair) for pair in zip(carried[1:], totals)),
            ]

        start = [empty_like(builder, nest.op.result), *[arith.constant(builder, 0, F32)] * 2]
        return _loops(builder, self.tile_loops, start, of_tile)

    def _is_accurate(self, builder: Builder, products: Value, results: Value) -> Value:
        """Not if the products cancel too far, nor if any is a NaN or an infinity."""
        excess = (_ALLOWED_ERROR / _ROUNDING) ** 2 / max(self.channels, _FEWEST_CHANNELS)
        most = builder.value("arith.mulf", [results, arith.constant(builder, excess, F32)])
        infinity = arith.constant(builder, math.inf, F32)
        products = builder.value("arith.addf", [products, arith.constant(builder, _TINY, F32)])
        is_small = builder.value("arith.cmpf", [products, most], predicate="ole")
        is_finite = builder.value("arith.cmpf", [most, infinity], predicate="olt")
        return builder.value("arith.andi", [is_small, is_finite])
