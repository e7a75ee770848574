"""The schedule of a program that brings none. It chooses sizes; the primitives do the rest."""

from __future__ import annotations

from ...dialects import linalg
from ...ir import MemRefType, Operation
from ...targets import Target
from ..buffers import comes_from_outside
from ..forward import forward_transfers
from ..fuse_elementwise import fuse_elementwise_ops
from ..nest import Nest
from ..separate import can_separate, is_separated, separate
from .budget import within_budget
from .destinations import choose_destination, own_accumulators
from .elementwise import schedule_elementwise
from .fusion import is_worth_fusing
from .reductions import reduction_before, schedule_reduction
from .rows import fuse_rows
from .traits import has_safe_buffers, has_vector_form, volume

_ITERATIONS_THAT_REPAY_A_TEST = 256


def apply_default_schedule(module: Operation, target: Target, strict_fp: bool) -> None:
    """Turn structured ops into loops over vectors. Those that have no vector form stay."""
    fuse_elementwise_ops(module, is_worth_fusing)
    ops = within_budget(module, list(filter(linalg.is_structured, module.walk())))
    functions = {op.ancestor_in(module.body): None for op in ops}
    _schedule_backwards(_with_own_accumulators(ops), target, strict_fp)
    for function in filter(None, functions):
        forward_transfers(function)


def _with_own_accumulators(ops: list[Operation]) -> list[Operation]:
    found = []
    for op in ops:
        if op.parent and op.results and "reduction" in linalg.iterator_types(op):
            found += own_accumulators(op)
        found.append(op)
    return found


def _schedule_backwards(ops: list[Operation], target: Target, strict_fp: bool) -> None:
    """Consumers come first, so that each can still take its producers into its loops."""
    pending = [(op, False) for op in ops]
    while pending:
        op, is_row = pending.pop()
        if op.parent is None or not has_vector_form(nest := Nest(op)):
            continue
        if not has_safe_buffers(nest):
            if _repays_a_test_for_overlap(nest):
                pending.append((separate(op), False))
        elif not is_row and (rows := fuse_rows(nest, target)):
            pending += [(row, True) for row in rows]
        elif nest.reductions:
            schedule_reduction(nest, None, target, strict_fp)
        else:
            producer = reduction_before(nest)
            if not (producer and schedule_reduction(producer, nest, target, strict_fp)):
                schedule_elementwise(Nest(choose_destination(nest)), target)


def _repays_a_test_for_overlap(nest: Nest) -> bool:
    buffers = [value for value in nest.op.operands if isinstance(value.type, MemRefType)]
    return (
        volume(nest, nest.loops) >= _ITERATIONS_THAT_REPAY_A_TEST
        and len(set(buffers)) > 1
        and all(map(comes_from_outside, buffers))
        and can_separate(nest)
        and not is_separated(nest.op)
    )
