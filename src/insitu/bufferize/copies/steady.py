"""Finds the loops whose carried buffers keep their dynamic shapes from trip to trip."""

from __future__ import annotations

from ...analysis.accesses import is_buffer
from ...analysis.channels import channels_of
from ...analysis.indices import FunctionFacts
from ...ir import Operation, is_unranked
from ...ir.traits import LOOP


def steady_loops(function: Operation) -> set[Operation]:
    """Whoever relies on the answer also has to check it: see `FunctionFacts`."""
    facts = FunctionFacts(function)
    return {op for op in function.walk() if op.has(LOOP) and _is_steady(op, facts)}


def _is_steady(loop: Operation, facts: FunctionFacts) -> bool:
    for values, sources in channels_of(loop):
        if not is_buffer(argument := values[-1]) or argument.type.is_static:
            continue
        if is_unranked(argument.type) or not facts.is_unchanged(argument):
            return False
        # The condition of a `while` may pass on only what it is given.
        first, *later = (user.operands[position] for user, position in sources)
        if not later and (first.op is not None or first.block is not loop.body):
            return False
    return True
