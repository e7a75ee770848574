"""Writes an attention as loops over heads and over blocks of queries.

    %s = %q @ %k^T                    for %head, %block {
    %p = softmax(mask(%s))     =>       %first, %count = <the keys that the block's mask keeps>
    %r = %p @ %v                        %s' = %k[%head, %first : +%count] @ %q[%head, %block]^T
                                        %r[%head, %block] = softmax(mask(%s'))^T @ %v[...] }

The scores of a block have a row for each key. Lanes then run along the queries in both products and
in the softmax, so only the queries are transposed, and keys and values are read where they lie,
even between other heads. Too few queries for that go one at a time, with lanes along the features.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...dialects import affine, scf, tensor
from ...dialects.common.slices import Index
from ...ir import Builder, Value
from ...ir.affine import constant, dim
from ...schedule.shaped import replace
from .axes import Axis, reassociation, spread
from .finding import Attention
from .masks import Mask
from .ranges import kept_keys, seen_keys
from .terms import Read, depending_on, walk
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
    copies_values: bool  # Those of one head, once for all its blocks.


def write_in_blocks(attention: Attention, mask: Mask | None, blocks: Blocks) -> None:
    _Writer(attention, mask, blocks).write()


class _Writer:
    def __init__(self, attention: Attention, mask: Mask | None, blocks: Blocks) -> None:
        self.attention, self.mask, self.blocks = attention, mask, blocks
        self.key, self.axes = attention.key, spread(attention.layout)
        self.outer = [axis for axis in self.axes if axis in attention.scores.axes]
        self.columns = [axis for axis in self.axes if axis and axis not in self.outer]
        scored = depending_on(attention.scores, attention.mixed)
        uses = Counter(each for term in walk(attention.weights) for each in set(term.operands))
        self.shared = {term for term in scored if uses[term] > 1} | {attention.weights}

    def write(self) -> None:
        last, layout, main = self.attention.last, self.attention.layout, self.blocks.main
        builder = Builder.before(last)
        every = [*filter(None, self.axes), self.key, self.attention.scores.axis]
        self.whole = {axis: Span(0, axis.size(builder)) for axis in every}
        whole = Tiles(builder, self.whole, ())
        self.seen = self.mask and seen_keys(whole, self.mask, self.key)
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
        count = self.whole[self.blocks.main].size
        size, lanes = self.blocks.queries, self.blocks.lanes
        full = affine.apply(builder, dim(0) // size * size, [count])
        if not isinstance(count, int):
            return [(0, full, size), (full, count, 1)]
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
        masked = {axis for term in attention.given for axis in term.axes}
        looped.sort(key=lambda a: (a not in masked, a not in attention.keys.axes, a is not main))
        before = [axis for axis in looped if axis in masked]

        def loops(tiles: Tiles, dest: Value, axes: Sequence[Axis], body: _Body) -> Value:
            if not axes:
                return body(tiles, dest)
            axis = axes[0]
            if axis is main and is_block and first == 0 and self.blocks.copies_values:
                tiles.store(attention.values)
            bounds = (first, end, size) if axis is main else (0, self.whole[axis].size, 1)
            return _loop(tiles, dest, axis, *bounds, lambda t, d: loops(t, d, axes[1:], body))

        def for_a_mask(tiles: Tiles, dest: Value) -> Value:
            if self.seen:
                kept = kept_keys(tiles, self.seen, self.key, self.blocks.granule)
                tiles = tiles.within(tiles.builder, {self.key: kept})
            for term in attention.given:
                if is_block or not isinstance(term, Read):
                    tiles.store(term)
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

            def add(inner: Tiles, so_far: Value) -> Value:
                return inner.accumulate(mixed, so_far, axes)

            total = _loop(tiles, total, self.key, first, end, self.blocks.keys, add, is_ragged=True)
        else:
            total = tiles.accumulate(mixed, total, axes)
        written = [axis for axis in self.axes if axis in axes]
        if written != axes:
            tiles.keep(mixed, total, axes)
            total = tiles.computed(mixed, written)
        return tensor.insert_slice(tiles.builder, total, dest, tiles.box(self.axes))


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
