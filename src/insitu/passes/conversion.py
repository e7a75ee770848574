"""The passes that take a program from one level to the next."""

from __future__ import annotations

from .definition import Pass


def _lowering(name: str, summary: str, function: str, *aliases: str) -> Pass:
    return Pass(name, summary, f"insitu.lowering.stages:{function}", aliases=aliases, local=True)


PASSES = [
    _lowering(
        "convert-elementwise-to-linalg",
        "Turn arith and math ops on ranked tensors into linalg.generic",
        "elementwise_to_linalg",
    ),
    _lowering(
        "linalg-generalize-named-ops", "Turn named linalg ops into linalg.generic", "generalize"
    ),
    _lowering(
        "convert-linalg-to-loops", "Turn linalg ops on memrefs into scf.for", "linalg_to_loops"
    ),
    _lowering(
        "convert-linalg-to-affine-loops",
        "Turn linalg ops on memrefs into affine.for",
        "linalg_to_affine_loops",
    ),
    _lowering("lower-affine", "Turn affine ops into arith, scf, memref and vector", "lower_affine"),
    _lowering(
        "convert-bufferization-to-memref",
        "Turn bufferization.clone and dealloc into memref ops",
        "bufferization_to_memref",
    ),
]
