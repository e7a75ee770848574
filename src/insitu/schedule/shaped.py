"""One way to measure, slice and make tensors and memrefs alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..analysis.indices import Prover, upper_bound
from ..analysis.indices.shapes import same_shape, stated_size
from ..dialects import affine, linalg, memref, tensor
from ..dialects.common import shapes
from ..dialects.common.slices import Index, Slice, folded, index_value, split
from ..ir import FOR_LOOP, PURE, Builder, MemRefType, Operation, Type, Value
from ..ir.loops import Extent, carried_by
from ..provenance import Purpose, with_purpose

# How many ops a size is traced through, which keeps long chains linear.
_MOST_STEPS = 16


def size_of(builder: Builder, value: Value, axis: int, steps: int = _MOST_STEPS) -> Index:
    """The size where it was first stated, so that asking keeps no computation alive."""
    for _ in range(steps):
        if (size := value.type.shape[axis]) is not None:
            return size
        stated = stated_size(value, axis)
        if stated is None and (initial := _initial(value)):
            value = initial
        elif stated is None or sum(map(_is_open, stated.parts)) > 1:
            break
        elif len(stated.parts) > 1:
            parts = [
                size_of(builder, *p, steps // 2) if isinstance(p, Extent) else p
                for p in stated.parts
            ]
            return (affine.multiply if stated.is_product else affine.add)(builder, *parts)
        elif isinstance(part := stated.parts[0], Extent):
            value, axis = part
        else:
            return folded(part)
    return shapes.size(builder, value, axis)


def _is_open(part: Index | Extent) -> bool:
    return isinstance(part, Extent) and part.shaped.type.shape[part.axis] is None


def sizes_of(builder: Builder, value: Value) -> list[Index]:
    return [size_of(builder, value, axis) for axis in range(value.type.rank)]


def are_equal(*sizes: Index | Extent) -> bool:
    """Whether they are known to be."""
    prover = Prover()
    return len({prover.size(*n) if isinstance(n, Extent) else prover.form(n) for n in sizes}) == 1


def have_one_shape(left: Value, right: Value) -> bool:
    shape = left.type.shape
    open_axes = (axis for axis, size in enumerate(shape) if size is None)
    return shape == right.type.shape and all(
        are_equal(Extent(left, axis), Extent(right, axis)) for axis in open_axes
    )


def _initial(value: Value) -> Value | None:
    """What a loop's argument starts as, if the loop only updates it, and so keeps its shape."""
    loop = value.block.parent_op
    if value.op or loop is None or not loop.has(FOR_LOOP) or not loop.body.is_terminated:
        return None
    carried = carried_by(loop)[value.index - 1]
    return carried.initial if same_shape(carried.yielded) is value else None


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


def marked(storage: Value, purpose: Purpose) -> Value:
    """Tell the report what new storage is for."""
    assert storage.op is not None
    storage.op.loc = with_purpose(storage.op.loc, purpose)
    return storage


def empty_like(builder: Builder, value: Value) -> Value:
    unknown = (axis for axis, size in enumerate(value.type.shape) if size is None)
    sizes = [index_value(builder, size_of(builder, value, axis)) for axis in unknown]
    return builder.value("tensor.empty", sizes, value.type)


def bounded_sizes(sizes: Sequence[Index]) -> list[Index]:
    """For storage that is static wherever a size has a constant bound."""
    return [size if (bound := upper_bound(size)) is None else bound for size in sizes]


def transposed(builder: Builder, value: Value, order: Sequence[int]) -> Value:
    """The tensor itself if `order` is empty."""
    if not order:
        return value
    sizes = sizes_of(builder, value)
    blank = tensor.empty(builder, [sizes[axis] for axis in order], value.type.element)
    op = linalg.build_named(builder, "linalg.transpose", [value], [blank], permutation=[*order])
    return op.result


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
    is_transfer = op.name in ("vector.transfer_read", "vector.transfer_write")
    return not op.regions and (op.has(PURE) or is_transfer)
