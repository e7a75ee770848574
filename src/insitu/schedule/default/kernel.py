"""Builds the loops of a reduction's kernel, once its register tile and blocks are chosen."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ...ir import Operation
from ..hoist import hoist_transfers
from ..nest import Nest
from ..split_reduction import split_reduction
from ..tile import tile
from ..unroll import unroll
from ..vectorize import vectorize, vectorize_within
from .cache_blocks import Blocks
from .groups import Group, Member, split_group, tile_group
from .panels import pack_panels
from .register_tiles import RegisterTile, row_runs

_SHORT_LOOP = 3


class Kernel:
    """`place` is always that of the reduction among the members of a group."""

    def __init__(
        self, nest: Nest, register: RegisterTile, blocks: Blocks, unrolling: int, fuses: bool
    ) -> None:
        self.register = register
        self.blocks = blocks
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
            for position in blocks.packed:
                op = pack_panels(block[place].op, position, register.along, register.width)
                block[place] = block[place]._replace(op=op)
            for piece in self._register_tiles(block, place):
                self._finish(piece, place)

    def _is_blocked(self, lead: Member) -> bool:
        along = self.register.along
        extent = Nest(lead.op).sizes[along]
        return along in self.blocks.outer and (extent is None or self.blocks.outer[along] < extent)

    def _register_tiles(self, group: Group, place: int) -> list[Group]:
        sizes, across, rows = self.sizes, self.register.across, self.register.rows
        if across is None:
            return tile_group(group, sizes, sizes)
        height = Nest(group[place].op).sizes[across]
        if height is None:
            # Left-over rows, of unknown number, go one by one.
            tiles = []
            for piece in tile_group(group, sizes, sizes):
                is_full = Nest(piece[place].op).sizes[across] is not None
                tiles += [piece] if is_full else tile_group(piece, {across: 1}, ())
            return tiles
        runs = row_runs(height, rows) if height else []
        if len(runs) < 2:
            return tile_group(group, sizes | {across: runs[0][0] if runs else 1}, sizes)
        around = {loop: 1 for loop in sizes if loop not in (across, self.register.along)}
        return [
            piece
            for plane in tile_group(group, around, around)
            for part, (size, _) in zip(split_group(plane, across, math.prod(runs[0])), runs)
            for piece in tile_group(part, sizes | {across: size}, sizes)
        ]

    def _finish(self, group: Group, place: int) -> None:
        """Vectorize the ops of one register tile."""
        register, sizes = self.register, self.sizes
        for index, member in reversed(list(enumerate(group))):
            if index != place:
                vectorize_within(member.op, member.own(sizes))
            elif register.along in sizes:
                self._accumulate(member.op, sizes, dict.fromkeys(self.reductions, 1))
            else:
                self._accumulate_in_lanes(member.op)

    def _accumulate(self, op: Operation, sizes: Mapping[int, int], steps: dict[int, int]) -> None:
        nest, register = Nest(op), self.register
        is_full = register.across is None or (nest.sizes[register.across] or 0) >= register.rows - 1
        is_full &= register.along in steps or nest.sizes[register.along] == register.width
        pieces = tile(op, steps, peel=steps)
        for piece in pieces:
            vectorize_within(piece.op, {**sizes, **steps}, self.fuses_multiply_add)
        loops = pieces[0].loops if pieces else ()
        for loop in reversed(loops):
            hoist_transfers(loop)
        if loops and is_full and self.unrolling > 1 and register.along not in steps:
            trips = nest.sizes[[loop for loop in steps if nest.sizes[loop] != 1][-1]]
            if trips is not None and (trips <= _SHORT_LOOP or trips % self.unrolling == 0):
                unroll(loops[-1], self.unrolling)

    def _accumulate_in_lanes(self, op: Operation) -> None:
        nest, along, width = Nest(op), self.register.along, self.register.width
        rows, extent = self.sizes, nest.sizes[along]
        if nest.reductions == [along] and extent and extent <= width:
            vectorize_within(op, {**rows, along: width})
            return
        fills, partial, merge = split_reduction(op, along, width)
        vectorize(merge)
        steps = {loop: 1 for loop in self.reductions if loop != along} | {along: width}
        self._accumulate(partial, rows, steps)
        for fill in fills:
            vectorize(fill)
