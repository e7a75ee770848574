"""Makes heap, stack and private global storage look alike while copies are removed.

Each such buffer gets a *stand-in*: an allocation just in front of its first use, which nothing
frees. Afterwards a stand-in that is left becomes its original again, and an original whose
stand-in has gone goes too.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...analysis.hazards import Hazards
from ...dialects import func
from ...ir import UNINITIALIZED, Block, Builder, Operation, Value
from ...ir.symbols import is_public, lookup
from ...simplify.symbols import referenced_symbols
from . import views
from .nests import overwriter


class StandIn(NamedTuple):
    op: Operation
    original: Operation


def scratch_globals(module: Operation) -> set[Operation]:
    """The private globals that never carry a value out of the function that writes them."""
    found = {
        op
        for op in module.body.ops
        if op.name == "memref.global"
        and not (is_public(op) or op.props["constant"] or op.props["initial_value"] is None)
    }
    if not found:
        return found
    functions = set(func.functions(module))
    users: dict[Operation, dict[Operation, list[Value]]] = {}
    for top in module.body.ops:
        for op in top.walk():
            for symbol in found.intersection(referenced_symbols(op)):
                if top in functions and op.name == "memref.get_global":
                    users.setdefault(top, {}).setdefault(symbol, []).append(op.result)
                else:
                    found.remove(symbol)
    for function, handles in users.items():
        hazards = Hazards(function)
        found -= {symbol for symbol, roots in handles.items() if not _is_scratch(hazards, roots)}
    return found


def _is_scratch(hazards: Hazards, roots: Sequence[Value]) -> bool:
    """Whether the function overwrites the global before it reads it, with no call in between."""
    if any(root in hazards.handed_on or views.relies_on_address(root) for root in roots):
        return False
    accesses = sorted((a for root in roots for a in hazards.of(root)), key=lambda a: a.position)
    if not accesses:
        return True
    first = overwriter(accesses[0])
    if first is None or any(a.position <= hazards.end[first] for a in accesses[1:]):
        return False
    if any(access.op.ancestor_in(first.block) is None for access in accesses):
        return False
    last = max(hazards.last_run(first.block, access.op) for access in accesses)
    # Calls and unknown ops are the accesses to memory that has no name.
    unnamed = hazards.own.get(None, [])
    index = bisect_left(unnamed, hazards.start[first], key=lambda access: access.position)
    return index == len(unnamed) or unnamed[index].position > last


def add_stand_ins(function: Operation, scratch: Collection[Operation]) -> list[StandIn]:
    _merge_handles(function, scratch)
    hazards, found = Hazards(function), []
    for op in function.walk():
        is_scratch = op.name == "memref.get_global" and lookup(op, op.props["name"]) in scratch
        if not (op.has(UNINITIALIZED) or is_scratch) or op not in hazards.start:
            continue
        buffer = op.result
        has_symbols = not is_scratch and op.span("symbolOperands")
        if has_symbols or buffer in hazards.handed_on or views.relies_on_address(buffer):
            continue
        frees = [a.op for a in hazards.of(buffer) if a.op.name == "memref.dealloc"]
        is_simple = all(free.parent is op.parent and free.operands == [buffer] for free in frees)
        hidden = set(frees if is_simple else ())
        users = [user for user in buffer.users() if user not in hidden]
        anchor = _first_use(hazards, op, users) if is_simple else op.next
        assert anchor is not None
        stand_in = Builder.before(anchor).op("memref.alloc", [op.operands], [buffer.type])
        buffer.replace_uses(stand_in.result, set(users).__contains__)
        found.append(StandIn(stand_in, op))
    return found


def _merge_handles(function: Operation, scratch: Collection[Operation]) -> None:
    """Leave one `get_global` for each scratch global, in a place that dominates all its uses."""
    handles: dict[str, list[Operation]] = {}
    for op in function.walk() if scratch else ():
        if op.name == "memref.get_global" and lookup(op, op.props["name"]) in scratch:
            handles.setdefault(op.props["name"], []).append(op)
    for first, *others in handles.values():
        if others:
            first.detach()
            function.body.insert(first, function.body.first)
        for other in others:
            other.replace_with(first.results)


def _first_use(hazards: Hazards, original: Operation, users: list[Operation]) -> Operation:
    """The op in front of which the buffer is first needed.

    That is in the innermost block around all its uses, if it is overwritten there.
    """
    home = original.block
    assert original.next is not None
    if not users or not all(user.ancestor_in(home) for user in users):
        return original.next
    accesses = [a for a in hazards.of(original.result) if a.op.name != "memref.dealloc"]
    first = overwriter(accesses[0]) if accesses else None
    is_fresh = first is not None and all(a.position > hazards.end[first] for a in accesses[1:])
    block: Block = first.block if first is not None and is_fresh else home
    if not all(user.ancestor_in(block) for user in users):
        block = home
    anchors = [anchor for user in users if (anchor := user.ancestor_in(block))]
    return views.passing_point(min(anchors, key=lambda op: op.order))


def restore(stand_ins: Sequence[StandIn]) -> list[Operation]:
    """Gives the originals that are still needed."""
    kept = []
    for stand_in, original in stand_ins:
        if stand_in.parent is None or not stand_in.result.uses:
            for op in (*original.result.users(), original, stand_in):
                op.erase()
            continue
        # As a destination it may have moved up, together with its sizes.
        if stand_in.parent is original.parent and stand_in.is_before(original):
            original.move_before(stand_in)
        stand_in.replace_with(original.results)
        kept.append(original)
    return kept
