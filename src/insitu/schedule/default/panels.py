"""Packs an input for a register tile, and schedules the copy."""

from __future__ import annotations

from ...ir import Operation
from .. import collapse
from ..nest import Nest, plain_axes
from ..pack import pack
from ..tile import tile
from ..vectorize import vectorize_within
from .traits import estimate, inner_steps

_TRANSPOSED_ROWS = 8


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
