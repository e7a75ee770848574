"""What one register tile of a product with a packed weight computes: some rows of one panel.

With a rounded operand, for each block:

    sums += float(dot(integers, codes) - zero * sum(integers)) * (operand's scale * weight's scale)

Otherwise each code is expanded to a float in registers, and multiplied as any weight is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...dialects import affine, arith, scf, vector
from ...dialects.common.slices import Index, index_value
from ...dialects.insitu import FACTOR_BOUNDS, PREFETCH
from ...dialects.scf.nests import build_nest
from ...dialects.vector.building import broadcast, extract, reshape, select, stack, undefined
from ...ir import F32, I32, I64, AffineMap, Builder, DenseArrayAttr, IntegerType, Value, VectorType
from ...ir.affine import AffineExpr, constant, dim
from ...schedule.lanes import Lanes
from ...schedule.nest import Nest, plain_axes
from ...schedule.shaped import replace
from ...targets import Costs
from .codes import WORD_BITS
from .operands import Rounding
from .readers import Product, as_float, expanded, shift_at, with_number

_ROW_STEPS_IN_A_TRIP = 8
_WITHIN = -1  # In a point, the distance from the start of a block.

Point = Mapping[int, Index]  # Of the reduction's loops. The others are at the tile's corner.
Step = Callable[[Builder, Point, Value], Value]


class Dots(NamedTuple):
    """How codes meet a rounded operand."""

    rounding: Rounding
    offset: int  # What is taken from each code, for an instruction that has no unsigned ones.


def _fixed(*sizes: int) -> list[tuple[int, bool]]:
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
    """If it has `dots`, the last inputs of its op are the parts of the rounded operand."""

    def __init__(
        self, nest: Nest, product: Product, across: int | None, dots: Dots | None, costs: Costs
    ) -> None:
        self.nest, self.product, self.across, self.dots = nest, product, across, dots
        self.layout, self.costs = product.layout, costs
        self.rows = 1 if across is None else nest.sizes[across] or 1
        self.length = nest.sizes[product.step] or 0
        self.dims = _fixed(self.rows, self.layout.width)
        self.type = VectorType([self.rows, self.layout.width], F32)

    def emit(self, order: Sequence[int]) -> None:
        """`order` is that of the loops in the vectors of the ops around it."""
        nest, builder = self.nest, Builder.before(self.nest.op)
        dims = {loop: (nest.sizes[loop] or 1, False) for loop in order if nest.sizes[loop] != 1}
        lanes, dest = Lanes(builder, nest, dims, set(), False), nest.outputs[0]
        moving = {loop: axis for loop, axis in plain_axes(nest.maps[-1]).items() if loop in dims}
        corner = [lanes.index(0)] * dest.type.rank
        start = self._widened(builder, lanes.load(dest, corner, moving, list(dims)))
        sums = self._rounded(builder, start) if self.dots else self._exact(builder, start)
        store = lanes.store(self._narrowed(builder, sums, dims), dest, corner, moving, list(dims))
        replace(nest.op, store.results)

    def _widened(self, builder: Builder, start: Value) -> Value:
        """A ragged panel is computed at the full width."""
        columns = self.nest.sizes[self.product.along] or 1
        if not isinstance(start.type, VectorType):
            return broadcast(builder, start, self.dims)
        start = reshape(builder, start, _fixed(self.rows, columns))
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
        loop: int = _WITHIN,
    ) -> Value:
        """`body` at each of these places along a loop, by default within a block."""

        def trip(inner: Builder, counters: Sequence[Index], sums: list[Value]) -> list[Value]:
            place = affine.apply(inner, dim(0) * span.step + span.start, counters)
            return [body(inner, {**at, loop: place}, sums[0])]

        if len(span) < 2:
            return trip(builder, [0], [start])[0] if span else start
        return build_nest(builder, [0], [len(span)], [1], [start], trip)[0]

    def _moved(self, builder: Builder, at: Point, distance: int) -> Point:
        return {**at, _WITHIN: affine.apply(builder, dim(0) + distance, [at[_WITHIN]])}

    # Reads.

    def _indices(self, builder: Builder, position: int, at: Point) -> list[Value]:
        count, step = len(self.nest.sizes), self.product.step
        point = [at.get(loop, 0) for loop in (*range(count), _WITHIN)]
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
        layout, costs, size = self.layout, self.costs, WORD_BITS // 8
        words, ahead = self.nest.inputs[self.product.words], costs.prefetch_bytes
        _, *others, _ = self._indices(builder, self.product.words, at)
        end = ahead + layout.block // layout.fields // layout.streams * layout.width * size
        for stream in range(layout.streams if ahead and costs.cache_line_bytes else 0):
            for place in range(ahead, end, costs.cache_line_bytes):
                first, last = (index_value(builder, n) for n in (stream, place // size))
                builder.op(PREFETCH, [words, [first, *others, last]])
        if isinstance(scales := self.product.scales, int) and ahead and costs.cache_line_bytes:
            source, (*others, _) = self.nest.inputs[scales], self._indices(builder, scales, at)
            last = index_value(builder, ahead // size)
            builder.op(PREFETCH, [source, [*others, last]])

    # With floats.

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

    def _exact(self, builder: Builder, start: Value) -> Value:
        whole = self.length - self.length % self.layout.block

        def body(inner: Builder, at: Point, sums: Value) -> Value:
            blocks, step = range(0, whole, self.layout.block), self.product.step
            sums = self._repeat(inner, blocks, at, sums, self._float_block, step)
            return self._repeat(inner, range(whole, self.length), at, sums, self._one_code, step)

        return self._reduce(builder, start, body)

    # With integers.

    @property
    def _terms(self) -> int:
        """How many are summed in a trip of the innermost loop. In a long trip LLVM would spill the
        codes that all rows share, and a single row needs one to hide the loop's own work."""
        steps = max(_ROW_STEPS_IN_A_TRIP >> (self.rows - 1).bit_length(), 2)
        return min(max(steps * self.layout.ways, self.layout.fields), self.layout.block)

    def _rounded(self, builder: Builder, start: Value) -> Value:
        def over(span: range, step: Step, inner: Builder) -> Value:
            zero = arith.constant(inner, 0, self.type)
            loop = self.product.step
            return self._reduce(inner, zero, lambda b, *x: self._repeat(b, span, *x, step, loop))

        def is_finite(inner: Builder, value: Value) -> Value:
            pair = [
                inner.value("math.absf", [value]),
                arith.constant(inner, float("inf"), value.type),
            ]
            return inner.value("arith.cmpf", pair, predicate="olt")

        sums = over(range(0, self.length, self.layout.block), self._integer_block, builder)
        # Which infinity a sum is, or whether it is NaN, depends on each term. Where one is not
        # finite, the tile is computed again, and the others keep their values.
        rows = [extract(builder, sums, row) for row in range(self.rows)]
        total = builder.value(
            "vector.reduction", [arith.combine(builder, "addf", *rows)], F32, kind="add"
        )
        branch = scf.build_if(builder, is_finite(builder, total), [self.type])
        usual, again = (builder.inside(region.blocks[0]) for region in branch.regions)
        usual.op("scf.yield", [sums])
        direct = over(range(self.length), self._one_code, again)
        again.op("scf.yield", [select(again, is_finite(again, sums), sums, direct)])
        return builder.value("arith.addf", [start, branch.result])

    def _integer_block(self, builder: Builder, at: Point, sums: Value) -> Value:
        assert self.dots is not None
        product, rounding = self.product, self.dots.rounding
        first = self.nest.input_count - (3 if rounding.weight else 2)
        self._fetch_ahead(builder, at)
        has_one_zero = product.zero_code is not None
        start = arith.constant(builder, 0, self.type.with_element(I32))
        if has_one_zero and rounding.weight:
            start = self._of_rows(builder, first + 2, at)
        span = range(0, self.layout.block, self._terms)
        dots = self._repeat(builder, span, at, start, lambda *step: self._dot(*step, first))
        terms = builder.value("arith.sitofp", [dots], self.type)
        if not has_one_zero:
            zeros = self._of_columns(builder, product.zeros, at)
            zeros = broadcast(
                builder, with_number(builder, "subf", zeros, self.dots.offset), self.dims
            )
            totals = builder.value(
                "arith.sitofp", [self._of_rows(builder, first + 2, at)], self.type
            )
            terms = builder.value(
                "arith.subf", [terms, builder.value("arith.mulf", [zeros, totals])]
            )
        scales = broadcast(builder, self._of_columns(builder, product.scales, at), self.dims)
        terms = builder.value("arith.mulf", [terms, scales])
        terms = builder.value("arith.mulf", [terms, self._of_rows(builder, first + 1, at)])
        return builder.value("arith.addf", [sums, terms])

    def _dot(self, builder: Builder, at: Point, sums: Value, position: int) -> Value:
        assert self.dots is not None
        (rounding, offset), (bits, ways, _, width, _) = self.dots, self.layout
        count, parts = self._terms // self.layout.fields, self.layout.fields // ways
        places = (self._moved(builder, at, word * self.layout.fields) for word in range(count))
        rows = [self._read(builder, self.product.words, place) for place in places]
        words = stack(builder, VectorType([count, width], I32), rows)
        codes = [self._codes(builder, words, part) for part in range(parts)]
        weights = stack(
            builder, VectorType([parts, *codes[0].type.shape], codes[0].type.element), codes
        )
        steps = [self._moved(builder, at, step * ways) for step in range(count * parts)]
        scalars = [x for place in steps for x in self._scalars(builder, position, place)]
        word, lanes = VectorType([1], I32), VectorType([ways], codes[0].type.element)
        rows = [builder.value("vector.broadcast", [scalar], word) for scalar in scalars]
        rows = [builder.value("vector.bitcast", [row], lanes) for row in rows]
        operand = stack(builder, VectorType([len(rows), ways], lanes.element), rows)
        operand = reshape(builder, operand, _fixed(count, parts, self.rows, ways))
        if bits * ways == WORD_BITS and not offset:  # A contraction reads its factors as signed.
            wide = IntegerType(2 * bits)
            weights = builder.value("arith.extui", [weights], weights.type.with_element(wide))
            operand = builder.value("arith.extsi", [operand], operand.type.with_element(wide))
        # The iterators are the row, the column, the word, its part and the way.
        maps = tuple(AffineMap.projection(5, each) for each in ((2, 3, 0, 4), (3, 2, 1, 4), (0, 1)))
        iterators = ("parallel",) * 2 + ("reduction",) * 3
        dot = builder.op(
            "vector.contract",
            [operand, weights, sums],
            indexing_maps=maps,
            iterator_types=iterators,
            kind="add",
        )
        bounds = -rounding.limit, rounding.limit, -offset, 2**bits - 1 - offset
        dot.attrs[FACTOR_BOUNDS] = DenseArrayAttr(I64, bounds)
        return dot.result

    def _codes(self, builder: Builder, words: Value, part: int) -> Value:
        """[words, columns, ways], each in a lane of its own."""
        assert self.dots is not None
        (bits, ways, _, width, _), count = self.layout, words.type.shape[0] or 1
        lane = WORD_BITS // ways
        fields = builder.value(
            "vector.bitcast", [words], VectorType([count, width * ways], IntegerType(lane))
        )
        if part:
            fields = with_number(builder, "shrui", fields, part * bits)
        if (part + 1) * bits < lane:
            fields = with_number(builder, "andi", fields, 2**bits - 1)
        if self.dots.offset:
            fields = with_number(builder, "addi", fields, -self.dots.offset)
        return reshape(builder, fields, _fixed(count, width, ways))
