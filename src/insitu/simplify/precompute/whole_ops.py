"""Evaluates an op all of whose operands are known."""

from __future__ import annotations

import math

from ... import interpret
from ...analysis.effects import NO_EFFECTS, own_effects
from ...dialects import linalg
from ...interpret.lanes import is_lanewise
from ...ir import ELEMENTWISE, RESHAPE, VIEW, Operation
from ...ir.bodies import outer_values
from .knowledge import Array, Knowledge, can_be_constant, compact

_OTHERS = frozenset(
    """
    tensor.extract tensor.insert tensor.insert_slice tensor.from_elements tensor.concat tensor.pad
    tensor.generate tensor.bitcast tensor.gather linalg.pack linalg.unpack linalg.softmax
    """.split()  # noqa: SIM905
)
# What one step of the interpreter costs, in operations on one element.
_STEP = 2000


def evaluate_whole(op: Operation, knowledge: Knowledge) -> bool:
    """Says whether the results are now known."""
    # These cost nothing at run time, so they stay. Their results are known all the same.
    is_view = op.has(VIEW) or op.name == "tensor.splat"
    is_linalg = op.name.startswith("linalg.")
    if not (is_view or op.name in _OTHERS or op.has(ELEMENTWISE) or linalg.is_structured(op)):
        return False
    # To a linalg op, an empty tensor gives only a shape.
    blanks = {v: v.op for v in op.operands if is_linalg and v.op and v.op.name == "tensor.empty"}
    needed = [value for value in outer_values(op) if value not in blanks]
    types = [value.type for value in (*op.results, *blanks)]
    if not all(map(knowledge.has, needed)) or not all(map(can_be_constant, types)):
        return False
    if any(empty.operands for empty in blanks.values()) or not _has_plain_body(op):
        return False
    arrays = {value: knowledge[value] for value in needed}
    if not (is_view and _needs_no_copy(op, arrays[op.operands[0]])):
        size = sum(v.type.element_count * interpret.dtype_of(v.type).itemsize for v in op.results)
        if size > knowledge.allowed_bytes(op, arrays.values()):
            return False
        if not knowledge.affords(_work(op)):
            return False
    arrays |= {value: interpret.evaluate(empty, [])[0] for value, empty in blanks.items()}
    results = interpret.evaluate(op, [arrays[value] for value in op.operands], arrays)
    (knowledge.note if is_view else knowledge.replace)(op, results)
    return True


def _has_plain_body(op: Operation) -> bool:
    """An assertion may go with the op: if it fails here, the op stays and fails at run time."""
    return not op.regions or (
        is_lanewise(op.body, op.body.args)
        and all(own_effects(i) is NO_EFFECTS or i.name == "cf.assert" for i in op.body.ops)
    )


def _needs_no_copy(op: Operation, source: Array) -> bool:
    if not op.has(RESHAPE) or source.flags.c_contiguous or compact(source).size == 1:
        return True
    before, after = ([n for n in shape if n != 1] for shape in (source.shape, op.result.type.shape))
    return before == after


def _work(op: Operation) -> int:
    length = len(op.body.ops) if op.regions else 1
    if not linalg.is_structured(op):
        return length * sum(result.type.element_count for result in op.results)
    sizes = [size or 0 for size in linalg.loop_ranges(op)]
    # The interpreter runs at once the trips of a loop that indexes every output by itself.
    written = [map.positions or () for map in linalg.indexing_maps(op)[len(linalg.inputs(op)) :]]
    steps = math.prod(n for loop, n in enumerate(sizes) if not all(loop in w for w in written))
    return length * (math.prod(sizes) + _STEP * (steps - 1))
