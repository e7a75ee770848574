"""How many cores this process may use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ..dialects.insitu import MOST_THREADS
from ..targets import sysctl

_PROCESS = Path("/proc/self")
# By the type of the file system: the files that hold a group's allowed time, and then its period.
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def available_cores() -> int:
    """A container may see every core, and yet be allowed the time of only a few."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(
        sysctl.fast_cores() or count or 1, MOST_THREADS, *(_quota(*group) for group in _groups())
    )


def _quota(folder: Path, kind: str) -> int:
    try:
        words = " ".join((folder / name).read_text() for name in _QUOTA_FILES[kind]).split()
        allowed, period = map(int, words)
    except (OSError, ValueError):  # With no limit, version 2 says "max", and version 1 says -1.
        return MOST_THREADS
    return -(-allowed // period) if min(allowed, period) > 0 else MOST_THREADS


def _groups() -> Iterator[tuple[Path, str]]:
    """The folder of this process's group, and those of its ancestors, whose quotas bind it too."""
    own = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines("mountinfo"):
        mount, _, system = line.partition(" - ")
        kind = system.partition(" ")[0]
        if kind not in own or (kind == "cgroup" and "cpu" not in re.split("[ ,]", system)):
            continue
        # A container's mount shows only what lies below some group, its root.
        root, point = map(_unescaped, mount.split(" ")[3:5])
        if own[kind].is_relative_to(root):
            inner = own[kind].relative_to(root)
            if ".." not in inner.parts:  # Or it lies outside this cgroup namespace.
                yield from ((Path(point, path), kind) for path in (inner, *inner.parents))


def _lines(name: str) -> list[str]:
    try:
        return [os.fsdecode(line) for line in (_PROCESS / name).read_bytes().split(b"\n") if line]
    except OSError:
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
