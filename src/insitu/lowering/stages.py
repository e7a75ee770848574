"""The lowerings that the pipeline runs, and those that are passes of their own."""

from __future__ import annotations

from collections.abc import Collection

from ..ir import Operation
from ..ir.rewrite import Rules, rewrite
from ..simplify.driver import apply_rules
from . import affine, composites, elementwise, linalg_loops, memrefs, parallel, tensors
from .branches import flatten_control_flow
from .shapes import lower_shapes, lowered_shape_ops

_COMPOSITES = {**composites.LOWERINGS, **tensors.LOWERINGS}
_FOR_CODEGEN: list[Rules] = [
    {**composites.LOWERINGS, **memrefs.BUFFERIZATION},
    linalg_loops.TO_LOOPS,
    affine.LOWERINGS,
    {**parallel.LOWERINGS, **memrefs.DMA, **memrefs.HINTS},
]


def decompose(module: Operation) -> None:
    """Leave structured linalg ops as the only ones that compute on whole tensors."""
    lower_shapes(module)
    rewrite(module, {**_COMPOSITES, **elementwise.TO_LINALG})


def lower_for_codegen(module: Operation) -> None:
    """Rewrite buffer code into func, arith, math, index, cf, sequential scf, memref and vector."""
    for table in _FOR_CODEGEN:
        rewrite(module, table)


def decompose_only(root: Operation, names: Collection[str]) -> None:
    rewrite(root, {name: _COMPOSITES[name] for name in names})


def decomposed_ops() -> set[str]:
    return {*_COMPOSITES, *lowered_shape_ops()}


def lowered_ops() -> set[str]:
    """Those that `lower_for_codegen` or `lower_vectors` leaves none of."""
    vectors = {"vector.mask", "vector.outerproduct", "vector.scan"}
    return vectors | {name for table in _FOR_CODEGEN for name in table}


def elementwise_to_linalg(op: Operation) -> None:
    rewrite(op, elementwise.TO_LINALG)


def generalize(op: Operation) -> None:
    rewrite(op, elementwise.TO_GENERIC)


def linalg_to_loops(op: Operation) -> None:
    rewrite(op, linalg_loops.TO_LOOPS)
    apply_rules(op, {})


def linalg_to_affine_loops(op: Operation) -> None:
    rewrite(op, linalg_loops.TO_AFFINE_LOOPS)
    apply_rules(op, {})


def lower_affine(op: Operation) -> None:
    rewrite(op, affine.LOWERINGS)


def bufferization_to_memref(op: Operation) -> None:
    rewrite(op, memrefs.BUFFERIZATION)


def scf_to_cf(op: Operation) -> None:
    rewrite(op, parallel.LOWERINGS)
    flatten_control_flow(op)
