"""Schedules a product with a packed weight. Its loops, fill and epilogue are any kernel's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...dialects import affine, linalg
from ...ir import F32, I32, AffineMap, Builder, Operation, bit_width, byte_size
from ...ir.affine import dim
from ...ir.bodies import copy_body
from ...schedule.nest import Nest
from ...schedule.shaped import replace
from ...schedule.vectorize import vectorize_within
from ...targets import Target
from ...targets.instructions import Match, Sums, best_match
from ..cache_blocks import Blocks, even_size
from ..cost_model import OVERHEAD_THAT_MATTERS, loop_bounds, volume
from ..groups import Group, Member, split_group, tile_group
from ..kernel import Kernel
from ..likely import likely_size
from ..reductions import kernel_group, reduction_before
from ..register_tiles import RegisterTile, tallest_tile
from ..steps import Steps, kind, require, require_sizes, require_vectorizable
from .codes import BLOCK, WORD_BITS, Layout
from .expansion import Expansion, can_expand
from .integer_tiles import Dots, IntegerTile
from .operands import Rounding, rounded_operand
from .readers import Product, packed_product
from .tiles import Tile

_VECTORS = 2  # In a row of a tile. Each broadcast of the other operand serves so many.
_MOST_ROWS = 16
_TILES_THAT_REPAY = 3  # Storing a panel of floats, which each would otherwise expand for itself.
_EXPANDED_ROWS = int(4 / OVERHEAD_THAT_MATTERS)  # Expanding takes as long as four rows of products.


def _best_dot(target: Target, bits: int, ways: Sequence[int]) -> tuple[Match, int] | None:
    """The instruction for codes of so many bits, and what has to be taken from those."""
    lanes, found = max(target.vector_bits // WORD_BITS, 1), []
    for dot in (d for d in target.dots if d.ways in ways and d.total is I32):
        if dot.ways * bit_width(dot.left) == WORD_BITS:
            limit = Rounding(0, BLOCK, dot.ways, 0).limit
            for offset in (0, 1 << bits - 1):
                codes = range(-offset, (1 << bits) - offset)
                sums = Sums(range(-limit, limit + 1), codes, I32, BLOCK, lanes)
                found += [(match, offset)] if (match := best_match(sums, [dot])) else []
    return min(found, key=lambda pair: pair[0].instructions, default=None)


def layout_for(target: Target, bits: int, block: int) -> Layout:
    best = _best_dot(target, bits, (2, 4))
    width = _VECTORS * max(target.vector_bits // WORD_BITS, 1)
    most = max(target.costs.prefetch_streams, 1)
    streams = min(1 << most.bit_length() - 1, max(block * bits // WORD_BITS, 1))
    return Layout(bits, best[0].dot.ways if best else 1, block, width, streams)


@kind("packed_product", most_ops=2)
class PackedProduct(NamedTuple):
    """Gives a product with a packed weight, and the elementwise op after it if there is one, a
    register tile: one panel, by `rows` rows `across` a loop. `outer` has blocks of that loop.
    If it `rounds`, the other operand is rounded to integers first. If `expanded` has blocks of that
    loop too, each turns a panel into floats once, for taller tiles; unless the rows are few."""

    across: int | None
    rows: int
    outer: dict[int, int]
    rounds: bool
    expanded: dict[int, int] = {}  # noqa: RUF012

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, epilogue = nests[0], nests[1] if len(nests) > 1 else None
        product = packed_product(nest)
        require(product, nest, "it is no product with a packed weight")
        assert product is not None
        dots = _dots(nest, product, steps)
        self._check(nest, epilogue, product)
        require(dots or not self.rounds, nest, "its other operand cannot be rounded")
        if dots and self.rounds:
            nest = _with_rounded_operand(nest, product, dots.rounding)
        register = RegisterTile(product.along, product.layout.width, self.across, self.rows, ())
        blocks = Blocks({}, self.outer | {product.along: register.width}, ())
        kernel = _PackedKernel(nest, register, blocks, 1, steps)
        kernel.product, kernel.dots, kernel.widens = product, dots if self.rounds else None, False
        lead = Member(nest.op, {loop: loop for loop in range(len(nest.sizes))})
        group, place = kernel_group(nest, lead, epilogue)
        if not self.expanded:
            kernel.emit(group, place)
            return []
        register = register._replace(rows=tallest_tile(_VECTORS, steps.target))
        blocks = Blocks({}, {product.along: register.width}, (product.words,))
        plain = _ExpandingKernel(nest, register, blocks, steps.target.costs.unroll, steps)
        plain.product, (across,) = product, self.expanded
        if nest.sizes[across] is None:
            builder, least = Builder.before(nest.op), _TILES_THAT_REPAY * self.rows
            # That is no row, or else past the last.
            point = affine.apply(builder, dim(0) // least * 2 * least, [nest.size(builder, across)])
            group, few = split_group(group, across, point)
            kernel.emit(few, place)
        for block in tile_group(group, self.expanded, plain.static):
            plain.emit(block, place)
        return []

    def _check(self, nest: Nest, epilogue: Nest | None, product: Product) -> None:
        across = {} if self.across is None else {self.across: self.rows}
        require_sizes(nest, "across", across, _row_loops(nest, product))
        require(across or self.rows == 1, nest, "'rows' needs 'across'")
        require(self.rows <= _MOST_ROWS, nest, "the register tile is too large")
        require_sizes(nest, "outer", self.outer, across)
        require_sizes(nest, "expanded", self.expanded, across)
        may_expand = can_expand(nest, product) and not self.rounds
        require(may_expand or not self.expanded, nest, "its weight cannot be 'expanded'")
        if epilogue:
            require_vectorizable(epilogue)
            before = reduction_before(epilogue, packed_product)
            require(before and before.op is nest.op, epilogue, "it is no epilogue of the product")


class _PackedKernel(Kernel):
    product: Product
    dots: Dots | None

    def _finish(self, group: Group, place: int, extras: Any) -> None:
        for index, member in reversed(list(enumerate(group))):
            if index == place:
                given = Nest(member.op), self.product, self.register.across, self.costs
                tile = IntegerTile(*given, self.dots) if self.dots else Tile(*given)
                tile.emit(list(self.sizes))
            else:
                vectorize_within(member.op, member.own(self.sizes))


class _ExpandingKernel(Kernel):
    product: Product

    def _pack(self, op: Operation, position: int) -> Operation:
        return Expansion(Nest(op), self.product, None, self.costs).plain_product()


def schedule_packed_product(lead: Nest, epilogue: Nest | None, steps: Steps) -> None:
    """Any other op stays as it is."""
    if (product := packed_product(lead)) is None:
        return
    target, dots = steps.target, _dots(lead, product, steps)
    across = max(_row_loops(lead, product), key=lambda i: likely_size(lead, i), default=None)
    rows, outer, expanded = 1, {}, {}
    if across is not None:
        # Half of the registers hold sums. The others hold words, codes, masks and broadcasts.
        rows = max(target.vector_registers // 2 // _VECTORS, 1)
        rows = min(rows, max(loop_bounds(lead, across)[1] or rows, 1))
        row_bytes = volume(lead, lead.reductions) * 4 // (product.layout.ways if dots else 1)
        if likely_size(lead, across) * row_bytes > target.l2_bytes > 0:
            outer[across] = max(target.l2_bytes // 2 // (row_bytes * rows), 1) * rows
        if not dots and _repays_expanding(lead, product, across, rows, steps):
            height, extent = tallest_tile(_VECTORS, target), lead.sizes[across]
            tiles = max(outer.get(across, likely_size(lead, across)), _EXPANDED_ROWS) // height + 1
            expanded[across] = even_size(extent and -(-extent // height), tiles) * height
    plan = PackedProduct(across, rows, outer, bool(dots), expanded)
    steps.run(plan, *filter(None, (lead, epilogue)))


def _repays_expanding(nest: Nest, product: Product, across: int, rows: int, steps: Steps) -> bool:
    _, most = loop_bounds(nest, across)
    panel_bytes = volume(nest, nest.reductions) * product.layout.width * byte_size(F32)
    if steps.saves_memory or panel_bytes > steps.target.l2_bytes // 2:
        return False
    return can_expand(nest, product) and (most is None or most >= _TILES_THAT_REPAY * rows)


def _row_loops(nest: Nest, product: Product) -> list[int]:
    own = nest.maps[product.operand].dims() - nest.maps[product.words].dims()
    return [loop for loop in nest.parallels if loop in own]


def _dots(nest: Nest, product: Product, steps: Steps) -> Dots | None:
    layout = product.layout
    best = _best_dot(steps.target, layout.bits, [layout.ways])
    if best is None or steps.strict_fp or not product.rounds_operand:
        return None
    offset, zero = best[1], product.zero_code
    weight = 1 if zero is None else offset - zero
    axis = nest.maps[product.operand].results.index(dim(product.step))
    rounding = Rounding(axis, layout.block, layout.ways, weight)
    return Dots(rounding, offset)


def _with_rounded_operand(nest: Nest, product: Product, rounding: Rounding) -> Nest:
    """The parts become inputs that the body ignores, so that each tile gets its slices of them."""
    builder, step, body = Builder.before(nest.op), dim(product.step), nest.op.body
    parts = rounded_operand(nest.op, nest.inputs[product.operand], rounding)
    exprs = [expr for expr in nest.maps[product.operand].results if expr is not step]
    exprs.append(step // rounding.block)
    within = [step % rounding.block // rounding.ways]
    maps = [AffineMap(len(nest.sizes), 0, each) for each in (exprs + within, exprs, exprs)]
    op = linalg.build_generic(
        builder,
        [*nest.inputs, *parts],
        nest.outputs,
        [*nest.maps[:-1], *maps[: len(parts)], nest.maps[-1]],
        nest.iterators,
        lambda inside, given: copy_body(
            inside, body, dict(zip(body.args, [*given[: nest.input_count], given[-1]]))
        ),
    )
    replace(nest.op, op.results)
    return Nest(op)
