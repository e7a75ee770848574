"""A register tile whose other operand is rounded to integers. For each block:

sums += float(dot(integers, codes) - zero * sum(integers)) * weight's scale * operand's scale
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from ...dialects import arith, scf
from ...dialects.insitu import FACTOR_BOUNDS
from ...dialects.vector.building import broadcast, extract, reshape, select, stack
from ...ir import F32, I32, I64, AffineMap, Builder, DenseArrayAttr, IntegerType, Value, VectorType
from ...schedule.nest import Nest
from ...targets import Costs
from .codes import WORD_BITS
from .operands import Rounding
from .readers import Product, with_number
from .tiles import Point, Step, Tile, fixed

_ROW_STEPS_IN_A_TRIP = 8  # Rows, by dot instructions for each of their sums.
# The iterators of a dot are the row, the column, the word, its part and the way.
_MAPS = tuple(AffineMap.projection(5, each) for each in ((2, 3, 0, 4), (3, 2, 1, 4), (0, 1)))
_ITERATORS = ("parallel",) * 2 + ("reduction",) * 3


class Dots(NamedTuple):
    """How codes meet a rounded operand."""

    rounding: Rounding
    offset: int  # What is taken from each code, for an instruction that has no unsigned ones.


def _is_finite(builder: Builder, value: Value) -> Value:
    pair = [builder.value("math.absf", [value]), arith.constant(builder, float("inf"), value.type)]
    return builder.value("arith.cmpf", pair, predicate="olt")


class IntegerTile(Tile):
    """The last inputs of its op are the parts of the rounded operand."""

    def __init__(
        self, nest: Nest, product: Product, across: int | None, costs: Costs, dots: Dots
    ) -> None:
        super().__init__(nest, product, across, costs)
        self.rounding, self.offset = dots
        self.integers = nest.input_count - (3 if self.rounding.weight else 2)
        # In a long trip of the innermost loop, LLVM would spill the codes that all rows share.
        # A single row needs a long one, to hide the loop's own work.
        layout, steps = self.layout, max(_ROW_STEPS_IN_A_TRIP >> (self.rows - 1).bit_length(), 2)
        self.terms = min(max(steps * layout.ways, layout.fields), layout.block)

    def _sums(self, builder: Builder, start: Value) -> Value:
        """Which infinity a sum is, or whether it is NaN, depends on each of its terms. So a tile
        with such a sum is computed again from the floats. Its finite sums keep their values."""
        sums = self._in_steps(builder, self.layout.block, self._block)
        rows = [extract(builder, sums, row) for row in range(self.rows)]
        columns = arith.combine(builder, "addf", *rows)
        total = builder.value("vector.reduction", [columns], F32, kind="add")
        branch = scf.build_if(builder, _is_finite(builder, total), [self.type])
        usual, again = (builder.inside(region.blocks[0]) for region in branch.regions)
        usual.op("scf.yield", [sums])
        direct = self._in_steps(again, 1, self._one_code)
        again.op("scf.yield", [select(again, _is_finite(again, sums), sums, direct)])
        return builder.value("arith.addf", [start, branch.result])

    def _in_steps(self, builder: Builder, size: int, step: Step) -> Value:
        """The whole reduction, from zero."""

        def body(inner: Builder, at: Point, sums: Value) -> Value:
            span = range(0, self.length, size)
            return self._repeat(inner, span, at, sums, step, self.product.step)

        return self._reduce(builder, arith.constant(builder, 0, self.type), body)

    def _block(self, builder: Builder, at: Point, sums: Value) -> Value:
        product, combine = self.product, functools.partial(arith.combine, builder)
        scales, totals = self.integers + 1, self.integers + 2
        self._fetch_ahead(builder, at)
        if product.zero_code is not None and self.rounding.weight:
            start = self._of_rows(builder, totals, at)
        else:
            start = arith.constant(builder, 0, self.type.with_element(I32))
        dots = self._repeat(builder, range(0, self.layout.block, self.terms), at, start, self._dot)
        terms = builder.value("arith.sitofp", [dots], self.type)
        if product.zero_code is None:
            zeros = self._of_columns(builder, product.zeros, at)
            zeros = broadcast(builder, with_number(builder, "subf", zeros, self.offset), self.dims)
            total = builder.value("arith.sitofp", [self._of_rows(builder, totals, at)], self.type)
            terms = combine("subf", terms, combine("mulf", zeros, total))
        own = broadcast(builder, self._of_columns(builder, product.scales, at), self.dims)
        terms = combine("mulf", terms, own, self._of_rows(builder, scales, at))
        return combine("addf", sums, terms)

    def _dot(self, builder: Builder, at: Point, sums: Value) -> Value:
        factors, bits = [self._operand(builder, at), self._codes(builder, at)], self.layout.bits
        if bits * self.layout.ways == WORD_BITS and not self.offset:
            # A contraction reads its factors as signed.
            factors = [
                builder.value(name, [factor], factor.type.with_element(IntegerType(2 * bits)))
                for name, factor in zip(("arith.extsi", "arith.extui"), factors)
            ]
        props = {"indexing_maps": _MAPS, "iterator_types": _ITERATORS, "kind": "add"}
        dot, limit = builder.op("vector.contract", [*factors, sums], **props), self.rounding.limit
        bounds = -limit, limit, -self.offset, 2**bits - 1 - self.offset
        dot.attrs[FACTOR_BOUNDS] = DenseArrayAttr(I64, bounds)
        return dot.result

    def _operand(self, builder: Builder, at: Point) -> Value:
        """[words, parts, rows, ways]"""
        ways, fields = self.layout.ways, self.layout.fields
        places = [self._moved(builder, at, distance) for distance in range(0, self.terms, ways)]
        scalars = [x for place in places for x in self._scalars(builder, self.integers, place)]
        lanes = VectorType([ways], IntegerType(WORD_BITS // ways))
        words = [broadcast(builder, scalar, fixed(1)) for scalar in scalars]
        rows = [builder.value("vector.bitcast", [word], lanes) for word in words]
        whole = stack(builder, lanes.with_shape([len(rows), ways]), rows)
        return reshape(builder, whole, fixed(self.terms // fields, fields // ways, self.rows, ways))

    def _codes(self, builder: Builder, at: Point) -> Value:
        """[parts, words, columns, ways], each code in a lane of its own."""
        (bits, ways, _, width, _), fields = self.layout, self.layout.fields
        places = [self._moved(builder, at, distance) for distance in range(0, self.terms, fields)]
        rows = [self._read(builder, self.product.words, place) for place in places]
        count, lane = len(rows), IntegerType(WORD_BITS // ways)
        words = stack(builder, VectorType([count, width], I32), rows)
        packed = builder.value("vector.bitcast", [words], VectorType([count, width * ways], lane))
        parts = []
        for shift in range(0, lane.width, bits):
            part = with_number(builder, "shrui", packed, shift) if shift else packed
            if shift + bits < lane.width:
                part = with_number(builder, "andi", part, 2**bits - 1)
            parts.append(with_number(builder, "addi", part, -self.offset) if self.offset else part)
        whole = stack(builder, VectorType([len(parts), count, width * ways], lane), parts)
        return reshape(builder, whole, fixed(len(parts), count, width, ways))
