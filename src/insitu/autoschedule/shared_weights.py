"""Gives the products that read one weight one layout, so that it is packed ahead and held once.

They may stand in one function or in several entries. The one with the most work chooses the width
of the panels, since a product that reads each element once runs at memory's speed in any layout.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..dialects import linalg, tensor
from ..ir import I64, DenseArrayAttr, Operation, Value
from ..ir.blobs import Content
from ..ir.core import Use
from ..schedule.nest import Nest, axes
from ..schedule.pack import constant_behind
from .cost_model import volume
from .footprint import size_in_bytes
from .panels import MOST_REPEATED_BYTES, PANELS
from .reductions import tile_if_packed
from .steps import Steps
from .traits import is_vectorizable


def agree_on_layouts(module: Operation, steps: Steps) -> None:
    """Mark each large constant that several products read, and nothing else does."""
    groups: dict[Content, list[Operation]] = {}
    for op in module.walk():
        is_weight = op.name == "arith.constant" and constant_behind(op.result)
        if is_weight and size_in_bytes(op.result) > MOST_REPEATED_BYTES:
            groups.setdefault(Content(op.props["value"].data), []).append(op)
    for constants in groups.values():
        uses = [use for op in constants for use in _readers(op.result)]
        if len(uses) > 1 and (layout := _common_layout(uses, steps)):
            for op in constants:
                op.attrs[PANELS] = DenseArrayAttr(I64, layout)


def _readers(value: Value) -> Iterator[Use]:
    pending = [value]
    while pending:
        for user, position in pending.pop().uses:
            if user.name in tensor.REASSOCIATIONS:
                pending.append(user.result)
            else:
                yield user, position


def _common_layout(uses: list[Use], steps: Steps) -> tuple[int, int] | None:
    """The axis that is cut into panels, and their width."""
    if len({op.operands[position].type for op, position in uses}) > 1:
        return None
    if not all(linalg.is_structured(op) for op, _ in uses):
        return None
    readers = [(Nest(op), position) for op, position in uses]
    for nest, position in readers:
        is_product = nest.reductions and position < nest.input_count and is_vectorizable(nest)
        if not is_product or axes(nest.maps[position]) is None:
            return None
    nest, position = max(readers, key=lambda reader: volume(reader[0], reader[0].loops))
    tile = tile_if_packed(nest, position, steps)
    if tile is None or (axis := (axes(nest.maps[position]) or {}).get(tile.along)) is None:
        return None
    exprs = ((nest, nest.maps[position].results[axis]) for nest, position in readers)
    is_parallel = all(e.kind == "dim" and e.value in nest.parallels for nest, e in exprs)
    return (axis, tile.width) if is_parallel else None
