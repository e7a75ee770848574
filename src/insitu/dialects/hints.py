"""Our own ops that change nothing but speed."""

from __future__ import annotations

from ..ir import MemoryEffects, define
from .common.constraints import INDICES, RANKED_MEMREF, RANKED_TENSOR, one_of
from .common.shapes import verify_indices

PREFETCH = "insitu.prefetch"

# A hint that an element will soon be used. It neither reads nor writes, and may be out of bounds.
define(
    PREFETCH,
    operands={"source": one_of(RANKED_TENSOR, RANKED_MEMREF), "indices": INDICES},
    effects=MemoryEffects(),
    verify=lambda op: verify_indices(op, "source"),
)
