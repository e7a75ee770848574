"""Runs the blocks of a schedule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import limits
from ...dialects.common.functions import is_external
from ...ir import Block, Operation
from ...ir.symbols import lookup
from ..nest import Refusal
from .rules import rule_for
from .state import Silenceable, State

Lists = Sequence[Sequence[Any]]


def run_block(state: State, block: Block, arguments: Lists, mode: str = "propagate") -> Lists:
    """Returns what the block yields. In mode "suppress", an op that fails gives empty lists."""
    owner = block.parent_op
    assert owner is not None
    if len(arguments) != len(block.args):
        raise owner.error(f"takes {len(block.args)} arguments, but is given {len(arguments)}")
    for argument, entries in zip(block.args, arguments):
        state.bind(argument, entries, owner)
    for op in block.ops[:-1]:
        try:
            _apply(state, op)
        except Silenceable:
            if mode == "propagate":
                raise
            for result in op.results:
                state.bind(result, [], op)
    for handle in block.terminator.operands:
        state.check_usable(handle, block.terminator)
    return [state.get(handle) for handle in block.terminator.operands]


def call(
    state: State, caller: Operation, name: str, arguments: Lists, mode: str = "propagate"
) -> Lists:
    sequence = lookup(caller, name)
    if sequence is None or sequence.name != "transform.named_sequence" or is_external(sequence):
        raise caller.error(f"refers to @{name}, which no schedule or library defines")
    if sequence in state.active:
        raise caller.error(f"recursion is not allowed in named sequences: @{name} is running")
    if len(state.active) >= limits.NESTING:
        raise caller.error(f"nests named sequences deeper than the limit of {limits.NESTING}")
    state.active.add(sequence)
    try:
        return run_block(state, sequence.body, arguments, mode)
    finally:
        state.active.remove(sequence)


def _warn_of_unknown_attributes(state: State, op: Operation) -> None:
    """MLIR lets any op carry any attribute, so a misspelt option would pass unseen."""
    if op.name == "transform.insitu.step":  # Its settings depend on its kind.
        return
    for name in op.attrs:
        if "." not in name:
            known = ", ".join(op.definition.props) or "none"
            state.warn(op, f"has no option '{name}', which is ignored; it has {known}")


def _apply(state: State, op: Operation) -> None:
    for handle in op.operands:
        state.check_usable(handle, op)
    if op.name.startswith("transform."):
        apply, consumes = rule_for(op)
        _warn_of_unknown_attributes(state, op)
    else:
        from .parameters import compute

        apply, consumes = compute, ()
    for handle in (handle for group in consumes for handle in op.group(group)):
        state.consume(handle, op)
    try:
        results = apply(state, op) or ()
    except Refusal as refusal:
        failure = Silenceable(op, refusal.message)
        failure.notes.append(("when applied to this op", refusal.location))
        raise failure from None
    for result, entries in zip(op.results, results, strict=True):
        state.bind(result, entries, op)
