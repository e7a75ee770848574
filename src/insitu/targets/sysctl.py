"""What macOS says of the processor. On another system, nothing."""

from __future__ import annotations

import ctypes
import sys

_LONGEST_VALUE = 64
# From the names under `hw.optional.arm` to LLVM's.
_ARM_FEATURES = {
    "FEAT_FP16": "fullfp16",
    "FEAT_DotProd": "dotprod",
    **{f"FEAT_{name.upper()}": name for name in ("i8mm", "bf16", "sme", "sme2")},
    **{f"FEAT_SME_{name.upper()}": f"sme-{name}" for name in ("f64f64", "i16i64", "f16f16")},
}


def read(name: str) -> bytes:
    """Empty if the system does not know the name."""
    if sys.platform != "darwin":
        return b""
    value, size = ctypes.create_string_buffer(_LONGEST_VALUE), ctypes.c_size_t(_LONGEST_VALUE)
    ask = ctypes.CDLL(None).sysctlbyname
    failed = ask(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def _number(name: str) -> int:
    """Some have 32 bits, and some 64."""
    return int.from_bytes(read(name), "little")


def arm_features() -> set[str]:
    """LLVM finds none of these on macOS."""
    return {ours for name, ours in _ARM_FEATURES.items() if _number(f"hw.optional.arm.{name}")}


def streaming_bits() -> int:
    return 8 * _number("hw.optional.arm.sme_max_svl_b")


def cache_bytes() -> dict[int, int]:
    """By level, for the fastest cores. Where they share the second, each counts on its part."""
    # Without a level, Apple's own processors give the sizes of their slowest cores.
    first, second, third = (
        _number(f"hw.perflevel0.{name}cachesize") or _number(f"hw.{name}cachesize")
        for name in ("l1d", "l2", "l3")
    )
    sharers = 1 if third else _number("hw.perflevel0.cpusperl2") or 1
    sizes = {1: first, 2: second // sharers, 3: third or second}
    return {level: size for level, size in sizes.items() if size}


def fast_cores() -> int:
    """All but the efficiency cores, for which the others would wait at the end of each loop."""
    levels = [f"hw.perflevel{level}" for level in range(_number("hw.nperflevels"))]
    fast = (level for level in levels if not read(f"{level}.name").startswith(b"Efficiency"))
    named = fast if read("hw.perflevel0.name") else levels[:1]
    return sum(_number(f"{level}.logicalcpu") for level in named)
