"""The pattern sets that rewrite vector code."""

from __future__ import annotations

import contextlib

from ...ir import Operation
from ...ir.rewrite import Rules
from ...lowering.vectors import (
    narrow,
    products,
    reductions,
    rows,
    sinking,
    slices,
    transfers,
    unit_dims,
)
from ...simplify.driver import apply_rules
from ..nest import Refusal
from ..vectorize_moves import vectorize_move
from .rules import Patterns, patterns

_VECTOR = "transform.apply_patterns.vector"

_PLAIN: dict[str, Rules] = {
    "cast_away_vector_leading_one_dim": unit_dims.DROP_LEADING_UNIT_DIMS,
    "drop_inner_most_unit_dims_from_xfer_ops": unit_dims.DROP_TRAILING_UNIT_DIMS,
    "drop_unit_dims_with_shape_cast": unit_dims.DROP_UNIT_DIMS,
    "elementwise_to_vector": products.TO_OUTERPRODUCT,
    "fold_arith_extension": products.FOLD_EXTENSIONS,
    "interleave_to_shuffle": rows.INTERLEAVE_TO_SHUFFLE,
    "lower_bitcast": rows.LOWER_BITCAST,
    "lower_broadcast": rows.LOWER_BROADCAST,
    "lower_create_mask": rows.LOWER_MASKS,
    "lower_gather": transfers.LOWER_GATHER,
    "lower_interleave": rows.LOWER_INTERLEAVE,
    "lower_masked_transfers": transfers.LOWER_MASKED_TRANSFERS,
    "lower_masks": rows.LOWER_MASKS,
    "lower_outerproduct": reductions.LOWER_OUTERPRODUCT,
    "lower_scan": reductions.LOWER_SCAN,
    "lower_shape_cast": rows.LOWER_SHAPE_CAST,
    "materialize_masks": rows.MATERIALIZE_MASKS,
    "rank_reducing_subview_patterns": unit_dims.REDUCE_MEMREF_RANK,
    "reduction_to_contract": products.TO_CONTRACT,
    "rewrite_narrow_types": narrow.REWRITE_NARROW_TYPES,
    "sink_mem_ops": sinking.SINK_MEMORY_OPS,
    "sink_ops": sinking.SINK_OPS,
    "transfer_permutation_patterns": transfers.LOWER_PERMUTATIONS,
    "unroll_from_elements": rows.UNROLL_FROM_ELEMENTS,
    "unroll_to_elements": rows.UNROLL_TO_ELEMENTS,
}


@patterns(*(f"{_VECTOR}.{name}" for name in _PLAIN))
def _plain(op: Operation) -> Patterns:
    return _PLAIN[op.name.rpartition(".")[2]]


@patterns(f"{_VECTOR}.lower_contraction")
def _lower_contraction(op: Operation) -> Patterns:
    """As in MLIR, "llvmintr" brings in no intrinsic, and leaves the job to the general lowering."""
    strategy = op.props["lowering_strategy"]
    return reductions.lower_contraction("dot" if strategy == "llvmintr" else strategy)


@patterns(f"{_VECTOR}.lower_multi_reduction")
def _lower_multi_reduction(op: Operation) -> Patterns:
    return reductions.lower_multi_reduction(op.props["lowering_strategy"])


@patterns(f"{_VECTOR}.lower_transpose")
def _lower_transpose(op: Operation) -> Patterns:
    """LLVM picks the target's instructions for a shuffle, so all kinds of shuffle are one."""
    by_shuffle = op.props["lowering_strategy"].startswith("shuffle")
    return rows.lower_transpose(by_shuffle or op.props["avx2_lowering_strategy"])


@patterns(f"{_VECTOR}.lower_transfer")
def _lower_transfer(op: Operation) -> Patterns:
    return transfers.lower_transfers(op.props["max_transfer_rank"])


@patterns(f"{_VECTOR}.transfer_to_scf")
def _transfer_to_scf(op: Operation) -> Patterns:
    return transfers.transfers_by_rows(op.props["max_transfer_rank"], op.props["full_unroll"])


@patterns(f"{_VECTOR}.split_transfer_full_partial")
def _split_transfers(op: Operation) -> Patterns:
    return transfers.split_transfers(op.props["split_transfer_strategy"])


@patterns("transform.apply_patterns.tensor.fold_tensor_subset_ops_into_vector_transfers")
def _fold_slices(op: Operation) -> Patterns:
    return slices.FOLD_SLICES


def vectorize_pads(root: Operation) -> None:
    """Fold pads into the transfers that use them, and vectorize those that are inserted."""
    apply_rules(root, slices.FOLD_PADS)
    for op in root.walk():
        pad = op.operands[0].defined_by("tensor.pad") if op.name == "tensor.insert_slice" else None
        if pad and not pad.props["nofold"]:
            with contextlib.suppress(Refusal):
                vectorize_move(pad)


@patterns("transform.apply_patterns.linalg.pad_vectorization")
def _pad_vectorization(op: Operation) -> Patterns:
    return vectorize_pads
