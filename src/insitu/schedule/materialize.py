"""Ops that make a tensor, rewritten as ops that fill a destination."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

from ..dialects import affine, linalg, tensor
from ..dialects.common.slices import Index, Slice, folded, index_value, merge, split
from ..ir import AffineMap, Attribute, Builder, MemRefType, Operation, Value
from ..ir.bodies import copy_body
from .domains import domain_of
from .nest import Nest, Refusal
from .pad import pad_to
from .shaped import bounded_sizes, replace, sizes_of, take, unit_slice


def _generated(builder: Builder, op: Operation, blank: Value) -> Operation:
    """What the op's body gives for each index."""
    rank, given = blank.type.rank, op.body.terminator.operands[0]
    if given.op and given.op.name == "arith.constant" and op.defines(given):
        given = builder.insert(given.op.clone()).result
    if not op.defines(given):
        return linalg.fill(builder, given, blank)

    def body(inside: Builder, _: list[Value]) -> list[Value]:
        indices = [inside.value("linalg.index", dim=axis) for axis in range(rank)]
        return copy_body(inside, op.body, dict(zip(op.body.args, indices)))

    maps, iterators = [AffineMap.identity(rank)], ["parallel"] * rank
    return linalg.build_generic(builder, [], [blank], maps, iterators, body)


def to_destination_style(op: Operation) -> Operation:
    """For `tensor.pad`, `generate`, `from_elements` and `concat`. Returns the last new op."""
    builder, type = Builder.before(op), op.results[0].type if op.results else None
    if type is None or op.name not in _MAKERS:
        raise Refusal("give a destination to", op, f"it is none of {', '.join(_MAKERS)}")
    value = _MAKERS[op.name](builder, op)
    replace(op, [tensor.cast(builder, value, type)])
    assert value.op is not None
    return value.op


def _pad(builder: Builder, op: Operation) -> Value:
    source, (blank,) = op.operands[0], domain_of("pad", op).outputs(builder)
    box = unit_slice(tensor.pad_amounts(op)[0], sizes_of(builder, source))
    exact = tensor.cast(builder, source, source.type.with_shape(box.shape))
    return tensor.insert_slice(builder, exact, _generated(builder, op, blank).result, box)


def _generate(builder: Builder, op: Operation) -> Value:
    sizes = merge(op.result.type.shape, op.operands)
    return _generated(builder, op, tensor.empty(builder, sizes, op.result.type.element)).result


def _from_elements(builder: Builder, op: Operation) -> Value:
    shape = op.result.type.static_shape
    value = tensor.empty(builder, shape, op.result.type.element)
    for element, point in zip(op.operands, product(*map(range, shape))):
        indices = [index_value(builder, index) for index in point]
        value = builder.value("tensor.insert", [element, value, indices])
    return value


def _concat(builder: Builder, op: Operation) -> Value:
    axis, parts = op.props["dim"], [sizes_of(builder, part) for part in op.operands]
    starts: list[Index] = [0]
    for sizes in parts:
        starts.append(affine.add(builder, starts[-1], sizes[axis]))
    whole = [*parts[0][:axis], starts[-1], *parts[0][axis + 1 :]]
    value = tensor.empty(builder, whole, op.result.type.element)
    for part, sizes, start in zip(op.operands, parts, starts):
        box = unit_slice([start if i == axis else 0 for i in range(len(sizes))], sizes)
        exact = tensor.cast(builder, part, part.type.with_shape(box.shape))
        value = tensor.insert_slice(builder, exact, value, box)
    return value


_MAKERS = {
    "tensor.pad": _pad,
    "tensor.generate": _generate,
    "tensor.from_elements": _from_elements,
    "tensor.concat": _concat,
}


def allocated(op: Operation) -> Operation:
    """An `alloc_tensor` in place of a `tensor.empty`."""
    if op.name != "tensor.empty":
        raise Refusal("allocate", op, "it is not a tensor.empty")
    new = Builder.before(op).op("bufferization.alloc_tensor", [op.operands], [op.result.type])
    op.replace_with(new.results)
    return new


