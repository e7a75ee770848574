"""Ops on memrefs that may overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir import MemRefType, Operation
from ..schedule.aliasing import comes_from_outside
from ..schedule.nest import Nest
from ..schedule.separate import can_separate, is_separated, separate
from ..targets import Costs
from .cost_model import vectorizing_gain
from .steps import Steps, kind


@kind("separate")
class Separation(NamedTuple):
    """Tests at run time whether the memrefs overlap. Gives the op for when they do not."""

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        return [separate(nests[0].op)]


def repays_a_test_for_overlap(nest: Nest, costs: Costs) -> bool:
    buffers = [value for value in nest.op.operands if isinstance(value.type, MemRefType)]
    return (
        vectorizing_gain(nest, costs) >= costs.code_price
        and len(set(buffers)) > 1
        and all(map(comes_from_outside, buffers))
        and can_separate(nest)
        and not is_separated(nest.op)
    )
