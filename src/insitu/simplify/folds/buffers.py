"""Needless allocations and copies, and layouts that are known from types."""

from __future__ import annotations

from ...dialects.common.slices import index_value
from ...ir import MemRefType, Operation, is_unranked
from ...ir.layouts import strided_layout
from ..driver import Outcome, Rewriter, RuleSet

RULES = RuleSet()

# For each op that only changes a buffer, that buffer's position among the operands.
_BLIND_USES = {("memref.dealloc", 0), ("memref.store", 1), ("affine.store", 1)}


@RULES.on("memref.alloc", "memref.alloca")
def _never_read(rewriter: Rewriter, op: Operation) -> Outcome:
    if any((user.name, position) not in _BLIND_USES for user, position in op.result.uses):
        return None
    for user in op.result.users():
        rewriter.erase(user)
    rewriter.erase(op)
    return True


@RULES.on("memref.copy")
def _needless_copy(rewriter: Rewriter, op: Operation) -> Outcome:
    source, target = op.operands
    is_empty = any(not is_unranked(v.type) and 0 in v.type.shape for v in op.operands)
    return [] if source is target or is_empty else None


@RULES.on("memref.extract_strided_metadata")
def _static_metadata(rewriter: Rewriter, op: Operation) -> Outcome:
    type = op.operands[0].type
    layout = strided_layout(type) if isinstance(type, MemRefType) else None
    if layout is None:
        return None
    numbers = (layout.offset, *type.shape, *layout.strides)
    known = [(r, n) for r, n in zip(op.results[1:], numbers) if n is not None and r.uses]
    for result, number in known:
        rewriter.replace_uses(result, index_value(rewriter, number))
    return bool(known)


@RULES.on("memref.reinterpret_cast", "memref.extract_aligned_pointer_as_index")
def _underlying_buffer(rewriter: Rewriter, op: Operation) -> Outcome:
    """These ignore the layout of their source, and so any op that only changes that."""
    view = op.operands[0].defined_by("memref.reinterpret_cast", "memref.subview")
    return view is not None and rewriter.update(op, {"source": view.operands[:1]})


@RULES.on("memref.transpose")
def _transposition(rewriter: Rewriter, op: Operation) -> Outcome:
    source = op.operands[0]
    return source if op.props["permutation"].is_identity and source.type is op.result.type else None


@RULES.on("memref.memory_space_cast")
def _space_round_trip(rewriter: Rewriter, op: Operation) -> Outcome:
    inner = op.operands[0].defined_by(op.name)
    sources = [*op.operands, *(inner.operands if inner else ())]
    return next((source for source in sources if source.type is op.result.type), None)
