"""Makes one gather of a chain of rolls, reshapes and transposes that moves whole rows, as the
shifted windows of a Swin transformer do. Each roll and each transpose would be a pass of its own.

    transpose(expand(roll(%x, -3)))   =>   y[j, i, c] = %x[(7 * i + j + 3) mod 56, c]

The gather can then fuse into an elementwise reader.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..dialects import affine, linalg, tensor
from ..dialects.common.slices import Slice
from ..ir import AffineExpr, AffineMap, Builder, Operation, TensorType, Value
from ..ir.affine import constant, dim
from ..provenance import fused
from ..schedule.fuse_elementwise import is_elementwise
from ..schedule.nest import Nest, body_ops
from ..schedule.shaped import empty_like, replace
from ..targets import Costs
from .boundaries import is_static_slice
from .footprint import size_in_bytes

_LONGEST_CHAIN = 8

Place = Sequence[AffineExpr]


class _Move(NamedTuple):
    source: Value
    place: Callable[[Place], Place]  # From an element of the result, to where it is in the source.
    uses: int = 1  # Of the source.


def gather_shuffles(ops: Sequence[Operation], costs: Costs) -> bool:
    """Says whether there was any."""
    has_changed = False
    for op in reversed(ops if any(op.name == "tensor.concat" for op in ops) else ()):
        if op.parent and len(op.results) == 1 and op.name not in tensor.REASSOCIATIONS:
            has_changed |= _gather(op, costs)
    return has_changed


def _gather(last: Operation, costs: Costs) -> bool:
    value, chain = last.result, list[Operation]()
    if size_in_bytes(value) < costs.negligible_bytes or not value.type.rank:
        return False
    if (value.type.shape[-1] or 0) < costs.full_speed_row:
        return False
    place: Place = [dim(axis) for axis in range(value.type.rank)]
    while len(chain) < _LONGEST_CHAIN and (op := value.op) and op.parent is last.parent:
        if (move := _move_of(op)) is None or (further := move.place(place))[-1] != place[-1]:
            break
        chain.append(op)
        value, place = move.source, further
        if len(value.uses) != move.uses:
            break
    rolls = sum(op.name == "tensor.concat" for op in chain)
    if not rolls or not any(map(linalg.is_structured, chain)):
        return False  # Rolls alone are left to `stencils.py`.

    rank, builder = last.result.type.rank, Builder.before(last)
    for op in chain:
        builder.loc = fused(builder.loc, op.loc)

    def body(inside: Builder, _: list[Value]) -> list[Value]:
        point = [inside.value("linalg.index", dim=loop) for loop in range(rank)]
        indices = [affine.expand(inside, expr, point) for expr in place]
        return [inside.value("tensor.extract", [value, indices])]

    blank, maps = empty_like(builder, last.result), [AffineMap.identity(rank)]
    replace(
        last, linalg.build_generic(builder, [], [blank], maps, ["parallel"] * rank, body).results
    )
    return True


def _move_of(op: Operation) -> _Move | None:
    types = [value.type for value in (*op.operands, *op.results)]
    if not all(
        isinstance(t, TensorType) and t.is_static and t.rank and not t.encoding for t in types
    ):
        return None
    if op.name == "tensor.concat":
        return _roll(op)
    if op.name in tensor.REASSOCIATIONS:
        return _reshape(op)
    return _transpose(op) if linalg.is_structured(op) else None


def _roll(op: Operation) -> _Move | None:
    views = [part.op for part in op.operands if part.op and is_static_slice(part.op)]
    if len(op.operands) != 2 or len(views) != 2 or any(len(v.result.uses) > 1 for v in views):
        return None
    axis, source = op.props["dim"], views[0].operands[0]
    if views[1].operands[0] is not source or source.type is not op.result.type:
        return None
    size, shift = source.type.static_shape[axis], views[1].result.type.static_shape[axis]
    if [Slice.of(view).offsets[axis] for view in views] != [shift, 0]:
        return None
    return _Move(source, lambda at: [*at[:axis], (at[axis] + shift) % size, *at[axis + 1 :]], 2)


def _reshape(op: Operation) -> _Move:
    source, groups = op.operands[0], op.props["reassociation"]
    is_expansion = op.name == "tensor.expand_shape"
    fine = (op.result if is_expansion else source).type.static_shape
    steps = {axis: math.prod(fine[axis + 1 : group[-1] + 1]) for group in groups for axis in group}

    def joined(at: Place) -> Place:
        return [sum((at[axis] * steps[axis] for axis in group), constant(0)) for group in groups]

    def parted(at: Place) -> Place:
        return [
            index // steps[axis] if axis == group[0] else index // steps[axis] % fine[axis]
            for index, group in zip(at, groups)
            for axis in group
        ]

    return _Move(source, joined if is_expansion else parted)


def _transpose(op: Operation) -> _Move | None:
    nest = Nest(op)
    if nest.input_count != 1 or not is_elementwise(nest) or body_ops(op):
        return None
    inverse = nest.maps[-1].inverse()
    if op.body.terminator.operands[0] is not op.body.args[0] or inverse is None:
        return None
    if not all(map.is_permutation for map in nest.maps):
        return None
    order = nest.maps[0].compose(inverse).positions or ()
    return _Move(nest.inputs[0], lambda at: [at[axis] for axis in order])
