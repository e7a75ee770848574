"""Needless allocations and copies, and layouts that are known from types."""

from __future__ import annotations

from ...analysis.effects import nested
from ...dialects import memref
from ...dialects.common.slices import Slice, index_value
from ...ir import MemRefType, Operation, StridedLayout, is_unranked
from ...ir.layouts import strided_layout
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import static_where_known

RULES = RuleSet()

# For each op that only changes a buffer, that buffer's position among the operands.
_BLIND_USES = {("memref.dealloc", 0), ("memref.store", 1)}
_IGNORING_LAYOUT = ("memref.reinterpret_cast", "memref.extract_aligned_pointer_as_index")


@RULES.on("memref.alloc", "memref.alloca")
def _never_read(rewriter: Rewriter, op: Operation) -> Outcome:
    """A buffer that is only stored to and freed goes, with those ops."""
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


@RULES.on_pair(*_IGNORING_LAYOUT, producer=("memref.reinterpret_cast", "memref.subview"))
def _underlying_buffer(rewriter: Rewriter, op: Operation, view: Operation) -> Outcome:
    """These ignore the layout of their source, and so any op that only changes that."""
    return rewriter.update(op, {"source": view.operands[:1]})


@RULES.on("memref.transpose")
def _transposition(rewriter: Rewriter, op: Operation) -> Outcome:
    source = op.operands[0]
    return source if op.props["permutation"].is_identity and source.type is op.result.type else None


@RULES.on("memref.reinterpret_cast")
def _static_reinterpretation(rewriter: Rewriter, op: Operation) -> Outcome:
    old, type = Slice.of(op), op.result.type
    new = Slice(*(tuple(static_where_known(entries)) for entries in old))
    if new == old or not isinstance(type, MemRefType):
        return None
    (offset,), shape, strides = new.props().values()
    sharper = type.with_shape(shape).with_layout(StridedLayout(strides, offset))
    groups = dict(zip(Slice._fields, new.operands()))
    return memref.can_cast(sharper, type) and rewriter.update(op, groups, [sharper], **new.props())


@RULES.on("memref.alloca_scope")
def _needless_scope(rewriter: Rewriter, op: Operation) -> Outcome:
    """A call may take stack space too, but gives it back by itself."""
    may_allocate = (i.name == "memref.alloca" or not i.definition.registered for i in nested(op))
    return None if any(may_allocate) else rewriter.inline(op.body)
