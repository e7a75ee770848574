"""Does at compile time what depends on constants alone: weight transposes, batch-norm factors.

The interpreter says what each op computes. A result becomes a constant only if that makes the
program's data little larger, or is a table of a costly function. Splats and broadcasts are
followed but never written out.
"""

from __future__ import annotations

from ...dialects import linalg
from ...errors import InsituError
from ...ir import Operation
from .bodies import ConstantPart
from .knowledge import Knowledge, is_plain_tensor
from .whole_ops import evaluate_whole


def precompute(module: Operation, stores_tables: bool = True, in_flash: bool = False) -> bool:
    """Says whether anything changed."""
    ops = module.walk()
    knowledge = Knowledge(ops, stores_tables, in_flash)
    for op in ops:
        is_on_tensors = any(is_plain_tensor(value.type) for value in (*op.operands, *op.results))
        if op.parent is not None and op.results and is_on_tensors:
            try:
                _visit(op, knowledge)
            except InsituError:
                continue  # What is undefined or unsupported is left to run time.
    return knowledge.changed


def _visit(op: Operation, knowledge: Knowledge) -> None:
    if not linalg.is_structured(op):
        evaluate_whole(op, knowledge)
    elif all(value.type.is_static for value in op.operands) and 0 not in linalg.loop_ranges(op):
        part = ConstantPart(op, knowledge)
        results = part.results()
        if results is None:
            if not evaluate_whole(op, knowledge):
                part.hoist()
        elif _is_widened_factor(op):
            knowledge.note(op, results)
        elif part.is_worth_storing(results):
            knowledge.replace(op, results)
        elif op in knowledge.read_once and part.is_too_large(results):
            return  # Were it known, the next op would be stored, being no larger than this one.
        elif not _is_widened_to_be_moved(op):
            knowledge.note(part.hoist(), results)


def _is_widened_factor(op: Operation) -> bool:
    """A product of integers that LLVM sees to be narrow takes one instruction, not three."""
    if [inner.name for inner in op.body.ops[:-1]] not in (["arith.extsi"], ["arith.extui"]):
        return False
    return any(each.name == "arith.muli" for user in op.results[0].users() for each in user.walk())


def _is_widened_to_be_moved(op: Operation) -> bool:
    """Were the wide floats known, their transpose would be stored, at twice the weight's size."""
    moves = (linalg.is_structured(u) and len(u.body.ops) == 1 for u in op.results[0].users())
    return [inner.name for inner in op.body.ops[:-1]] == ["arith.extf"] and all(moves)
