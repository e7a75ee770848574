"""The lowerings that the pipeline runs, and those that are passes of their own."""

from __future__ import annotations

from ..ir import Operation
from ..simplify.driver import apply_rules
from . import affine, buffers, composites, elementwise, linalg_loops, parallel
from .branches import flatten_control_flow
from .shapes import lower_shapes
from .table import lower


def decompose(module: Operation) -> None:
    """Leave structured linalg ops as the only ones that compute on whole tensors."""
    lower_shapes(module)
    lower(module, {**composites.LOWERINGS, **elementwise.to_linalg(reuses_operands=False)})


def lower_for_codegen(module: Operation) -> None:
    """Rewrite buffer code into func, arith, math, index, cf, sequential scf, memref and vector."""
    lower(module, {**composites.LOWERINGS, **buffers.BUFFERIZATION})
    lower(module, linalg_loops.TO_LOOPS)
    lower(module, affine.LOWERINGS)
    lower(module, {**parallel.LOWERINGS, **buffers.DMA})


def elementwise_to_linalg(op: Operation) -> None:
    lower(op, elementwise.to_linalg(reuses_operands=True))


def generalize(op: Operation) -> None:
    lower(op, elementwise.TO_GENERIC)


def linalg_to_loops(op: Operation) -> None:
    lower(op, linalg_loops.TO_LOOPS)
    apply_rules(op, {})


def linalg_to_affine_loops(op: Operation) -> None:
    lower(op, linalg_loops.TO_AFFINE_LOOPS)
    apply_rules(op, {})


def lower_affine(op: Operation) -> None:
    lower(op, affine.LOWERINGS)


def bufferization_to_memref(op: Operation) -> None:
    lower(op, buffers.BUFFERIZATION)


def scf_to_cf(op: Operation) -> None:
    lower(op, parallel.LOWERINGS)
    flatten_control_flow(op)
