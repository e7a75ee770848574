"""Copy removal on buffer code that anyone wrote. It works from liveness and aliasing alone."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ...analysis.hazards import Hazards
from ...dialects import func
from ...ir import VIEW, Builder, Operation, Value, compatible_shapes
from ...simplify import remove_dead_code
from ...simplify.folds.bufferization import fold_snapshots
from ...simplify.symbols import remove_dead_symbols
from . import scratch, storage, views
from .forwarding import forward_copies
from .leftovers import remove_leftovers
from .lifetimes import move_frees
from .nests import spelled_out_copy

# One round follows each chain of copies to its end. Another finds what the others have opened up.
_MOST_ROUNDS = 4


class _Abstracted(NamedTuple):
    """A `memref.copy` that stands, for one round, for the op or loop nest that spelled it out."""

    copy: Operation
    original: Operation
    placeholders: tuple[Value, Value]


def remove_copies(module: Operation) -> None:
    """Given one function, it leaves globals alone, whose other users it cannot see."""
    if module.name == "func.func":
        _remove_copies_in(module, ())
        return
    for inner in module.body.ops:
        if inner.name == "builtin.module":
            remove_copies(inner)
    private = storage.scratch_globals(module)
    for function in func.functions(module):
        _remove_copies_in(function, private)
    if private:
        remove_dead_symbols(module, private.__contains__)


def _remove_copies_in(function: Operation, private: Collection[Operation]) -> None:
    for _ in range(0 if func.is_external(function) else _MOST_ROUNDS):
        size = len(function.walk())
        fold_snapshots(function)
        _round(function, private)
        if len(function.walk()) == size:
            return
        remove_leftovers(function)
        remove_dead_code(function)


def _round(function: Operation, private: Collection[Operation]) -> None:
    copies = _abstract_copies(function)
    stand_ins = storage.add_stand_ins(function, private)
    ours = {stand_in.op: None for stand_in in stand_ins}
    forward_copies(function, ours.__contains__, analysis=Hazards)
    if ours:
        hazards = Hazards(function)
        for op in ours:
            if op.parent is not None and op.result not in hazards.handed_on:
                scratch.read_source_instead(hazards, op.result)
    _restore_copies(copies)
    if left := [op for op in ours if op.parent is not None]:
        hazards = Hazards(function)
        roots = [op.result for op in left if op.result not in hazards.handed_on]
        for root in roots:
            scratch.forward_stores(hazards, root)
        for root in reversed(roots):
            scratch.remove_unread(hazards, root)
        for user in (op for root in roots for op in reversed(views.users_through_views(root))):
            if user.has(VIEW) and user.parent and not any(result.uses for result in user.results):
                user.erase()
    move_frees(function, storage.restore(stand_ins), may_advance=False)


def _abstract_copies(function: Operation) -> list[_Abstracted]:
    found = []
    for original, source, target in list(filter(None, map(spelled_out_copy, function.walk()))):
        if source is target or not compatible_shapes(source.type, target.type):
            continue
        copy = Builder.before(original).op("memref.copy", [source, target])
        placeholders = Value(source.type, None), Value(target.type, None)
        original.detach()
        for op in original.walk():
            swaps = dict(zip((source, target), placeholders))
            op.set_operands(swaps.get(operand, operand) for operand in op.operands)
        found.append(_Abstracted(copy, original, placeholders))
    return found


def _restore_copies(copies: list[_Abstracted]) -> None:
    for copy, original, placeholders in copies:
        if copy.parent is None:
            original.erase()
            continue
        for placeholder, buffer in zip(placeholders, copy.operands):
            placeholder.replace_uses(buffer)
        copy.block.insert(original, copy)
        copy.erase()
