"""The pattern sets on linalg, tensor, memref and scf ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ... import simplify
from ...dialects import affine, tensor
from ...dialects.common.slices import Slice, kept_dimensions
from ...ir import Operation
from ...ir.rewrite import Outcome, Rewriter, RuleSet, rewrite
from ...lowering.vectors.slices import FOLD_SLICES
from ...simplify.folds import reshapes, sizes
from .. import materialize
from ..shaped import unit_slice
from ..units import drop_unit_loops
from .rules import Configured, Patterns, patterns


def _everywhere(edit: Callable[[Operation], object], *names: str) -> Patterns:
    """One sweep of a scheduling primitive, which edits without a rewriter."""
    return partial(rewrite, rules=dict.fromkeys(names, lambda _, op: bool(edit(op))))


def _fold_empties(single_use: bool) -> Patterns:
    dynamic_sizes = {"tensor.extract_slice": "sizes", "tensor.expand_shape": "output_shape"}

    def fold(rewriter: Rewriter, view: Operation) -> Outcome:
        source, type = view.operands[0], view.result.type
        if not source.defined_by("tensor.empty") or (single_use and len(source.uses) > 1):
            return None
        dynamic = view.group(dynamic_sizes[view.name]) if view.name in dynamic_sizes else []
        is_sized = len(dynamic) == type.shape.count(None)
        return is_sized and rewriter.value("tensor.empty", [dynamic], type)

    return dict.fromkeys([*dynamic_sizes, "tensor.collapse_shape"], fold)


def _slice_of_slice(rewriter: Rewriter, op: Operation) -> Outcome:
    view, inner = op.operands[0].defined_by("tensor.extract_slice"), Slice.of(op)
    if view is None:
        return None
    outer = Slice.of(view)
    kept = kept_dimensions(outer.shape, view.result.type.shape)
    if kept is None or {*outer.strides, *inner.strides} - {1}:
        return None
    offsets, extents = list(outer.offsets), list(outer.sizes)
    for axis, offset, size in zip(kept, inner.offsets, inner.sizes):
        offsets[axis] = affine.add(rewriter, offsets[axis], offset)
        extents[axis] = size
    box = unit_slice(offsets, extents)
    return tensor.extract_slice(rewriter, view.operands[0], box, op.result.type.shape)


def _insertion_of_insertion(rewriter: Rewriter, op: Operation) -> Outcome:
    """If the inner one replaces all of its destination."""
    inner = op.operands[0].defined_by("tensor.insert_slice")
    if inner is None or not inner.result.type.is_static:
        return None
    if Slice.of(inner).shape != inner.result.type.shape or set(Slice.of(inner).strides) - {1}:
        return None
    op.set_operand(0, inner.operands[0])
    return True


def _erase_unused_inputs(op: Operation) -> None:
    for position in reversed(op.span("inputs")):
        maps = list(op.props["indexing_maps"])
        del maps[position]
        sized = {expr.value for map in maps for expr in map.results if expr.kind == "dim"}
        if not op.body.args[position].uses and len(sized) == len(op.props["iterator_types"]):
            op.set_group("inputs", [v for i, v in enumerate(op.group("inputs")) if i != position])
            op.body.erase_args([position])
            op.props["indexing_maps"] = tuple(maps)


def _fold_units(reshape: bool) -> Patterns:
    return _everywhere(partial(drop_unit_loops, reshape=reshape), "linalg.generic")


_SLICES = {"tensor.extract_slice": _slice_of_slice, "tensor.insert_slice": _insertion_of_insertion}

patterns("scf", for_loop_canonicalization=simplify.canonicalize)
patterns("memref", resolve_ranked_shaped_type_result_dims=sizes.RULES)
patterns(
    "linalg",
    decompose_pack_unpack=_everywhere(
        materialize.unwrap_single_tile, "linalg.pack", "linalg.unpack"
    ),
    decompose_pad=_everywhere(materialize.to_destination_style, "tensor.pad"),
    erase_unnecessary_inputs=_everywhere(_erase_unused_inputs, "linalg.generic"),
    fold_unit_extent_dims_via_reshapes=_fold_units(reshape=True),
    fold_unit_extent_dims_via_slices=_fold_units(reshape=False),
    tiling_canonicalization=simplify.canonicalize,
)
patterns(
    "tensor",
    decompose_concat=_everywhere(materialize.to_destination_style, "tensor.concat"),
    fold_tensor_empty=Configured(_fold_empties, ["fold_single_use_only"]),
    fold_tensor_subset_ops=RuleSet.union([_SLICES, FOLD_SLICES]),
    fold_tensor_subset_ops_into_vector_transfers=FOLD_SLICES,
    merge_consecutive_insert_extract_slice=_SLICES,
    reassociative_reshape_folding=reshapes.RULES,
)
