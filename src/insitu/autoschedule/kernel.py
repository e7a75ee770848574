"""Builds the loops of a reduction's kernel, once its register tile and blocks are chosen."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir import SLICE, Block, Operation, Value
from ..schedule.combiners import combiners
from ..schedule.hoist import hoist_transfers, reduce_after
from ..schedule.loops import unroll
from ..schedule.nest import Nest
from ..schedule.split import may_be_emptied, split_at_a_multiple
from ..schedule.split_reduction import split_reduction
from ..schedule.tile import tile
from ..schedule.vectorize import vectorize, vectorize_within
from . import dots
from .cache_blocks import Blocks, may_widen
from .cost_model import lane_count, loop_bounds
from .groups import Group, Member, split_group, tile_group
from .panels import PassingCopy, pack_for_dots, pack_in_passing, pack_panels
from .prefetches import NextPanel, fetch_next_tile
from .register_tiles import RegisterTile, row_ladder, row_runs, widening
from .scaling import tile_steps
from .steps import Steps
from .traits import inner_steps, is_product

_SHORT_LOOP = 3


class _Extras(NamedTuple):
    """What a register tile does in each step, besides its own work."""

    copy: PassingCopy | None = None
    ahead: Sequence[NextPanel] = ()
    around: Sequence[Operation] = ()  # The loops over the tiles of its block.


_NO_EXTRAS = _Extras()


def _loops_around(op: Operation, home: Block) -> list[Operation]:
    loops: list[Operation] = []
    while op.block is not home and op.parent_op:
        loops.insert(0, op := op.parent_op)
    return loops


def _first_rows(height: int, most: int) -> int:
    """Enough to hide the copy, and if possible so many that the other tiles are all alike."""
    counts = range(most, (2 * most - 1) // 3, -1)
    return min(counts, key=lambda rows: len(row_runs(height - rows, most)))


class Kernel:
    """A group is a reduction with its fill and its epilogue. `place` is the reduction's index."""

    def __init__(
        self,
        nest: Nest,
        register: RegisterTile,
        blocks: Blocks,
        unrolling: int,
        steps: Steps,
        scalable: tuple[int, ...] = (),
        dot: dots.DotStep | None = None,
    ) -> None:
        self.lanes = lane_count([nest.op], steps.target)
        self.costs = steps.target.costs
        self.register = register
        self.blocks = blocks
        self.scalable = scalable
        self.fuses_multiply_add = not steps.strict_fp
        self.dot = dot
        self.tables: dict[Value, Value] = {}
        self.reductions = nest.reductions
        self.static = {loop for loop, size in enumerate(nest.sizes) if size is not None}
        self.unrolling = unrolling
        self.is_product = is_product(nest)
        self.widens = not (blocks.packed or scalable or dot) and may_widen(nest, register)
        self.fetches_result = nest.input_count in blocks.prefetched
        along, across = register.along, register.across
        self.sizes = {loop: 1 for loop in nest.parallels if loop not in (along, across)}
        self.sizes |= {} if across is None else {across: register.rows}
        self.sizes |= {along: register.width} if along in nest.parallels else {}

    def emit(self, group: Group, place: int) -> None:
        blocks, register = self.blocks, self.register
        is_tiled = blocks.packed or blocks.prefetched or self._is_blocked(group[place])
        outer = blocks.outer if is_tiled else {}
        peeled = self.static | (outer.keys() - {register.along})
        for block in tile_group(group, outer, peeled):
            lead = Nest(block[place].op)
            home, ahead = lead.op.block, self._next_panels(lead)
            if self._packs_in_passing(lead):
                block = self._first_tile(block, place)
            else:
                for position in blocks.packed:
                    block[place] = block[place]._replace(op=self._pack(block[place].op, position))
            for piece in self._register_tiles(block, place):
                around = _loops_around(piece[place].op, home)
                self._fetch_below(piece[-1], bool(around))
                self._finish(piece, place, _Extras(None, ahead, around))
                if register.across is None or lead.sizes[register.across] is not None:
                    ahead = []  # Of an open number of rows, any piece may be the only one to run.

    def _pack(self, op: Operation, position: int) -> Operation:
        along, width, dot = self.register.along, self.register.width, self.dot
        if dot is None:
            return pack_panels(op, position, along, width, self.lanes, bool(self.scalable))
        return pack_for_dots(op, position, along, width, dot.loop, dot.ways, bool(self.scalable))

    def _next_panels(self, nest: Nest) -> list[NextPanel]:
        along, width = self.register.along, self.register.width
        if not nest.reductions or (nest.sizes[along] or self.blocks.outer.get(along, 0)) > width:
            return []
        inputs = (position for position in self.blocks.prefetched if position < nest.input_count)
        return [NextPanel.after(nest, position, along, width, self.costs) for position in inputs]

    def _fetch_below(self, root: Member, is_in_a_loop: bool) -> None:
        """For the result, and what the epilogue reads beside it, if they lie along the lanes."""
        along = root.loops.get(self.register.along)
        across = None if self.register.across is None else root.loops.get(self.register.across)
        nest = Nest(root.op)
        if not self.fetches_result or not is_in_a_loop or None in nest.sizes:
            return
        positions = [
            position
            for position, (operand, map) in enumerate(zip(root.op.operands, nest.maps))
            if across in map.dims() and inner_steps(map, operand.type.shape) == {along: 1}
            if operand.defined_as(SLICE)
        ]
        if positions and along is not None and across is not None:
            fetch_next_tile(nest, positions, along, across, self.costs)

    def _packs_in_passing(self, nest: Nest) -> bool:
        """Whether a block is one column of tiles, which all read the rows of one panel."""
        along, width, across, rows, _ = self.register
        if len(self.blocks.packed) != 1 or self.scalable or across is None:
            return False
        if any(size is None for loop, size in enumerate(nest.sizes) if loop != across):
            return False
        (position,) = self.blocks.packed
        map, shape = nest.maps[position], nest.op.operands[position].type.shape
        return (
            set(nest.parallels) == {along, across}
            and bool(nest.reductions)
            and not self.dot
            and across not in map.dims()
            and inner_steps(map, shape) == {along: 1}
            and (nest.sizes[along] or 0) <= width
            and loop_bounds(nest, across)[0] > (rows if nest.sizes[across] else rows // 2)
        )

    def _first_tile(self, block: Group, place: int) -> Group:
        """Emit the tile that copies the panel. Returns the rest of the block."""
        along, _, across, rows, _ = self.register
        assert across is not None
        least, most = loop_bounds(Nest(block[place].op), across)
        height = _first_rows(least, rows) if least == most else min(least, rows)
        first, rest = split_group(block, across, height)
        copy, op = pack_in_passing(first[place].op, rest[place].op, self.blocks.packed[0], along)
        rest[place] = rest[place]._replace(op=op)
        self._finish(first, place, _Extras(copy))
        return rest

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
            return self._open_rows(group, place, across)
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

    def _open_rows(self, group: Group, place: int, across: int) -> list[Group]:
        """Full tiles, and then ever lower ones for the rows that are left."""
        register, tiles = self.register, list[Group]()
        around = {loop: 1 for loop in self.sizes if loop not in (across, register.along)}
        (rest,) = tile_group(group, around, around)
        heights, nest = row_ladder(register.rows, self.is_product), Nest(rest[place].op)
        if not self.is_product and all(register.along in map.dims() for map in nest.maps):
            # A depthwise window is bound by its loads. Beside more heights, all of them run slower.
            heights = sorted({register.rows, 1}, reverse=True)
        for rows in heights:
            _, bound = loop_bounds(Nest(rest[place].op), across)
            if bound is not None and bound < rows > 1:
                continue
            full, *ragged = tile_group(rest, {across: rows}, [across])
            times = widening(register, rows, self.lanes, self.costs) if self.widens else 1
            width = {register.along: register.width * times} if register.along in self.sizes else {}
            sizes = tile_steps(full[0].op, width, self.scalable)
            tiles += tile_group(full, sizes, sizes.keys() - set(self.scalable))
            if not ragged:
                break
            (rest,) = ragged
        return tiles

    def _finish(self, group: Group, place: int, extras: _Extras) -> None:
        """Vectorize the ops of one register tile."""
        register, sizes = self.register, self.sizes
        for index, member in reversed(list(enumerate(group))):
            if index != place:
                scalable = member.own(dict.fromkeys(self.scalable))
                vectorize_within(member.op, member.own(sizes), scalable)
            elif self.dot:
                self._accumulate_dots(member.op, self.dot, extras)
            elif register.along in sizes:
                self._accumulate(member.op, sizes, dict.fromkeys(self.reductions, 1), extras)
            else:
                self._accumulate_in_lanes(member.op)

    def _accumulate(
        self,
        op: Operation,
        sizes: Mapping[int, int],
        steps: dict[int, int],
        extras: _Extras = _NO_EXTRAS,
    ) -> None:
        nest, register = Nest(op), self.register
        is_full = register.across is None or (nest.sizes[register.across] or 0) >= register.rows - 1
        if register.along not in (*steps, *self.scalable):
            is_full &= nest.sizes[register.along] == register.width
        scaled = [loop for loop in self.scalable if loop in steps]
        folds = combiners(nest) if scaled else None
        pieces = tile(op, tile_steps(op, steps, scaled), peel=steps.keys() - set(scaled))
        for piece in pieces:
            vectorize_within(piece.op, {**sizes, **steps}, self.scalable, self.fuses_multiply_add)
        loops = pieces[0].loops if pieces else ()
        for loop in reversed(loops):
            hoist_transfers(loop)
            if folds:
                reduce_after(loop, folds)
        for panel in extras.ahead:
            panel.fetch_in(dict(zip(nest.reductions, loops, strict=True)), extras.around)
        if extras.copy:
            extras.copy.run_in(dict(zip(nest.reductions, loops, strict=True)))
        elif loops and is_full and self.unrolling > 1 and register.along not in steps:
            trips = nest.sizes[[loop for loop in steps if nest.sizes[loop] != 1][-1]]
            if trips is None or trips <= _SHORT_LOOP or trips % self.unrolling == 0:
                unroll(loops[-1], self.unrolling)

    def _accumulate_dots(self, op: Operation, dot: dots.DotStep, extras: _Extras) -> None:
        if self.register.along == dot.loop:
            dots.accumulate_in_lanes(op, dot, self.sizes, self.register.width)
            return
        loops = dots.accumulate(op, dot, self.sizes, self.scalable, self.tables)
        for panel in extras.ahead if loops else ():
            panel.fetch_in(loops, extras.around)
        if dot.loop in loops and self.unrolling > 1:
            unroll(loops[dot.loop], self.unrolling)

    def _accumulate_in_lanes(self, op: Operation) -> None:
        nest, along, width = Nest(op), self.register.along, self.register.width
        rows, extent = self.sizes, nest.sizes[along]
        steps = {loop: 1 for loop in self.reductions if loop != along} | {along: width}
        if self.scalable or width == 1:
            self._accumulate(op, rows, steps)
            return
        if nest.reductions == [along] and extent and extent <= width:
            vectorize_within(op, {**rows, along: width})
            return
        if extent is None and may_be_emptied(nest, along):
            # The edge is reduced apart, so that the partial results need no masks.
            op, edge = split_at_a_multiple(op, along, width)
            for piece in tile(edge, steps):
                vectorize_within(piece.op, {**rows, **steps})
        fills, partial, merge = split_reduction(op, along, width)
        vectorize(merge)
        self._accumulate(partial, rows, steps)
        for fill in fills:
            vectorize(fill)
