"""The kernel for products and convolutions of bytes with constant weights, on a microcontroller.

For each tile of pixels: their patch is copied, and then each group of channels is summed from it
and requantized. The weights are stored in just the order in which that reads them.

Weights that fit four bits are stored two channels to a byte. Each is masked into the high half of a
byte, where its sign is right, so the sums are 16 times too large until they are shifted at the end.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...dialects.arith import INTEGER_EXTENSIONS
from ...dialects.vector.building import insert
from ...interpret.values import Array
from ...ir import I8, I32, AffineExpr, Operation, Value, VectorType, byte_size
from ...ir.affine import constant
from ...schedule.contract import factors_of
from ...schedule.nest import Nest, axes
from ...schedule.pack import constant_array, constant_behind
from ...targets import Target
from ..panels import is_shared
from ..steps import Steps, kind, require
from ..traits import inner_steps
from .code import Point, Span, Values, pinned, stored
from .epilogues import epilogue_loops
from .layers import Layer, channel_loop, lanes_for, pad_before
from .patches import Patches
from .terms import Terms
from .tiles import POINTERS, check_tile, row_loop, tiling_of

_HALF = 128
_EVEN_REGISTERS = 6  # `vmlava` adds only to those, and the loop's counter takes the seventh.
_PATCH_BYTES, _SMALL_PATCH_BYTES = 4096, 1024  # Beyond these, a tile has fewer pixels.
_FEW_PIXELS = 3  # With fewer, unpacking the weights takes too long to be worth the memory.
_FEW_NIBBLES = 256  # Fewer save less than the code that unpacks them takes.
_MOST_NIBBLE_TERMS = 1 << 16  # Sixteen times their sum fits.


class _Factors(NamedTuple):
    position: int  # Of the activations.
    extension: str
    weights: int
    are_nibbles: bool

    @classmethod
    def of(cls, nest: Nest, along: int) -> _Factors | None:
        factors = factors_of(nest)
        for factor in factors:
            is_byte = nest.op.body.args[factor.position].type is I8 and factor.value.type is I32
            if not is_byte or len(factor.ops) != 1 or factor.ops[0].name not in INTEGER_EXTENSIONS:
                return None
        for given, weights in (factors, factors[::-1]) if factors else ():
            loops = set(axes(nest.maps[weights.position]) or ()).intersection(nest.loops)
            read = nest.maps[given.position].dims()
            is_product = loops == {along, *nest.reductions} and along not in read
            is_product &= read.issuperset(nest.reductions) and weights.ops[0].name == "arith.extsi"
            is_product &= (pad_before(nest, along) or given)[0] == given.position
            source = nest.inputs[weights.position]
            if is_product and constant_behind(source) and not is_shared(source):
                return cls(
                    given.position, given.ops[0].name, weights.position, _are_nibbles(nest, source)
                )
        return None


def _are_nibbles(nest: Nest, weights: Value) -> bool:
    array, terms = constant_array(weights), math.prod(nest.sizes[i] or 1 for i in nest.reductions)
    is_worth_it = array.size >= max(_FEW_NIBBLES, 2 * terms) and terms <= _MOST_NIBBLE_TERMS
    return is_worth_it and bool(array.min() >= -8 and array.max() < 8)


@kind("product_tile", most_ops=2)
class ProductTile(NamedTuple):
    """Gives a product of bytes and constant weights on a microcontroller, and the elementwise op
    after it if there is one, a tile of `rows` pixels `across` one loop, by `columns` channels.
    A trip takes `unroll` steps. If it is `staged`, the windows of the pixels are copied first, with
    their padding."""

    across: int | None
    rows: int
    columns: int
    unroll: int
    staged: bool

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, epilogue = nests[0], nests[1] if len(nests) > 1 else None
        along, target = check_tile(nest, epilogue, *self[:4]), steps.target
        require(target.is_bare_metal, nest, f"'{target.name}' is no microcontroller")
        factors, terms = _Factors.of(nest, along), Terms(target.scalar_dot)
        require(factors, nest, "it is no product of bytes and constant weights")
        assert factors is not None
        is_flat = _is_flat(nest, along, factors, terms)
        require(self.staged or is_flat, nest, "its terms do not lie together unless it is 'staged'")
        lanes = _lanes(nest, epilogue, along, target)
        layer = Layer(nest, epilogue, along, lanes)
        layer.starts_at_the_bias &= lanes == 1  # Or else it is added a vector at a time.
        layer.build(self.across, self.rows, _Tile(layer, self, factors, terms, lanes).row)
        return []


def plan_product_tile(nest: Nest, epilogue: Nest | None, steps: Steps) -> ProductTile | None:
    target, along = steps.target, channel_loop(nest)
    if along is None or (factors := _Factors.of(nest, along)) is None:
        return None
    terms, lanes = Terms(target.scalar_dot), _lanes(nest, epilogue, along, target)
    across = row_loop(nest, along)
    count = -(-math.prod(nest.sizes[loop] or 1 for loop in nest.reductions) // terms.in_a_step)
    is_flat = _is_flat(nest, along, factors, terms)
    unpacking = 1 + terms.registers * terms.widens
    nibbles = factors.are_nibbles

    def is_staged(rows: int) -> bool:
        """A single row is read where it lies, and so are those that need no change of form."""
        return not is_flat or (rows > 1 and terms.dot is not None)

    def step(rows: int, columns: int) -> int:
        products = rows * columns * (terms.registers if terms.dot else 2)
        return (
            products
            + columns * (unpacking + nibbles)
            + rows * (1 if is_staged(rows) else unpacking)
        )

    def fits(rows: int, columns: int) -> bool:
        patch = rows * count * terms.units * byte_size(terms.unit) * is_staged(rows)
        room = _SMALL_PATCH_BYTES if steps.saves_memory and rows > _FEW_PIXELS else _PATCH_BYTES
        if (rows > 1 and patch > room) or (lanes % columns and lanes > 1):
            return False
        if nibbles and columns % 2:
            return False
        if terms.dot and not terms.widens:
            return rows * columns <= _EVEN_REGISTERS
        factors = terms.registers * (min(rows, columns) + 1) + (terms.dot is None) + nibbles
        return rows * columns + factors + POINTERS <= target.scalar_registers

    rows, columns, unroll = tiling_of(nest, across, 1, count, step, target.costs).best(fits)
    return ProductTile(across, rows, columns, unroll, is_staged(rows))


def _is_flat(nest: Nest, along: int, factors: _Factors, terms: Terms) -> bool:
    """Whether the terms of each pixel are one run of the input, of a whole step or more."""
    (loop, *others), given = nest.reductions, factors.position
    dense = inner_steps(nest.maps[given], nest.inputs[given].type.shape)
    is_run = not others and dense.get(loop) == 1 and (nest.sizes[loop] or 0) >= terms.in_a_step
    return is_run and not pad_before(nest, along)


def _lanes(nest: Nest, epilogue: Nest | None, along: int, target: Target) -> int:
    return lanes_for([(epilogue, epilogue_loops(nest, epilogue)[along])], target) if epilogue else 1


class _Tile:
    """A *group* is as many channels as a tile has, or as the vectors of the epilogue have."""

    def __init__(
        self, layer: Layer, plan: ProductTile, factors: _Factors, terms: Terms, lanes: int
    ) -> None:
        self.layer, self.code, self.plan = layer, layer.code, plan
        self.terms, self.lanes, self.extension = terms, lanes, factors.extension
        self.patches = Patches(layer, factors.position, terms, factors.extension == "arith.extui")
        self.has_nibbles = factors.are_nibbles
        self.group = math.lcm(plan.columns, lanes)
        weights = self._matrix(factors.weights)
        self.offsets = None
        if self.patches.flips:
            self.offsets = stored(layer.root, (weights.sum(1, np.int64) * _HALF).astype(np.int32))
        whole = len(weights) - len(weights) % plan.columns
        self.weights = {  # By the columns of a tile.
            columns: stored(layer.root, self._packed(part, columns))
            for part in (weights[:whole], weights[whole:])
            if (columns := min(len(part), plan.columns))
        }

    def _matrix(self, position: int) -> Array:
        nest, loops = self.layer.nest, [self.layer.along, *self.patches.loops]
        found, array = axes(nest.maps[position]) or {}, constant_array(nest.inputs[position])
        array = np.moveaxis(array, [found[loop] for loop in loops], range(len(loops)))
        array = array[(slice(None),) * len(loops) + (0,) * (array.ndim - len(loops))]
        return array.reshape(len(array), -1)

    def _packed(self, weights: Array, columns: int) -> Array:
        """By tile, step and column. A last step that is not staged ends where the terms do, and
        has zeros for those that the step before it has taken."""
        count, length = self.terms.in_a_step, self.patches.length
        gap = length if self.plan.staged else length - length % count
        weights = np.insert(weights, [gap] * (-length % count), 0, axis=1)
        tiles = weights.reshape(-1, columns, self.patches.steps, count).transpose(0, 2, 1, 3)
        if self.has_nibbles:
            tiles = np.pad(tiles, [(0, 0), (0, 0), (0, columns % 2), (0, 0)])
            tiles = tiles[:, :, ::2] & 15 | tiles[:, :, 1::2] << 4
        return self.terms.as_units(tiles)

    def row(self, point: Point, rows: int, dest: Values) -> Values:
        layer, code, (across, _, columns, _, staged) = self.layer, self.code, self.plan
        patch = self.patches.gather(point, across, rows) if staged else None
        pixels = [
            point if across is None else {**point, across: point[across] + i} for i in range(rows)
        ]

        def group(number: AffineExpr, count: int, dest: Values) -> Values:
            (result,), results = dest, dict[tuple[int, int], Value]()

            def place(row: int, column: int) -> Point:
                return {**pixels[row], layer.along: number * self.group + column}

            for first in range(0, count, columns):
                width = min(columns, count - first)
                cells = [(row, first + column) for row in range(rows) for column in range(width)]
                tile = number * (self.group // columns) + first // columns
                tile = tile if width == columns else constant(0)
                totals = self._totals(result, [place(*cell) for cell in cells], pixels, patch, tile)
                for (row, column), total in zip(cells, totals):
                    start = row, column - column % self.lanes
                    results[start] = self._inserted(total, results.get(start), column % self.lanes)
            for row, column in sorted(results, key=lambda cell: cell[::-1]):
                span = Span(layer.along, self.lanes, min(count - column, self.lanes))
                own = place(row, column), span if self.lanes > 1 else None
                result = layer.finish(results[row, column], result, *own)
            return [result]

        return code.tiles(layer.nest.sizes[layer.along] or 0, self.group, dest, group)

    def _totals(
        self,
        dest: Value,
        places: list[Point],
        pixels: Sequence[Point],
        patch: Value | None,
        tile: AffineExpr,
    ) -> Values:
        if not self.has_nibbles:
            return self._sum(pixels, patch, tile, [self._initial(dest, at) for at in places])
        sums = self._sum(pixels, patch, tile, [self.code.constant(0, I32)] * len(places))
        builder, four = self.code.builder, self.code.constant(4, I32)
        sums = [builder.value("arith.shrsi", [total, four]) for total in sums]
        return [
            builder.value("arith.addi", [self._initial(dest, at), total])
            for at, total in zip(places, sums)
        ]

    def _initial(self, dest: Value, point: Point) -> Value:
        total = self.layer.initial(dest, point)
        if self.offsets is None:
            return total
        offset = self.code.read(self.offsets, [point[self.layer.along]])
        return self.code.builder.value("arith.addi", [total, offset])

    def _inserted(self, total: Value, row: Value | None, lane: int) -> Value:
        if self.lanes == 1:
            return total
        row = row or self.code.constant(0, VectorType((self.lanes,), I32))
        return insert(self.code.builder, total, row, lane)

    def _sum(
        self, pixels: Sequence[Point], patch: Value | None, tile: AffineExpr, sums: Values
    ) -> Values:
        code, terms, patches = self.code, self.terms, self.patches
        rows, columns = len(pixels), len(sums) // len(pixels)
        cells = [(row, column) for row in range(rows) for column in range(columns)]
        if columns > rows:  # The factors of the shorter side stay in registers.
            cells.sort(key=lambda cell: cell[::-1])

        def step(number: AffineExpr, sums: Values, first: AffineExpr | None = None) -> Values:
            @functools.cache
            def given(row: int) -> Values:
                if patch is not None:
                    return terms.load(code, patch, [number, constant(row)])
                (loop,) = patches.loops
                point = {**pixels[row], loop: number * terms.in_a_step if first is None else first}
                return patches.ready(patches.operand.read(code, point, terms.span(loop)))

            @functools.cache
            def weights(column: int) -> Values:
                byte, half = divmod(column, 2) if self.has_nibbles else (column, None)
                place = [tile, number, constant(byte)]
                return terms.load_weights(code, self.weights[columns], place, half)

            sums = list(sums)
            for row, column in cells:
                for pair in zip(given(row), weights(column)):
                    index = row * columns + column
                    sums[index] = terms.multiply_add(code, *pair, sums[index], self.extension)
                pinned(sums[index])
            return sums

        if patch is not None or patches.length % terms.in_a_step == 0:
            return code.loop(patches.steps, sums, step, self.plan.unroll)
        sums = code.loop(patches.steps - 1, sums, step, self.plan.unroll)
        return step(constant(patches.steps - 1), sums, constant(patches.length - terms.in_a_step))
