"""What the schedule and the code generator know of a machine."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

_DEFAULT_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}


class Target(NamedTuple):
    name: str
    triple: str
    cpu: str
    features: str  # As LLVM takes them: "+avx2,+fma".
    vector_bits: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@functools.cache
def host() -> Target:
    import llvmlite.binding as llvm

    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if triple.startswith("x86_64"):
        bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
        registers = 32 if bits == 512 else 16
    else:
        bits, registers = 128, 32
    cpu = llvm.get_host_cpu_name()
    return Target("host", triple, cpu, features.flatten(), bits, registers, *_cache_bytes())


def _cache_bytes() -> list[int]:
    """The data caches as Linux reports them, or common sizes elsewhere."""
    sizes = dict(_DEFAULT_CACHE_BYTES)
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((cache / n).read_text().strip() for n in ("type", "level", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return [sizes[level] for level in _DEFAULT_CACHE_BYTES]
