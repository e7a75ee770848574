"""The choices of one compilation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..targets import Target


class Options(NamedTuple):
    target: Target
    entry: str | tuple[str, ...] | None = None  # A tuple names several.
    donate: tuple[int, ...] | Mapping[str, tuple[int, ...]] = ()  # By entry, if there are several.
    strict_fp: bool = False
    check: bool = False  # Whether the checker confirms the bufferization.
    fold: bool = True  # Whether ops on constant tensors may be evaluated at compile time.
    vscale: int | None = None  # For scalable vectors, in functions that record no value.
    saves_memory: bool = False  # Whether a smaller arena is worth more time.
    heap: bool = True  # Whether what the arena cannot hold may go on the heap.
    threads: int = 1  # The most that one call may use.
    trust_indices: bool = False  # Whether accesses go unchecked at run time.
    externs: tuple[str, ...] = ()  # The C functions that the program may call.
    libraries: tuple[str, ...] = ()  # Where to find them.
    sizes: tuple[tuple[str, tuple[int, int]], ...] = ()  # The least and the most of open sizes.
    io_in_arena: bool = False  # Whether the arguments and the results lie in the arena too.
    weight_bits: int | None = None  # To which weights are rounded.
    max_arena: int | None = None  # In bytes.
    arena_budget: int | None = None  # What the schedule aims for, in one attempt to meet that.

    @property
    def entries(self) -> tuple[str | None, ...]:
        return self.entry if isinstance(self.entry, tuple) else (self.entry,)
