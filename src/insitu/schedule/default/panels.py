"""Packs an input for a register tile, and schedules the copy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...ir import Builder, Operation
from .. import collapse
from ..nest import Nest, plain_axes
from ..pack import constant_behind, pack
from ..tile import tile
from ..vectorize import vectorize, vectorize_within
from ..window import compute_into
from .footprint import size_in_bytes
from .traits import estimate, inner_steps

_TRANSPOSED_ROWS = 8
_MOST_REPEATED_BYTES = 1 << 18


def is_packed_ahead(nest: Nest, position: int) -> bool:
    """Whether an input can be packed at compile time, without storing much of it twice."""
    value = nest.op.operands[position]
    if (constant := constant_behind(value)) is None:
        return False
    is_shared = len(value.uses) > 1 or len(constant.uses) > 1
    return not is_shared or size_in_bytes(constant) <= _MOST_REPEATED_BYTES


class PassingCopy(NamedTuple):
    """A panel that is written by the first register tile, from the rows that it loads anyway."""

    op: Operation
    order: list[int]  # The kernel's loop for each of its own.

    def run_in(self, loops: Mapping[int, Operation]) -> None:
        """Move the copy into a nest that has an `scf.for` for each of these loops."""
        nest, copy = list(loops.values()), Nest(self.op)
        panel = copy.outputs[0]
        if copy.on_tensors:
            for loop in nest:
                loop.set_operands([*loop.operands, panel])
                panel = loop.body.add_arg(panel.type)
        window = {
            self.order.index(index): (loop.body.args[0], 1)
            for index, loop in loops.items()
            if index in self.order
        }
        row, written = compute_into(Builder.before(nest[-1].body.terminator), copy, window, [panel])
        if copy.on_tensors:
            for loop in reversed(nest):
                loop.body.terminator.set_operands([*loop.body.terminator.operands, *written])
                written = [loop.add_result(panel.type)]
        self.op.replace_with(written)
        vectorize(row)


def pack_in_passing(
    first: Operation, rest: Operation, position: int, along: int
) -> tuple[PassingCopy, Operation]:
    """Of two ops that read one panel, let the second read a copy that the first is to make."""
    order = [*sorted(Nest(rest).maps[position].dims() - {along}), along]
    packed = pack(rest, position, order)
    packed.copy.set_operand(0, first.operands[position])
    storage = packed.copy.operands[-1].op
    assert storage is not None
    storage.move_before(first)
    return PassingCopy(packed.copy, order), packed.op


def pack_panels(op: Operation, position: int, along: int, width: int) -> Operation:
    """Returns what stands for `op`, in which each step of a tile reads the next row of a panel."""
    nest = Nest(op)
    others = sorted(nest.maps[position].dims() - {along})
    if (extent := nest.sizes[along]) is not None and extent <= width:
        packed = pack(op, position, [*others, along])
        _schedule_copy(Nest(packed.copy), -1, width)
    else:
        packed = pack(op, position, [along, *others], {along: width})
        _schedule_copy(Nest(packed.copy), 0, width)
    return packed.op


def pack_block(op: Operation, position: int, along: int, width: int) -> Operation:
    """For scalable tiles, whose width is not known: the whole block is one panel."""
    packed = pack(op, position, [*sorted(Nest(op).maps[position].dims() - {along}), along])
    _schedule_copy(Nest(packed.copy), -1, width)
    return packed.op


def _schedule_copy(copy: Nest, end: int, width: int) -> None:
    """The lanes run along the loop at one `end`. The copy follows its source, and transposes
    blocks if that runs along another loop."""
    while True:
        lanes, order = range(len(copy.sizes))[end], list(plain_axes(copy.maps[0]))
        inner = order[-2:]
        is_short = len(inner) == 2 and estimate(copy.sizes[inner[1]]) < _TRANSPOSED_ROWS
        if not is_short or lanes in inner or collapse.obstacle(copy, *inner):
            break
        copy = Nest(collapse.collapse(copy.op, *inner))
    sizes = dict.fromkeys(order, 1)
    sizes |= dict.fromkeys(inner_steps(copy.maps[0], copy.inputs[0].type.shape), _TRANSPOSED_ROWS)
    sizes[lanes] = width
    bounds = {loop: size for loop, size in sizes.items() if loop != lanes} | {lanes: width}
    for piece in tile(copy.op, sizes, peel=sizes):
        vectorize_within(piece.op, bounds)
