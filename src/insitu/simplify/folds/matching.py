"""Questions that rules ask about values."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...dialects import arith
from ...dialects.arith import uniform_int
from ...dialects.common.shapes import refines
from ...dialects.common.slices import Index, constant_int, folded
from ...ir import FloatAttr, IntegerAttr, MemRefType, TensorType, Type, Value, is_unranked
from ...ir.layouts import strided_layout
from ...ir.rewrite import Rewriter
from ...ir.views import dialect_of


def has_bits(value: Value, number: int) -> bool:
    """Whether every element is the integer `number`, at the value's own width."""
    known = uniform_int(value)
    return known is not None and (known - number) % (1 << ir.bit_width(value.type.element)) == 0


def filled(rewriter: Rewriter, number: int | IntegerAttr | FloatAttr, type: Type) -> Value | None:
    """A constant, unless the type has no static shape."""
    is_retired = isinstance(type, TensorType) and "arith.constant" in rewriter.retired
    return arith.constant(rewriter, number, type) if type.is_static and not is_retired else None


def same_index(left: Index, right: Index) -> bool:
    return folded(left) == folded(right)


def is_size_of(size: Index, shaped: Value, axis: int) -> bool:
    extent = shaped.type.shape[axis]
    if extent is not None or isinstance(size, int):
        return constant_int(size) == extent
    dim = size.defined_by("tensor.dim", "memref.dim")
    if dim is not None and dim.operands[0] is shaped:
        return constant_int(dim.operands[1]) == axis
    maker = shaped.defined_by("tensor.empty", "memref.alloc", "memref.alloca")
    return maker is not None and maker.operands[shaped.type.shape[:axis].count(None)] is size


def static_where_known(entries: Sequence[Index], least: int | None = 0) -> list[Index]:
    """Constants in place of constant values, bar those below `least`, which would not verify."""
    known = [(entry, constant_int(entry)) for entry in entries]
    floor = 1 - 2**63 if least is None else least
    return [entry if number is None or number < floor else number for entry, number in known]


def is_at_least_as_static(precise: Type, vague: Type) -> bool:
    """Whether `precise` has all the static knowledge of `vague`, and both are ranked."""
    if is_unranked(precise) or is_unranked(vague) or not refines(precise.shape, vague.shape):
        return False
    if isinstance(precise, TensorType) and isinstance(vague, TensorType):
        return precise.encoding is vague.encoding
    assert isinstance(precise, MemRefType) and isinstance(vague, MemRefType)
    ours, theirs = strided_layout(precise), strided_layout(vague)
    if ours is None or theirs is None or vague.layout is None:
        return precise.layout is vague.layout
    return refines((*ours.strides, ours.offset), (*theirs.strides, theirs.offset))


def before_cast(value: Value) -> Value:
    """The source of the cast that made `value`, if that cast only forgets; or else `value`."""
    cast = value.defined_by(f"{dialect_of(value.type)}.cast")
    forgets = cast and is_at_least_as_static(cast.operands[0].type, value.type)
    return cast.operands[0] if cast and forgets else value


def mask_truth(mask: Value) -> bool | None:
    """True if every lane is on, and False if every lane is off."""
    if (number := uniform_int(mask)) is not None:
        return bool(number)
    if op := mask.defined_by("vector.constant_mask"):
        sizes = op.props["mask_dim_sizes"]
        return False if 0 in sizes else (sizes == (mask.type.shape or (1,)) or None)
    return None
