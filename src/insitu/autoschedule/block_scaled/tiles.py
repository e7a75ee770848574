"""One register tile of a product with a packed weight: some rows of one panel.

Here each code is expanded to a float in registers, and multiplied as any weight is.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

from ...dialects import affine, arith, vector
from ...dialects.common.slices import Index, index_value
from ...dialects.insitu import PREFETCH
from ...dialects.scf.nests import build_nest
from ...dialects.vector.building import broadcast, extract, reshape, stack, undefined
from ...ir import F32, Builder, Value, VectorType
from ...ir.affine import AffineExpr, constant, dim
from ...schedule.lanes import Lanes
from ...schedule.nest import Nest, plain_axes
from ...schedule.shaped import replace
from ...targets import Costs
from .codes import WORD_BITS
from .readers import Product, as_float, expanded, shift_at

WITHIN = -1  # In a point, the distance from the start of a block.

Point = Mapping[int, Index]  # Of the reduction's loops. The others are at the tile's corner.
Step = Callable[[Builder, Point, Value], Value]


def fixed(*sizes: int) -> list[tuple[int, bool]]:
    return [(size, False) for size in sizes]


def _from_block_start(
    expr: AffineExpr, step: int, distance: AffineExpr, block: int
) -> tuple[AffineExpr, int]:
    """What an index gains at a distance from the start of a block, and a number above that. The
    bound spares most divisions."""
    if expr.is_leaf:
        return (distance, block) if expr is dim(step) else (constant(0), 1)
    (gain, end), divisor = _from_block_start(expr.lhs, step, distance, block), expr.rhs.value
    if expr.kind == "mod":
        return (gain, end) if end <= divisor else (gain % divisor, divisor)
    return (constant(0), 1) if end <= divisor else (gain // divisor, -(-end // divisor))


class Tile:
    def __init__(self, nest: Nest, product: Product, across: int | None, costs: Costs) -> None:
        self.nest, self.product, self.across = nest, product, across
        self.layout, self.costs = product.layout, costs
        self.rows = 1 if across is None else nest.sizes[across] or 1
        self.length = nest.sizes[product.step] or 0
        self.dims = fixed(self.rows, self.layout.width)
        self.type = VectorType([self.rows, self.layout.width], F32)

    def emit(self, order: Sequence[int]) -> None:
        """`order` is that of the loops in the vectors of the ops around it."""
        nest, builder = self.nest, Builder.before(self.nest.op)
        dims = {loop: (nest.sizes[loop] or 1, False) for loop in order if nest.sizes[loop] != 1}
        lanes, dest = Lanes(builder, nest, dims, set(), False), nest.outputs[0]
        moving = {loop: axis for loop, axis in plain_axes(nest.maps[-1]).items() if loop in dims}
        corner = [lanes.index(0)] * dest.type.rank
        start = self._widened(builder, lanes.load(dest, corner, moving, list(dims)))
        sums = self._sums(builder, start)
        store = lanes.store(self._narrowed(builder, sums, dims), dest, corner, moving, list(dims))
        replace(nest.op, store.results)

    def _widened(self, builder: Builder, start: Value) -> Value:
        """A ragged panel is computed at the full width."""
        columns = self.nest.sizes[self.product.along] or 1
        if not isinstance(start.type, VectorType):
            return broadcast(builder, start, self.dims)
        start = reshape(builder, start, fixed(self.rows, columns))
        if columns == self.layout.width:
            return start
        operands = [start, arith.constant(builder, 0, self.type)]
        return builder.value(
            "vector.insert_strided_slice", operands, offsets=(0, 0), strides=(1, 1)
        )

    def _narrowed(
        self, builder: Builder, sums: Value, dims: Mapping[int, tuple[int, bool]]
    ) -> Value:
        if not dims:
            return extract(builder, sums, 0, 0)
        sizes = self.rows, self.nest.sizes[self.product.along] or 1
        if sizes[1] < self.layout.width:
            box = {"offsets": (0, 0), "sizes": sizes, "strides": (1, 1)}
            sums = builder.value(
                "vector.extract_strided_slice", [sums], VectorType(sizes, F32), **box
            )
        return reshape(builder, sums, list(dims.values()))

    # Loops.

    def _reduce(self, builder: Builder, start: Value, body: Step) -> Value:
        """Around `body`, the loops of the reduction that do not run through blocks."""
        loops = [loop for loop in self.nest.reductions if loop != self.product.step]
        uppers, count = [self.nest.size(builder, loop) for loop in loops], len(loops)

        def trip(inner: Builder, counters: list[Value], sums: list[Value]) -> list[Value]:
            return [body(inner, dict(zip(loops, counters)), sums[0])]

        return build_nest(builder, [0] * count, uppers, [1] * count, [start], trip)[0]

    def _repeat(
        self,
        builder: Builder,
        span: range,
        at: Point,
        start: Value,
        body: Step,
        loop: int = WITHIN,
    ) -> Value:
        """`body` at each of these places along a loop, by default within a block."""

        def trip(inner: Builder, counters: Sequence[Index], sums: list[Value]) -> list[Value]:
            place = affine.apply(inner, dim(0) * span.step + span.start, counters)
            return [body(inner, {**at, loop: place}, sums[0])]

        if len(span) < 2:
            return trip(builder, [0], [start])[0] if span else start
        return build_nest(builder, [0], [len(span)], [1], [start], trip)[0]

    def _moved(self, builder: Builder, at: Point, distance: int) -> Point:
        return {**at, WITHIN: affine.apply(builder, dim(0) + distance, [at[WITHIN]])}

    # Reads.

    def _indices(self, builder: Builder, position: int, at: Point) -> list[Value]:
        count, step = len(self.nest.sizes), self.product.step
        point = [at.get(loop, 0) for loop in (*range(count), WITHIN)]
        exprs = (
            expr + _from_block_start(expr, step, dim(count), self.layout.block)[0]
            for expr in self.nest.maps[position].results
        )
        return [index_value(builder, affine.apply(builder, expr, point)) for expr in exprs]

    def _read(self, builder: Builder, position: int, at: Point) -> Value:
        """A row of a panel."""
        source, point = self.nest.inputs[position], self._indices(builder, position, at)
        type = VectorType([self.layout.width], element := source.type.element)
        padding = undefined(builder, element)
        return vector.transfer_read(builder, source, point, type, padding, None, [True])

    def _of_columns(self, builder: Builder, source: int | float, at: Point) -> Value:
        """A row of scales or of zeros."""
        if isinstance(source, float):
            return arith.constant(builder, source, VectorType([self.layout.width], F32))
        return as_float(builder, self._read(builder, source, at))

    def _scalars(self, builder: Builder, position: int, at: Point) -> list[Value]:
        """One element of an input for each row. Loaded alone, each is broadcast by its load."""
        source = self.nest.inputs[position]
        places = [at if self.across is None else {**at, self.across: i} for i in range(self.rows)]
        points = [self._indices(builder, position, place) for place in places]
        return [builder.value("tensor.extract", [source, point]) for point in points]

    def _of_rows(self, builder: Builder, position: int, at: Point) -> Value:
        rows = [broadcast(builder, x, self.dims[1:]) for x in self._scalars(builder, position, at)]
        return stack(builder, self.type.with_element(rows[0].type.element), rows)

    def _fetch_ahead(self, builder: Builder, at: Point) -> None:
        """Panels lie end to end, so past the end of this one are the words of the next."""
        product, layout, size = self.product, self.layout, WORD_BITS // 8
        ahead, line = self.costs.prefetch_bytes, self.costs.cache_line_bytes
        if not (ahead and line):
            return

        def fetch(position: int, indices: Sequence[Index]) -> None:
            point = [index_value(builder, index) for index in indices]
            builder.op(PREFETCH, [self.nest.inputs[position], point])

        _, *row, _ = self._indices(builder, product.words, at)
        end = ahead + layout.block // layout.fields // layout.streams * layout.width * size
        for stream, place in itertools.product(range(layout.streams), range(ahead, end, line)):
            fetch(product.words, [stream, *row, place // size])
        if isinstance(product.scales, int):
            fetch(product.scales, [*self._indices(builder, product.scales, at)[:-1], ahead // size])

    # Sums.

    def _term(self, builder: Builder, at: Point, sums: Value, weights: Value) -> Value:
        operand = as_float(builder, self._of_rows(builder, self.product.operand, at))
        products = builder.value("arith.mulf", [operand, broadcast(builder, weights, self.dims)])
        return builder.value("arith.addf", [sums, products])

    def _one_code(self, builder: Builder, at: Point, sums: Value) -> Value:
        product, layout = self.product, self.layout
        parts = [self._read(builder, product.words, at)]
        parts += [self._of_columns(builder, each, at) for each in (product.scales, product.zeros)]
        shift = shift_at(builder, index_value(builder, at[product.step]), layout)
        weights = expanded(builder, parts, broadcast(builder, shift, self.dims[1:]), layout.bits)
        return self._term(builder, at, sums, weights)

    def _float_block(self, builder: Builder, at: Point, sums: Value) -> Value:
        product, layout = self.product, self.layout
        self._fetch_ahead(builder, at)
        factors = [self._of_columns(builder, each, at) for each in (product.scales, product.zeros)]

        def one_word(inner: Builder, at: Point, sums: Value) -> Value:
            words = self._read(inner, product.words, at)
            for field in range(layout.fields):
                shift = arith.constant(inner, layout.shift(field), words.type)
                weights = expanded(inner, [words, *factors], shift, layout.bits)
                sums = self._term(inner, self._moved(inner, at, field), sums, weights)
            return sums

        return self._repeat(builder, range(0, layout.block, layout.fields), at, sums, one_word)

    def _sums(self, builder: Builder, start: Value) -> Value:
        whole = self.length - self.length % self.layout.block

        def body(inner: Builder, at: Point, sums: Value) -> Value:
            blocks, step = range(0, whole, self.layout.block), self.product.step
            sums = self._repeat(inner, blocks, at, sums, self._float_block, step)
            return self._repeat(inner, range(whole, self.length), at, sums, self._one_code, step)

        return self._reduce(builder, start, body)
