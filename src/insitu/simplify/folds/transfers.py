"""Vector reads and writes: known bounds, known masks, and those that undo each other."""

from __future__ import annotations

from ...dialects import vector
from ...dialects.common.slices import constant_int
from ...dialects.vector.types import dimensions
from ...ir import Operation, TensorType
from ...ir.rewrite import Outcome, Rewriter, RuleSet, verifies
from .matching import mask_truth, same_index

RULES = RuleSet()


@RULES.on("vector.transfer_read", "vector.transfer_write")
def _known_bounds(rewriter: Rewriter, op: Operation) -> Outcome:
    if (mask := op.optional("mask")) and mask_truth(mask):
        return rewriter.update(op, {"mask": []})
    if all(op.props["in_bounds"]):
        return None
    shape, indices = op.operand("base").type.shape, op.group("indices")
    lanes, in_bounds = dimensions(vector.transferred_type(op)), list(op.props["in_bounds"])
    results = op.props["permutation_map"].results
    for axis, (index, (size, is_scalable)) in enumerate(zip(results, lanes)):
        if index.kind == "dim" and not is_scalable:
            start, extent = constant_int(indices[index.value]), shape[index.value]
            if start is not None and extent is not None and 0 <= start <= extent - size:
                in_bounds[axis] = True
    is_new = tuple(in_bounds) != op.props["in_bounds"]
    return is_new and rewriter.update(op, {}, in_bounds=tuple(in_bounds))


def _is_plain(op: Operation) -> bool:
    return op.optional("mask") is None and all(op.props["in_bounds"])


def _same_lanes(left: Operation, right: Operation) -> bool:
    return (
        vector.transferred_type(left) is vector.transferred_type(right)
        and left.props["permutation_map"] is right.props["permutation_map"]
        and all(map(same_index, left.group("indices"), right.group("indices")))
    )


@RULES.on_pair("vector.transfer_read", producer="vector.transfer_write")
def _read_after_write(rewriter: Rewriter, op: Operation, write: Operation) -> Outcome:
    return _is_plain(op) and _is_plain(write) and _same_lanes(op, write) and write.operands[0]


@RULES.on("vector.transfer_write")
def _needless_write(rewriter: Rewriter, op: Operation) -> Outcome:
    stored, base = op.operands[:2]
    if not isinstance(base.type, TensorType):
        return None
    read = stored.defined_by("vector.transfer_read")
    if read and read.operands[0] is base and _is_plain(read) and _same_lanes(op, read):
        return base
    earlier = base.defined_by(op.name)
    if earlier and len(base.uses) == 1 and op.optional("mask") is None and _same_lanes(op, earlier):
        return rewriter.update(op, {"base": [earlier.operand("base")]})
    return None


@RULES.on("vector.maskedload", "vector.expandload", "vector.gather")
@RULES.on("vector.maskedstore", "vector.compressstore", "vector.scatter")
def _known_mask(rewriter: Rewriter, op: Operation) -> Outcome:
    truth, is_load = mask_truth(op.operand("mask")), "pass_thru" in op.definition.operands
    if truth is False:
        return op.operand("pass_thru") if is_load else op.operands[: len(op.results)]
    if not truth or op.name in ("vector.gather", "vector.scatter"):
        return None
    place = [op.operands[0], *op.group("indices")]
    if is_load:
        plain = rewriter.op("vector.load", place, [op.result.type])
    else:
        plain = rewriter.op("vector.store", [op.operand("valueToStore"), *place])
    return plain.results if verifies(plain) else None