def insertion_to_copy(op: Operation) -> Operation:
    """The `linalg.copy` into the slice of the destination, which is then put back."""
    if op.name not in ("tensor.insert_slice", "tensor.parallel_insert_slice"):
        raise Refusal("make a copy of", op, "it does not insert a slice")
    source, dest = op.operands[:2]
    if source.op is not None and source.op.name == "linalg.copy":
        return source.op
    builder = Builder.before(op if op.results else next(op.ancestors()))
    part = tensor.extract_slice(builder, dest, Slice.of(op), source.type.shape)
    copy = linalg.build_named(builder, "linalg.copy", [source], [part])
    op.set_operand(0, copy.result)
    return copy


def unwrap_single_tile(op: Operation) -> bool:
    """A pack or unpack with one tile along each axis, as a pad or slice and a transposition."""
    (source, dest), packs = op.operands[:2], op.name == "linalg.pack"
    plain, packed = (source, dest) if packs else (dest, source)
    rank, tiled = plain.type.rank, op.props["inner_dims_pos"]
    outer = op.props["outer_dims_perm"] or range(rank)
    if any(size != 1 for axis, size in zip(outer, packed.type.shape) if axis in tiled):
        return False
    builder, element = Builder.before(op), plain.type.element
    tiles = [folded(t) for t in merge(op.props["static_inner_tiles"], op.group("inner_tiles"))]
    counts = sizes_of(builder, packed)[:rank]
    order = [axis for axis in outer if axis not in tiled] + list(tiled)
    stored = [*(size for axis, size in zip(outer, counts) if axis not in tiled), *tiles]
    inverse = [order.index(axis) for axis in range(rank)]
    padded = [stored[position] for position in inverse]
    box = unit_slice([0] * packed.type.rank, [*counts, *tiles])

    def transposed(value: Value, sizes: list[Index], permutation: list[int]) -> Value:
        blank = tensor.empty(builder, sizes, element)
        return linalg.build_named(
            builder, "linalg.transpose", [value], [blank], permutation=permutation
        ).result

    if packs:
        if (filler := op.optional("padding_value")) and sizes_of(builder, source) != padded:
            source = pad_to(builder, source, padded, filler)
        source = tensor.cast(builder, source, source.type.with_shape(split(padded)[0]))
        part = transposed(source, stored, order)
    else:
        part = tensor.extract_slice(builder, source, box, split(stored)[0])
        box = unit_slice([0] * rank, sizes_of(builder, dest))
        part = take(builder, transposed(part, padded, inverse), box)
    replace(op, [tensor.insert_slice(builder, part, dest, box)])
    return True


def promote(op: Operation, positions: Sequence[int], **allocation: Any) -> Operation:
    """Run an op on dense copies of some of its memrefs. `allocation` is as for `_dense_like`."""
    nest = Nest.given_to("promote", op)
    if nest.on_tensors or not all(0 <= i < len(op.operands) for i in positions):
        raise Refusal("promote", op, "it does not have such memref operands")
    before, after, operands = Builder.before(op), Builder.after(op), list(op.operands)
    for position in positions:
        if not isinstance((buffer := operands[position]).type, MemRefType):
            continue
        storage, operands[position] = _dense_like(before, buffer, **allocation)
        linalg.build_named(before, "linalg.copy", [buffer], [operands[position]])
        if position >= nest.input_count:
            linalg.build_named(after, "linalg.copy", [operands[position]], [buffer])
        if storage.defined_by("memref.alloc"):
            after.op("memref.dealloc", [storage])
    op.set_operands(operands)
    return op


def _dense_like(
    builder: Builder, buffer: Value, on_stack: bool, space: Attribute | None, alignment: int | None
) -> tuple[Value, Value]:
    """New storage, static if the sizes have bounds, and the part of it that has these sizes."""
    sizes = sizes_of(builder, buffer)
    room = bounded_sizes(sizes)
    shape, dynamic = split(room)
    type = MemRefType(shape, buffer.type.element, None, space)
    name = "memref.alloca" if on_stack else "memref.alloc"
    storage = builder.value(name, [dynamic], type, alignment=alignment)
    part = unit_slice([0] * len(sizes), sizes)
    return storage, storage if room == sizes else take(builder, storage, part)
