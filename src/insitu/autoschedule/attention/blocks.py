"""Writes an attention as loops over heads, blocks of queries and blocks of keys.

    %s = %q @ %k^T                  for %head, %block {
    %p = softmax(mask(%s))    =>      for %keys in <those that the block's mask keeps> {
    %r = %p @ %v                        %s' = %k[%head, %keys] @ %q[%head, %block]^T
                                        <add softmax(mask(%s'))^T @ %v[%head, %keys] to %r> } }

The scores of a block have a row for each key. Lanes then run along the queries in the first product
and in the softmax, so only the queries are transposed, and keys and values are read where they lie,
even between other heads. Too few queries for that go one at a time, with lanes along the features.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...dialects import affine, arith, scf, tensor
from ...dialects.common.slices import Index
from ...ir import I1, I64, Builder, FloatType, IntegerType, Value
from ...ir.affine import constant, dim
from ...schedule.shaped import replace
from .axes import Axis, reassociation, spread
from .finding import Attention
from .masks import Mask
from .ranges import kept_keys, seen_keys
from .sizes import Blocks, are_single_blocks, parts_of
from .softmax import KeyCount, Online, Softmax, online
from .terms import Number, Read, Scalar, Term
from .tiles import Span, Tiles, needed_twice

_Range = tuple[Axis, Index, Index, int]  # From where to where, and in what steps.
_Body = Callable[[Tiles, Sequence[Value]], Sequence[Value]]


def write_in_blocks(
    attention: Attention, mask: Mask | None, softmax: Softmax | None, blocks: Blocks
) -> None:
    """`softmax` is given if it is to go online."""
    _Writer(attention, mask, softmax, blocks).write()


class _Writer:
    def __init__(
        self, attention: Attention, mask: Mask | None, softmax: Softmax | None, blocks: Blocks
    ) -> None:
        self.attention, self.mask, self.softmax, self.blocks = attention, mask, softmax, blocks
        self.key, self.axes = attention.key, spread(attention.layout)
        self.outer = [axis for axis in self.axes if axis in attention.scores.axes]
        self.columns = [axis for axis in self.axes if axis and axis not in self.outer]

    def write(self) -> None:
        last, layout = self.attention.last, self.attention.layout
        builder = Builder.before(last)
        every = [*filter(None, self.axes), self.key, self.attention.scores.axis]
        self.whole = {axis: Span(0, axis.size(builder)) for axis in every}
        whole = Tiles(builder, self.whole, ())
        self.seen = self.mask and seen_keys(whole, self.mask, self.key)
        self.count = self.softmax and self._key_count(builder)
        sizes = [self.whole[axis].size if axis else 1 for axis in self.axes]
        result = tensor.empty(builder, sizes, last.result.type.element)
        parts, heads = self._parts(builder)

        def for_a_head(tiles: Tiles, dest: Sequence[Value]) -> Sequence[Value]:
            for part in parts:
                dest = _Part(self, *part, heads).write(tiles, dest)
            return dest

        (result,) = _loops(whole, [result], [self.bounds(axis) for axis in heads], for_a_head)
        if len(self.axes) != len(layout):
            result = tensor.collapse(builder, result, reassociation(layout))
        replace(last, [tensor.cast(builder, result, last.result.type)])

    def _key_count(self, builder: Builder) -> KeyCount:
        type, count = self.attention.mixed.type, self.whole[self.key].size
        if isinstance(count, int):
            return KeyCount(Number(type, 0.5 ** (count - 1).bit_length()), None)
        assert isinstance(type, FloatType)
        count, bits = builder.value("arith.index_cast", [count], I64), IntegerType(type.width)
        real = builder.value("arith.sitofp", [count], type)
        share = builder.value("arith.divf", [arith.constant(builder, 1.0, type), real])
        exponent = arith.constant(builder, -1 << type.format.mantissa_bits, bits)
        share = builder.value(
            "arith.andi", [builder.value("arith.bitcast", [share], bits), exponent]
        )
        share = builder.value("arith.bitcast", [share], type)
        is_zero = builder.value(
            "arith.cmpi", [count, arith.constant(builder, 0, I64)], predicate="eq"
        )
        return KeyCount(Scalar(type, share), Scalar(I1, is_zero))

    def bounds(self, axis: Axis) -> _Range:
        return axis, 0, self.whole[axis].size, 1

    def _parts(self, builder: Builder) -> tuple[Sequence[tuple[Index, Index, int]], list[Axis]]:
        """Ranges of the queries with the size of the blocks in each, and the loops around all."""
        main, size = self.blocks.main, self.blocks.queries
        if main is None:
            return [(0, 1, 1)], []
        if not isinstance(count := self.whole[main].size, int):
            full = affine.apply(builder, dim(0) // size * size, [count])
            return [(0, full, size), (full, count, 1)], []
        parts = parts_of(count, size, self.blocks.lanes)
        if self.attention.given or not are_single_blocks(parts):
            return parts, []
        return parts, [axis for axis in self.outer if axis in self.attention.keys.axes]


class _Part:
    """Writes the loops for one range of the queries, inside those over `around`."""

    def __init__(
        self, writer: _Writer, first: Index, end: Index, size: int, around: list[Axis]
    ) -> None:
        attention, blocks, outer = writer.attention, writer.blocks, writer.outer
        self.writer, self.attention, self.blocks = writer, attention, blocks
        self.key, self.is_block = attention.key, size > 1
        inner = [self.key, attention.scores.axis]
        if not self.is_block:
            self.order = [*outer, *inner, *writer.columns]
        elif blocks.lanes_along_values:
            self.order = [*inner, *outer, *writer.columns]
        else:
            self.order = [*inner, *writer.columns, *outer]

        self.keys = blocks.keys if self.is_block else blocks.keys_for_one
        self.formula = Online([], attention.weights, attention.result)
        if writer.softmax and writer.count:
            self.formula = online(attention, writer.softmax, writer.count, self.keys is not None)

        # What is done for a mask serves all the heads that share it. Heads that share keys are
        # innermost, where those are still cached.
        given = attention.given if self.keys is None or writer.seen else []
        masked, main = {axis for term in given for axis in term.axes}, blocks.main
        unlooped = [*around, *(() if self.is_block else blocks.together)]
        looped = [axis for axis in outer if axis not in unlooped]
        looped.sort(key=lambda a: (a not in masked, a not in attention.keys.axes, a is not main))
        ranges = [(a, first, end, size) if a is main else writer.bounds(a) for a in looped]
        count = len(masked.intersection(looped))
        self.masks, self.heads = ranges[:count], ranges[count:]
        is_only_block = self.is_block and (first, end) == (0, size)
        heads = [axis for axis in (*around, *looped) if axis is not main]
        self.fetched = heads if blocks.fetches_heads and is_only_block else []

    def write(self, outside: Tiles, dest: Sequence[Value]) -> Sequence[Value]:
        shared = needed_twice(self.formula.result) | {self.formula.weights}
        tiles = Tiles(outside.builder, {axis: outside.spans[axis] for axis in self.order}, shared)
        return _loops(tiles, dest, self.masks, self._for_a_mask)

    def _for_a_mask(self, tiles: Tiles, dest: Sequence[Value]) -> Sequence[Value]:
        if self.writer.seen:
            kept = kept_keys(tiles, self.writer.seen, self.key, self.blocks.granule)
            tiles = tiles.within(tiles.builder, {self.key: kept})
        if self.keys is None:
            self._store_masks(tiles)
        return _loops(tiles, dest, self.heads, self._for_a_head)

    def _store_masks(self, tiles: Tiles) -> None:
        for term in self.attention.given:
            if self.is_block or not isinstance(term, Read):
                tiles.store(term)

    def _for_a_head(self, tiles: Tiles, dest: Sequence[Value]) -> Sequence[Value]:
        attention, formula, axes = self.attention, self.formula, self.writer.axes
        if self.is_block or not isinstance(attention.queries, Read):
            tiles.store(attention.queries)
        if self.keys is None:
            tiles.store(formula.weights)
            if self.fetched:
                terms = attention.queries, attention.keys, attention.values
                self._fetch(tiles.after(self.fetched), *terms)
        else:
            first, count = tiles.spans[self.key]
            end = affine.add(tiles.builder, first, count)
            folds = [(fold, tiles.axes_of(fold.step.axes)) for fold in formula.folds]
            starts = [tiles.computed(fold.start, own) for fold, own in folds]
            found = _loop(tiles, starts, self.key, first, end, self.keys, self._for_keys, True)
            for (fold, own), value in zip(folds, found):
                tiles.keep(fold.step, value, own)
        kept = tiles.axes_of(attention.mixed.axes)
        total = tiles.in_order(formula.result, [axis for axis in axes if axis in kept])
        return [tensor.insert_slice(tiles.builder, total, dest[0], tiles.box(axes))]

    def _for_keys(self, tiles: Tiles, carried: Sequence[Value]) -> Sequence[Value]:
        for fold, value in zip(self.formula.folds, carried):
            tiles.keep(fold.so_far, value, tiles.axes_of(fold.step.axes))
        self._store_masks(tiles)
        tiles.store(self.formula.weights)
        if self.is_block and self.blocks.fetches_keys:
            self._fetch(tiles.after([self.key]), self.attention.keys, self.attention.values)
        return [tiles.store(fold.step).value for fold in self.formula.folds]

    def _fetch(self, tiles: Tiles, *terms: Term) -> None:
        for term in terms:
            tiles.fetch(term, self.blocks.line_bytes)


def _loops(
    tiles: Tiles, starts: Sequence[Value], ranges: Sequence[_Range], body: _Body
) -> Sequence[Value]:
    if not ranges:
        return body(tiles, starts)
    return _loop(tiles, starts, *ranges[0], lambda t, dest: _loops(t, dest, ranges[1:], body))


def _loop(
    tiles: Tiles,
    starts: Sequence[Value],
    axis: Axis,
    first: Index,
    end: Index,
    size: int,
    body: _Body,
    is_ragged: bool = False,
) -> Sequence[Value]:
    if isinstance(first, int) and isinstance(end, int):
        if first + size >= end:
            return body(tiles.within(tiles.builder, {axis: Span(first, end - first)}), starts)
        is_ragged = bool((end - first) % size)
    loop = scf.build_for(tiles.builder, first, end, size, starts)
    (counter, *carried), inner = loop.body.args, tiles.builder.inside(loop.body)
    ends = [constant(size), dim(0) - dim(1)]
    span = Span(counter, affine.minimum(inner, ends, [end, counter]) if is_ragged else size)
    inner.op("scf.yield", [list(body(tiles.within(inner, {axis: span}), carried))])
    return loop.results
