"""Puts into words why a buffer or a copy is there.

A pass that knows leaves a `Purpose`. For the rest, the reason is what the code does with it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..analysis.accesses import BufferAccesses, repeats
from ..analysis.parts import is_whole
from ..bufferize.copies.views import users_through_views
from ..dialects import func
from ..dialects.insitu import STATE
from ..errors import Location
from ..ir import ALLOCATION, FRESH, LOOP, TERMINATOR, Operation, StringAttr, Value
from ..ir.definition import find_definition
from ..provenance import JOINING, PACKING, PADDING, Purpose, purpose_at
from .moves import Move
from .records import Note
from .sites import is_users_loop, op_name, position, quoted, site_of, value_name, whereabouts

_COPIES_ASKED_FOR = ("memref.copy", "linalg.copy", "bufferization.clone")
_PASSING_ON = ("yield", "return", "condition", "br", "cond_br", "switch")
_MOST_NOTES = 3


class Story(NamedTuple):
    kind: str
    location: Location | None
    reason: str
    notes: Sequence[Note] = ()
    writers: Sequence[Location | None] = ()
    argument: int | None = None  # The argument that is to blame.
    purpose: Purpose | None = None  # Of a result, which shares its location with the others.


def _told(purpose: Purpose, location: Location | None) -> Story:
    if not purpose.is_refusal:
        return Story(purpose.kind, location, f"{_sentence(purpose, location)}.")
    is_other = position(purpose.subject) != position(location)
    name = value_name(purpose.subject) if is_other else None
    if purpose.argument is not None:
        reason = f"{name or 'Its operand'} is argument {purpose.argument}, which is read-only."
        return Story("read-only", location, reason, argument=purpose.argument)
    reason = f"{quoted(location)} cannot use the buffer of {name or 'its operand'}: {purpose.text}."
    notes = [Note("the old contents are read here", site_of(purpose.reader))]
    return Story(purpose.kind, location, reason, notes if purpose.reader else [])


def buffer_story(allocation: Operation, accesses: BufferAccesses | None) -> Story:
    """Without `accesses`, it is one that was made after the arena was planned."""
    home = allocation.loc
    uses = accesses.of(allocation.result) if accesses else []
    uses = [use for use in uses if use.op.name != "memref.dealloc"]
    # A call counts as a write of all that it is passed, but only the first use can have made it.
    written = [u.op for u in uses if u.writes and (u.op.name != "func.call" or u is uses[0])]
    writers = _distinct(written)
    if purpose := purpose_at(home):
        return _told(purpose, home)._replace(writers=[op.loc for op in writers])
    written_as = find_definition(op_name(home) or "")
    if written_as and ALLOCATION in written_as.traits:
        return Story("explicit", home, "The program allocates it.", writers=[home])
    computing = [op for op in writers if op_name(op.loc) != "linalg.fill"] or writers
    location = computing[0].loc if computing else home
    if accesses is None:
        kind, reason, notes = "scratch", f"The code for {quoted(home)} works in it.", []
    elif carrier := _carrier(allocation.result):
        kind, notes = "carried", [Note("it is passed on here", site_of(carrier.loc))]
        is_exit = carrier.has(TERMINATOR) and not carrier.successors
        owner = carrier.block.owner if is_exit else carrier
        if owner.name == "func.func":
            reason = "It holds a value that the function returns."
        elif owner.regions and repeats(owner):
            reason = f"It holds a value that {quoted(owner.loc)} carries from trip to trip."
        else:
            reason = f"It holds one of the values that {quoted(owner.loc)} passes on."
    elif loop := _updating_loop(allocation, written):
        kind, notes = "carried", [Note("this is the loop", site_of(loop.loc))]
        reason = f"It holds a value that {quoted(loop.loc)} updates from trip to trip."
    elif not computing:
        kind, reason, notes = "temporary", "It is a tensor whose contents are never set.", []
    else:
        kind, reason, notes = _between(allocation, computing[0], uses[-1].op)
        notes[:0] = [
            Note("it is written again here", site_of(op.loc))
            for op in computing[1:_MOST_NOTES]
            if position(op.loc) != position(uses[-1].op.loc)
        ]
    return Story(kind, location, reason, notes, [location, *(op.loc for op in writers)])


def _between(
    allocation: Operation, writer: Operation, last: Operation
) -> tuple[str, str, list[Note]]:
    maker, notes = quoted(writer.loc), [Note("it is last used here", site_of(last.loc))]
    if writer.name == "func.call" and last is writer:
        return "temporary", "It receives a result of the call, which nothing reads.", []
    if writer.name == "memref.copy" and last is not writer:
        return "temporary", f"It holds what is copied into it for {maker}.", notes
    if position(last.loc) == position(writer.loc):
        return "scratch", f"{maker} keeps intermediate results in it.", []
    line = whereabouts(last.loc)
    if last.name == "memref.copy":
        until = f"until it is copied for {quoted(last.loc)}{line}"
        return "temporary", f"It holds what {maker} computes {until}.", notes
    until = f"until the code for {quoted(last.loc)}{line} has used it"
    loop = next((op for op in allocation.ancestors() if repeats(op)), None)
    if loop is not None and loop.name != "builtin.module" and not is_users_loop(loop):
        return "tile", f"It holds one tile of what {maker} computes, {until}.", notes
    reason = f"It holds what {maker} computes {until}."
    if writer.ancestor_in(allocation.block) is not last.ancestor_in(allocation.block):
        reason += " The two are not fused into one loop, so it exists whole."
    return "temporary", reason, notes


def _distinct(ops: Sequence[Operation]) -> list[Operation]:
    """The first for each place in the text."""
    found: dict[tuple[int, int], Operation] = {}
    for op in ops:
        found.setdefault(position(op.loc), op)
    return list(found.values())


def _updating_loop(allocation: Operation, writes: Sequence[Operation]) -> Operation | None:
    """A loop of the user's that writes the buffer again, after it has been given a first value."""
    tops = [top for op in writes if (top := op.ancestor_in(allocation.block))]
    later = (top for top in tops if top is not tops[0])
    return next((top for top in later if top.regions and is_users_loop(top)), None)


