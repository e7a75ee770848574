"""Packs an input into panels, and schedules the copy.

A panel is what one column of register tiles reads, laid out in the order of reading. For tiles
that are 16 wide, `B[k, n]` becomes `panels[n floordiv 16, k, n mod 16]`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..analysis.indices import known_divisor
from ..dialects import linalg
from ..ir import I8, I64, AffineMap, Builder, DenseArrayAttr, Operation, Value, byte_size
from ..ir.affine import constant, dim
from ..schedule import collapse
from ..schedule.nest import Nest, plain_axes
from ..schedule.pack import constant_behind, pack, sliced_constant, with_operand
from ..schedule.tile import tile
from ..schedule.vectorize import vectorize, vectorize_within
from ..schedule.window import compute_into
from ..targets import Target
from .cost_model import estimate
from .footprint import size_in_bytes
from .traits import inner_steps

_FEWEST_TRANSPOSED, MOST_TRANSPOSED = 4, 16  # The side of a square that registers transpose.
_MOST_BYTES_FOR_EACH_PIECE = 1 << 18
_MOST_PIECES = 32  # Of one reader, that are compared. It keeps the pass linear.
# On a constant that several ops read: the size and the stride of the axis that they cut into
# panels, the width of those, and the rows of the dot instruction that reads them.
# It is empty if they read the constant as it is.
PANELS = "insitu.panels"


def _agreement(value: Value) -> Sequence[int] | None:
    stored = constant_behind(value)
    layout = stored.op.attrs.get(PANELS) if stored and stored.op else None
    return list(map(int, layout.values)) if isinstance(layout, DenseArrayAttr) else None


def is_shared(value: Value) -> bool:
    """Whether it is a constant whose readers have to keep to one layout."""
    return _agreement(value) is not None


def agreed_panels(nest: Nest, position: int) -> tuple[int, int] | None:
    """The loop and the width, if the input is a constant whose layout other ops share."""
    value = nest.op.operands[position]
    if len(layout := _agreement(value) or ()) != 4 or layout[2] < 1:
        return None
    shape = value.type.static_shape
    for loop, axis in plain_axes(nest.maps[position]).items():
        if [shape[axis], math.prod(shape[axis + 1 :])] == layout[:2]:
            return loop, layout[2]
    return None


def takes_matrices(nest: Nest) -> bool:
    """Ops that share their weights need one layout, whether or not they have several rows."""
    return all(layout[-1] > 1 for layout in filter(None, map(_agreement, nest.inputs)))


def set_the_layout(nest: Nest, position: int, along: int, width: int, rows: int) -> None:
    """If the schedule has cut a constant's one reader into pieces, the largest chooses the panels
    of those that are still to come."""
    value = nest.op.operands[position]
    stored = constant_behind(value) if 1 < len(value.uses) <= _MOST_PIECES else None
    if stored is None or is_shared(value) or (stored is not value and len(stored.uses) > 1):
        return
    pieces = [Nest(op) for op in value.users() if linalg.is_structured(op)]
    if any(None in piece.sizes or piece.maps != nest.maps for piece in pieces):
        return
    most = max(math.prod(map(estimate, piece.sizes)) for piece in pieces)
    if stored.op and most == math.prod(map(estimate, nest.sizes)):
        size, *inner = value.type.static_shape[plain_axes(nest.maps[position])[along] :]
        stored.op.attrs[PANELS] = DenseArrayAttr(I64, (size, math.prod(inner), width, rows))


def streamed_width(weight: Value, width: int, across: int | None, target: Target) -> int:
    """Of the panels for a tile of this width. A single row waits for memory, which delivers several
    streams faster than one, so its tile spans several panels."""
    costs, element = target.costs, byte_size(weight.type.element)
    if across is not None or size_in_bytes(weight) <= target.l2_bytes:
        return width
    streams = math.gcd(costs.prefetch_streams, width * element // costs.cache_line_bytes or 1)
    return width if width % streams else width // streams


def is_packed_ahead(nest: Nest, position: int) -> bool:
    """Whether an input can be packed at compile time, without storing much of it twice."""
    value = nest.op.operands[position]
    if (stored := constant_behind(value)) is None:
        # A strip of narrow weights, whose packing would take as long as many rows of products.
        whole, _ = sliced_constant(nest, position) or (None, None)
        stored = constant_behind(whole) if whole and value.type.element is I8 else None
        return bool(
            whole and stored and len(value.uses) == len(whole.uses) == len(stored.uses) == 1
        )
    if is_shared(value):
        return agreed_panels(nest, position) is not None
    # The schedule itself may have cut its one reader into pieces.
    is_cut = len(value.uses) > 1 or len(stored.uses) > 1
    return not is_cut or size_in_bytes(stored) <= _MOST_BYTES_FOR_EACH_PIECE


def starts_at_a_panel(nest: Nest, position: int, cuts: Mapping[int, int]) -> bool:
    """Whether a part of a constant is made of whole panels, that have these sizes along loops."""
    _, starts = sliced_constant(nest, position) or (None, {})
    return all(known_divisor(starts.get(loop, 0)) % size == 0 for loop, size in cuts.items())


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


def pack_panels(
    op: Operation, position: int, along: int, width: int, lanes: int, is_scalable: bool
) -> Operation:
    """Returns what stands for `op`, in which each step of a tile reads the next row of a panel.
    For scalable tiles, whose width is not known, the whole block is one panel."""
    nest = Nest(op)
    others = sorted(nest.maps[position].dims() - {along})
    if is_scalable or ((extent := nest.sizes[along]) is not None and extent <= width):
        packed = pack(op, position, [*others, along])
        _schedule_copy(Nest(packed.copy), -1, width, lanes)
    else:
        packed = pack(op, position, [along, *others], {along: width})
        _schedule_copy(Nest(packed.copy), 0, width, lanes)
    return packed.op


def pack_for_dots(
    op: Operation, position: int, along: int, width: int, loop: int, ways: int, is_scalable: bool
) -> Operation:
    """As `pack_panels`, with `ways` neighbours along `loop` in each lane."""
    others = [*sorted(Nest(op).maps[position].dims() - {along, loop}), loop]
    order, panels = ([*others, along], {}) if is_scalable else ([along, *others], {along: width})
    copy, op = pack(op, position, order, panels | {loop: ways})
    bounds = {order.index(along): width, order.index(loop): ways}
    walk = plain_axes(Nest(copy).maps[0])  # The copy follows its source.
    _vectorize_in_tiles(copy, {each: bounds.get(each, 1) for each in walk}, bounds)
    return op


def _schedule_copy(copy: Nest, end: int, width: int, lanes: int) -> None:
    """The panel's width runs along the loop at one `end`. The copy follows its source, and
    transposes squares of registers if that runs along another loop."""
    side = min(max(lanes, _FEWEST_TRANSPOSED), MOST_TRANSPOSED)
    while True:
        along, order = range(len(copy.sizes))[end], list(plain_axes(copy.maps[0]))
        inner = order[-2:]
        is_short = len(inner) == 2 and estimate(copy.sizes[inner[1]]) < side
        if not is_short or along in inner or collapse.obstacle(copy, inner[0], inner[1]):
            break
        copy = Nest(collapse.collapse(copy.op, inner[0], inner[1]))
    contiguous = inner_steps(copy.maps[0], copy.inputs[0].type.shape).keys() - {along}
    sizes = dict.fromkeys(order, 1) | dict.fromkeys(contiguous, side)
    del sizes[along]
    if not contiguous:
        sizes[along] = width
        _vectorize_in_tiles(copy.op, {loop: sizes[loop] for loop in order}, sizes)
        return
    for panel in tile(copy.op, {along: width}, peel=[along]):
        op, step = panel.op, width
        if end or Nest(op).sizes[along] == width:  # A ragged panel is narrower than its storage.
            op, step = within_one_panel(Nest(op), 1, along), min(side, width)
        _vectorize_in_tiles(op, {along: step} | sizes, sizes | {along: step})


def _vectorize_in_tiles(op: Operation, sizes: dict[int, int], bounds: dict[int, int]) -> None:
    for piece in tile(op, sizes, peel=sizes):
        vectorize_within(piece.op, bounds)


def within_one_panel(nest: Nest, position: int, along: int) -> Operation:
    """An op on one panel needs no division, and so can be cut into narrower parts."""
    simple = {"floordiv": constant(0), "mod": dim(along)}
    exprs = [simple.get(expr.kind, expr) for expr in nest.maps[position].results]
    return with_operand(
        nest, position, nest.op.operands[position], AffineMap(len(nest.sizes), 0, exprs)
    )
