"""The pattern sets on linalg, tensor, memref and scf ops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ... import simplify
from ...dialects import affine, tensor
from ...dialects.common.slices import Slice, kept_dimensions
from ...ir import Builder, Operation, Value
from ...ir.affine import dim
from ...ir.rewrite import Outcome, Rewriter, Rules, RuleSet, rewrite
from ...lowering.vectors.slices import FOLD_SLICES
from ...simplify.folds import reshapes, sizes
from .. import materialize
from ..shaped import unit_slice
from ..units import drop_unit_loops
from .rules import Patterns, patterns

_SETS = "transform.apply_patterns."


def _everywhere(name: str, edit: Callable[[Operation], object]) -> Callable[[Operation], object]:
    """One sweep of a scheduling primitive, which edits without a rewriter."""
    return partial(rewrite, rules={name: lambda _, op: bool(edit(op))})


@patterns(f"{_SETS}linalg.tiling_canonicalization", f"{_SETS}scf.for_loop_canonicalization")
def _canonicalization(op: Operation) -> Patterns:
    return simplify.canonicalize


@patterns(f"{_SETS}memref.resolve_ranked_shaped_type_result_dims")
def _dims(op: Operation) -> Patterns:
    return sizes.RULES


@patterns(f"{_SETS}tensor.reassociative_reshape_folding")
def _reshapes(op: Operation) -> Patterns:
    return reshapes.RULES


@patterns(f"{_SETS}linalg.decompose_pad")
def _decompose_pad(op: Operation) -> Patterns:
    return _everywhere("tensor.pad", materialize.to_destination_style)


@patterns(f"{_SETS}tensor.decompose_concat")
def _decompose_concat(op: Operation) -> Patterns:
    return _everywhere("tensor.concat", materialize.to_destination_style)


@patterns(f"{_SETS}linalg.decompose_pack_unpack")
def _decompose_relayouts(_: Operation) -> Patterns:
    def apply(root: Operation) -> None:
        for name in ("linalg.pack", "linalg.unpack"):
            _everywhere(name, materialize.unwrap_single_tile)(root)

    return apply


@patterns(f"{_SETS}tensor.fold_tensor_empty")
def _fold_empties(op: Operation) -> Patterns:
    single_use = op.props["fold_single_use_only"]

    def fold(rewriter: Rewriter, view: Operation) -> Outcome:
        source, type = view.operands[0], view.result.type
        if not source.defined_by("tensor.empty") or (single_use and len(source.uses) > 1):
            return None
        if view.name == "tensor.collapse_shape" and not type.is_static:
            return None
        group = {"tensor.extract_slice": "sizes", "tensor.expand_shape": "output_shape"}
        dynamic = view.group(group[view.name]) if view.name in group else []
        return (
            rewriter.value("tensor.empty", [dynamic], type)
            if len(dynamic) == type.shape.count(None)
            else None
        )

    return {
        f"tensor.{name}": [fold] for name in ("extract_slice", "expand_shape", "collapse_shape")
    }


# Slices.


def _slice_of_slice(rewriter: Rewriter, op: Operation) -> Outcome:
    outer = op.operands[0].defined_by("tensor.extract_slice")
    if outer is None or (box := _within(rewriter, outer, outer.result, Slice.of(op))) is None:
        return None
    return tensor.extract_slice(rewriter, outer.operands[0], box, op.result.type.shape)


def _insertion_of_insertion(rewriter: Rewriter, op: Operation) -> Outcome:
    """If the inner one replaces all of its destination."""
    inner = op.operands[0].defined_by("tensor.insert_slice")
    if inner is None or not inner.result.type.is_static:
        return None
    if Slice.of(inner).shape != inner.result.type.shape or set(Slice.of(inner).strides) - {1}:
        return None
    op.set_operand(0, inner.operands[0])
    return True


def _within(builder: Builder, view: Operation, part: Value, inner: Slice) -> Slice | None:
    """A box in `part`, which is the slice that `view` takes or puts, as a box in the whole."""
    outer = Slice.of(view)
    kept = kept_dimensions(outer.shape, part.type.shape)
    if kept is None or {*outer.strides, *inner.strides} - {1}:
        return None
    offsets, extents = list(outer.offsets), list(outer.sizes)
    for axis, offset, size in zip(kept, inner.offsets, inner.sizes):
        offsets[axis] = affine.apply(builder, dim(0) + dim(1), [offsets[axis], offset])
        extents[axis] = size
    return unit_slice(offsets, extents)


_SLICES: Rules = {
    "tensor.extract_slice": [_slice_of_slice],
    "tensor.insert_slice": [_insertion_of_insertion],
}


@patterns(f"{_SETS}tensor.merge_consecutive_insert_extract_slice")
def _merge_slices(op: Operation) -> Patterns:
    return _SLICES


@patterns(f"{_SETS}tensor.fold_tensor_subset_ops")
def _fold_subsets(op: Operation) -> Patterns:
    return RuleSet.union([_SLICES, FOLD_SLICES])


# Generic ops.


def _erase_unused_inputs(op: Operation) -> None:
    for position in reversed(op.span("inputs")):
        maps = list(op.props["indexing_maps"])
        del maps[position]
        sized = {expr.value for map in maps for expr in map.results if expr.kind == "dim"}
        if not op.body.args[position].uses and len(sized) == len(op.props["iterator_types"]):
            op.set_group("inputs", [v for i, v in enumerate(op.group("inputs")) if i != position])
            op.body.erase_args([position])
            op.props["indexing_maps"] = tuple(maps)


@patterns(f"{_SETS}linalg.erase_unnecessary_inputs")
def _erase_inputs(op: Operation) -> Patterns:
    return _everywhere("linalg.generic", _erase_unused_inputs)


@patterns(
    f"{_SETS}linalg.fold_unit_extent_dims_via_slices",
    f"{_SETS}linalg.fold_unit_extent_dims_via_reshapes",
)
def _fold_units(op: Operation) -> Patterns:
    return _everywhere(
        "linalg.generic", partial(drop_unit_loops, reshape=op.name.endswith("reshapes"))
    )