def _carrier(buffer: Value) -> Operation | None:
    """A loop, branch or return that takes the buffer under another name."""
    for user in users_through_views(buffer):
        if user.has(TERMINATOR) or user.has(LOOP) or user.name == "arith.select":
            return user
    return None


def call_story(call: Operation, threads: int) -> Story:
    callee = call.props["callee"]
    if threads == 1:
        return Story("call", call.loc, f"It holds the buffers of @{callee} while that runs.")
    reason = f"Each of {threads} threads for {quoted(call.loc)} has its own buffers of @{callee}."
    return Story("thread", call.loc, reason)


def copy_story(
    move: Move, accesses: BufferAccesses | None, entries: Collection[Operation]
) -> Story:
    op, home, target = move.op, move.op.loc, move.target
    purpose = purpose_at(home) if op.name == "memref.copy" else None
    if purpose is not None and purpose.kind != "result":
        return _told(purpose, home)
    made_at = target.op.loc if target is not None and target.op else None
    into = purpose_at(made_at)
    if into == PACKING:
        return _told(PACKING, home)
    name = op_name(home) or ""
    if name in _COPIES_ASKED_FOR:
        return Story("explicit", home, "The program asks for it.")
    if purpose is not None:
        kind, reason = purpose.kind, _sentence(purpose, home)
    elif into is not None and into in (PADDING, JOINING):
        kind, reason = into.kind, _sentence(into, made_at)
    elif name.rpartition(".")[2] in _PASSING_ON:
        kind, reason = "carried", f"What {quoted(home)} passes on has to be in another buffer"
    else:
        kind, reason = "move", f"{quoted(home)} puts elements in another place"
    source, argument, notes = move.source, None, list[Note]()
    why = "the source is in a buffer of its own"
    if variable := _variable(source):
        why = f"the source is the state {variable}"
    elif source is not None and func.function_taking(source) in entries:
        if named := value_name(source.loc):
            why, argument = f"the source is {named}, which is argument {source.index}", source.index
        else:  # The parameters for results have no name.
            why = "the source is in the buffer of a result"
    elif source is not None and source.defined_by("memref.get_global"):
        why = "the source is a constant or a global"
    elif accesses and op.name == "memref.copy":
        why, notes = _why_not_in_place(move, accesses) or (why, notes)
    if variable := _variable(target):
        kind, reason = "state", f"It stores to the state {variable}"
    return Story(kind, home, f"{reason}, and {why}.", notes, argument=argument, purpose=purpose)


def _variable(buffer: Value | None) -> str | None:
    """The name of the variable of the state whose buffer it is."""
    if buffer is None or (function := func.function_taking(buffer)) is None:
        return None
    name = func.argument_attributes(function)[buffer.index].get(STATE)
    return f"@{name.value}" if isinstance(name, StringAttr) else None


def _why_not_in_place(move: Move, accesses: BufferAccesses) -> tuple[str, list[Note]] | None:
    """What stands against computing a copy's source in its destination."""
    copy, source, target = move.op, move.source, move.target
    if source is target:
        return "the source is in the same buffer", []
    if not is_whole(accesses.locate(copy.operands[0]).path):
        return "the source is part of a larger tensor", []
    if source is None or source.defined_by("memref.alloca"):
        return None
    if func.function_taking(source):
        return "the source is a buffer that the function is passed", []
    if not source.defined_as(FRESH):
        return "the source comes from a loop, a branch or a call", []
    here, uses = accesses.start[copy], accesses.own.get(target, [])
    first = bisect_left(uses, accesses.first_use[source], key=lambda use: use.position)
    for use in uses[first : first + 1]:
        if use.position < here:
            why = "the destination is still in use while the source is computed"
            return why, [Note("the destination is used here", site_of(use.op.loc))]
    if (last := accesses.own[source][-1]).position > here:
        return "the source is still needed", [Note("it is used here", site_of(last.op.loc))]
    top = copy.ancestor_in(source.block)
    if top is not None and top is not copy and repeats(top):
        return "the source's buffer is the same on every trip of the loop", []
    return None


def _sentence(purpose: Purpose, location: Location | None) -> str:
    text = purpose.text.replace("{op}", quoted(location))
    return text[0].upper() + text[1:]
