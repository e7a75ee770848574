"""One way to measure, slice and make tensors and memrefs alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..analysis.indices.shapes import same_shape, stated_size
from ..dialects import linalg, memref, tensor
from ..dialects.common import shapes
from ..dialects.common.slices import Index, Slice, folded, index_value, split
from ..ir import PURE, Builder, MemRefType, Operation, Type, Value
from ..ir.loops import Extent
from ..provenance import Purpose, with_purpose

# How many ops a size is traced through, which keeps long chains linear.
_MOST_STEPS = 16


def size_of(builder: Builder, value: Value, axis: int) -> Index:
    """The size where it was first stated, so that asking keeps no computation alive."""
    for _ in range(_MOST_STEPS):
        if (size := value.type.shape[axis]) is not None:
            return size
        stated = stated_size(value, axis)
        if stated is None and (initial := _initial(value)):
            value = initial
        elif stated is None or len(stated.parts) > 1:
            break
        elif isinstance(part := stated.parts[0], Extent):
            value, axis = part
        else:
            return folded(part)
    return shapes.size(builder, value, axis)


def sizes_of(builder: Builder, value: Value) -> list[Index]:
    return [size_of(builder, value, axis) for axis in range(value.type.rank)]


def _initial(value: Value) -> Value | None:
    """What a loop's argument starts as, if the loop only updates it, and so keeps its shape."""
    loop = value.block.parent_op
    if value.op or loop is None or loop.name != "scf.for" or not loop.body.is_terminated:
        return None
    yielded = loop.body.terminator.operands[value.index - 1]
    return loop.group("initArgs")[value.index - 1] if same_shape(yielded) is value else None


def keeps_rank(view: Operation) -> bool:
    return view.result.type.rank == view.operands[0].type.rank


def unit_slice(offsets: Sequence[Index], sizes: Sequence[Index]) -> Slice:
    return Slice(tuple(offsets), tuple(sizes), (1,) * len(sizes))


def box_of(builder: Builder, value: Value, spans: Mapping[int, tuple[Index, Index]]) -> Slice:
    """These offsets and sizes along a value's axes, and the whole of the others."""
    whole = [spans.get(i) or (0, size_of(builder, value, i)) for i in range(value.type.rank)]
    # MLIR finds every static offset out of the bounds of an empty axis.
    offsets = [
        index_value(builder, offset) if extent == 0 else offset
        for (offset, _), extent in zip(whole, value.type.shape)
    ]
    return unit_slice(offsets, [size for _, size in whole])


def take(builder: Builder, source: Value, box: Slice) -> Value:
    if isinstance(source.type, MemRefType):
        return memref.subview(builder, source, box)
    return tensor.extract_slice(builder, source, box)


def cast_to(builder: Builder, value: Value, shape: Sequence[int | None]) -> Value:
    cast = memref.cast if isinstance(value.type, MemRefType) else tensor.cast
    return cast(builder, value, value.type.with_shape(shape))


def marked(storage: Value, purpose: Purpose) -> Value:
    """Tell the report what new storage is for."""
    assert storage.op is not None
    storage.op.loc = with_purpose(storage.op.loc, purpose)
    return storage


def empty_like(builder: Builder, value: Value) -> Value:
    unknown = (axis for axis, size in enumerate(value.type.shape) if size is None)
    sizes = [index_value(builder, size_of(builder, value, axis)) for axis in unknown]
    return builder.value("tensor.empty", sizes, value.type)


def scratch(op: Operation, sizes: Sequence[Index], element: Type) -> Value:
    """Undefined storage of the kind that `op` works on, which lasts until just after it."""
    builder = Builder.before(op)
    if op.results:
        return tensor.empty(builder, sizes, element)
    shape, dynamic = split(sizes)
    buffer = memref.alloc(builder, MemRefType(shape, element), dynamic)
    Builder.after(op).op("memref.dealloc", [buffer])
    return buffer


def replace(op: Operation, values: Sequence[Value]) -> None:
    """Replace an op, and erase what only it kept alive."""
    operands = list(op.operands)
    op.replace_with(values)
    erase_unused(operands)


def erase_unused(values: Iterable[Value]) -> None:
    """Erase the effect-free ops that made these values, if unused, and so on upwards."""
    pending = list(values)
    while pending:
        op = pending.pop().op
        if op is None or op.parent is None or any(result.uses for result in op.results):
            continue
        if _is_removable(op):
            pending += op.operands
            op.erase()


def _is_removable(op: Operation) -> bool:
    if linalg.is_structured(op) or op.name == "tensor.pad":
        return all(PURE in inner.definition.traits for inner in op.walk()[1:])
    if op.regions:
        return False
    return PURE in op.definition.traits or op.name in (
        "vector.transfer_read",
        "vector.transfer_write",
    )
