"""What all the targets of one instruction set share: how its tools and systems name things."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

_DARWIN = "apple-darwin"


class Architecture(NamedTuple):
    name: str  # As triples, QEMU's programs and cross compilers spell it.
    pointer_bits: int
    debian_name: str = ""
    loader: str = ""  # Of dynamically linked programs on Linux.
    # QEMU's `-cpu`, from the features and the length of the vectors. It has as little as the
    # target promises, so that code that needs more fails there too.
    qemu_processor: Callable[[Set[str], int], str] = lambda features, bits: "max"
    abi: str = ""  # LLVM's name, unless its default is right.
    # Edits LLVM's assembly, given the features, so that an assembler needs no flags.
    for_assembler: Callable[[str, Sequence[str]], str] = lambda assembly, features: assembly
    baseline: tuple[str, ...] = ()  # The features without which Linux and macOS do not run.
    system: str = "linux-gnu"  # What follows the name in the triple of GNU's tools.
    llvm_may_abort: bool = True  # Then LLVM is called in another process.
    needs_short_blocks: bool = True  # Whether unoptimized code compiles in quadratic time.
    has_far_data: bool = False  # Whether linkers keep large sections out of the code's way.
    gnu_name: str = ""  # Of the tools, where those of another architecture serve this one too.
    # For bare metal: the flags by which GCC finds libraries for the features, and what has those.
    library_flags: Callable[[Set[str]], list[str]] = lambda features: []
    toolchain_packages: str = ""

    @property
    def is_bare_metal(self) -> bool:
        """Whether code runs with no operating system, from where it was linked."""
        return self.system in ("none-eabi", "unknown-elf")

    @property
    def is_darwin(self) -> bool:
        """Whether objects are Mach-O, and calls follow Apple's conventions."""
        return self.system == _DARWIN

    @property
    def symbol_prefix(self) -> str:
        """What stands before a name of C's in an object."""
        return "_" if self.is_darwin else ""

    @property
    def gnu_triple(self) -> str:
        return f"{self.gnu_name or self.name}-{self.system}"


def _arm_processor(features: Set[str], bits: int) -> str:
    if "sme" in features:
        return f"max,sme-default-vector-length={bits // 8},sme_fa64=off"
    if "sve" in features:
        return f"max,sve-default-vector-length={bits // 8}"
    return "cortex-a72" if features == {"neon"} else "max"


def _arm_assembly(assembly: str, features: Sequence[str], base: str = "armv8-a") -> str:
    """LLVM names no features."""
    names = [{"neon": "simd", "fullfp16": "fp16"}.get(feature, feature) for feature in features]
    # Assemblers disagree on the names of these, so they are named only where they may be needed.
    if not re.search(r"\bza\d?\.d\b", assembly):
        names = [name for name in names if name not in ("sme-f64f64", "sme-i16i64")]
    # GNU as 2.40 knows this register only by its number in DWARF.
    assembly = re.sub(r"(?m)^(\t\.cfi_\w+ )vg\b", r"\g<1>46", assembly)
    return f"\t.arch\t{'+'.join([base, *names])}\n{assembly}"


def _thumb_assembly(assembly: str, features: Sequence[str]) -> str:
    """GNU as 2.40 knows Armv8.1-M, but not its processors by name."""
    assembly, count = re.subn(r"(?m)^\t\.cpu\tcortex-m[58]5$", "\t.arch\tarmv8.1-m.main", assembly)
    extensions = "".join(f"\t.arch_extension\t{f}\n" for f in ("dsp", "mve") if f in features)
    return assembly.replace("\t.file\t", f"{extensions * count}\t.file\t", 1)


def _riscv_assembly(assembly: str, features: Sequence[str]) -> str:
    """LLVM names every implied feature, and an older assembler refuses those it does not know."""
    letters = "".join(feature for feature in features if len(feature) == 1)
    name = "_".join([f"i{letters}", "zicsr", *(f for f in features if len(f) > 1)])
    return re.sub(r'(?m)^(\t\.attribute\t5, "rv\d+).*', rf'\g<1>{name}"', assembly, count=1)


def _riscv_processor(features: Set[str], bits: int) -> str:
    half = ",zfh=true,zvfh=true" if "zvfh" in features else ""
    agnostic = "rvv_ta_all_1s=true,rvv_ma_all_1s=true"
    return f"rv64,v=true,vlen={bits},vext_spec=v1.0,{agnostic}{half}"


def _thumb_libraries(features: Set[str]) -> list[str]:
    """The oldest architecture that serves, since old toolchains lack libraries for the newest."""
    if "strict-align" in features:
        return ["-mthumb", "-march=armv6s-m", "-mfloat-abi=soft"]
    if "fpregs" not in features:
        return ["-mthumb", "-march=armv7-m", "-mfloat-abi=soft"]
    base = "armv7e-m" if "dsp" in features else "armv8-m.main"
    return ["-mthumb", f"-march={base}+fp{'.dp' * ('fp64' in features)}", "-mfloat-abi=hard"]


X86_64 = Architecture(
    "x86_64",
    64,
    "amd64",
    "ld-linux-x86-64.so.2",
    lambda *_: "max",
    llvm_may_abort=False,
    needs_short_blocks=False,
    has_far_data=True,
)
AARCH64 = Architecture(
    "aarch64",
    64,
    "arm64",
    "ld-linux-aarch64.so.1",
    _arm_processor,
    for_assembler=_arm_assembly,
    baseline=("neon",),
)
RISCV64 = Architecture(
    "riscv64",
    64,
    "riscv64",
    "ld-linux-riscv64-lp64d.so.1",
    _riscv_processor,
    abi="lp64d",
    for_assembler=_riscv_assembly,
    baseline=("m", "a", "f", "d", "c"),
)
THUMB = Architecture(
    "arm",
    32,
    system="none-eabi",
    for_assembler=_thumb_assembly,
    library_flags=_thumb_libraries,
    toolchain_packages="gcc-arm-none-eabi and libnewlib-arm-none-eabi",
)
RISCV32 = Architecture(
    "riscv32",
    32,
    abi="ilp32",
    for_assembler=_riscv_assembly,
    system="unknown-elf",
    gnu_name="riscv64",
    library_flags=lambda features: ["--specs=picolibc.specs", "-march=rv32im", "-mabi=ilp32"],
    toolchain_packages="gcc-riscv64-unknown-elf and picolibc-riscv64-unknown-elf",
)
ARCHITECTURES = {each.name: each for each in (AARCH64, RISCV64, X86_64, THUMB, RISCV32)}
_ON_DARWIN = {
    "aarch64": AARCH64._replace(
        system=_DARWIN,
        for_assembler=functools.partial(_arm_assembly, base="armv8.5-a+fp16fml+sha3"),
    ),
    "x86_64": X86_64._replace(system=_DARWIN, has_far_data=False),
}


def is_apple(triple: str) -> bool:
    return "-apple-" in triple


@functools.cache
def architecture_of(triple: str) -> Architecture:
    return (_ON_DARWIN if is_apple(triple) else ARCHITECTURES)[arch_of(triple)]


def arch_of(triple: str) -> str:
    name = triple.partition("-")[0]
    return "arm" if name.startswith("thumb") else name.replace("arm64", "aarch64")
