"""Slices of tensors and memrefs: static lists, whole slices, and slices that undo each other."""

from __future__ import annotations

from ...dialects import memref
from ...dialects.common.slices import Slice, constant_int, kept_dimensions
from ...ir import Operation, Shape, Type, Value
from ...ir.rewrite import Outcome, Rewriter, RuleSet, verifies
from .matching import before_cast, is_size_of, same_index, static_where_known

RULES = RuleSet()


def _kept(box: Slice, part: Type) -> list[int]:
    kept = kept_dimensions(box.shape, part.shape)
    assert kept is not None
    return kept


def with_static_sizes(box: Slice, part: Type, sharper: Type) -> Slice:
    """The box of a slice of type `part`, with the sizes that `sharper` adds to that type."""
    sizes = list(box.sizes)
    for axis, size in zip(_kept(box, part), sharper.shape):
        sizes[axis] = sizes[axis] if size is None else size
    return box._replace(sizes=tuple(sizes))


def _folded(box: Slice) -> Slice:
    offsets, sizes = static_where_known(box.offsets), static_where_known(box.sizes)
    return Slice(tuple(offsets), tuple(sizes), tuple(static_where_known(box.strides, least=None)))


def _part_shape(old: Slice, part: Type, new: Slice) -> Shape:
    return tuple(new.shape[axis] for axis in _kept(old, part))


def _groups(box: Slice) -> dict[str, list[Value]]:
    return dict(zip(Slice._fields, box.operands()))


def _is_whole(box: Slice, shaped: Value) -> bool:
    return all(
        constant_int(offset) == 0
        and (constant_int(stride) == 1 or constant_int(size) == 1)
        and is_size_of(size, shaped, axis)
        for axis, (offset, size, stride) in enumerate(zip(*box))
    )


def same_box(left: Operation, right: Operation) -> bool:
    lists = zip(Slice.of(left), Slice.of(right))
    return all(same_index(a, b) for ours, theirs in lists for a, b in zip(ours, theirs))


@RULES.on("tensor.extract_slice")
def _static_extraction(rewriter: Rewriter, op: Operation) -> Outcome:
    """`extract_slice %t[%c0] [%c4] [1]` => `cast(extract_slice %t[0] [4] [1])`."""
    old, type = Slice.of(op), op.result.type
    new = _folded(old)
    if new == old:
        return None
    types = [type.with_shape(_part_shape(old, type, new))]
    return rewriter.update(op, _groups(new), types, **new.props())


@RULES.on("tensor.insert_slice", "tensor.parallel_insert_slice")
def _static_insertion(rewriter: Rewriter, op: Operation) -> Outcome:
    old, source = Slice.of(op), op.operands[0]
    uncast = before_cast(source)
    new = _folded(with_static_sizes(old, source.type, uncast.type))
    if new == old and uncast is source:
        return None
    if op.name == "tensor.parallel_insert_slice" and (terminator := op.parent_op):
        rewriter.block, rewriter.anchor = terminator.block, terminator
    part = rewriter.cast(uncast, source.type.with_shape(_part_shape(old, source.type, new)))
    return rewriter.update(op, {"source": [part], **_groups(new)}, **new.props())


@RULES.on("memref.subview")
def _static_view(rewriter: Rewriter, op: Operation) -> Outcome:
    old, source, type = Slice.of(op), before_cast(op.operands[0]), op.result.type
    new = _folded(old)
    if new == old and source is op.operands[0]:
        return None
    view = memref.subview(rewriter, source, new, _part_shape(old, type, new))
    if view.op is None or not verifies(view.op) or not memref.can_cast(view.type, type):
        return None
    # Where several unit dimensions could have been dropped, another choice has other strides.
    is_ambiguous = type.rank < len(new.sizes) and 1 in view.type.shape
    return None if is_ambiguous and view.type is not type else rewriter.cast(view, type)


@RULES.on("tensor.extract_slice", "memref.subview")
def _whole_slice(rewriter: Rewriter, op: Operation) -> Outcome:
    source, type, box = op.operands[0], op.result.type, Slice.of(op)
    if source.type.shape != type.shape or not _is_whole(box, source):
        return None
    if op.name == "tensor.extract_slice" or source.type is type:
        return source if source.type is type else None
    is_dense = all(constant_int(stride) == 1 for stride in box.strides)
    return rewriter.cast(source, type) if is_dense and memref.can_cast(source.type, type) else None


@RULES.on_pair("tensor.extract_slice", producer="tensor.insert_slice")
def _slice_of_insertion(rewriter: Rewriter, op: Operation, insertion: Operation) -> Outcome:
    """`extract_slice(insert_slice(%x, %t, box), box)` => `%x`."""
    part = insertion.operands[0]
    return part if part.type is op.result.type and same_box(op, insertion) else None


@RULES.on("tensor.insert_slice")
def _needless_insertion(rewriter: Rewriter, op: Operation) -> Outcome:
    """It replaces everything, changes nothing, or overwrites the insertion before it."""
    source, dest = op.operands[:2]
    box = Slice.of(op)
    if source.type is dest.type and _is_whole(box, dest):
        return source
    extraction = source.defined_by("tensor.extract_slice")
    is_put_back = extraction and extraction.operands[0] is dest and same_box(op, extraction)
    if is_put_back or 0 in box.shape:
        return dest
    earlier = dest.defined_by("tensor.insert_slice")
    if earlier and earlier is not op and same_box(op, earlier):
        return rewriter.update(op, {"dest": [earlier.operands[1]]})
    return None
