"""Linalg ops: static shapes, ops that only copy, and what is known about filled tensors."""

from __future__ import annotations

from ...dialects import linalg
from ...dialects.common.slices import index_value
from ...ir import MemRefType, Operation, TensorType, Value
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import before_cast

RULES = RuleSet()

_STRUCTURED = sorted(linalg.STRUCTURED)


def _set_operands(rewriter: Rewriter, op: Operation, operands: list[Value]) -> bool:
    if operands == op.operands:
        return False
    count = len(op.span("inputs"))
    types = [value.type for value in operands[count:] if isinstance(value.type, TensorType)]
    return rewriter.update(op, {"inputs": operands[:count], "outputs": operands[count:]}, types)


@RULES.on(*_STRUCTURED)
def _absorb_casts(rewriter: Rewriter, op: Operation) -> Outcome:
    return _set_operands(rewriter, op, [before_cast(operand) for operand in op.operands])


@RULES.on(*_STRUCTURED)
def _share_static_sizes(rewriter: Rewriter, op: Operation) -> Outcome:
    """A size that one operand gives to a loop holds for every tensor that this loop indexes."""
    if not op.results or all(operand.type.is_static for operand in op.operands):
        return None
    if "tensor" in rewriter.retired:
        return None
    ranges, operands = linalg.loop_ranges(op), []
    for operand, indexing in zip(op.operands, linalg.indexing_maps(op)):
        if isinstance(type := operand.type, TensorType):
            shape = (
                ranges[index.value] if size is None and index.kind == "dim" else size
                for size, index in zip(type.shape, indexing.results)
            )
            operand = rewriter.cast(operand, type.with_shape(shape))
        operands.append(operand)
    return _set_operands(rewriter, op, operands)


@RULES.on(*_STRUCTURED)
def _no_iterations(rewriter: Rewriter, op: Operation) -> Outcome:
    if not any(0 in operand.type.shape for operand in op.operands):
        return None
    return linalg.outputs(op)[: len(op.results)] if 0 in linalg.loop_ranges(op) else None


@RULES.on("linalg.generic", "linalg.map", "linalg.transpose", "linalg.broadcast", "linalg.copy")
def _only_copies(rewriter: Rewriter, op: Operation) -> Outcome:
    """Each output gets the elements of an operand that is indexed in the same way.

    A `linalg.copy` of a tensor stays, as it asks for the result to be put in another place.
    """
    end = op.body.terminator
    if end.prev is not None or any(v.op or v.block is not op.body for v in end.operands):
        return None
    maps, outputs = linalg.indexing_maps(op), op.span("outputs")
    sources = [op.operands[value.index] for value in end.operands]
    for value, source, position in zip(end.operands, sources, outputs):
        output = op.operands[position]
        if maps[value.index] is not maps[position] or not maps[position].is_permutation:
            return None
        is_storage = isinstance(output.type, MemRefType) or op.name == "linalg.copy"
        if source is not output and (is_storage or source.type is not output.type):
            return None
    return sources[: len(op.results)]


@RULES.on_pair("linalg.transpose", "vector.transpose")
def _two_transpositions(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    permutation = tuple(inner.props["permutation"][axis] for axis in op.props["permutation"])
    group = next(iter(op.definition.operands))
    return rewriter.update(op, {group: inner.operands[:1]}, permutation=permutation)


@RULES.on_pair("linalg.transpose", "linalg.broadcast", "linalg.copy", producer="linalg.fill")
def _moved_fill(rewriter: Rewriter, op: Operation, fill: Operation) -> Outcome:
    """`transpose(fill(%x, %a), %b)` => `fill(%x, %b)`."""
    if not op.results or fill.result.type.element is not op.result.type.element:
        return None
    return linalg.fill(rewriter, fill.operands[0], op.operands[1]).results


@RULES.on("linalg.fill", "linalg.copy")
def _overwritten_fill(rewriter: Rewriter, op: Operation) -> Outcome:
    """`copy(%t, fill(%x, %dest))` => `copy(%t, %dest)`."""
    fill = op.operands[1].defined_by("linalg.fill")
    return fill is not None and rewriter.update(op, {"outputs": fill.operands[1:]})


@RULES.on_pair("tensor.expand_shape", "tensor.collapse_shape", producer="linalg.fill")
def _reshaped_fill(rewriter: Rewriter, op: Operation, fill: Operation) -> Outcome:
    """`expand_shape(fill(%x, %dest))` => `fill(%x, expand_shape(%dest))`."""
    if len(fill.result.uses) > 1:
        return None
    reshape = rewriter.insert(op.clone({fill.result: fill.operands[1]}))
    return linalg.fill(rewriter, fill.operands[0], reshape.result).results


@RULES.on("linalg.index")
def _index_of_unit_loop(rewriter: Rewriter, op: Operation) -> Outcome:
    parent = op.parent_op
    is_unit = parent is not None and linalg.loop_ranges(parent)[op.props["dim"]] == 1
    return index_value(rewriter, 0) if is_unit else None


@RULES.on_pair("linalg.unpack", producer="linalg.pack")
def _unpack_of_pack(rewriter: Rewriter, op: Operation, pack: Operation) -> Outcome:
    type = op.result.type
    if pack.props != op.props or op.group("inner_tiles"):
        return None
    return pack.operands[0] if pack.operands[0].type is type and type.is_static else None


@RULES.on_pair("tensor.pad", producer="linalg.fill")
def _padded_fill(rewriter: Rewriter, op: Operation, fill: Operation) -> Outcome:
    type = op.result.type
    if op.props["nofold"] or not type.is_static:
        return None
    if op.body.terminator.operands[0] is not fill.operands[0]:
        return None
    return linalg.fill(rewriter, fill.operands[0], rewriter.value("tensor.empty", (), type)).results


@RULES.on_pair("linalg.pack", producer="linalg.fill")
def _packed_fill(rewriter: Rewriter, op: Operation, fill: Operation) -> Outcome:
    if op.optional("padding_value") not in (None, fill.operands[0]):
        return None
    return linalg.fill(rewriter, fill.operands[0], op.operand("dest")).results


@RULES.on_pair("linalg.broadcast")
def _two_broadcasts(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    added = op.props["dimensions"]
    kept = [axis for axis in range(op.operands[1].type.rank) if axis not in added]
    dimensions = tuple(sorted([*added, *(kept[axis] for axis in inner.props["dimensions"])]))
    return rewriter.update(op, {"inputs": inner.operands[:1]}, dimensions=dimensions)
