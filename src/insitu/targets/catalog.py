"""The targets that have a name."""

from __future__ import annotations

from typing import Any

from . import boards
from .architectures import AARCH64, RISCV64, X86_64, Architecture
from .costs import Costs
from .description import THUMB_REGISTERS, Target


def _described(
    name: str, arch: Architecture, cpu: str, features: str, bits: int, registers: int, **other: Any
) -> Target:
    """`other` overrides fields of `Target`, such as `l2_bytes`, `costs` or `triple`."""
    triple = f"{arch.name}-unknown-{arch.system}"
    listed = ",".join(f"+{feature}" for feature in features.split())
    return Target(name, triple, cpu, listed, bits, registers)._replace(**other)


def _apple(name: str, macos: int, features: str, shared_mib: int, costs: Costs) -> Target:
    """Its performance cores, four of which share a second cache. `macos` is its first system."""
    triple, shared = f"arm64-apple-macosx{macos}.0.0", shared_mib << 20
    caches = {"l1_bytes": 128 << 10, "l2_bytes": shared // 4, "l3_bytes": shared}
    return _described(name, AARCH64, name, features, 128, 32, triple=triple, costs=costs, **caches)


# One instruction at a time, from flash, of which there is little: only a short body is unrolled.
_IN_ORDER = Costs(
    issue_width=1,
    load_ports=1,
    store=1,
    latency=2,
    loop_overhead=3,
    copy_bandwidth=2,
    l1_way_bytes=0,
    code_price=512,
    unroll=2,
    interleaved_work=16,
)


def _core(
    name: str, triple: str, features: str, bits: int, registers: int, board: boards.Board
) -> Target:
    """A microcontroller. Nothing in its memory needs more alignment than a double has."""
    cpu = name if name.startswith("cortex") else "generic-rv32"
    core = Target(
        name, triple, cpu, "", bits, registers, 0, 0, 0, costs=_IN_ORDER, alignment=8, board=board
    )
    return core.with_features(features)


# With "gnueabi" LLVM calls `memcpy`, and not the `__aeabi_memcpy` that small C libraries lack.
_V6M, _RV32 = "thumbv6m-unknown-none-gnueabi", "riscv32-unknown-none-elf"
_V7EM, _V8M, _V81M = (f"thumbv{v}-unknown-none-gnueabihf" for v in ("7em", "8m.main", "8.1m.main"))
# Helium's float instructions flush subnormals to zero, so floats stay with the scalar unit.
_HELIUM = "dsp fpregs fp-armv8d16sp fp64 mve -mve.fp"
_V3 = "sse4.2 popcnt avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
# SME does not imply SVE, which Apple's processors lack.
_SME = "neon fullfp16 bf16 sme sme-f64f64 sme-i16i64"
_M1 = "neon fullfp16 dotprod"
_M4 = f"{_M1} i8mm bf16 sme sme-f64f64 sme-i16i64 sme2"
_M1_COSTS = Costs(issue_width=4, load_ports=3, latency=4, l1_way_bytes=16 << 10)
# SME is a unit beside the second cache. Published benchmarks give it an outer product in a cycle,
# and a plain vector instruction in four. The cost of entering is an estimate.
_M4_COSTS = _M1_COSTS._replace(streaming_entry=500, streaming_vector=4, outer_product=1)
# By LLVM's name, for hosts. Zen 1 runs an instruction on 256 bits, or loads them, as two halves.
X86_COSTS = {"znver1": Costs(issue_width=1, load_ports=1, latency=5)}
TARGETS = {
    target.name: target
    for target in (
        _described("x86-64-v3", X86_64, "x86-64-v3", _V3, 256, 16),
        _described("x86-64-v4", X86_64, "x86-64-v4", _V4, 512, 32),
        _described("neon", AARCH64, "generic", "neon", 128, 32),
        _described("sve", AARCH64, "generic", "neon fullfp16 sve", 128, 32),
        _described("sme", AARCH64, "generic", _SME, 128, 32),
        _apple("apple-m1", 11, _M1, 12, _M1_COSTS),
        _apple("apple-m4", 15, _M4, 16, _M4_COSTS),
        _described("rvv", RISCV64, "generic-rv64", "m a f d c v", 128, 32),
        _core("cortex-m0plus", _V6M, "strict-align", 32, 8, boards.MICROBIT),
        _core("cortex-m4", _V7EM, "dsp fpregs", 32, THUMB_REGISTERS, boards.AN386),
        _core(
            "cortex-m7", _V7EM, "dsp fpregs fp-armv8d16sp -fp64", 32, THUMB_REGISTERS, boards.AN500
        ),
        _core("cortex-m33", _V8M, "dsp fpregs fp-armv8d16sp", 32, THUMB_REGISTERS, boards.AN505),
        _core("cortex-m55", _V81M, _HELIUM, 128, 8, boards.AN547),
        _core("cortex-m85", _V81M, _HELIUM, 128, 8, boards.AN547),
        _core("rv32imc", _RV32, "m c", 32, 28, boards.VIRT32),
    )
}

# For each target, what may follow a "+", and LLVM's features for it.
_ARM_OPTIONS = {"dotprod": "dotprod", "i8mm": "i8mm", "bf16": "bf16"}
OPTIONS = {
    "x86-64-v3": {"avxvnni": "avxvnni"},
    "x86-64-v4": {"avx512vnni": "avx512vnni", "avx512bf16": "avx512bf16"},
    "neon": {"fp16": "fullfp16", **_ARM_OPTIONS},
    "sve": {"sve2": "sve2", **_ARM_OPTIONS},
    "sme": {"sme2": "sme2", "f16f16": "sme2 sme-f16f16"},
    "apple-m1": {"i8mm": "i8mm", "bf16": "bf16"},
    "apple-m4": {"f16f16": "sme-f16f16"},
    "rvv": {"zba": "zba", "zbb": "zbb", "zvfh": "zfh zvfh"},
    "cortex-m7": {"fp64": "fp64 fp-armv8d16"},
    "cortex-m33": {"nodsp": "-dsp"},
    "cortex-m55": {"nomve": "-mve"},
    "cortex-m85": {"nomve": "-mve"},
}
