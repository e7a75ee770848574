"""Describes the machine that this process runs on."""

from __future__ import annotations

from pathlib import Path

from . import sysctl
from .architectures import arch_of, is_apple
from .catalog import OPTIONS, TARGETS, X86_COSTS
from .costs import Costs
from .description import DEFAULT_CACHE_BYTES, Target

_OLDEST_MAC = TARGETS["apple-m1"]
# From Linux's names to LLVM's.
_LINUX_ARM_FEATURES = {
    "asimdhp": "fullfp16",
    "asimddp": "dotprod",
    **{name: name for name in ("i8mm", "bf16", "sve", "sve2", "sme", "sme2")},
    **{f"sme{name}": f"sme-{name}" for name in ("f64f64", "i16i64", "f16f16")},
}


def this_processor() -> Target:
    import llvmlite.binding as llvm

    try:
        flags = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot ask every system.
        flags = {}
    triple = llvm.get_process_triple()
    if arch_of(triple) == "aarch64":
        flags |= dict.fromkeys(arm_features(_processor_listing()) | sysctl.arm_features(), True)
    return best_for(triple, llvm.get_host_cpu_name(), flags)


def _processor_listing() -> str:
    try:
        return Path("/proc/cpuinfo").read_text(errors="replace")
    except OSError:
        return ""


def arm_features(listing: str) -> set[str]:
    """Those that every core has in Linux's `/proc/cpuinfo`, of which LLVM overlooks most."""
    lines = (line.partition(":") for line in listing.splitlines())
    cores = [set(names.split()) for key, _, names in lines if key.strip() == "Features"]
    common = set.intersection(*cores) if cores else set()
    return {feature for name, feature in _LINUX_ARM_FEATURES.items() if name in common}


def best_for(triple: str, cpu: str, flags: dict[str, bool]) -> Target:
    """The description of a processor that has the features whose flags are set."""
    present, costs = {name for name, is_set in flags.items() if is_set}, Costs()
    if arch_of(triple) == "x86_64":
        bits = 512 if "avx512f" in present else 256 if "avx" in present else 128
        registers, costs = 32 if bits == 512 else 16, X86_COSTS.get(cpu, costs)
    else:
        # A processor's name implies features that its system may not have enabled.
        like = _nearest_named(triple, present)
        cpu, bits, registers, costs = like.cpu, like.vector_bits, like.vector_registers, like.costs
        wanted = [*like.enabled_features, *" ".join(OPTIONS.get(like.name, {}).values()).split()]
        flags = dict.fromkeys(present.union(like.architecture.baseline).intersection(wanted), True)
        if like.is_darwin:
            cpu, flags = _OLDEST_MAC.cpu, flags | dict.fromkeys(_OLDEST_MAC.enabled_features, True)
    features = ",".join(f"{'+' if flags[name] else '-'}{name}" for name in sorted(flags))
    return Target("host", triple, cpu, features, bits, registers, costs=costs)


def _nearest_named(triple: str, present: set[str]) -> Target:
    """The architecture's last target that is named after a present feature, or else its first."""
    if is_apple(triple):
        return TARGETS["apple-m4"] if "sme" in present else _OLDEST_MAC
    rows = [row for row in TARGETS.values() if row.arch == arch_of(triple)] or [*TARGETS.values()]
    return next((row for row in reversed(rows) if row.name in present), rows[0])


def cache_bytes() -> list[int]:
    """The data caches as the system reports them, or else common sizes."""
    sizes = DEFAULT_CACHE_BYTES | sysctl.cache_bytes()
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((cache / n).read_text().strip() for n in ("type", "level", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return [sizes[level] for level in DEFAULT_CACHE_BYTES]
