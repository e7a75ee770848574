"""Packing: copying an input into the order in which a kernel reads it.

    c[m, n] += a[m, k] * b[k, n]    =>    p[n floordiv 16, k, n mod 16] = b[k, n]
                                          c[m, n] += a[m, k] * p[n floordiv 16, k, n mod 16]

The tail of a ragged last panel is neither written nor read.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..analysis.bounds import upper_bound
from ..dialects import affine, linalg
from ..ir import AffineMap, Builder, Operation
from ..ir.affine import dim
from .nest import Nest, Refusal, axes, plain_axes, with_maps
from .shaped import replace, scratch, take, unit_slice


class Packed(NamedTuple):
    copy: Operation  # Its loops are those of `order`.
    op: Operation


def pack(
    op: Operation,
    position: int,
    order: Sequence[int],
    panels: Mapping[int, int] | None = None,
    *,
    repeats: bool = False,
) -> Packed:
    """Lay an input out along the loops in `order`, and last across each panel of a loop.

    The storage has a static size if the loops have known bounds, as those of a tile do. With
    `repeats`, the input may be a convolution's, whose elements are copied for each window.
    """
    nest, panels = Nest.given_to("pack", op), panels or {}
    if not 0 <= position < nest.input_count or not op.operands[position].type.rank:
        raise Refusal("pack", op, f"operand {position} is not a shaped input")
    source, found = op.operands[position], axes(nest.maps[position])
    if repeats:
        found = dict.fromkeys(nest.maps[position].dims(), 0)
    if found is None or not nest.has_plain_operands:
        raise Refusal("pack", op, f"the axes of operand {position} are not loops of their own")
    needed = {loop for loop in found if nest.sizes[loop] != 1} | panels.keys()
    if len(set(order)) != len(order) or not needed <= set(order) <= found.keys():
        raise Refusal("pack", op, f"the order must list the loops of operand {position}")
    elsewhere = [plain_axes(map) for i, map in enumerate(nest.maps) if i != position]
    for loop in found.keys() - (set(order) - panels.keys()):
        if not any(loop in others for others in elsewhere):
            raise Refusal("pack", op, f"no other operand gives the size of loop {loop}")
    if any(width < 1 for width in panels.values()):
        raise Refusal("pack", op, "a panel's width must be positive")

    builder = Builder.before(op)
    sizes = [
        affine.apply(builder, dim(0).ceildiv(panels.get(loop, 1)), [nest.size(builder, loop)])
        for loop in order
    ]
    sizes += panels.values()
    room = [size if (bound := upper_bound(size)) is None else bound for size in sizes]
    storage = scratch(op, room, source.type.element)
    if room != sizes:
        storage = take(builder, storage, unit_slice([0] * len(sizes), sizes))
    exprs = [dim(loop) // panels.get(loop, 1) for loop in order]
    exprs += [dim(loop) % width for loop, width in panels.items()]
    layout = AffineMap(len(nest.sizes), 0, exprs)

    loops = [dim(order.index(i)) if i in order else 0 for i in range(len(nest.sizes))]
    renamed = AffineMap(len(order), 0, loops)
    maps = [nest.maps[position].compose(renamed), layout.compose(renamed)]
    iterators = ["parallel"] * len(order)
    copy = linalg.build_generic(builder, [source], [storage], maps, iterators, lambda _, x: x[:1])

    operands, maps = list(op.operands), list(nest.maps)
    operands[position], maps[position] = copy.results[0] if copy.results else storage, layout
    packed = with_maps(builder, nest, operands, maps)
    replace(op, packed.results)
    return Packed(copy, packed)
