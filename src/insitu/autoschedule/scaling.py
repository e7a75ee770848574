"""Lanes that grow with `vscale`. A loop over them ends in predicated steps, not scalar ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from ..dialects.common.slices import Index
from ..dialects.vector.building import lanes_along
from ..ir import Builder, Operation
from ..schedule.nest import Nest, body_ops
from ..schedule.vectorize import is_under_set_vl
from ..targets import Target, can_be_a_lane
from .steps import Steps, require


def planned_vscale(target: Target) -> int:
    return target.vscale or target.costs.typical_vscale


def may_scale(ops: Collection[Operation], target: Target) -> bool:
    return target.prefers_scalable and can_scale(ops)


def can_scale(ops: Collection[Operation]) -> bool:
    computed = (result for op in ops for inner in body_ops(op) for result in inner.results)
    values = [*computed, *(argument for op in ops for argument in op.body.args)]
    return all(can_be_a_lane(v.type) for v in values) and not any(map(is_under_set_vl, ops))


def require_scalable(nests: Iterable[Nest], steps: Steps) -> None:
    for nest in nests:
        require(steps.target.is_scalable, nest, f"'{steps.target.name}' has no scalable vectors")
        require(can_scale([nest.op]), nest, "it has no form in scalable vectors")


def tile_steps(
    first: Operation, sizes: Mapping[int, int], scalable: Collection[int]
) -> dict[int, Index]:
    """The sizes as steps of loops, for ops from `first` on."""
    builder = Builder.before(first)
    return {loop: lanes_along(builder, (size, loop in scalable)) for loop, size in sizes.items()}
