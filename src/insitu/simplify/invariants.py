"""Loop-invariant code motion."""

from __future__ import annotations

from ..analysis.effects import is_pure, is_speculatable, nested
from ..analysis.indices import trip_count
from ..ir import LOOP, BaseTensorType, Operation, Value
from .driver import is_structural


def hoist_invariants(root: Operation, tensors: bool = False) -> None:
    """Move pure ops out of the loops inside `root` on which they do not depend.

    Ops that make tensors move only if `tensors` is set: a loop that updates such a tensor would
    have to copy it in each iteration.
    """
    for loop in reversed(root.walk()):
        if loop.has(LOOP) and loop.parent is not None:
            _hoist_from(loop, tensors)


def _hoist_from(loop: Operation, tensors: bool) -> None:
    always_runs = bool(trip_count(loop))
    for block in (region.blocks[0] for region in loop.regions):
        varying = set(block.args)
        for op in block.ops:
            if (
                (tensors or not any(isinstance(r.type, BaseTensorType) for r in op.results))
                and _is_invariant(op, varying)
                and (always_runs or is_speculatable(op))
            ):
                op.move_before(loop)
            else:
                varying.update(op.results)
                always_runs &= op.name != "cf.assert"  # It may be what keeps a read in bounds.


def _is_invariant(op: Operation, varying: set[Value]) -> bool:
    if is_structural(op) or op.definition.parents:
        return False
    return all(varying.isdisjoint(inner.operands) for inner in nested(op)) and is_pure(op)
