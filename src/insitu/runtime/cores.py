"""How many cores this process may use."""

from __future__ import annotations

import os
from pathlib import Path

from ..dialects.insitu import MOST_THREADS

_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def available_cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, _quota() or MOST_THREADS, MOST_THREADS)


def _quota() -> int | None:
    """A container may see every core, and yet be allowed the time of only a few."""
    try:
        allowed, period = map(int, _CPU_LIMIT.read_text().split())
        return -(-allowed // period)
    except (OSError, ValueError):  # It says "max" where there is no limit.
        return None
