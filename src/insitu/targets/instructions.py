"""The table of instructions that LLVM does not find by itself, and who has them.

The default schedule shapes contractions to fit a row, the lowering of vectors leaves those whole,
and the code generator calls the row's intrinsic.
"""

from __future__ import annotations

from typing import NamedTuple

from ..ir import BF16, F32, I8, I16, I32, Type


class Dot(NamedTuple):
    """Each of `lanes` sums gets the products of `ways` neighbouring lanes of two registers."""

    feature: str
    factor: Type
    total: Type
    ways: int
    lanes: int
    intrinsic: str  # Without "llvm.".
    accumulates: bool = False  # Whether it takes the sums so far, before the factors.
    flushes_subnormals: bool = False

    def takes(self, factor: Type) -> bool:
        """Bytes are worth sign-extending to 16 bits."""
        return factor is self.factor or (factor, self.factor) == (I8, I16)


# Of those for the same types, the narrowest comes first.
DOTS = (
    Dot("avx2", I16, I32, 2, 8, "x86.avx2.pmadd.wd"),
    Dot("avx512bw", I16, I32, 2, 16, "x86.avx512.pmaddw.d.512"),
    Dot("avx512bf16", BF16, F32, 2, 16, "x86.avx512bf16.dpbf16ps.512", True, True),
)
