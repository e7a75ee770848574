"""Where in a function a buffer needs its bytes, given that only one arm of a branch runs.

It needs them at an op only if some run passes a use of it, then that op, then another use:

    %a = ...            needed
    scf.if %c {         needed
      ...               free: no use of %a can follow
    } else {
      use %a            needed
    }

1. A use inside any other op with regions, such as a loop, counts as all of that op.
2. Once the buffer may go by another name, it is needed on that path until its lifetime ends.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.accesses import BufferAccesses, is_buffer, is_shape_query
from ...ir import CARRIER, CONDITIONAL, VIEW, Block, Operation, Value
from .planner import Request, Span


class _Uses(NamedTuple):
    """The ops of a block that are or hold uses, and for each branch its arms that hold any."""

    ops: dict[Operation, dict[Block, _Uses]]
    renaming: set[Operation]


def needed_spans(buffer: Value, life: Request, accesses: BufferAccesses) -> tuple[Span, ...]:
    """The parts of `life`, in order; none if it has no gap."""
    uses = _uses_of(buffer, accesses)
    if uses is None or not any(uses.ops.values()):
        return ()
    spans: list[Span] = []
    for lower, upper in _spans(uses, None, life.upper, False, accesses):
        lower, upper = max(lower, life.lower), min(upper, life.upper)
        if lower < upper:
            joins = spans and spans[-1][1] == lower
            spans.append((spans.pop()[0] if joins else lower, upper))
    return tuple(spans) if len(spans) > 1 else ()


def _uses_of(buffer: Value, accesses: BufferAccesses) -> _Uses | None:
    """None if one lies outside the buffer's own block."""
    found, views = _Uses({}, set()), [buffer]
    for view in views:
        for user, position in view.uses:
            if user.has(VIEW) and position == 0:
                views.append(user.results[0])
            elif user.name != "memref.dealloc" and not is_shape_query(user):
                if user not in accesses.start or user.ancestor_in(buffer.block) is None:
                    return None
                _add(found, user, buffer.block)
    return found


def _add(uses: _Uses, user: Operation, home: Block) -> None:
    path = [user]
    while path[-1].block is not home:
        path.append(path[-1].block.parent_op or user)
    renames = user.next is None or user.has(CARRIER) or any(map(is_buffer, user.results))
    while True:
        arms = uses.ops.setdefault(op := path.pop(), {})
        if renames:
            uses.renaming.add(op)
        if not path or not op.has(CONDITIONAL):
            return
        uses = arms.setdefault(path[-1].block, _Uses({}, set()))


def _spans(
    uses: _Uses, since: int | None, end: int, is_used_later: bool, accesses: BufferAccesses
) -> Iterator[Span]:
    """In a block that stops before `end`. `since` is its start, if a use may come before it."""
    start = accesses.start
    ops = sorted(uses.ops, key=start.__getitem__)
    for op in ops:
        is_used_before, is_used_after = since is not None, is_used_later or op is not ops[-1]
        if since is not None:
            yield since, start[op] + 1
        if not uses.ops[op] or (is_used_before and is_used_after):
            yield start[op] + is_used_before, accesses.end[op] + 1
        else:
            for arm in sorted(uses.ops[op], key=start.__getitem__):
                entered, stop = start[arm] if is_used_before else None, accesses.end[arm] + 1
                yield from _spans(uses.ops[op][arm], entered, stop, is_used_after, accesses)
        since = accesses.end[op] + 1
        if op in uses.renaming:
            is_used_later = True
            break
    if is_used_later and since is not None:
        yield since, end
