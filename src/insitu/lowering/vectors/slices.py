"""Folds slices and pads of tensors into the transfers that read or write them.

transfer_read (extract_slice %t[%o])[%i]       =>   transfer_read %t[%o + %i]
transfer_read (pad %t with %p)[%i] in_bounds   =>   transfer_read %t[%i], %p
"""

from __future__ import annotations

from ...dialects import affine, tensor, vector
from ...dialects.common.slices import Slice, constant_int, index_value, kept_dimensions
from ...dialects.vector.building import both
from ...ir import AffineMap, Builder, Operation, Value
from ...ir.affine import dim
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from ...simplify.folds.matching import is_size_of
from .matching import on_maskable, transfer_again

FOLD_SLICES, FOLD_PADS = RuleSet(), RuleSet()


def _past_slice(
    builder: Builder, transfer: Operation, view: Operation, base: Value, mask: Value | None = None
) -> list[Value] | None:
    box, part = Slice.of(view), transfer.operand("base").type
    axes = kept_dimensions(box.shape, part.shape)
    if axes is None or not all(transfer.props["in_bounds"]):
        return None
    if any(constant_int(stride) != 1 for stride in box.strides):
        return None
    starts = list(box.offsets)
    for axis, index in zip(axes, transfer.group("indices")):
        starts[axis] = affine.add(builder, starts[axis], index)
    results = transfer.props["permutation_map"].results
    map = AffineMap(len(starts), 0, [r.substitute([dim(axis) for axis in axes]) for r in results])
    indices = [index_value(builder, start) for start in starts]
    mask = both(builder, transfer.optional("mask"), mask)
    return transfer_again(builder, transfer, base=base, indices=indices, map=map, mask=mask)


@on_maskable(FOLD_SLICES, "vector.transfer_read")
def _read_of_slice(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
    view = op.operands[0].defined_by("tensor.extract_slice")
    return _past_slice(rewriter, op, view, view.operands[0], mask) if view else None


@FOLD_SLICES.on("tensor.insert_slice")
def _insertion_of_write(rewriter: Rewriter, op: Operation) -> Outcome:
    """Either the write covers the slice, or the slice's other elements are in place already."""
    (source, dest), write = op.operands[:2], op.operands[0].defined_by("vector.transfer_write")
    if write is None:
        return None
    type = vector.transferred_type(write)
    view = write.operands[1].defined_by("tensor.extract_slice")
    covers = not (write.optional("mask") or any(type.scalable)) and source.type.is_static
    covers = covers and type.element_count == source.type.element_count
    if covers or (view and view.operands[0] is dest and Slice.of(view) == Slice.of(op)):
        return _past_slice(rewriter, write, op, dest)
    return None


def _high_pad(value: Value) -> Operation | None:
    pad = value.defined_by("tensor.pad")
    if pad is None or pad.props["nofold"]:
        return None
    return pad if all(constant_int(low) == 0 for low in tensor.pad_amounts(pad)[0]) else None


@FOLD_PADS.on("vector.transfer_read")
def _read_of_pad(rewriter: Rewriter, op: Operation) -> Outcome:
    """Out of bounds, a read gives padding. Only the axes that it runs along are checked."""
    pad, map = _high_pad(op.operands[0]), op.props["permutation_map"]
    if pad is None or op.optional("mask") or not all(op.props["in_bounds"]):
        return None
    high = tensor.pad_amounts(pad)[1]
    if any(constant_int(amount) != 0 and i not in map.dims() for i, amount in enumerate(high)):
        return None
    if (padding := tensor.uniform_padding(rewriter, pad)) is None:
        return None
    in_bounds = tuple(result.kind != "dim" for result in map.results)
    operands = {"base": pad.operands[:1], "padding": [padding]}
    return rewriter.update(op, operands, in_bounds=in_bounds)


@FOLD_PADS.on("tensor.extract_slice")
def _trimmed_write(rewriter: Rewriter, op: Operation) -> Outcome:
    """A write to a padded tensor whose padding is cut off again is a write with bounds checks."""
    write, box = op.operands[0].defined_by("vector.transfer_write"), Slice.of(op)
    pad = write and _high_pad(write.operands[1])
    if write is None or pad is None or (source := pad.operands[0]).type is not op.result.type:
        return None
    view = source.defined_by("tensor.extract_slice")
    sizes = Slice.of(view).sizes if view else ()
    is_undone = all(
        (constant_int(offset), constant_int(stride)) == (0, 1)
        and (
            is_size_of(size, source, axis) or (len(sizes) == len(box.sizes) and sizes[axis] == size)
        )
        for axis, (offset, size, stride) in enumerate(zip(*box))
    )
    if not is_undone or not write.props["permutation_map"].is_permutation:
        return None
    in_bounds = [False] * source.type.rank
    return transfer_again(rewriter, write, base=source, in_bounds=in_bounds)
