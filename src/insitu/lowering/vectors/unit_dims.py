"""Drops dimensions of size one from vectors, and from the memrefs that they are moved through.

addf %a, %b : <1x4>   =>   shape_cast(addf shape_cast(%a), shape_cast(%b) : <4>)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...dialects import memref, vector
from ...dialects.common.slices import Slice, constant_int
from ...dialects.vector import TRANSFERS
from ...dialects.vector.building import UNIT, like, masked_value, reshape, transpose
from ...dialects.vector.types import Dimension, dimensions, vector_of
from ...ir import FOR_LOOP, AffineMap, Builder, MemRefType, Operation, Value, VectorType, affine
from ...ir.layouts import strided_layout
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import ELEMENTWISE_OPS, on_maskable, transfer_again

_Choice = Callable[[Sequence[Dimension]], list[int]]  # The axes to keep, at least one.


def _after_leading_units(dims: Sequence[Dimension]) -> list[int]:
    first = next((axis for axis, dim in enumerate(dims) if dim != UNIT), len(dims) - 1)
    return list(range(max(first, 0), len(dims)))


def _without_units(dims: Sequence[Dimension]) -> list[int]:
    return [axis for axis, dim in enumerate(dims) if dim != UNIT] or _after_leading_units(dims)


def _keeping(builder: Builder, value: Value, axes: Sequence[int]) -> Value:
    dims = dimensions(value.type)
    return reshape(builder, value, [dims[axis] for axis in axes]) if dims else value


def _restored(builder: Builder, value: Value, like: Value) -> Value:
    return reshape(builder, value, dimensions(like.type))


def _dropping(choose: _Choice) -> RuleSet:
    rules = RuleSet()
    rules.on("vector.shape_cast")(_merge_casts)

    @rules.on(*ELEMENTWISE_OPS)
    def elementwise(rewriter: Rewriter, op: Operation) -> Outcome:
        dims = dimensions(op.results[0].type)
        if len(axes := choose(dims)) == len(dims):
            return None
        results = like(rewriter, op, [_keeping(rewriter, value, axes) for value in op.operands])
        return [_restored(rewriter, *pair) for pair in zip(results, op.results)]

    @rules.on("vector.transpose")
    def transposition(rewriter: Rewriter, op: Operation) -> Outcome:
        source = op.operands[0]
        if len(axes := choose(dimensions(source.type))) == source.type.rank:
            return None
        order = [axes.index(axis) for axis in op.props["permutation"] if axis in axes]
        moved = transpose(rewriter, _keeping(rewriter, source, axes), order)
        return _restored(rewriter, moved, op.result)

    @rules.on(FOR_LOOP)
    def carried(rewriter: Rewriter, loop: Operation) -> Outcome:
        end, changed = loop.body.terminator, False
        first = len(loop.operands) - len(loop.results)
        for position, pair in enumerate(zip(loop.body.args[1:], loop.results)):
            dims = dimensions(pair[0].type)
            if len(axes := choose(dims)) == len(dims):
                continue
            for user, slot in ((loop, first + position), (end, position)):
                rewriter.block, rewriter.anchor = user.block, user
                user.set_operand(slot, _keeping(rewriter, user.operands[slot], axes))
            for value, anchor in zip(pair, (loop.body.first, loop.next)):
                rewriter.block, rewriter.anchor, uses = value.block, anchor, list(value.uses)
                value.type = end.operands[position].type
                wide = reshape(rewriter, value, dims)
                for user, slot in uses:
                    user.set_operand(slot, wide)
                    rewriter.revisit(user)
            changed = True
        return changed

    return rules


def _merge_casts(rewriter: Rewriter, op: Operation) -> Outcome:
    inner = op.operands[0].defined_by(op.name)
    return _restored(rewriter, inner.operands[0], op.result) if inner else None


DROP_UNIT_DIMS = _dropping(_without_units)
DROP_LEADING_UNIT_DIMS = _dropping(_after_leading_units)


def _narrower(rewriter: Rewriter, op: Operation, axes: Sequence[int], **changes: Any) -> Outcome:
    """The transfer again, along only these dimensions of its vector. The others are in bounds."""
    type, old = vector.transferred_type(op), op.props["permutation_map"]
    narrow = vector_of([dimensions(type)[axis] for axis in axes], type.element)
    map = changes.pop("map", None) or AffineMap(old.dim_count, 0, [old.results[i] for i in axes])
    if mask := op.optional("mask"):
        wanted = vector.transfer_mask_type(narrow, map)
        changes["mask"] = reshape(rewriter, mask, dimensions(wanted))
    changes |= {"map": map, "in_bounds": [op.props["in_bounds"][axis] for axis in axes]}
    if op.name == "vector.transfer_write":
        return transfer_again(rewriter, op, _keeping(rewriter, op.operands[0], axes), **changes)
    return _restored(rewriter, transfer_again(rewriter, op, narrow, **changes)[0], op.result)


@DROP_LEADING_UNIT_DIMS.on(*TRANSFERS)
def _leading_transfer_dims(rewriter: Rewriter, op: Operation) -> Outcome:
    dims = dimensions(vector.transferred_type(op))
    axes = _after_leading_units(dims)
    if len(axes) == len(dims) or len(dims) != len(op.props["in_bounds"]):
        return None
    return _narrower(rewriter, op, axes) if all(op.props["in_bounds"][: axes[0]]) else None


@on_maskable(DROP_LEADING_UNIT_DIMS, "vector.contract")
def _leading_contraction_dim(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
    maps, dims = op.props["indexing_maps"], dimensions(op.result.type)
    if len(dims) < 2 or dims[0] != UNIT:
        return None
    left = [i for i in range(maps[2].dim_count) if i != maps[2].positions[0]]
    operands, narrow_maps = [], []
    for operand, map in zip(op.operands, maps):
        axes = [axis for axis, iterator in enumerate(map.positions) if iterator in left]
        operands.append(_keeping(rewriter, operand, axes))
        iterators = [left.index(map.positions[axis]) for axis in axes]
        narrow_maps.append(AffineMap.projection(len(left), iterators))
    narrow = masked_value(
        rewriter,
        mask and _keeping(rewriter, mask, left),
        op.name,
        operands,
        indexing_maps=tuple(narrow_maps),
        iterator_types=tuple(op.props["iterator_types"][i] for i in left),
        kind=op.props["kind"],
    )
    return _restored(rewriter, narrow, op.result)


def _through_subview(rewriter: Rewriter, op: Operation, only_trailing: bool) -> Outcome:
    base, indices = op.operand("base"), op.group("indices")
    dims = dimensions(vector.transferred_type(op))
    if not isinstance(base.type, MemRefType) or isinstance(base.type.element, VectorType):
        return None
    if strided_layout(base.type) is None:
        return None
    results, in_bounds = op.props["permutation_map"].results, op.props["in_bounds"]
    along = {result.value: axis for axis, result in enumerate(results) if result.kind == "dim"}

    def can_drop(axis: int) -> bool:
        lanes = along.get(axis)
        if base.type.shape[axis] != 1 or (lanes is not None and dims[lanes] != UNIT):
            return False
        return constant_int(indices[axis]) == 0 or (lanes is not None and in_bounds[lanes])

    kept = [axis for axis in range(len(indices)) if not can_drop(axis)]
    if only_trailing:
        kept = list(range(max(kept, default=0) + 1))
    axes = [axis for axis, r in enumerate(results) if r.kind != "dim" or r.value in kept]
    if len(kept) >= len(indices) or not axes:
        return None
    box = Slice([0] * len(indices), memref.sizes(rewriter, base), [1] * len(indices))
    view = memref.subview(rewriter, base, box, [base.type.shape[axis] for axis in kept])
    renumbered = {affine.dim(old): affine.dim(new) for new, old in enumerate(kept)}
    map = AffineMap(len(kept), 0, [renumbered.get(results[i], results[i]) for i in axes])
    return _narrower(rewriter, op, axes, base=view, indices=[indices[i] for i in kept], map=map)


REDUCE_MEMREF_RANK, DROP_TRAILING_UNIT_DIMS = RuleSet(), RuleSet()
REDUCE_MEMREF_RANK.on(*TRANSFERS)(lambda rewriter, op: _through_subview(rewriter, op, False))
DROP_TRAILING_UNIT_DIMS.on(*TRANSFERS)(lambda rewriter, op: _through_subview(rewriter, op, True))
