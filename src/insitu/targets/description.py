"""What the schedule and the code generator know of a machine."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ..dialects.vector.lengths import GRANULE_BITS
from ..errors import InputError
from ..ir import F32, F64, FloatType, IndexType, IntegerType, Type, VectorType, byte_size
from ..ir.types import MOST_HARDWARE_VSCALE
from .architectures import Architecture, arch_of, architecture_of
from .boards import Board
from .costs import Costs
from .instructions import DOTS, SCALAR_DOTS, Dot

SCALABLE_LENGTHS = tuple(GRANULE_BITS << n for n in range(MOST_HARDWARE_VSCALE.bit_length()))

MOST_SCALABLE_LANES = 256
THUMB_REGISTERS = 14  # All but the stack pointer and the program counter.
_LANE_BITS = (1, 8, 16, 32, 64)
DEFAULT_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}


@functools.lru_cache
def _enabled(features: str) -> frozenset[str]:
    return frozenset(feature[1:] for feature in features.split(",") if feature[:1] == "+")


class Target(NamedTuple):
    """Stored programs hold these fields by position, so a new one goes last, with a default."""

    name: str
    triple: str
    cpu: str
    features: str  # As LLVM takes them: "+avx2,+fma".
    vector_bits: int  # Of a register: the least if that is scalable, and a word if it has none.
    vector_registers: int
    l1_bytes: int = DEFAULT_CACHE_BYTES[1]
    l2_bytes: int = DEFAULT_CACHE_BYTES[2]
    l3_bytes: int = DEFAULT_CACHE_BYTES[3]
    vscale: int | None = None  # Of a scalable target, if the code is only for that length.
    costs: Costs = Costs()
    alignment: int = 64  # Of the arena, the state and the weights: a cache line, if it has those.
    board: Board | None = None  # What emulates a microcontroller.

    def has(self, feature: str) -> bool:
        return feature in _enabled(self.features)

    @property
    def enabled_features(self) -> list[str]:
        return [feature[1:] for feature in self.features.split(",") if feature[:1] == "+"]

    @property
    def arch(self) -> str:
        return arch_of(self.triple)

    @property
    def architecture(self) -> Architecture:
        return architecture_of(self.triple)

    @property
    def pointer_bits(self) -> int:
        """Also the width of `index`."""
        return self.architecture.pointer_bits

    @property
    def is_bare_metal(self) -> bool:
        return self.architecture.is_bare_metal

    @property
    def is_darwin(self) -> bool:
        return self.architecture.is_darwin

    def for_emulator(self) -> Target:
        """QEMU runs no program of macOS, so that code runs as Linux's, with the same features."""
        if not self.is_darwin:
            return self
        linux = self._replace(triple=f"{self.arch}-unknown-linux-gnu")
        return linux.with_features("reserve-x18") if self.arch == "aarch64" else linux

    @property
    def has_vectors(self) -> bool:
        """Without them, LLVM computes each lane of a vector in a scalar register."""
        return self.vector_bits > self.pointer_bits

    def lanes(self, element: Type) -> int:
        """How many fit in a register, and at least one."""
        return max(self.vector_bits // 8 // byte_size(element), 1)

    @property
    def float_abi(self) -> str:
        """With "soft", floats are computed by the compiler's library, in integer registers."""
        return "soft" if self.is_bare_metal and not self.has("fpregs") else "hard"

    def qemu_processor(self, vector_bits: int) -> str:
        return self.architecture.qemu_processor(set(self.enabled_features), vector_bits)

    @property
    def dots(self) -> tuple[Dot, ...]:
        """Its instructions that sum products."""
        return _dots_with(self.features)

    @property
    def scalar_dot(self) -> Dot | None:
        return next((dot for dot in SCALAR_DOTS if self.has(dot.features)), None)

    @property
    def scalar_registers(self) -> int:
        """Of a microcontroller."""
        return THUMB_REGISTERS if self.has_vectors else self.vector_registers

    @property
    def multiplies_wide(self) -> bool:
        """Whether an instruction gives the high word of a product."""
        return not self.triple.startswith("thumbv6m")

    def has_fma(self, type: Type) -> bool:
        """Whether a fused multiply-add is an instruction, and not a library call."""
        if self.is_bare_metal:
            return (type is F32 and self.has("fpregs")) or (type is F64 and self.has("fp64"))
        return type in (F32, F64) and (self.arch != "x86_64" or self.has("fma"))

    def rounds(self, type: Type) -> bool:
        """Whether rounding a float to a whole number is an instruction, or is in every libm."""
        return not self.is_bare_metal or (self.has("fp-armv8d16sp") and self.has_fma(type))

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a multiply-add takes a scalar factor from a register that stays occupied, and
        not from a broadcast that is loaded just before it."""
        return self.has("neon")

    @property
    def has_masks(self) -> bool:
        """Whether a masked store costs about as much as a plain one."""
        return any(map(self.has, ("avx512f", "sve", "mve", "v")))

    @property
    def predicates_each_register(self) -> bool:
        """Whether a masked vector of several registers takes an instruction for each one's mask."""
        return self.has("sve")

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

    def with_features(self, changes: str) -> Target:
        """`changes` has features to add, and with a "-" to remove: "fp64 -dsp"."""
        listed = {feature[1:]: feature for feature in self.features.split(",") if feature}
        for change in changes.split():
            listed[change.removeprefix("-")] = change if change[0] == "-" else f"+{change}"
        changed = self._replace(features=",".join(listed.values()))
        if self.has("mve") and not changed.has("mve"):
            return changed._replace(vector_bits=32, vector_registers=THUMB_REGISTERS)
        return changed

    def with_float_abi(self, abi: object) -> Target:
        if abi not in ("hard", "soft"):
            raise InputError(f"float_abi must be 'hard' or 'soft', but is {abi!r}")
        if abi == self.float_abi:
            return self
        if not self.triple.endswith("eabihf"):
            raise InputError(f"'{self.name}' has only the {self.float_abi} float ABI")
        # As with GCC and Clang, it leaves the FPU's registers alone, which are Helium's too.
        soft = self.with_features("-fp-armv8d16 -fp-armv8d16sp -fp64 -mve -fpregs soft-float")
        return soft._replace(triple=self.triple.removesuffix("hf"))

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


@functools.cache
def _dots_with(features: str) -> tuple[Dot, ...]:
    present = {feature[1:] for feature in features.split(",") if feature[:1] == "+"}
    return tuple(dot for dot in DOTS if present.issuperset(dot.features.split()))


def can_be_a_lane(scalar: Type) -> bool:
    """Of a scalable register."""
    return isinstance(scalar, IntegerType | IndexType | FloatType) and scalar.width in _LANE_BITS
