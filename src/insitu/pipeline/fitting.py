"""`--max-arena`: tries ever thriftier options until the planned arena is small enough.

The schedule only estimates memory, so each attempt goes as far as the real plan. There are at most
nine, and a program that fits as it is takes one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..bufferize.memory import Arena
from ..bufferize.memory.planner import Request, fullest
from ..errors import CompileError, Location
from .settings import Options

T = TypeVar("T")

_MOST_CORRECTIONS = 3  # Of a budget, by how far its real plan was off.
_MOST_NOTES = 3


class ArenaTooLarge(Exception):
    def __init__(self, arena: Arena, size: int) -> None:
        self.arena, self.size = arena, size


def require_small_enough(arena: Arena, limit: int | None) -> None:
    if limit is None:
        return
    if not isinstance(arena.size, int):
        raise CompileError(
            "--max-arena needs a bound on every open size; give each one with --size"
        )
    if arena.size > limit:
        raise ArenaTooLarge(arena, arena.size)


def first_that_fits(attempt: Callable[[Options], T], options: Options) -> tuple[T, Options]:
    """The quicker options come first. `attempt` raises `ArenaTooLarge`."""
    limit = options.max_arena or 0
    try:
        return attempt(options), options
    except ArenaTooLarge as failure:
        least = failure
    budget, size = limit, least.size
    for _ in range(_MOST_CORRECTIONS):
        try:
            return attempt(aimed := options._replace(arena_budget=budget)), aimed
        except ArenaTooLarge as failure:
            if failure.size == size:
                break
            budget, size = max(budget - (failure.size - limit), 0), failure.size
    # These do not depend on the limit, so the least of them is sure to be reached again.
    thrifty = options._replace(saves_memory=True)
    others = [thrifty, options._replace(arena_budget=0), thrifty._replace(arena_budget=0)]
    others += [each._replace(threads=1) for each in others[::2] if options.threads > 1]
    for i, each in enumerate(others):
        try:
            if each not in (options, *others[:i]):
                return attempt(each), each
        except ArenaTooLarge as failure:
            least = failure if failure.size < least.size else least
    raise _refusal(least, limit)


def _refusal(least: ArenaTooLarge, limit: int) -> CompileError:
    """At the op where the most is live, with the largest of those buffers."""
    frame = next(frame for frame in least.arena.frames.values() if frame.size == least.size)
    sized = [(p, p.size) for p in frame.placements if isinstance(p.size, int)]
    time, _ = fullest([Request(p.lower, p.upper, size) for p, size in sized])
    live = sorted((x for x in sized if x[0].lower <= time < x[0].upper), key=lambda x: -x[1])
    notes: list[tuple[str, Location | None]] = [
        (f"{size} bytes are in use there for this", p.op.loc) for p, size in live[:_MOST_NOTES]
    ]
    message = (
        f"the arena cannot be made to fit {limit} bytes: the least is {least.size}, "
        "which this layer decides"
    )
    return CompileError(message, frame.ops[time].loc if frame.ops else None, notes)
