"""When the order of an op's accesses to memrefs cannot matter."""

from __future__ import annotations

from itertools import islice

from ..dialects import func
from ..ir import ALLOCATION, MemRefType, Value
from ..ir.layouts import strided_layout
from ..ir.views import view_chain
from .nest import Nest

# How many views a buffer is traced through, which keeps long chains linear.
MOST_VIEWS = 32


def may_overlap(left: Value, right: Value, most_views: int = MOST_VIEWS) -> bool:
    left, right = _root(left, most_views), _root(right, most_views)
    if left is right:
        return True
    if left.op is right.op and left.defined_by("memref.distinct_objects"):
        return False
    left, right = _as_given(left, most_views), _as_given(right, most_views)
    if left is right:
        return True
    if _is_allocated_after(left, right) or _is_allocated_after(right, left):
        return False
    if not (_is_origin(left) and _is_origin(right)):
        return True
    if _is_exclusive(left) or _is_exclusive(right):
        return False
    return not (left.op and right.op and left.op.props["name"] != right.op.props["name"])


def comes_from_outside(buffer: Value) -> bool:
    """Whether it is a view of an argument or a global, which outlive the function."""
    root = _root(buffer, MOST_VIEWS)
    return _is_origin(root) and not root.defined_as(ALLOCATION)


def _root(buffer: Value, most_views: int) -> Value:
    *_, root = islice(view_chain(buffer), most_views + 1)
    return root


def _as_given(root: Value, most_views: int) -> Value:
    """The root of what a `memref.distinct_objects` was given for it."""
    op = root.defined_by("memref.distinct_objects")
    return _root(op.operands[root.index], most_views) if op else root


def _is_allocated_after(buffer: Value, other: Value) -> bool:
    allocation = buffer.defined_as(ALLOCATION)
    later = allocation and allocation.ancestor_in(other.block)
    return later is not None and (other.op is None or other.op.is_before(later))


def _is_origin(buffer: Value) -> bool:
    """Whether this is where the function first gets hold of the buffer."""
    if buffer.op is not None:
        return buffer.op.has(ALLOCATION) or buffer.op.name == "memref.get_global"
    owner = buffer.block.parent_op
    return owner is not None and owner.name == "func.func" and buffer.block is owner.body


def _is_exclusive(origin: Value) -> bool:
    if origin.op is not None:
        return origin.op.has(ALLOCATION)
    function = origin.block.parent_op
    assert function is not None
    given = function.props["arg_attrs"] and func.argument_attributes(function)[origin.index]
    return "llvm.noalias" in (given or ())


def has_independent_buffers(nest: Nest, most_views: int = MOST_VIEWS) -> bool:
    """Whether each element that the op writes is reached in only one way."""
    if nest.on_tensors:
        return True
    operands = nest.op.operands
    buffers = [i for i, operand in enumerate(operands) if isinstance(operand.type, MemRefType)]
    for position in buffers:
        type = operands[position].type
        assert isinstance(type, MemRefType)
        layout = strided_layout(type)
        if layout is None:
            return False
        if position < nest.input_count:
            continue
        if any(stride == 0 and size != 1 for stride, size in zip(layout.strides, type.shape)):
            return False
        for other in buffers[: buffers.index(position)]:
            in_place = (
                other < nest.input_count
                and operands[other] is operands[position]
                and nest.maps[other] is nest.maps[position]
                and not nest.reductions
            )
            if not in_place and may_overlap(operands[other], operands[position], most_views):
                return False
    return True
