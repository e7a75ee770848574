"""What the schedule and the code generator know of a machine."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..dialects.vector.lengths import GRANULE_BITS
from ..errors import InputError
from ..ir import FloatType, IndexType, IntegerType, Type, VectorType
from ..ir.types import MOST_HARDWARE_VSCALE

SCALABLE_LENGTHS = tuple(GRANULE_BITS << n for n in range(MOST_HARDWARE_VSCALE.bit_length()))

MOST_SCALABLE_LANES = 256
_LANE_BITS = (1, 8, 16, 32, 64)
_DEFAULT_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}


class Target(NamedTuple):
    name: str
    triple: str
    cpu: str
    features: str  # As LLVM takes them: "+avx2,+fma".
    vector_bits: int  # Of a register. Where that is scalable, the least that it can be.
    vector_registers: int
    l1_bytes: int = _DEFAULT_CACHE_BYTES[1]
    l2_bytes: int = _DEFAULT_CACHE_BYTES[2]
    l3_bytes: int = _DEFAULT_CACHE_BYTES[3]
    vscale: int | None = None  # Of a scalable target, if the code is only for that length.

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def arch(self) -> str:
        """'x86_64', 'aarch64' or 'riscv64'."""
        return _arch(self.triple)

    @property
    def is_scalable(self) -> bool:
        """Whether scalable vectors stay so. `vscale` is the length over 128 bits on each."""
        return self.has("sve") or self.has("sme") or self.has("v")

    @property
    def prefers_scalable(self) -> bool:
        """Whether plain loops are best in scalable vectors. Streaming mode suits only SME's."""
        return self.is_scalable and not self.has("sme")

    @property
    def usual_vscale(self) -> int:
        """What is emulated when no length is given. SME's processors have 512 bits."""
        return 4 if self.has("sme") else 1

    def keeps_scalable(self, type: Type) -> bool:
        """Whether code for every length can hold a value of the type. LLVM aborts on the rest."""
        if not isinstance(type, VectorType) or not any(type.scalable):
            return True
        count = math.prod(size for size, scales in zip(type.shape, type.scalable) if scales)
        fits = sum(type.scalable) == 1 and count <= MOST_SCALABLE_LANES
        return self.is_scalable and fits and can_be_a_lane(type.element)

    def without(self, feature: str) -> Target:
        kept = (other for other in self.features.split(",") if other != f"+{feature}")
        return self._replace(features=",".join(kept))

    def specialized(self, vector_bits: int) -> Target:
        """The same machine, known to have vectors of that length."""
        self.check_length(vector_bits)
        return self._replace(vscale=vector_bits // GRANULE_BITS)

    def check_length(self, vector_bits: int) -> None:
        if vector_bits not in SCALABLE_LENGTHS:
            lengths = ", ".join(map(str, SCALABLE_LENGTHS))
            raise InputError(
                f"the vectors of '{self.name}' have one of {lengths} bits, not {vector_bits}"
            )


def _arch(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")


def can_be_a_lane(scalar: Type) -> bool:
    """Of a scalable register."""
    return isinstance(scalar, IntegerType | IndexType | FloatType) and scalar.width in _LANE_BITS


def _described(name: str, arch: str, cpu: str, features: str, bits: int, registers: int) -> Target:
    listed = ",".join(f"+{feature}" for feature in features.split())
    return Target(name, f"{arch}-unknown-linux-gnu", cpu, listed, bits, registers)


_V3 = "sse4.2 popcnt avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
# SME does not imply SVE, which Apple's processors lack.
_SME = "neon fullfp16 bf16 sme sme-f64f64 sme-i16i64"
_TARGETS = {
    target.name: target
    for target in (
        _described("x86-64-v3", "x86_64", "x86-64-v3", _V3, 256, 16),
        _described("x86-64-v4", "x86_64", "x86-64-v4", _V4, 512, 32),
        _described("neon", "aarch64", "generic", "neon", 128, 32),
        _described("sve", "aarch64", "generic", "neon fullfp16 sve", 128, 32),
        _described("sme", "aarch64", "generic", _SME, 128, 32),
        _described("rvv", "riscv64", "generic-rv64", "m a f d c v", 128, 32),
    )
}
NAMES = ("host", *_TARGETS)
_ARCHITECTURES = sorted({target.arch for target in _TARGETS.values()})

# For each target, what may follow a "+", and LLVM's features for it.
_ARM_OPTIONS = {"dotprod": "dotprod", "i8mm": "i8mm", "bf16": "bf16"}
_OPTIONS = {
    "neon": {"fp16": "fullfp16", **_ARM_OPTIONS},
    "sve": {"sve2": "sve2", **_ARM_OPTIONS},
    "sme": {"sme2": "sme2", "f16f16": "sme2 sme-f16f16"},
    "rvv": {"zba": "zba", "zbb": "zbb", "zvfh": "zfh zvfh"},
}
# From Linux's names to LLVM's.
_LINUX_ARM_FEATURES = {
    "asimdhp": "fullfp16",
    "asimddp": "dotprod",
    **{name: name for name in ("i8mm", "bf16", "sve", "sve2", "sme", "sme2")},
    **{f"sme{name}": f"sme-{name}" for name in ("f64f64", "i16i64", "f16f16")},
}


def named(spelling: object) -> Target:
    """The target that a user names, with any optional features: "sme+f16f16"."""
    base, *options = spelling.split("+") if isinstance(spelling, str) else [None]
    if base not in NAMES:
        raise InputError(f"no target is named {spelling!r}; choose from {', '.join(NAMES)}")
    if base == "host" and host().arch not in _ARCHITECTURES:
        raise InputError(
            f"insitu generates code for {', '.join(_ARCHITECTURES)}, but this machine is "
            f"{host().arch}; name another target"
        )
    target, known = host() if base == "host" else _TARGETS[base], _OPTIONS.get(base, {})
    features = target.features.split(",")
    for option in options:
        if option not in known:
            choices = f"choose from {', '.join(known)}" if known else "it has none"
            raise InputError(f"'{base}' has no optional feature {option!r}; {choices}")
        features += [f"+{feature}" for feature in known[option].split()]
    return target._replace(name=str(spelling), features=",".join(dict.fromkeys(features)))


@functools.cache
def host() -> Target:
    import llvmlite.binding as llvm

    try:
        flags = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot ask every system.
        flags = {}
    triple = llvm.get_process_triple()
    if _arch(triple) == "aarch64":
        flags |= dict.fromkeys(arm_features(_processor_listing()), True)
    target = best_for(triple, llvm.get_host_cpu_name(), flags)
    first, second, third = _cache_bytes()
    return target._replace(l1_bytes=first, l2_bytes=second, l3_bytes=third)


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
    present = {name for name, is_set in flags.items() if is_set}
    if _arch(triple) == "x86_64":
        bits = 512 if "avx512f" in present else 256 if "avx" in present else 128
        registers = 32 if bits == 512 else 16
    else:
        # A processor's name implies features that its system may not have enabled.
        cpu = "generic-rv64" if _arch(triple) == "riscv64" else "generic"
        bits, registers, flags = 128, 32, dict.fromkeys(_usable(triple, present), True)
    features = ",".join(f"{'+' if flags[name] else '-'}{name}" for name in sorted(flags))
    return Target("host", triple, cpu, features, bits, registers)


def _usable(triple: str, present: Collection[str]) -> list[str]:
    """The features of the best named target that a processor can run, with its options."""
    names = ("rvv",) if _arch(triple) == "riscv64" else ("sme", "sve", "neon")
    key = {"rvv": "v"}
    name = next((name for name in names if key.get(name, name) in present), names[-1])
    optional = " ".join(_OPTIONS[name].values()).split()
    wanted = [feature[1:] for feature in _TARGETS[name].features.split(",")] + optional
    always = ("m", "a", "f", "d", "c", "neon")  # Linux and macOS run on nothing less.
    return [feature for feature in wanted if feature in present or feature in always]


def runs_natively(target: Target, vscale: int | None = None) -> bool:
    """Whether this process can run the target's code. A length that is asked for is emulated."""
    if target.name == "host":
        return True
    ours = host()
    if "linux" not in ours.triple or (vscale and target.is_scalable):
        return False
    needed = (feature[1:] for feature in target.features.split(",") if feature[:1] == "+")
    return target.arch == ours.arch and all(map(ours.has, needed))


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
