"""The lowerings that the pipeline runs, and those that are passes of their own."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from ..ir import Operation
from ..ir.rewrite import Rules, rewrite
from ..simplify.driver import apply_rules
from . import affine, branches, composites, linalg_loops, memrefs, shapes, tensors

_COMPOSITES = {**composites.LOWERINGS, **tensors.LOWERINGS}
_FOR_CODEGEN: list[Rules] = [
    {**composites.LOWERINGS, **memrefs.BUFFERIZATION},
    linalg_loops.TO_LOOPS,
    affine.LOWERINGS,
    {**branches.IN_ORDER, **memrefs.DMA, **memrefs.HINTS},
]


def decompose(module: Operation) -> None:
    """Leave structured linalg ops as the only ones that compute on whole tensors."""
    shapes.lower_shapes(module)
    rewrite(module, {**_COMPOSITES, **tensors.TO_LINALG})


def lower_for_codegen(module: Operation) -> None:
    """Rewrite buffer code into func, arith, math, index, cf, sequential scf, memref and vector."""
    for table in _FOR_CODEGEN:
        rewrite(module, table)


def decompose_only(root: Operation, names: Collection[str]) -> None:
    rewrite(root, {name: _COMPOSITES[name] for name in names})


def decomposed_ops() -> set[str]:
    return {*_COMPOSITES, *shapes.LOWERINGS}


def lowered_ops() -> set[str]:
    """Those that `lower_for_codegen` or `lower_vectors` leaves none of."""
    vectors = {"vector.constant_mask", "vector.mask", "vector.outerproduct", "vector.scan"}
    return vectors | {name for table in _FOR_CODEGEN for name in table}


def linalg_to_loops(op: Operation) -> None:
    rewrite(op, linalg_loops.TO_LOOPS)
    apply_rules(op, {})


def linalg_to_affine_loops(op: Operation) -> None:
    rewrite(op, linalg_loops.TO_AFFINE_LOOPS)
    apply_rules(op, {})


def linalg_to_parallel_loops(op: Operation) -> None:
    rewrite(op, linalg_loops.TO_PARALLEL_LOOPS)
    apply_rules(op, {})


def expand_index_ops(op: Operation) -> None:
    names = ("affine.linearize_index", "affine.delinearize_index")
    rewrite(op, {name: affine.LOWERINGS[name] for name in names})


def scf_to_cf(op: Operation) -> None:
    rewrite(op, branches.IN_ORDER)
    branches.flatten_control_flow(op)


elementwise_to_linalg = partial(rewrite, rules=tensors.TO_LINALG)
generalize = partial(rewrite, rules=tensors.TO_GENERIC)
lower_affine = partial(rewrite, rules=affine.LOWERINGS)
bufferization_to_memref = partial(rewrite, rules=memrefs.BUFFERIZATION)
