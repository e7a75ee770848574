"""`--max-arena` and `--optimize memory`: tries options until the planned arena is small enough.

The schedule only estimates memory, so each attempt goes as far as the real plan. There are at most
nine, and a program that fits as it is takes one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter

from ..backend.lowered import Lowered
from ..bufferize.memory import Arena
from ..bufferize.memory.planner import Request, fullest
from ..errors import CompileError, InsituError, Location
from .settings import Options

Attempt = Callable[[Options], Lowered]

# In so small an arena, what the estimates leave out can outweigh what they save.
_SMALL_ARENA = 16 << 10
_MOST_BUDGETS = 3  # Each is the one before, less what the real plan had too much.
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


def best_attempt(attempt: Attempt, options: Options) -> tuple[Lowered, Options]:
    """For options that have a limit on the arena, or that save memory."""
    if options.max_arena is not None:
        return _first_that_fits(attempt, options)
    thrifty, plain = attempt(options), options._replace(saves_memory=False)
    if isinstance(size := thrifty.arena.size, int) and 0 < size <= _SMALL_ARENA:
        with suppress(ArenaTooLarge, InsituError):
            return attempt(plain._replace(max_arena=size - 1)), plain
    return thrifty, options


def _first_that_fits(attempt: Attempt, options: Options) -> tuple[Lowered, Options]:
    """The quicker options come first. `attempt` raises `ArenaTooLarge`."""
    limit, failures = options.max_arena or 0, dict[tuple[object, ...], ArenaTooLarge]()

    def key(each: Options) -> tuple[object, ...]:
        return each.saves_memory, each.arena_budget, each.threads

    thrifty = options._replace(saves_memory=True)
    # These do not depend on the limit, so the least of them is sure to be reached again.
    fixed = [options, thrifty, options._replace(arena_budget=0), thrifty._replace(arena_budget=0)]
    fixed += [each._replace(threads=1) for each in fixed[1::2]]

    def candidates() -> Iterator[Options]:
        # A microcontroller's default gives up some time for memory, which a limit may not need.
        if options.saves_memory or not options.target.is_bare_metal:
            yield options
        budget, sizes = limit, [failure.size for failure in failures.values()]
        for _ in range(_MOST_BUDGETS):
            yield (aimed := options._replace(arena_budget=budget))
            sizes.append(size := failures[key(aimed)].size)
            if sizes.count(size) > 2:
                break  # The budget makes no difference.
            budget = max(budget - (size - limit) * sizes.count(size) ** 2, 0)
        yield from fixed

    for each in candidates():
        try:
            if key(each) not in failures:
                return attempt(each), each
        except ArenaTooLarge as failure:
            failures[key(each)] = failure.with_traceback(None)
    raise _refusal(min((failures[key(each)] for each in fixed), key=attrgetter("size")), limit)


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
