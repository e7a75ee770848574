"""Runs each assertion as early as it can, so that the ops that it passes may rely on it.

    %t = linalg.fill ...                    cf.assert %fits
    cf.assert %fits                   =>    %t = linalg.fill ...
    tensor.insert_slice %t into %d          tensor.insert_slice %t into %d

The fill can now write straight into `%d`. An assertion passes no other one, and no op whose
effect can be seen.
"""

from __future__ import annotations

from ...analysis.effects import is_observable, is_speculatable
from ...ir import PURE, Block, Operation, ShapedType


def assert_early(module: Operation) -> None:
    for block in dict.fromkeys(op.block for op in module.walk() if op.name == "cf.assert"):
        _hoist_in(block)


def _hoist_in(block: Block) -> None:
    floor: Operation | None = None  # The last op that nothing may pass.
    asserted = set()
    for op in list(block.ops):
        if op.name != "cf.assert":
            floor = op if is_observable(op) else floor
        elif op.operands[0] in asserted:
            op.erase()
        else:
            asserted.add(op.operands[0])
            _hoist(op, floor)
            floor = op


def _hoist(assertion: Operation, floor: Operation | None) -> None:
    block, needed, pending = assertion.block, {assertion}, list(assertion.operands)
    while pending:
        op = pending.pop().op
        if op is None or op.parent is not block or op in needed or not _is_after(op, floor):
            continue
        if _is_cheap(op):
            needed.add(op)
            pending += op.operands
        else:
            floor = op
    anchor = block.first if floor is None else floor.next
    for op in sorted((op for op in needed if _is_after(op, floor)), key=lambda op: op.order):
        assert anchor is not None
        if op is anchor:
            anchor = op.next
        else:
            op.move_before(anchor)


def _is_after(op: Operation, floor: Operation | None) -> bool:
    return floor is None or floor.is_before(op)


def _is_cheap(op: Operation) -> bool:
    if op.name == "tensor.extract":  # It stays behind the check of its own indices.
        return True
    is_scalar = not any(isinstance(result.type, ShapedType) for result in op.results)
    return is_scalar and op.has(PURE) and not op.regions and is_speculatable(op)
