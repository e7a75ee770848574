"""Generates the code of `insitu.fft`.

`decompose` rewrites each transform as ones that a kernel does well: short enough for the cache, of
small prime factors, and with a batch to fill the vectors. Elementwise ops then fuse as usual, and
`blocks` puts the loop over the batch around a kernel and its neighbours. The kernel is a few
`passes` of `butterflies`, with one transform in each lane.
"""

from __future__ import annotations

from ... import limits, simplify
from ...dialects.insitu import FFT
from ...ir import Operation
from ...targets import Target
from ..fusion import fuse_throughout
from .blocks import cut_into_blocks, run_kernel_in_blocks
from .decompose import decompose


def expand_transforms(module: Operation, target: Target) -> None:
    """Leaves vector code in loops, and structured ops that are still to be scheduled."""
    for op in _transforms(module):
        if (length := op.props["length"]) > limits.TRANSFORM_LENGTH:
            raise op.error(f"has the length {length}, over the limit of {limits.TRANSFORM_LENGTH}")
    # Going backwards, an op between two transforms joins the later, which can read any operands.
    fuse_throughout(module, target)
    for op in reversed(_transforms(module)):
        cut_into_blocks(op, target)
    for op in _transforms(module):
        decompose(op, target)
    fuse_throughout(module, target)
    simplify.canonicalize(module)  # Not sooner: it drops the copies that neighbours fuse into.
    for op in reversed(_transforms(module)):
        run_kernel_in_blocks(op, target)


def _transforms(module: Operation) -> list[Operation]:
    return [op for op in module.walk() if op.name == FFT]
