"""The tensor dialect on buffers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from ...dialects import linalg, memref, tensor
from ...dialects.common.slices import Index, Slice, constant_int, dim_query, index_value, merge
from ...dialects.insitu import PREFETCH
from ...ir import RESHAPE, SLICE, AffineMap, Builder, Operation, Value
from ...ir.affine import dim
from ...ir.bodies import move_body
from ...provenance import JOINING, PADDING
from ..copies import layouts
from ..effects import Effects, Read, Update, View, reads_all, teach, tensor_positions
from ..site import Site, on_buffers


def _no_contents(op: Operation) -> Effects:
    return Effects()


def _as_memref_op(op: Operation, site: Site) -> Sequence[Value]:
    return on_buffers(op, site, op.name.replace("tensor.", "memref."))


def _dim(op: Operation, site: Site) -> Sequence[Value]:
    buffer, axis = site.operands[0], constant_int(site.operands[1])
    if buffer.defined_by("memref.alloc") and axis in range(buffer.type.rank):
        return [index_value(site.builder, site.sizes(buffer)[axis or 0])]
    return _as_memref_op(op, site)


teach("tensor.dim", _no_contents, _dim)
teach("tensor.rank", _no_contents, _as_memref_op)
teach(PREFETCH, _no_contents, on_buffers)


# Views.


def _view_effects(op: Operation) -> Effects:
    slice = _slice_of(op, op.operands[0]) if op.has(SLICE) else None
    reads = [Read(position) for position in tensor_positions(op.operands)[1:]]
    return Effects(reads, view=View(partial(layouts.view_type, op), slice, op.has(RESHAPE)))


def _slice_of(op: Operation, whole: Value) -> Slice | None:
    """None if it is all of `whole`, whose dynamic sizes it asks for."""
    slice = Slice.of(op)
    part = op.results[0] if op.has(SLICE) else op.operands[0]
    spans = part.type.rank == whole.type.rank and all(
        constant_int(offset) == 0 and constant_int(stride) == 1 and _is_size(size, whole, axis)
        for axis, (offset, size, stride) in enumerate(zip(*slice))
    )
    return None if spans else slice


def _is_size(size: Index, whole: Value, axis: int) -> bool:
    if (query := dim_query(size)) is None:
        return whole.type.shape[axis] is not None and constant_int(size) == whole.type.shape[axis]
    owner, initial = whole.block.owner, whole
    if whole.op is None and owner.name == "scf.forall":
        initial = owner.operands[whole.index - len(owner.body.args)]
    return query in ((whole, axis), (initial, axis))


def _reshape(op: Operation, site: Site) -> Sequence[Value]:
    shape = site.operands[1]
    if not layouts.is_dense(shape.type):
        dense = layouts.allocate_like(site.builder, shape, layouts.dense_type(shape.type), None)
        site.copy(shape, dense)
        site.operands[1] = dense
    return _as_memref_op(op, site)


def _view_as(op: Operation, site: Site) -> Sequence[Value]:
    return [memref.cast(site.builder, site.operands[0], site.type_of(op.result))]


teach("tensor.extract_slice", _view_effects, partial(on_buffers, name="memref.subview"))
teach("tensor.expand_shape", _view_effects, _as_memref_op)
teach("tensor.collapse_shape", _view_effects, _as_memref_op)
teach("tensor.reshape", _view_effects, _reshape)
teach("tensor.cast", _view_effects, _view_as)


# Elements and slices.


def _element(op: Operation) -> Slice:
    indices = op.group("indices")
    return Slice(indices, [1] * len(indices), [1] * len(indices))


def _insert(op: Operation, site: Site) -> Sequence[Value]:
    site.builder.op("memref.store", site.operands)
    return [site.operands[1]]


def _insert_slice_effects(op: Operation) -> Effects:
    part, result = _slice_of(op, op.operands[1]), 0 if op.results else None
    return Effects([Read(0)], [Update(1, result, part, overwrites=True, source=0)])


def _insert_slice(op: Operation, site: Site) -> Sequence[Value]:
    source, dest = site.operands[:2]
    if not site.in_position:
        site.copy(source, memref.subview(site.builder, dest, Slice.of(op), source.type.shape))
    return [dest] if op.results else []


teach(
    "tensor.extract",
    lambda op: Effects([Read(0, _element(op))]),
    lambda op, site: site.builder.op("memref.load", site.operands).results,
)
teach(
    "tensor.insert",
    lambda op: Effects(updates=[Update(1, 0, _element(op), overwrites=True)]),
    _insert,
)
teach("tensor.insert_slice", _insert_slice_effects, _insert_slice)
teach("tensor.parallel_insert_slice", _insert_slice_effects, _insert_slice)


# New tensors.


def _allocate(op: Operation, site: Site, dynamic: Sequence[Value]) -> Value:
    return site.allocate(op.result, merge(op.result.type.shape, dynamic))


def _map(builder: Builder, buffer: Value, body: Callable[..., list[Value]]) -> None:
    rank = buffer.type.rank
    maps = [AffineMap.identity(rank)]
    linalg.build_generic(builder, [], [buffer], maps, ["parallel"] * rank, body)


def _fill(builder: Builder, scalar: Value, buffer: Value) -> None:
    if scalar.type.element is scalar.type and scalar.type is buffer.type.element:
        linalg.fill(builder, scalar, buffer)
    else:
        _map(builder, buffer, lambda *_: [scalar])


def _splat(op: Operation, site: Site) -> Sequence[Value]:
    buffer = _allocate(op, site, op.operands[1:])
    _fill(site.builder, op.operands[0], buffer)
    return [buffer]


def _from_elements(op: Operation, site: Site) -> Sequence[Value]:
    buffer, shape = _allocate(op, site, ()), op.result.type.static_shape
    longest = max(shape, default=0) if op.operands else 0
    numbers = [index_value(site.builder, n) for n in range(longest)]
    for element, index in zip(op.operands, itertools.product(*map(range, shape))):
        site.builder.op("memref.store", [element, buffer, [numbers[n] for n in index]])
    return [buffer]


def _run_element_region(builder: Builder, op: Operation, buffer: Value) -> None:
    """Move the body of a generate or pad into a loop over `buffer`."""

    def body(inner: Builder, _: list[Value]) -> list[Value]:
        indices = [inner.value("linalg.index", dim=axis) for axis in range(len(op.body.args))]
        return move_body(inner, op.body, indices)

    _map(builder, buffer, body)


def _generate(op: Operation, site: Site) -> Sequence[Value]:
    buffer = _allocate(op, site, op.operands)
    _run_element_region(site.builder, op, buffer)
    return [buffer]


def _sum(builder: Builder, *terms: Index) -> Index:
    from ...dialects import affine  # Slow to import.

    return affine.apply(builder, sum(map(dim, range(1, len(terms))), dim(0)), terms)


def _part(
    builder: Builder, whole: Value, offsets: Sequence[Index], sizes: Sequence[Index]
) -> Value:
    """An empty part may start at the very end, which verifies only as a dynamic offset."""
    starts = [
        index_value(builder, start) if start == extent else start
        for start, extent in zip(offsets, whole.type.shape)
    ]
    return memref.subview(builder, whole, Slice(starts, sizes, [1] * len(starts)))


def _place(site: Site, part: Value, whole: Value, offsets: Sequence[Index]) -> None:
    site.copy(part, _part(site.builder, whole, offsets, site.sizes(part)))


def _pad(op: Operation, site: Site) -> Sequence[Value]:
    builder, source = site.builder, site.operands[0]
    (low, high), inner = tensor.pad_amounts(op), site.sizes(source)
    shape = [_sum(builder, *terms) for terms in zip(low, inner, high)]
    buffer, value = site.allocate(op.result, shape, PADDING), op.body.terminator.operands[0]
    if value.defined_by("arith.constant") and op.defines(value) and value.op:
        value = builder.insert(value.op.clone()).result
    if op.defines(value):
        _run_element_region(builder, op, buffer)
    else:
        # Filling only the borders lets the source be computed in its place beforehand.
        for axis, size in enumerate(inner):
            for start, width in ((0, low[axis]), (_sum(builder, low[axis], size), high[axis])):
                offsets = [*low[:axis], start, *[0] * (len(shape) - axis - 1)]
                sizes = [*inner[:axis], width, *shape[axis + 1 :]]
                if not layouts.is_empty(sizes):
                    _fill(builder, value, _part(builder, buffer, offsets, sizes))
    if not layouts.is_empty(inner):
        _place(site, source, buffer, low)
    return [buffer]


def _concat(op: Operation, site: Site) -> Sequence[Value]:
    axis, shapes = op.props["dim"], [site.sizes(part) for part in site.operands]
    starts: list[Index] = [0]
    for shape in shapes:
        starts.append(_sum(site.builder, starts[-1], shape[axis]))
    whole = [*shapes[0][:axis], starts[-1], *shapes[0][axis + 1 :]]
    buffer = site.allocate(op.result, whole, JOINING)
    for part, shape, start in zip(site.operands, shapes, starts):
        if not layouts.is_empty(shape):
            _place(site, part, buffer, [start if i == axis else 0 for i in range(len(shape))])
    return [buffer]


teach(
    "tensor.empty",
    lambda op: Effects(undefined=True),
    lambda op, site: [_allocate(op, site, op.operands)],
)
teach("tensor.splat", _no_contents, _splat)
teach("tensor.from_elements", _no_contents, _from_elements)
teach("tensor.generate", _no_contents, _generate)
teach("tensor.pad", reads_all, _pad)
teach("tensor.concat", reads_all, _concat)
