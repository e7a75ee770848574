"""Builds the loops of a reduction's kernel, once its register tile and blocks are chosen."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ...ir import Operation
from ..combiners import combiners
from ..hoist import hoist_transfers
from ..nest import Nest
from ..split_reduction import split_reduction
from ..tile import tile
from ..unroll import unroll
from ..vectorize import vectorize, vectorize_within
from .cache_blocks import Blocks
from .groups import Group, Member, split_group, tile_group
from .panels import PassingCopy, pack_block, pack_in_passing, pack_panels
from .register_tiles import RegisterTile, row_runs
from .scaling import reduce_after, tile_steps, vectorize_scaled
from .traits import inner_steps

_SHORT_LOOP = 3


class Kernel:
    """`place` is always that of the reduction among the members of a group."""

    def __init__(
        self,
        nest: Nest,
        register: RegisterTile,
        blocks: Blocks,
        unrolling: int,
        fuses: bool,
        scalable: tuple[int, ...] = (),
    ) -> None:
        self.register = register
        self.blocks = blocks
        self.scalable = scalable
        self.fuses_multiply_add = fuses
        self.reductions = nest.reductions
        self.static = {loop for loop, size in enumerate(nest.sizes) if size is not None}
        self.unrolling = unrolling
        along, across = register.along, register.across
        self.sizes = {loop: 1 for loop in nest.parallels if loop not in (along, across)}
        self.sizes |= {} if across is None else {across: register.rows}
        self.sizes |= {along: register.width} if along in nest.parallels else {}

    def emit(self, group: Group, place: int) -> None:
        blocks, register = self.blocks, self.register
        outer = blocks.outer if blocks.packed or self._is_blocked(group[place]) else {}
        peeled = self.static | (outer.keys() - {register.along})
        for block in tile_group(group, outer, peeled):
            if self._packs_in_passing(Nest(block[place].op)):
                self._emit_packing(block, place)
                continue
            for position in blocks.packed:
                packer = pack_block if self.scalable else pack_panels
                op = packer(block[place].op, position, register.along, register.width)
                block[place] = block[place]._replace(op=op)
            for piece in self._register_tiles(block, place):
                self._finish(piece, place)

    def _packs_in_passing(self, nest: Nest) -> bool:
        """Whether a block is one column of tiles, which all read the rows of one panel."""
        along, width, across, rows, _ = self.register
        if len(self.blocks.packed) != 1 or self.scalable or across is None or None in nest.sizes:
            return False
        (position,) = self.blocks.packed
        map, shape = nest.maps[position], nest.op.operands[position].type.shape
        return (
            set(nest.parallels) == {along, across}
            and bool(nest.reductions)
            and across not in map.dims()
            and inner_steps(map, shape) == {along: 1}
            and (nest.sizes[along] or 0) <= width
            and (nest.sizes[across] or 0) > rows
        )

    def _emit_packing(self, block: Group, place: int) -> None:
        """The first tile takes the odd rows, so that the code has only two kinds of tile."""
        along, _, across, rows, _ = self.register
        assert across is not None
        height = Nest(block[place].op).sizes[across] or 0
        first, rest = split_group(block, across, height % rows or rows)
        copy, op = pack_in_passing(first[place].op, rest[place].op, self.blocks.packed[0], along)
        rest[place] = rest[place]._replace(op=op)
        self._finish(first, place, copy)
        for piece in self._register_tiles(rest, place):
            self._finish(piece, place)

    def _is_blocked(self, lead: Member) -> bool:
        along = self.register.along
        extent = Nest(lead.op).sizes[along]
        return along in self.blocks.outer and (extent is None or self.blocks.outer[along] < extent)

    def _register_tiles(self, group: Group, place: int) -> list[Group]:
        across, rows = self.register.across, self.register.rows
        sizes = tile_steps(group[0].op, self.sizes, self.scalable)
        peeled = sizes.keys() - set(self.scalable)
        if across is None:
            return tile_group(group, sizes, peeled)
        height = Nest(group[place].op).sizes[across]
        if height is None:
            # Left-over rows, of unknown number, go one by one.
            tiles = []
            for piece in tile_group(group, sizes, peeled):
                is_full = Nest(piece[place].op).sizes[across] is not None
                tiles += [piece] if is_full else tile_group(piece, {across: 1}, ())
            return tiles
        runs = row_runs(height, rows) if height else []
        if len(runs) < 2:
            return tile_group(group, sizes | {across: runs[0][0] if runs else 1}, peeled)
        around = {loop: 1 for loop in sizes if loop not in (across, self.register.along)}
        return [
            piece
            for plane in tile_group(group, around, around)
            for part, (size, _) in zip(split_group(plane, across, math.prod(runs[0])), runs)
            for piece in tile_group(part, sizes | {across: size}, peeled)
        ]

    def _finish(self, group: Group, place: int, copy: PassingCopy | None = None) -> None:
        """Vectorize the ops of one register tile."""
        register, sizes = self.register, self.sizes
        for index, member in reversed(list(enumerate(group))):
            if index != place:
                scalable = member.own(dict.fromkeys(self.scalable))
                vectorize_scaled(member.op, member.own(sizes), scalable)
            elif register.along in sizes:
                self._accumulate(member.op, sizes, dict.fromkeys(self.reductions, 1), copy)
            else:
                self._accumulate_in_lanes(member.op)

    def _accumulate(
        self,
        op: Operation,
        sizes: Mapping[int, int],
        steps: dict[int, int],
        copy: PassingCopy | None = None,
    ) -> None:
        nest, register = Nest(op), self.register
        is_full = register.across is None or (nest.sizes[register.across] or 0) >= register.rows - 1
        if register.along not in (*steps, *self.scalable):
            is_full &= nest.sizes[register.along] == register.width
        scaled = [loop for loop in self.scalable if loop in steps]
        folds = combiners(nest) if scaled else None
        pieces = tile(op, tile_steps(op, steps, scaled), peel=steps.keys() - set(scaled))
        for piece in pieces:
            vectorize_scaled(piece.op, {**sizes, **steps}, self.scalable, self.fuses_multiply_add)
        loops = pieces[0].loops if pieces else ()
        for loop in reversed(loops):
            hoist_transfers(loop)
            if folds:
                reduce_after(loop, folds)
        if copy:
            copy.run_in(dict(zip(nest.reductions, loops, strict=True)))
        elif loops and is_full and self.unrolling > 1 and register.along not in steps:
            trips = nest.sizes[[loop for loop in steps if nest.sizes[loop] != 1][-1]]
            if trips is not None and (trips <= _SHORT_LOOP or trips % self.unrolling == 0):
                unroll(loops[-1], self.unrolling)

    def _accumulate_in_lanes(self, op: Operation) -> None:
        nest, along, width = Nest(op), self.register.along, self.register.width
        rows, extent = self.sizes, nest.sizes[along]
        steps = {loop: 1 for loop in self.reductions if loop != along} | {along: width}
        if self.scalable:
            self._accumulate(op, rows, steps)
            return
        if nest.reductions == [along] and extent and extent <= width:
            vectorize_within(op, {**rows, along: width})
            return
        fills, partial, merge = split_reduction(op, along, width)
        vectorize(merge)
        self._accumulate(partial, rows, steps)
        for fill in fills:
            vectorize(fill)
