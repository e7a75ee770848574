"""Every pass, by name."""

from __future__ import annotations

from functools import cache

from . import bufferization, conversion, general, loops, to_llvm, transform
from .definition import Pass

# Under the headings of the help.
GROUPS = {
    "General passes": general.PASSES,
    "Bufferization passes": bufferization.PASSES,
    "Partial bufferization, and passes on buffers": bufferization.BUFFER_PASSES,
    "Schedules": transform.PASSES,
    "Passes on scalable vectors": conversion.VECTOR_PASSES,
    "Frontend passes": conversion.FRONTEND_PASSES,
    "Passes on loops": loops.PASSES,
    "Conversion passes": conversion.PASSES,
    "To the LLVM dialect": to_llvm.PASSES,
}


@cache
def by_name() -> dict[str, Pass]:
    entries = [entry for group in GROUPS.values() for entry in group]
    return {name: entry for entry in entries for name in (entry.name, *entry.aliases)}
