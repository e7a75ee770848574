"""What all the targets of one instruction set share: how its tools and systems name things."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from typing import NamedTuple


class Architecture(NamedTuple):
    name: str  # As triples, QEMU's programs and cross compilers spell it.
    pointer_bits: int
    debian_name: str
    loader: str  # Of dynamically linked programs on Linux.
    # QEMU's `-cpu`, from the features and the length of the vectors. It has as little as the
    # target promises, so that code that needs more fails there too.
    qemu_processor: Callable[[Set[str], int], str]
    abi: str = ""  # LLVM's name, unless its default is right.
    assembler_names: Mapping[str, str] = {}  # Of the features that LLVM spells otherwise.
    baseline: tuple[str, ...] = ()  # The features without which Linux and macOS do not run.


def _arm_processor(features: Set[str], bits: int) -> str:
    if "sme" in features:
        return f"max,sme-default-vector-length={bits // 8},sme_fa64=off"
    if "sve" in features:
        return f"max,sve-default-vector-length={bits // 8}"
    return "cortex-a72" if features == {"neon"} else "max"


def _riscv_processor(features: Set[str], bits: int) -> str:
    half = ",zfh=true,zvfh=true" if "zvfh" in features else ""
    agnostic = "rvv_ta_all_1s=true,rvv_ma_all_1s=true"
    return f"rv64,v=true,vlen={bits},vext_spec=v1.0,{agnostic}{half}"


X86_64 = Architecture("x86_64", 64, "amd64", "ld-linux-x86-64.so.2", lambda *_: "max")
AARCH64 = Architecture(
    "aarch64",
    64,
    "arm64",
    "ld-linux-aarch64.so.1",
    _arm_processor,
    assembler_names={"neon": "simd", "fullfp16": "fp16"},
    baseline=("neon",),
)
RISCV64 = Architecture(
    "riscv64",
    64,
    "riscv64",
    "ld-linux-riscv64-lp64d.so.1",
    _riscv_processor,
    abi="lp64d",
    baseline=("m", "a", "f", "d", "c"),
)
ARCHITECTURES = {each.name: each for each in (AARCH64, RISCV64, X86_64)}


def arch_of(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")
