"""What the ops that take a slice of a tensor or memref share: operands, syntax and checks."""

from __future__ import annotations

from ...ir import Operation, Type
from . import props
from .constraints import INDICES
from .shapes import verify_mixed_list, verify_same_element
from .slices import Slice, kept_dimensions, mixed_list

SLICE_OPERANDS = dict.fromkeys(Slice._fields, INDICES)
SLICE_PROPS = {f"static_{name}": props.STATIC_SIZES for name in Slice._fields}
SLICE_LISTS = tuple(mixed_list(name, f"static_{name}") for name in Slice._fields)


def verify_lists(op: Operation, rank: int, offset_count: int) -> None:
    for name, length in zip(Slice._fields, (offset_count, rank, rank)):
        verify_mixed_list(op, name, f"static_{name}", length)
    for name in ("offsets", "sizes"):
        for entry in op.props[f"static_{name}"]:
            if entry is not None and entry < 0:
                raise op.error(f"expected {name} to be non-negative, but got {entry}")


def verify_slice(op: Operation, whole: Type, part: Type) -> None:
    """`part` has the sizes of the slice, less some unit ones, and the slice lies in `whole`."""
    verify_lists(op, whole.rank, whole.rank)
    verify_same_element(op, whole, part)
    offsets, sizes, strides = (op.props[name] for name in SLICE_PROPS)
    if kept_dimensions(sizes, part.shape) is None:
        spelled = ", ".join("?" if size is None else str(size) for size in sizes)
        raise op.error(f"expected '{part}' to have the sizes [{spelled}], less any unit ones")
    for axis, (extent, offset, size, stride) in enumerate(
        zip(whole.shape, offsets, sizes, strides)
    ):
        if extent is None or offset is None:
            continue
        if offset >= extent:
            raise op.error(f"offset {axis} is out of bounds: {offset} >= {extent}")
        if size is not None and stride is not None:
            last = offset + (size - 1) * stride
            if last >= extent:
                raise op.error(f"slice runs out of bounds in dimension {axis}: {last} >= {extent}")
