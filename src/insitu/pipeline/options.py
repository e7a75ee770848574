"""The choices of one compilation."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..autoschedule import DefaultSchedule
from ..ir import Operation
from ..targets import Target


class Options(NamedTuple):
    target: Target
    entry: str | None = None
    donate: tuple[int, ...] = ()
    strict_fp: bool = False
    check: bool = False  # Whether the checker confirms the bufferization.
    fold: bool = True  # Whether ops on constant tensors may be evaluated at compile time.
    # Runs the program's own schedule on a module and its entry, and returns the entry.
    schedule: Callable[[Operation, Operation, DefaultSchedule], Operation] | None = None
    vscale: int | None = None  # For scalable vectors, in functions that record no value.
    saves_memory: bool = False  # Whether a smaller arena is worth more time.
    heap: bool = True  # Whether what the arena cannot hold may go on the heap.
    threads: int = 1  # The most that one call may use.
    trust_indices: bool = False  # Whether accesses go unchecked at run time.
    externs: tuple[str, ...] = ()  # The C functions that the program may call.
    libraries: tuple[str, ...] = ()  # Where to find them.
