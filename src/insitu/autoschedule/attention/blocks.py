"""Writes an attention as loops over heads and over blocks of queries.

    %s = %q @ %k^T                    for %head, %block {
    %p = softmax(mask(%s))     =>       %first, %count = <the keys that the block's mask keeps>
    %r = %p @ %v                        %s' = %k[%head, %first : +%count] @ %q[%head, %block]^T
                                        %r[%head, %block] = softmax(mask(%s'))^T @ %v[...] }

The scores of a block have a row for each key. Lanes then run along the queries in both products and
in the softmax, so only the queries are transposed, and keys and values are read where they lie,
whatever their strides. Too few queries for that go one at a time, with lanes along the features.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...dialects import affine, arith, scf, tensor
from ...dialects.common.slices import Index, index_value
from ...ir import I1, I32, INDEX, Builder, Value
from ...ir.affine import constant, dim
from ...schedule.shaped import replace
from .axes import Axis, reassociation, spread
from .finding import Attention
from .masks import Mask
from .terms import Computed, Number, Position, Read, Reduced, Term, depending_on, walk
from .tiles import Span, Tiles

_Body = Callable[[Tiles, Value], Value]


class Blocks(NamedTuple):
    """The sizes that are chosen for one attention."""

    main: Axis | None  # The queries. Other axes that share the keys are heads of a group.
    together: tuple[Axis, ...]  # Those that a single query takes along.
    lanes: int
    queries: int  # In a block.
    keys: int  # Of which the second product reads the weights and the values at a time.
    granule: int  # Keys are skipped in multiples of this.


def write_in_blocks(attention: Attention, mask: Mask | None, blocks: Blocks) -> None:
    _Writer(attention, mask, blocks).write()


class _Writer:
    def __init__(self, attention: Attention, mask: Mask | None, blocks: Blocks) -> None:
        self.attention, self.mask, self.blocks = attention, mask, blocks
        self.key, self.axes = attention.key, spread(attention.layout)
        self.outer = [axis for axis in self.axes if axis in attention.scores.axes]
        self.columns = [axis for axis in self.axes if axis and axis not in self.outer]
        scored, terms = (
            depending_on(attention.scores, attention.mixed),
            list(walk(attention.weights)),
        )
        uses = Counter(operand for term in terms for operand in set(term.operands))
        self.shared = {term for term in scored if uses[term] > 1} | {attention.weights}
        # What the softmax takes from masks and biases.
        self.given = [
            operand
            for term in terms
            if term in scored and isinstance(term, Computed) and term.axes <= attention.scores.axes
            for operand in term.operands
            if operand not in scored and self.key in operand.axes
        ]

    def write(self) -> None:
        last, layout, main = self.attention.last, self.attention.layout, self.blocks.main
        builder = Builder.before(last)
        every = [*filter(None, self.axes), self.key, self.attention.scores.axis]
        self.whole = {axis: Span(0, axis.size(builder)) for axis in every}
        sizes = [self.whole[axis].size if axis else 1 for axis in self.axes]
        result = tensor.empty(builder, sizes, last.result.type.element)
        for first, end, size in self._parts(builder) if main else [(0, 1, 1)]:
            result = self._part(builder, result, first, end, size)
        if len(self.axes) != len(layout):
            result = tensor.collapse(builder, result, reassociation(layout))
        replace(last, [tensor.cast(builder, result, last.result.type)])

    def _parts(self, builder: Builder) -> list[tuple[Index, Index, int]]:
        """Ranges of the queries, and the size of the blocks in each."""
        assert self.blocks.main
        count, size, lanes = (
            self.whole[self.blocks.main].size,
            self.blocks.queries,
            self.blocks.lanes,
        )
        full = affine.apply(builder, dim(0) // size * size, [count])
        if not isinstance(count, int):
            return [(0, full, size), (full, count, 1)] if size > 1 else [(0, count, 1)]
        rest = count % size
        if 2 * rest >= lanes:  # Whole vectors, which may overlap the block before them.
            rest = min(-(-rest // lanes) * lanes, count)
            return [*[(0, full, size)] * bool(full), (count - rest, count, rest)]
        return [part for part in ((0, full, size), (full, count, 1)) if part[0] != part[1]]

    def _part(self, builder: Builder, result: Value, first: Index, end: Index, size: int) -> Value:
        attention, main, is_block = self.attention, self.blocks.main, size > 1
        inner = [self.key, attention.scores.axis, *self.columns]
        order = [*inner, *self.outer] if is_block else [*self.outer, *inner]
        looped = [a for a in self.outer if is_block or a is main or a not in self.blocks.together]
        # What is done for a mask serves all the heads that share it. Heads that share keys are
        # innermost, where those are still cached.
        masked = {axis for term in self.given for axis in term.axes}
        looped.sort(key=lambda a: (a not in masked, a not in attention.keys.axes, a is not main))
        before = [axis for axis in looped if axis in masked]

        def loops(tiles: Tiles, dest: Value, axes: Sequence[Axis], body: _Body) -> Value:
            if not axes:
                return body(tiles, dest)
            axis = axes[0]
            bounds = (first, end, size) if axis is main else (0, self.whole[axis].size, 1)
            return _loop(tiles, dest, axis, *bounds, lambda t, d: loops(t, d, axes[1:], body))

        def for_a_mask(tiles: Tiles, dest: Value) -> Value:
            for term in self.given:
                if is_block or not isinstance(term, Read):
                    tiles.store(term)
            if self.mask:
                tiles = tiles.within(tiles.builder, {self.key: self._kept(tiles, self.mask)})
            return loops(tiles, dest, looped[len(before) :], self._block)

        tiles = Tiles(builder, {axis: self.whole[axis] for axis in order}, self.shared)
        return loops(tiles, result, before, for_a_mask)

    def _block(self, tiles: Tiles, dest: Value) -> Value:
        attention, mixed, main = self.attention, self.attention.mixed, self.blocks.main
        is_block = main is not None and tiles.spans[main].size != 1
        if is_block or not isinstance(attention.queries, Read):
            tiles.store(attention.queries)
        tiles.store(attention.weights)
        axes, (first, count) = tiles.axes_of(mixed.axes), tiles.spans[self.key]
        total = tiles.computed(mixed.operands[0], axes)
        if is_block and self.key.likely > 2 * self.blocks.keys:
            end = affine.apply(tiles.builder, dim(0) + dim(1), [first, count])
            add: _Body = lambda inner, so_far: inner.accumulate(mixed, so_far, axes)  # noqa: E731
            total = _loop(tiles, total, self.key, first, end, self.blocks.keys, add, is_ragged=True)
        else:
            total = tiles.accumulate(mixed, total, axes)
        written = [axis for axis in self.axes if axis in axes]
        if written != axes:
            tiles.keep(mixed, total, axes)
            total = tiles.computed(mixed, written)
        return tensor.insert_slice(tiles.builder, total, dest, tiles.box(self.axes))

    def _kept(self, tiles: Tiles, mask: Mask) -> Span:
        """The keys from the first to the last that any query of the block may see. If one may see
        none, its result can depend on them all."""
        builder, key, bias, type = tiles.builder, self.key, mask.bias, mask.bias.type
        rows = tiles.axes_of(bias.axes - {key})

        def folded(name: str, start: Term, term: Term, axes: Sequence[Axis]) -> Term:
            for axis in axes:
                term = Reduced(term.type, name, axis, operands=(start, term))
            return term

        def is_at_most(term: Term, limit: float) -> Term:
            operands = term, Number(type, limit)
            return Computed(I1, "arith.cmpf", {"predicate": "ole"}, operands=operands)

        def choice(condition: Term, number: int, otherwise: Term) -> Term:
            return Computed(
                I32, "arith.select", operands=(condition, Number(I32, number), otherwise)
            )

        def size(term: Term) -> Value:
            found = builder.value("tensor.extract", [tiles.store(term).value, []], I32)
            return builder.value("arith.index_cast", [found], INDEX)

        place = Computed(I32, "arith.index_cast", operands=(Position(INDEX, (key,)),))
        is_out, most = is_at_most(bias, mask.threshold), (1 << 31) - 1
        lowest = folded("arith.minsi", Number(I32, most), choice(is_out, most, place), [key, *rows])
        highest = folded("arith.maxsi", Number(I32, -1), choice(is_out, -1, place), [key, *rows])
        is_in = choice(is_at_most(bias, mask.threshold / 2), 0, Number(I32, 1))
        sees_any = folded("arith.maxsi", Number(I32, 0), is_in, [key])
        all_see = size(folded("arith.minsi", Number(I32, 1), sees_any, rows))

        granule, whole = self.blocks.granule, self.whole[key].size
        first = arith.combine(builder, "muli", size(lowest), all_see)
        skips = arith.compare(builder, "ne", all_see, 0)
        last = builder.value("arith.select", [skips, size(highest), index_value(builder, whole)])
        # The extrema change nothing. They tell the bounds of a block's scores, and their divisor.
        units = affine.apply(builder, (dim(0) + (granule - 1)) // granule, [whole])
        first = affine.minimum(builder, [dim(0) // granule, dim(1) - 1], [first, units])
        first = affine.maximum(builder, [dim(0), constant(0)], [first])
        count = affine.maximum(
            builder, [dim(0) // granule + 1 - dim(1), constant(1)], [last, first]
        )
        count = affine.minimum(builder, [dim(0), dim(1) - dim(2), dim(1)], [count, units, first])
        first, count = (affine.apply(builder, dim(0) * granule, [n]) for n in (first, count))
        if not isinstance(whole, int) or whole % granule:
            count = affine.minimum(builder, [dim(0), dim(1) - dim(2)], [count, whole, first])
        return Span(first, count)


def _loop(
    tiles: Tiles,
    start: Value,
    axis: Axis,
    first: Index,
    end: Index,
    size: int,
    body: _Body,
    is_ragged: bool = False,
) -> Value:
    if isinstance(first, int) and isinstance(end, int):
        if first + size >= end:
            return body(tiles.within(tiles.builder, {axis: Span(first, end - first)}), start)
        is_ragged = bool((end - first) % size)
    loop = scf.build_for(tiles.builder, first, end, size, [start])
    (counter, carried), inner = loop.body.args, tiles.builder.inside(loop.body)
    ends = [constant(size), dim(0) - dim(1)]
    span = Span(counter, affine.minimum(inner, ends, [end, counter]) if is_ragged else size)
    inner.op("scf.yield", [[body(tiles.within(inner, {axis: span}), carried)]])
    return loop.result
