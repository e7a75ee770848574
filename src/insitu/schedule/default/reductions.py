"""Kernels for ops that have reduction loops: contractions, convolutions, pooling, plain sums.

The op that fills the accumulators, and an elementwise consumer (the *epilogue*), run in the same
register tile, so that each element of the result is written once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from ...dialects import linalg
from ...ir import AffineMap, Builder, Operation
from ...targets import Target
from ..combiners import combiners
from ..fuse_elementwise import is_elementwise
from ..hoist import hoist_transfers
from ..nest import Nest, axes
from ..split_reduction import split_reduction
from ..tile import tile
from ..unroll import unroll
from ..vectorize import vectorize, vectorize_within
from .cache_blocks import Blocks, choose_blocks
from .destinations import choose_destination, empty_like, filler_of, is_read_only
from .groups import Group, Member, agree, loops_across, split_group, tile_group
from .panels import pack_panels
from .register_tiles import Problem, RegisterTile, Stream, best_register_tile, row_runs
from .traits import inner_steps, is_vectorizable, lane_count, step_work, volume, work

_SHORT_LOOP = 3
_UNROLL = 4
_STEPS_THAT_REPAY_UNROLLING = 1 << 12


def reduction_before(nest: Nest) -> Nest | None:
    """The latest reduction of which this op could be the epilogue."""
    if not is_elementwise(nest):
        return None
    found = [
        producer
        for position, (operand, map) in enumerate(zip(nest.inputs, nest.maps))
        if (op := operand.op) and op.parent is nest.op.parent and linalg.is_structured(op)
        if len(op.results) == 1 and len(operand.uses) == 1 and nest.visits_once(map)
        if (producer := Nest(op)).reductions and is_vectorizable(producer)
        if producer.covers(producer.input_count) and agree(producer, nest, position)
    ]
    return max(found, key=lambda producer: producer.op.order, default=None)


def schedule_reduction(nest: Nest, epilogue: Nest | None, target: Target, strict_fp: bool) -> bool:
    """Returns False, having changed nothing, if there is no kernel that suits both ops."""
    read = [position for position in range(nest.input_count) if nest.reads(position)]
    register = best_register_tile(_problem(nest, read, epilogue, target, strict_fp))
    if register is None:
        return False
    blocks = choose_blocks(nest, read, register, target)
    if epilogue and (blocks.depth or register.along in nest.reductions):
        return False
    kernel = _Kernel(nest, register, blocks, not strict_fp)
    lead = Member(nest.op, {loop: loop for loop in range(len(nest.sizes))})
    if blocks.depth:
        for group in tile_group([lead], blocks.depth, kernel.static):
            kernel.emit(group, 0)
    else:
        kernel.emit(*_group(nest, lead, epilogue))
    return True


def _problem(
    nest: Nest, read: list[int], epilogue: Nest | None, target: Target, strict_fp: bool
) -> Problem:
    # A packed panel has to have a bounded size, and only the first reduction is cut into blocks.
    is_bounded = all(nest.sizes[loop] for loop in nest.reductions[1:])
    inputs = [
        _stream(nest, position)._replace(can_pack=is_bounded and _is_plain(nest, position))
        for position in read
    ]
    edges = [_stream(nest, position) for position in nest.op.span("outputs")]
    if epilogue:
        through = epilogue.inputs.index(nest.op.result)
        loops = loops_across(
            {loop: loop for loop in epilogue.loops}, epilogue.maps[through], nest.maps[-1]
        )
        others = (i for i in range(len(epilogue.maps)) if i != through)
        edges = [_stream(epilogue, position, loops) for position in others]
    folds = combiners(nest)
    return Problem(
        tuple(nest.sizes),
        tuple(nest.parallels),
        tuple(nest.reductions),
        tuple(inputs),
        tuple(edges),
        len(nest.outputs),
        step_work(nest.op),
        lane_count([nest.op], target),
        target.vector_registers,
        folds is not None and not (strict_fp and any(fold.depends_on_order for fold in folds)),
    )


def _is_plain(nest: Nest, position: int) -> bool:
    return axes(nest.maps[position]) is not None


def _stream(nest: Nest, position: int, renamed: Mapping[int, int] | None = None) -> Stream:
    loops = {loop: loop for loop in nest.loops} if renamed is None else renamed
    map = nest.maps[position]
    steps = inner_steps(map, nest.op.operands[position].type.shape)
    return Stream(
        tuple(frozenset(loops[i] for i in expr.dims() if i in loops) for expr in map.results),
        tuple((loops[i], step) for i, step in steps.items() if i in loops),
    )


def _group(nest: Nest, lead: Member, epilogue: Nest | None) -> tuple[Group, int]:
    """The ops of the kernel, and the place of the reduction among them."""
    op, written = nest.op, nest.maps[-1]
    if len(op.results) != 1 or not nest.covers(nest.input_count):
        return [lead], 0
    group, parallels = [lead], {loop: loop for loop in nest.parallels}
    is_exact = nest.shape_seen(-1) == list(op.result.type.shape)
    filler = filler_of(op.operands[-1])
    if filler and is_exact and agree(filler, nest, -1):
        group.insert(0, Member(filler.op, loops_across(parallels, written, filler.maps[-1])))
    place = len(group) - 1
    if epilogue:
        read = epilogue.maps[epilogue.inputs.index(op.result)]
        root = choose_destination(epilogue, [member.op for member in group])
        group.append(Member(root, loops_across(parallels, written, read)))
    elif place or (is_exact and is_read_only(op.operands[-1])):
        copy = _copy_result(op, group[0].op if place else None)
        group.append(Member(copy, loops_across(parallels, written, Nest(copy).maps[0])))
    return group, place


def _copy_result(op: Operation, filler: Operation | None) -> Operation:
    """An epilogue that does nothing, so that the initial values need not be stored first."""
    builder, result, uses = Builder.after(op), op.result, list(op.result.uses)
    rank = result.type.rank
    maps, iterators = [AffineMap.identity(rank)] * 2, ["parallel"] * rank
    if filler and not is_read_only(dest := filler.operands[-1]) and len(dest.uses) == 1:
        filler.set_operand(len(filler.operands) - 1, empty_like(Builder.before(filler), dest))
    else:
        dest = empty_like(builder, result)
    copy = linalg.build_generic(builder, [result], [dest], maps, iterators, lambda _, x: x[:1])
    for user, position in uses:
        user.set_operand(position, copy.result)
    return copy


class _Kernel:
    def __init__(self, nest: Nest, register: RegisterTile, blocks: Blocks, fuses: bool) -> None:
        self.register = register
        self.blocks = blocks
        self.fuses_multiply_add = fuses
        self.reductions = nest.reductions
        self.static = {loop for loop, size in enumerate(nest.sizes) if size is not None}
        steps = volume(nest, nest.loops) // (register.rows * register.width)
        # Unrolled, a window that slides along the rows would keep its broadcasts in registers.
        slides = any(
            {register.across, nest.reductions[-1]} <= expr.dims()
            for map in nest.maps
            if register.along not in map.dims()
            for expr in map.results
        )
        self.unrolls = steps >= _STEPS_THAT_REPAY_UNROLLING and work(nest.op) <= 2 and not slides

    def emit(self, group: Group, place: int) -> None:
        blocks = self.blocks
        outer = blocks.outer if blocks.packed or self._is_blocked(group[place]) else {}
        peeled = self.static | (outer.keys() - {self.register.along})
        for block in tile_group(group, outer, peeled):
            for position in blocks.packed:
                op = pack_panels(
                    block[place].op, position, self.register.along, self.register.width
                )
                block[place] = block[place]._replace(op=op)
            for piece in self._register_tiles(block, place):
                self._finish(piece, place)

    def _is_blocked(self, lead: Member) -> bool:
        along = self.register.along
        extent = Nest(lead.op).sizes[along]
        return along in self.blocks.outer and (extent is None or self.blocks.outer[along] < extent)

    def _register_tiles(self, group: Group, place: int) -> list[Group]:
        sizes, across, rows = self.blocks.inner, self.register.across, self.register.rows
        if across is None:
            return tile_group(group, sizes, sizes)
        height = Nest(group[place].op).sizes[across]
        if height is None:
            # Left-over rows, of unknown number, go one by one.
            return [
                row
                for piece in tile_group(group, sizes, sizes)
                for is_full in [Nest(piece[place].op).sizes[across] is not None]
                for row in ([piece] if is_full else tile_group(piece, {across: 1}, ()))
            ]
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
        register, sizes = self.register, self.blocks.inner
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
        if loops and is_full and self.unrolls and register.along not in steps:
            trips = nest.sizes[[loop for loop in steps if nest.sizes[loop] != 1][-1]]
            if trips is not None and (trips <= _SHORT_LOOP or trips % _UNROLL == 0):
                unroll(loops[-1], _UNROLL)

    def _accumulate_in_lanes(self, op: Operation) -> None:
        nest, along, width = Nest(op), self.register.along, self.register.width
        rows, extent = self.blocks.inner, nest.sizes[along]
        if nest.reductions == [along] and extent and extent <= width:
            vectorize_within(op, {**rows, along: width})
            return
        fills, partial, merge = split_reduction(op, along, width)
        vectorize(merge)
        steps = {loop: 1 for loop in self.reductions if loop != along} | {along: width}
        self._accumulate(partial, rows, steps)
        for fill in fills:
            vectorize(fill)
