"""Where the IR states the dynamic sizes of a tensor or memref."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...dialects import arith, linalg, tensor
from ...dialects.common.slices import Index, Slice, kept_dimensions, merge
from ...dialects.insitu import FFT
from ...ir import CAST, INDEX, SLICE, DenseAttr, Value, is_unranked
from ...ir.loops import Extent
from .arguments import first_of_name

# The operands that are the dynamic sizes of the result.
SIZE_GROUPS = {
    "tensor.empty": "dynamicSizes",
    "tensor.splat": "dynamicSizes",
    "tensor.generate": "dynamicExtents",
    "memref.alloc": "dynamicSizes",
    "memref.alloca": "dynamicSizes",
    "memref.view": "sizes",
    "bufferization.alloc_tensor": "dynamic_sizes",
}
# The operand whose shape the result has.
_SAME_SHAPE = {
    **dict.fromkeys(("tensor.bitcast", "memref.memory_space_cast"), "source"),
    **dict.fromkeys(("tensor.insert", "tensor.insert_slice", "tensor.scatter"), "dest"),
    **dict.fromkeys(("linalg.pack", "linalg.unpack"), "dest"),
    "bufferization.clone": "input",
    "linalg.softmax": "output",
    "vector.transfer_write": "base",
}


class Stated(NamedTuple):
    """A size, as the sum or the product of its parts."""

    parts: Sequence[Index | Extent]
    is_product: bool = False


def same_shape(value: Value) -> Value | None:
    """The operand of which `value` is a cast or an updated copy."""
    op = value.op
    if op is None:
        return None
    if op.has(CAST) or op.name in _SAME_SHAPE:
        source = op.operands[0] if op.has(CAST) else op.operand(_SAME_SHAPE[op.name])
        return None if is_unranked(source.type) or is_unranked(value.type) else source
    if op.name == "bufferization.alloc_tensor":
        return op.optional("copy")
    if linalg.is_structured(op) or op.name == "scf.forall":
        return op.group("outputs")[value.index]
    return None


def stated_size(value: Value, axis: int) -> Stated | None:
    """In terms of the operands of the op that makes `value`."""
    op, shape = value.op, value.type.shape
    if op is None:
        first = first_of_name(value, axis)
        return first and Stated([first])
    if source := same_shape(value):
        return Stated([Extent(source, axis)])
    if op.name == FFT and axis != op.props["axis"]:
        return Stated([Extent(op.operands[0], axis)])
    kind = op.name.partition(".")[2] if op.name.startswith(("tensor.", "memref.")) else None
    if op.name in SIZE_GROUPS or kind == "realloc":
        sizes = op.operands[1:] if kind == "realloc" else op.group(SIZE_GROUPS[op.name])
        return Stated([merge(shape, sizes)[axis]])
    if op.has(SLICE) or kind == "reinterpret_cast":
        box = Slice.of(op)
        kept = kept_dimensions(box.shape, shape) if op.has(SLICE) else range(len(shape))
        return None if kept is None else Stated([box.sizes[kept[axis]]])
    if kind == "expand_shape":
        return Stated([merge(op.props["static_output_shape"], op.group("output_shape"))[axis]])
    if op.name == "tensor.reshape" and op.operands[1].type.element is INDEX:
        if listed := op.operands[1].defined_by("tensor.from_elements"):
            return Stated([listed.operands[axis]])
        known = arith.constant_attr(op.operands[1])
        return Stated([int(known.values()[axis].real)]) if isinstance(known, DenseAttr) else None
    if kind == "collapse_shape":
        return Stated([Extent(op.operands[0], i) for i in op.props["reassociation"][axis]], True)
    if kind == "transpose":
        return Stated([Extent(op.operands[0], op.props["permutation"].positions[axis])])
    if kind == "pad":
        low, high = tensor.pad_amounts(op)
        return Stated([low[axis], Extent(op.operands[0], axis), high[axis]])
    if kind == "concat":
        parts = op.operands if axis == op.props["dim"] else op.operands[:1]
        return Stated([Extent(part, axis) for part in parts])
    return None
