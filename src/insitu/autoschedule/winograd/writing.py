"""Writes one block of a convolution as transforms, and a matrix product for each of 36 points.

The image is transformed once. For each panel of the filter, the channels are then summed in
*rounds* of `depth`. One body serves blocks of all shapes, with scratch for the largest.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...dialects import affine, arith, linalg, tensor, vector
from ...dialects.common.slices import Index, Slice, index_value, split
from ...dialects.insitu import PREFETCH
from ...dialects.scf.nests import Body, build_nest
from ...ir import F32, AffineMap, Builder, DenseAttr, Operation, TensorType, Value, VectorType
from ...ir.affine import constant, dim
from ...provenance import PACKING
from ...schedule.nest import Nest, with_maps
from ...schedule.shaped import marked, replace, unit_slice
from ...targets import Target
from . import accuracy
from .blocks import BYTES, Blocks
from .pixels import Pixels, Place, indices
from .transforms import GAINS, LIFT, POINTS, POWERS, TAPS, TILE, Transforms, along_both_axes
from .windows import Windows

Point = dict[int, Index]  # By loop.
_SQUARES = POINTS**2  # The place of those that `accuracy` needs, after the points.


def _loops(
    builder: Builder, ranges: Sequence[tuple[Index, int]], carried: Sequence[Value], body: Body
) -> Sequence[Value]:
    """From zero, each with its end and its step."""
    ends, steps = zip(*ranges)
    return build_nest(builder, [0] * len(ends), ends, steps, carried, body)


def _blank(builder: Builder, *shape: Index) -> Value:
    return marked(tensor.empty(builder, shape, F32), PACKING)


def _zeros(builder: Builder, dest: Value) -> Operation:
    return linalg.fill(builder, arith.constant(builder, 0, F32), dest)


def _added(builder: Builder, value: Value, total: Value) -> Operation:
    maps, iterators = [AffineMap.identity(value.type.rank)] * 2, ["parallel"] * value.type.rank
    return linalg.build_generic(
        builder, [value], [total], maps, iterators, lambda b, x: [b.value("arith.addf", x)]
    )


def divided(builder: Builder, kind: str, left: Index, right: Index) -> Index:
    """Of counts. By an open one it is unsigned, which is quicker to run and to reason about."""
    if isinstance(right, Value):
        return arith.combine(builder, f"{kind}ui", left, right)
    exprs = {"div": dim(0) // right, "rem": dim(0) % right, "ceildiv": dim(0).ceildiv(right)}
    return affine.apply(builder, exprs[kind], [left])


class BlockWriter:
    """It transforms the block's image at once. `write_panel` does the rest, for each panel.
    `shape` is that of the largest block, by loop, and has whole tiles: `most` at most."""

    def __init__(
        self,
        nest: Nest,
        windows: Windows,
        blocks: Blocks,
        shape: Mapping[int, Index],
        most: Index,
        overwritten: Value,
        target: Target,
    ) -> None:
        builder = Builder.before(nest.op)
        self.windows, self.blocks, self.shape, self.target = windows, blocks, shape, target
        self.lanes = target.lanes(F32)
        self.rounds = (nest.sizes[windows.channel] or 0) // blocks.depth
        self.type = VectorType([self.lanes], F32)
        self.extents = {loop: nest.size(builder, loop) for loop in windows.tiled}
        self.counts = {
            loop: affine.apply(builder, dim(0).ceildiv(size), [self.extents[loop]])
            for loop, size in windows.tiled.items()
        }
        tiles = affine.multiply(builder, *self.counts.values())
        self.tiles = affine.minimum(builder, [dim(0), constant(blocks.tiles)], [tiles])
        self.most = most
        # By tile, the transforms find their points at constant offsets, even if sizes are open.
        # By point, a product reads one stream, which matters once they leave the cache.
        size = blocks.tiles * POINTS**2 * self.rounds * blocks.depth * BYTES
        self.is_by_tile = not isinstance(most, int) and size <= target.l2_bytes
        self.made: list[Operation] = []
        self.pixels = Pixels(builder, nest, windows, overwritten)
        self.image = self._transformed_image(builder)

    def write_panel(self, nest: Nest, fetches_next: bool) -> None:
        """Replace the convolution of one panel. Its structured ops are added to `made`."""
        builder, initial = Builder.before(nest.op), nest.outputs[0]
        products, partial = self._products(builder, nest, fetches_next)
        result, *maxima = self._results(builder, nest, products, partial)
        is_accurate = accuracy.is_accurate(builder, maxima, self.blocks.depth, self.rounds)
        none_or_all = [index_value(builder, count) for count in (0, self.tiles)]
        again = builder.value("arith.select", [is_accurate, *none_or_all])
        count = affine.minimum(builder, [dim(0), constant(self.blocks.tiles)], [again])
        result = self._directly(builder, nest, result, count)
        sizes = self._result_shape(nest, self.extents)
        total = tensor.extract_slice(builder, result, unit_slice([0] * len(sizes), sizes))
        total = tensor.cast(builder, total, nest.op.result.type)
        fill = initial.defined_by("linalg.fill")
        start = arith.uniform(fill.operands[0]) if fill else None
        if start is None or start.value != 0:
            self.made.append(add := _added(builder, total, initial))
            total = add.result
        replace(nest.op, [total])

    def _load(self, builder: Builder, source: Value, at: Sequence[Index]) -> Value:
        place, zero = [index_value(builder, i) for i in at], arith.constant(builder, 0, F32)
        return vector.transfer_read(builder, source, place, self.type, zero, in_bounds=[True])

    def _store(self, builder: Builder, value: Value, dest: Value, at: Sequence[Index]) -> Value:
        place = [index_value(builder, index) for index in at]
        return vector.transfer_write(builder, value, dest, place, in_bounds=[True]).result

    def _ordered(self, tile: Index, point: Index) -> list[Index]:
        return [tile, point] if self.is_by_tile else [point, tile]

    def _grid(self, builder: Builder) -> list[Index]:
        """The inner size is odd, so that rows fall into different sets of the cache."""
        # With its size stated here, the scratch stays in its loop, and each thread gets its own.
        most = affine.minimum(builder, [dim(0), constant(self.blocks.tiles)], [self.most])
        outer, inner = self._ordered(most, _SQUARES + 1)
        return [outer, affine.apply(builder, dim(0) // 2 * 2 + 1, [inner])]

    def _corner(self, builder: Builder, tile: Index) -> Point:
        (first, _), *others = self.counts.items()
        places = {}
        for loop, count in reversed(others):
            places[loop] = divided(builder, "rem", tile, count)
            tile = divided(builder, "div", tile, count)
        places[first] = tile
        sizes = self.windows.tiled.items()
        return {loop: affine.multiply(builder, places[loop], size) for loop, size in sizes}

    def _result_shape(self, nest: Nest, sizes: Mapping[int, Index]) -> list[Index]:
        sizes = {**sizes, self.windows.feature: self.blocks.width}
        return [sizes.get(e.value, 1) if e.kind == "dim" else 1 for e in nest.maps[-1].results]

    def _factor(self, builder: Builder, place: Place, inside: float) -> Value:
        factor = arith.constant(builder, inside, F32)
        if place.is_inside:
            zero = arith.constant(builder, 0, F32)
            factor = builder.value("arith.select", [place.is_inside, factor, zero])
        return builder.value("vector.broadcast", [factor], self.type)

    def _transformed_image(self, builder: Builder) -> Value:
        """By round, tile and point, and channel."""
        windows, depth, pixels = self.windows, self.blocks.depth, self.pixels

        def of_tile(outer: Builder, tiles: list[Value], carried: list[Value]) -> Sequence[Value]:
            corner = self._corner(outer, tiles[0])
            ys, xs = (
                [
                    pixels.place(outer, loop, affine.add(outer, corner[loop], i))
                    for i in range(POINTS)
                ]
                for loop in (windows.y, windows.x)
            )
            down = [self._factor(outer, y, LIFT) for y in ys]
            across = [self._factor(outer, x, 1) for x in xs]
            factors = [[outer.value("arith.mulf", [y, x]) for y in down] for x in across]

            def body(inside: Builder, channels: list[Value], so_far: list[Value]) -> list[Value]:
                (dest,), point = so_far, corner | {windows.channel: channels[0]}
                round, lane = (
                    affine.apply(inside, e, channels) for e in (dim(0) // depth, dim(0) % depth)
                )
                at = pixels.origin(inside, point)

                def pixel(y: Place, x: Place, factor: Value) -> Value:
                    value = self._load(inside, pixels.source, pixels.moved(at, y, x))
                    return inside.value("arith.mulf", [value, factor])

                columns = ([pixel(y, x, f) for y, f in zip(ys, fs)] for x, fs in zip(xs, factors))
                squares = accuracy.Squares(inside, accuracy.LEAST_OF_IMAGE)
                for row, column, value in along_both_axes(Transforms(inside).of_image, columns):
                    place = [round, *self._ordered(tiles[0], row * POINTS + column), lane]
                    dest = self._store(inside, squares.add(value), dest, place)
                place = [round, *self._ordered(tiles[0], _SQUARES), lane]
                return [self._store(inside, squares.total(), dest, place)]

            return _loops(outer, [(self.rounds * depth, self.lanes)], carried, body)

        blank = _blank(builder, self.rounds, *self._grid(builder), depth)
        return _loops(builder, [(self.tiles, 1)], [blank], of_tile)[0]

    def _transformed_filter(self, builder: Builder, nest: Nest, round: Value, row: Value) -> Value:
        """One row of points, so that it stays in the first cache. By point, channel and feature.
        The last row has the squares after it."""
        windows, (_, width, depth) = self.windows, self.blocks
        source, map = nest.inputs[1 - windows.image], nest.maps[1 - windows.image]
        powers = [power * LIFT for line in POWERS for power in line]
        table = arith.constant(
            builder, DenseAttr.from_values(powers, TensorType((POINTS, TAPS), F32))
        )
        places = ([row, index_value(builder, tap)] for tap in range(TAPS))
        scalars = [builder.value("tensor.extract", [table, place]) for place in places]
        factors = [builder.value("vector.broadcast", [scalar], self.type) for scalar in scalars]

        def taps(inside: Builder, counter: Value, lane: int, x: int) -> list[Value]:
            channel = affine.apply(inside, dim(0) * depth + dim(1), [round, counter])
            point: Point = {windows.channel: channel, windows.feature: lane, windows.tap_x: x}
            column = (indices(inside, map, point | {windows.tap_y: y}) for y in range(TAPS))
            return [self._load(inside, source, at) for at in column]

        def points(inside: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
            (dest,), transforms = carried, Transforms(inside)
            for lane in range(0, width, self.lanes):
                line = [
                    transforms.dot(factors, taps(inside, counters[0], lane, x)) for x in range(TAPS)
                ]
                for column, value in enumerate(transforms.of_filter(line)):
                    dest = self._store(inside, value, dest, [column, *counters, lane])
            return [dest]

        def squares(inside: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
            (dest,) = carried
            for lane in range(0, width, self.lanes):
                sums = accuracy.Squares(inside)
                for x in range(TAPS):
                    for tap in taps(inside, counters[0], lane, x):
                        sums.add(tap)
                dest = self._store(inside, sums.total(), dest, [POINTS, *counters, lane])
            return [dest]

        line = _loops(
            builder, [(depth, 1)], [_blank(builder, POINTS + 1, depth | 1, width)], points
        )
        count = affine.apply(builder, dim(0) // (POINTS - 1) * depth, [row])
        return _loops(builder, [(count, 1)], line, squares)[0]

    def _products(self, builder: Builder, nest: Nest, fetches_next: bool) -> Sequence[Value]:
        """By tile and point, and feature. Each round sums from zero, for a smaller error.
        Also the bits of the largest partial sums."""
        (_, width, depth), tiles = self.blocks, self.tiles
        start = _blank(builder, *self._grid(builder), width)
        if self.rounds > 1:
            self.made.append(zeros := _zeros(builder, start))
            start = zeros.result

        def of_row(outer: Builder, counters: list[Value], carried: list[Value]) -> Sequence[Value]:
            round, row = counters
            filter = self._transformed_filter(outer, nest, round, row)

            def of_point(inside: Builder, columns: list[Value], sums: list[Value]) -> list[Value]:
                def matrix(source: Value, box: Slice, *sizes: Index) -> Value:
                    return tensor.extract_slice(inside, source, box, split(sizes)[0])

                point = affine.apply(inside, dim(0) * POINTS + dim(1), [row, *columns])
                if fetches_next:
                    self._fetch(inside, nest.inputs[1 - self.windows.image], [round, point])
                at, sizes = self._ordered(0, point), self._ordered(tiles, 1)
                left = matrix(
                    self.image, unit_slice([round, *at, 0], [1, *sizes, depth]), tiles, depth
                )
                right = matrix(
                    filter, unit_slice([*columns, 0, 0], [1, depth, width]), depth, width
                )
                total = matrix(sums[0], box := unit_slice([*at, 0], [*sizes, width]), tiles, width)
                blank = tensor.empty(inside, [tiles, width], F32) if self.rounds > 1 else total
                zeros = _zeros(inside, blank)
                op = linalg.build_named(inside, "linalg.matmul", [left, right], [zeros.result])
                self.made += [zeros, op]
                if self.rounds > 1:
                    self.made.append(op := _added(inside, op.result, total))
                return [tensor.insert_slice(inside, op.result, sums[0], box)]

            count = affine.apply(outer, dim(0) // (POINTS - 1) + POINTS, [row])
            return _loops(outer, [(count, 1)], carried, of_point)

        def of_round(inside: Builder, rounds: list[Value], carried: list[Value]) -> list[Value]:
            (sums,) = _loops(
                inside,
                [(POINTS, 1)],
                carried[:1],
                lambda b, rows, sums: of_row(b, [*rounds, *rows], sums),
            )
            return [sums, self._largest(inside, sums, rounds[0], carried[1])]

        zero = arith.constant(builder, 0, accuracy.bits_type(self.type))
        return _loops(builder, [(self.rounds, 1)], [start, zero], of_round)

    def _largest(self, builder: Builder, sums: Value, round: Value, so_far: Value) -> Value:
        """After each round but the last."""
        if self.rounds == 1:
            return so_far

        def body(inside: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
            (largest,), mask = carried, accuracy.magnitude_mask(inside, None, self.type)
            for column in range(POINTS):
                at = self._ordered(counters[1], affine.add(inside, counters[0], column))
                for lane in range(0, self.blocks.width, self.lanes):
                    value = self._load(inside, sums, [*at, lane])
                    largest = accuracy.larger(inside, largest, value, mask)
            return [largest]

        left = (constant(self.rounds - 1) - dim(0)) * POINTS**2
        count = affine.minimum(builder, [left, constant(POINTS**2)], [round])
        return _loops(builder, [(count, POINTS), (self.tiles, 1)], [so_far], body)[0]

    def _fetch(self, builder: Builder, panel: Value, counters: Sequence[Index]) -> None:
        """Each product asks for its share of the filter's next round, which lies after this one."""
        size = panel.type.element_count // self.rounds
        share, line = size // POINTS**2, self.target.costs.cache_line_bytes // BYTES
        first = (dim(0) + 1) * size + dim(1) * share

        def body(inside: Builder, offsets: list[Value], _: list[Value]) -> list[Value]:
            at = affine.apply(inside, first + dim(2), [*counters, *offsets])
            point = [*[0] * (panel.type.rank - 1), at]
            inside.op(PREFETCH, [panel, [index_value(inside, index) for index in point]])
            return []

        _loops(builder, [(share, line)], [], body)

    def _whole_tiles(self, builder: Builder, nest: Nest) -> Value:
        """Room for the results of a panel, and for what its tiles compute past the edges."""
        sizes = self._result_shape(nest, self.shape)
        if all(isinstance(size, int) for size in sizes):
            return tensor.empty(builder, sizes, F32)
        flat = _blank(builder, affine.multiply(builder, self.most, TILE**2, self.blocks.width))
        used = tensor.extract_slice(
            builder, flat, unit_slice([0], [affine.multiply(builder, *sizes)])
        )
        return tensor.expand(builder, used, (tuple(range(len(sizes))),), sizes)

    def _results(
        self, builder: Builder, nest: Nest, products: Value, partial: Value
    ) -> Sequence[Value]:
        """The result, and the maxima that tell whether it is accurate."""
        windows = self.windows

        def masks(outer: Builder, loop: int, first: Index) -> list[Value]:
            extent, found = self.extents[loop], [accuracy.magnitude_mask(outer, None, self.type)]
            if isinstance(extent, int) and extent % TILE == 0:
                return found * TILE
            for i in range(1, TILE):
                is_inside = arith.compare(outer, "slt", affine.add(outer, first, i), extent)
                found.append(accuracy.magnitude_mask(outer, is_inside, self.type))
            return found

        def of_tile(outer: Builder, counters: list[Value], carried: list[Value]) -> Sequence[Value]:
            tile: Index = 0
            corner: Point = {}
            for counter, (loop, size) in zip(counters, windows.tiled.items()):
                tile = affine.apply(
                    outer, dim(0) * dim(1) + dim(2), [tile, self.counts[loop], counter]
                )
                corner[loop] = affine.apply(outer, dim(0) * size, [counter])
            down, across = (masks(outer, loop, corner[loop]) for loop in (windows.y, windows.x))

            def body(inside: Builder, lanes: list[Value], so_far: list[Value]) -> list[Value]:
                (dest, squares, largest), transforms = so_far, Transforms(inside)
                sums = accuracy.Squares(inside)

                def loaded(row: int, column: int) -> Value:
                    value = self._load(
                        inside, products, [*self._ordered(tile, row * POINTS + column), *lanes]
                    )
                    return sums.add(
                        transforms.normalized(value, row, column), GAINS[row] * GAINS[column]
                    )

                span = range(POINTS)
                columns = ([loaded(row, column) for row in span] for column in span)
                for row, column, value in along_both_axes(transforms.of_products, columns):
                    point = corner | {windows.feature: lanes[0]}
                    for loop, offset in ((windows.y, row), (windows.x, column)):
                        point[loop] = affine.add(inside, corner[loop], offset)
                    dest = self._store(inside, value, dest, indices(inside, nest.maps[-1], point))
                    mask = inside.value("arith.andi", [down[row], across[column]])
                    largest = accuracy.larger(inside, largest, value, mask)
                terms = self._load(inside, products, [*self._ordered(tile, _SQUARES), *lanes])
                for each in (
                    sums.total(),
                    accuracy.of_terms(inside, terms, self.blocks.depth, self.rounds),
                ):
                    squares = accuracy.larger(inside, squares, each, down[0])
                return [dest, squares, largest]

            return _loops(outer, [(self.blocks.width, self.lanes)], carried, body)

        zero = arith.constant(builder, 0, accuracy.bits_type(self.type))
        ranges = [(count, 1) for count in self.counts.values()]
        start = [
            self._whole_tiles(builder, nest),
            accuracy.of_partial_sums(builder, partial, self.type),
            zero,
        ]
        return _loops(builder, ranges, start, of_tile)

    def _directly(self, builder: Builder, nest: Nest, result: Value, count: Index) -> Value:
        """For so many tiles, the sums as they are written, from a copy of each one's pixels."""
        windows, pixels, channels = self.windows, self.pixels, self.rounds * self.blocks.depth
        y, x = dim(windows.y) + dim(windows.tap_y), dim(windows.x) + dim(windows.tap_x)
        maps = list(nest.maps)
        maps[windows.image] = AffineMap(len(nest.sizes), 0, [y, x, dim(windows.channel)])

        def of_tile(outer: Builder, tiles: list[Value], carried: list[Value]) -> list[Value]:
            corner = self._corner(outer, tiles[0])

            def copy(inside: Builder, at: list[Value], patch: list[Value]) -> list[Value]:
                places = [
                    pixels.place(inside, loop, affine.add(inside, corner[loop], offset))
                    for loop, offset in zip((windows.y, windows.x), at)
                ]
                origin = pixels.origin(inside, corner | {windows.channel: at[2]})
                value = self._load(inside, pixels.source, pixels.moved(origin, *places))
                for is_inside in filter(None, (place.is_inside for place in places)):
                    zero = arith.constant(inside, 0, self.type)
                    value = inside.value("arith.select", [is_inside, value, zero])
                return [self._store(inside, value, patch[0], at)]

            ranges = [(POINTS, 1), (POINTS, 1), (channels, self.lanes)]
            operands = list(nest.inputs)
            (operands[windows.image],) = _loops(
                outer, ranges, [_blank(outer, POINTS, POINTS, channels)], copy
            )
            box = unit_slice(
                indices(outer, maps[-1], corner), self._result_shape(nest, windows.tiled)
            )
            zeros = _zeros(outer, tensor.extract_slice(outer, carried[0], box))
            self.made += [zeros, op := with_maps(outer, nest, [*operands, zeros.result], maps)]
            return [tensor.insert_slice(outer, op.result, carried[0], box)]

        return _loops(builder, [(count, 1)], [result], of_tile)[0]
