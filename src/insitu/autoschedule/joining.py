"""Collapses two loops into one, where the inner one is too short to fill a vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..dialects.common.slices import Slice
from ..ir import Operation, Value
from ..schedule import collapse
from ..schedule.nest import Nest, plain_axes
from ..schedule.shaped import keeps_rank
from ..targets import Costs
from .cost_model import lane_count, volume
from .destinations import choose_destination
from .footprint import MOST_VIEWS, is_kernel
from .steps import Steps, kind, require, require_vectorizable


@kind("collapse")
class Collapse(NamedTuple):
    """Joins the loops `outer` and `inner` of an op. An input that moves with only one of them is
    broadcast first. Gives the broadcasts, and then the new op."""

    outer: int
    inner: int

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest = nests[0]
        require_vectorizable(nest)
        reason = collapse.obstacle(nest, *self, widens=True)
        require(reason is None, nest, reason or "")
        op = nest.op if nest.reductions else choose_destination(nest)
        *broadcasts, op = collapse.widen(op, *self)
        return [*broadcasts, collapse.collapse(op, *self)]


def can_join_loops(nest: Nest, outer: int, inner: int, costs: Costs) -> bool:
    """Whether two loops can be one with no copy, other than broadcasts of small inputs."""
    if collapse.obstacle(nest, outer, inner, widens=True):
        return False
    if not nest.reductions and any(_may_be_carried(result) for result in nest.op.results):
        return False
    narrow = collapse.narrow_inputs(nest, outer, inner)
    spans = [nest.maps[position].dims() | {outer, inner} for position in narrow]
    if any(nest.sizes[loop] is None for loops in spans for loop in loops):
        return False
    widened = sum(volume(nest, loops) for loops in spans)
    if widened > min(costs.widened_elements, volume(nest, nest.loops) // 8):
        return False
    for position, (operand, map) in enumerate(zip(nest.op.operands, nest.maps)):
        axis = plain_axes(map).get(inner)
        if axis is None or position in narrow:
            continue
        written = nest.op.results[position - nest.input_count :][: position >= nest.input_count]
        if not _has_whole_rows(operand, axis) or not all(_keeps_rows(r, axis) for r in written):
            return False
    return True


def _may_be_carried(result: Value) -> bool:
    """By a loop, with several open sizes. Bufferization cannot tell that two reshapes of such a
    tensor undo each other, and would give the loop a second buffer."""
    around = result.block.parent_op
    types = [other.type for other in around.results] if around else []
    return result.type.shape.count(None) > 1 and result.type in types


def _takes_whole_rows(view: Operation, whole: Value, axis: int) -> bool:
    box = Slice.of(view)
    return box.sizes[axis] == whole.type.shape[axis] and set(box.strides) == {1}


def _has_whole_rows(value: Value, axis: int) -> bool:
    """Whether an axis follows the one before it in memory without a gap. The type of a slice has
    to show that, which it cannot for open sizes."""
    for _ in range(MOST_VIEWS):
        if (view := value.defined_by("tensor.extract_slice")) is None:
            return True
        if None in value.type.shape[axis:]:
            return False
        if not keeps_rank(view) or not _takes_whole_rows(view, value := view.operands[0], axis):
            return False
    return False


def _keeps_rows(result: Value, axis: int) -> bool:
    """Whether that holds where a result goes, since it may be computed there."""
    joining = ("tensor.pad", "tensor.concat", "tensor.insert_slice")
    shape = result.type.shape
    wholes = (user.result.type.shape for user in result.users() if user.name in joining)
    return all(
        len(whole) == len(shape) and whole[axis] == shape[axis] and None not in whole[axis:]
        for whole in wholes
    )


def join_reductions(nest: Nest, steps: Steps) -> Sequence[Operation]:
    """For a plain reduction over several axes. Gives what `Collapse` does; none if it stays."""
    loops, lanes = nest.reductions[-2:], lane_count([nest.op], steps.target)
    if len(loops) < 2 or (nest.sizes[loops[1]] or 0) >= 8 * lanes or not nest.on_tensors:
        return []
    if is_kernel(nest.op) or not can_join_loops(nest, loops[0], loops[1], steps.target.costs):
        return []
    return steps.run(Collapse(*loops), nest)
