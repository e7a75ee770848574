"""The table of instructions that LLVM does not find by itself, and who has them.

The default schedule shapes contractions to fit a row, the lowering of vectors leaves those whole,
and the code generator calls the row's intrinsic. Integers are matched by the values that they can
have, not by their types, and only to instructions that are exact for all of those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..ir import BF16, F32, I8, I16, I32, I64, IntegerType, Type, bit_width

U8 = IntegerType(8, "u")

Factor = range | Type  # The values that an integer can have, or the type of a float.


class Dot(NamedTuple):
    """Each of `lanes` sums gets the products of `ways` neighbouring lanes of two registers."""

    features: str  # It needs all of them.
    left: Type  # A signless integer is signed.
    right: Type
    total: Type
    ways: int
    lanes: int  # If it is scalable, in 128 bits.
    intrinsic: str  # Without "llvm.".
    accumulates: bool = True  # Whether it takes the sums so far, before the factors.
    flushes_subnormals: bool = False
    # If the intrinsic sums only pairs, and saturates them to 16 bits: the one that multiplies
    # those by 1 and sums pairs again.
    widening: str = ""
    rows: int = 1  # With more, it multiplies matrices, and the sums lie row after row.
    is_scalable: bool = False

    @property
    def instructions(self) -> int:
        return 1 + (not self.accumulates) + bool(self.widening)

    @property
    def columns(self) -> int:
        return self.lanes // self.rows


def _x86(feature: str, lanes: int, pairs: str, bytes: str) -> Iterator[Dot]:
    yield Dot(feature, I16, I16, I32, 2, lanes, f"x86.{pairs}", accumulates=False)
    yield Dot(feature, U8, I8, I32, 4, lanes, f"x86.{bytes}", False, widening=f"x86.{pairs}")


def _vnni(features: str, lanes: int) -> Iterator[Dot]:
    yield Dot(features, I16, I16, I32, 2, lanes, f"x86.avx512.vpdpwssd.{32 * lanes}")
    yield Dot(features, U8, I8, I32, 4, lanes, f"x86.avx512.vpdpbusd.{32 * lanes}")


def _arm(unit: str, dots: str, mixed: str) -> Iterator[Dot]:
    for features, left, right, name in (
        (dots, I8, I8, "sdot"),
        (dots, U8, U8, "udot"),
        (mixed, U8, I8, "usdot"),
    ):
        yield Dot(features, left, right, I32, 4, 4, f"{unit}.{name}", is_scalable="sve" in unit)


# Of two that are as quick, the first is taken.
DOTS = (
    *_x86("avx2", 8, "avx2.pmadd.wd", "avx2.pmadd.ub.sw"),
    *_x86("avx512bw", 16, "avx512.pmaddw.d.512", "avx512.pmaddubs.w.512"),
    *_vnni("avxvnni", 8),
    *_vnni("avx512vnni avx512vl", 8),
    *_vnni("avx512vnni", 16),
    Dot("avx512bf16", BF16, BF16, F32, 2, 16, "x86.avx512bf16.dpbf16ps.512", True, True),
    *_arm("aarch64.neon", "neon dotprod", "neon i8mm"),
    Dot("neon i8mm", I8, I8, I32, 8, 4, "aarch64.neon.smmla", rows=2),
    Dot("neon i8mm", U8, U8, I32, 8, 4, "aarch64.neon.ummla", rows=2),
    Dot("neon i8mm", U8, I8, I32, 8, 4, "aarch64.neon.usmmla", rows=2),
    *_arm("aarch64.sve", "sve", "sve i8mm"),
    Dot("sve", I16, I16, I64, 4, 2, "aarch64.sve.sdot", is_scalable=True),
)

# Those that add all the products of two registers to one scalar. The first that a core has is used.
SCALAR_DOTS = (
    Dot("mve", I8, I8, I32, 16, 1, "arm.mve.vmldava.v16i8"),
    Dot("dsp", I16, I16, I32, 2, 1, "arm.smlad"),
)


def values_of(type: Type) -> Factor:
    if not isinstance(type, IntegerType):
        return type
    least = 0 if type.signedness == "u" else -(1 << type.width - 1)
    return range(least, least + (1 << type.width))


def _holds(type: Type, factor: Factor) -> bool:
    room = values_of(type)
    if isinstance(room, range) and isinstance(factor, range):
        return room.start <= factor.start and factor.stop <= room.stop
    return room is factor


class Sums(NamedTuple):
    """A tile of `rows` by `width` sums, each of so many products."""

    left: Factor
    right: Factor
    total: Type
    terms: int
    width: int
    rows: int = 1  # Only those of a matrix product count, which share one factor.
    is_scalable: bool = False  # Of the width.
    run: int = 0  # As a match's, if more is known than the factors' bounds show.

    def most_terms(self, bits: int) -> int:
        """How many products a signed integer is sure to hold the sum of."""
        if not isinstance(self.left, range) or not isinstance(self.right, range):
            return 0
        ends = [
            a * b for a in (self.left[0], self.left[-1]) for b in (self.right[0], self.right[-1])
        ]
        half = 1 << bits - 1
        return min((half - 1) // max(*ends, 1), half // -min(*ends, -1))


class Match(NamedTuple):
    """How an instruction computes some `Sums`."""

    dot: Dot
    is_swapped: bool  # Whether its left operand is the right factor.
    run: int  # For how many instructions the 16-bit sums are added up before they are widened.
    instructions: float


def best_match(sums: Sums, dots: Iterable[Dot]) -> Match | None:
    """The exact one that takes the fewest instructions."""
    matches = (_match(sums, dot, is_swapped) for dot in dots for is_swapped in (False, True))
    return min(filter(None, matches), key=lambda match: match.instructions, default=None)


def _match(sums: Sums, dot: Dot, is_swapped: bool) -> Match | None:
    left, right = (sums.right, sums.left) if is_swapped else (sums.left, sums.right)
    if not (_holds(dot.left, left) and _holds(dot.right, right)):
        return None
    if sums.is_scalable and not (dot.is_scalable and sums.width % dot.lanes == 0):
        return None
    is_widened = sums.total is not dot.total
    if is_widened and not (
        sums.total is I64 and sums.terms <= sums.most_terms(bit_width(dot.total))
    ):
        return None
    steps, run = -(-sums.terms // dot.ways), 1
    each = steps * dot.instructions + 4 * is_widened
    if dot.widening:
        if not (run := sums.most_terms(16) // 2):
            return None
        run = max(run, sums.run)
        each -= steps - -(-steps // run)
    if sums.rows < dot.rows:
        return None
    count = -(-sums.width // dot.columns) * -(-sums.rows // dot.rows)
    return Match(dot, is_swapped, run, each * count)
