"""Finds by induction that the tensors which a loop carries keep the shapes that they start with."""

from __future__ import annotations

from ...analysis.indices import Linear, Prover
from ...ir import Operation, TensorType
from ...ir.loops import Extent, carried_by


class _Step(Prover):
    """The sizes in one iteration."""

    def _stated_size(self, extent: Extent) -> Linear | None:
        shaped, axis = extent
        if (branch := shaped.defined_by("scf.if")) is None:
            return super()._stated_size(extent)
        ends = (region.blocks[0].terminator for region in branch.regions)
        yes, no = (self.size(end.operands[shaped.index], axis) for end in ends)
        return yes if yes == no else None


def keeps_shapes(loop: Operation) -> bool:
    """For an `scf.for`."""
    step, claims = _Step(), []
    for argument, carried in zip(loop.body.args[1:], carried_by(loop)):
        if not isinstance(argument.type, TensorType):
            continue
        for axis in (axis for axis, size in enumerate(argument.type.shape) if size is None):
            step.assign(Extent(argument, axis), size := step.size(carried.initial, axis))
            claims.append((carried.yielded, axis, size))
    return all(step.size(yielded, axis) == size for yielded, axis, size in claims)
