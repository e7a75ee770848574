"""Gives all that read one weight one layout, so that it is held once.

They may stand in one function or in several entries. If they are products that can have their lanes
along one axis of it, and lookups, it is packed ahead. The product with the most work chooses the
width of the panels, since one that reads each element once can span several.
Otherwise the weight stays as it is, and is read as an argument would be.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..ir import I64, DenseArrayAttr, Operation, Value
from ..ir.core import Use
from ..schedule.nest import Nest, axes, plain_axes
from ..schedule.pack import constant_behind, pack_for_lookups
from .budget import STAYS_SCALAR
from .cost_model import volume
from .dots import dot_step
from .equal_weights import is_lookup, readers, unify, weight_groups
from .footprint import is_operand_of
from .outer_products import may_take_tiles
from .panels import PANELS, streamed_width
from .reductions import tile_if_packed
from .scaling import may_scale
from .steps import Steps
from .traits import is_vectorizable


class _Cut(NamedTuple):
    """The axis that is cut into panels, as every reshape of the weight that keeps it sees it."""

    size: int
    stride: int

    @classmethod
    def of(cls, value: Value, axis: int) -> _Cut:
        shape = value.type.static_shape
        return cls(shape[axis], math.prod(shape[axis + 1 :]))

    def axis_in(self, value: Value) -> int | None:
        return next((i for i in range(value.type.rank) if _Cut.of(value, i) == self), None)


class _Layout(NamedTuple):
    cut: _Cut
    width: int  # Of a panel.
    ways: dict[_Cut, int]  # The axis of a dot instruction's terms, and how many lie together.


def agree_on_layouts(module: Operation, steps: Steps) -> None:
    """Mark each large constant that several ops read."""
    groups = weight_groups(module, steps.target.costs)
    for constants in (same for group in groups for same in unify(group)):
        uses = [use for constant in constants for use in readers(constant)]
        if len(uses) < 2 or (steps.target.is_bare_metal and _are_alike(uses)):
            continue
        layout = _common_layout(uses, steps)
        for constant in constants:
            assert constant.op is not None
            marks = (*layout.cut, layout.width, 1) if layout else ()
            constant.op.attrs[PANELS] = DenseArrayAttr(I64, marks)
        if layout:
            _redirect_lookups([op for op, position in uses if is_lookup((op, position))], layout)


def _are_alike(uses: Sequence[Use]) -> bool:
    """Such readers get one layout anyway, and so may have a microcontroller's own kernels."""
    nests = [Nest(op) for op, position in uses if is_operand_of("inputs", op, position)]
    forms = {(*nest.sizes, *nest.maps) for nest in nests}
    return len(nests) == len(uses) and len(forms) == 1


def _redirect_lookups(lookups: Sequence[Operation], layout: _Layout) -> None:
    by_table: dict[Value, list[Operation]] = {}
    for op in lookups:
        by_table.setdefault(op.operands[0], []).append(op)
    for table, reads in by_table.items():
        ways = {cut.axis_in(table) or 0: count for cut, count in layout.ways.items()}
        pack_for_lookups(reads, layout.cut.axis_in(table) or 0, layout.width, ways)


def _common_layout(uses: Sequence[Use], steps: Steps) -> _Layout | None:
    """Its panels, if every product would then read those."""
    others = [use for use in uses if not is_lookup(use)]
    if not others or not all(is_operand_of("inputs", *use) for use in others):
        return None
    products = [(Nest(op), position) for op, position in others]
    if not all(_can_pack(nest, position, steps) for nest, position in products):
        return None
    nest, position = max(products, key=lambda reader: volume(reader[0], reader[0].loops))
    tile = tile_if_packed(nest, position, steps)
    if tile is None or (axis := (axes(nest.maps[position]) or {}).get(tile.along)) is None:
        return None
    cut = _Cut.of(nest.op.operands[position], axis)
    ways, width = _ways(nest, position, tile.along, steps), tile.width
    if not ways:
        width = streamed_width(nest.op.operands[position], width, tile.across, steps.target)
    if any(c.axis_in(op.operands[at]) is None for op, at in uses for c in (cut, *ways)):
        return None
    for nest, position in products:
        found, axis = axes(nest.maps[position]) or {}, cut.axis_in(nest.op.operands[position])
        along = next((loop for loop in nest.parallels if found.get(loop) == axis), None)
        # Within a panel, the elements lie in the order of the loops.
        rest = [found[loop] for loop in sorted(found) if loop != along and loop in nest.loops]
        if along is None or rest != sorted(rest) or _ways(nest, position, along, steps) != ways:
            return None
        own = tile_if_packed(nest, position, steps, (along, width))
        if own is None or own.along != along or own.width % width:
            return None
    return _Layout(cut, width, ways)


def _ways(nest: Nest, position: int, along: int, steps: Steps) -> dict[_Cut, int]:
    if (dot := dot_step(nest, along, steps.target, takes_matrices=False)) is None:
        return {}
    axis = plain_axes(nest.maps[position])[dot.loop]
    return {_Cut.of(nest.op.operands[position], axis): dot.ways}


def _can_pack(nest: Nest, position: int, steps: Steps) -> bool:
    """Kernels of scalars or of scalable vectors, and SME's, read a constant as it is."""
    others = (value for at, value in enumerate(nest.inputs) if at != position)
    return (
        bool(nest.reductions)
        and steps.target.has_vectors
        and is_vectorizable(nest)
        and STAYS_SCALAR not in nest.op.attrs
        and axes(nest.maps[position]) is not None
        and not any(map(constant_behind, others))
        and not (may_scale([nest.op], steps.target) or may_take_tiles(nest, steps))
    )
