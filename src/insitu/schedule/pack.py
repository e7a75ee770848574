"""Packing: copying an input into the order in which a kernel reads it.

    c[m, n] += a[m, k] * b[k, n]    =>    p[n floordiv 16, k, n mod 16] = b[k, n]
                                          c[m, n] += a[m, k] * p[n floordiv 16, k, n mod 16]

The tail of a ragged last panel is neither written nor read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .. import interpret
from ..analysis.indices import known_divisor
from ..dialects import affine, arith, linalg, tensor
from ..dialects.common.slices import Index, Slice, index_value
from ..interpret.values import Array
from ..ir import (
    AffineMap,
    Builder,
    DenseAttr,
    DenseResourceAttr,
    Operation,
    Type,
    TypedAttr,
    Value,
    blobs,
)
from ..ir.affine import dim
from ..ir.attributes import PerCallAttr, per_call, storage_bytes
from ..provenance import PACKING
from .nest import ZERO, Nest, Refusal, axes, plain_axes, with_maps
from .shaped import bounded_sizes, box_of, keeps_rank, marked, replace, scratch, take, unit_slice


class Packed(NamedTuple):
    copy: Operation  # Its loops are those of `order`.
    op: Operation


def pack(
    op: Operation,
    position: int,
    order: Sequence[int],
    panels: Mapping[int, int] | None = None,
    *,
    repeats: bool = False,
) -> Packed:
    """Lay an input out along the loops in `order`, and last across each panel of a loop.

    The storage has a static size if the loops have known bounds, as those of a tile do. With
    `repeats`, the input may be a convolution's, whose elements are copied for each window.
    """
    nest, panels = Nest.given_to("pack", op), panels or {}
    if not 0 <= position < nest.input_count or not op.operands[position].type.rank:
        raise Refusal("pack", op, f"operand {position} is not a shaped input")
    source, found = op.operands[position], axes(nest.maps[position])
    if repeats:
        found = dict.fromkeys(nest.maps[position].dims(), 0)
    if found is None or not nest.has_plain_operands:
        raise Refusal("pack", op, f"the axes of operand {position} are not loops of their own")
    needed = {loop for loop in found if nest.sizes[loop] != 1} | panels.keys()
    if len(set(order)) != len(order) or not needed <= set(order) <= found.keys():
        raise Refusal("pack", op, f"the order must list the loops of operand {position}")
    elsewhere = [plain_axes(map) for i, map in enumerate(nest.maps) if i != position]
    for loop in found.keys() - (set(order) - panels.keys()):
        if not any(loop in others for others in elsewhere):
            raise Refusal("pack", op, f"no other operand gives the size of loop {loop}")
    if any(width < 1 for width in panels.values()):
        raise Refusal("pack", op, "a panel's width must be positive")

    builder = Builder.before(op)
    sizes = [
        affine.apply(builder, dim(0).ceildiv(panels.get(loop, 1)), [nest.size(builder, loop)])
        for loop in order
    ]
    sizes += panels.values()
    room = bounded_sizes(sizes)
    storage = marked(scratch(op, room, source.type.element), PACKING)
    if room != sizes:
        storage = take(builder, storage, unit_slice([0] * len(sizes), sizes))
    layout = _layout(nest, order, panels)

    loops = [dim(order.index(i)) if i in order else 0 for i in range(len(nest.sizes))]
    renamed = AffineMap(len(order), 0, loops)
    maps = [nest.maps[position].compose(renamed), layout.compose(renamed)]
    iterators = ["parallel"] * len(order)
    copy = linalg.build_generic(builder, [source], [storage], maps, iterators, lambda _, x: x[:1])

    stored = copy.results[0] if copy.results else storage
    return Packed(copy, with_operand(nest, position, stored, layout))


def constant_behind(value: Value) -> Value | None:
    """The constant that a tensor is, or is a reshape of, if all its elements are at hand."""
    while reshape := value.defined_by(*tensor.REASSOCIATIONS):
        value = reshape.operands[0]
    attribute = arith.constant_attr(value)
    if isinstance(attribute, PerCallAttr):
        return value if value.type is not value.type.element else None
    if not isinstance(attribute, DenseAttr | DenseResourceAttr):
        return None
    data = attribute.data if isinstance(attribute, DenseAttr) else attribute.resource.data
    size = value.type.element_count * storage_bytes(value.type.element)
    return value if data is not None and len(data) == size else None


def sliced_constant(nest: Nest, position: int) -> tuple[Value, dict[int, Index]] | None:
    """The constant of which an input is a box, and where each loop starts in it."""
    value, found = nest.op.operands[position], axes(nest.maps[position])
    if (view := value.defined_by("tensor.extract_slice")) is None:
        return (value, {}) if constant_behind(value) else None
    whole, box = view.operands[0], Slice.of(view)
    if found is None or not (constant_behind(whole) and keeps_rank(view) and value.type.is_static):
        return None
    fixed = (size for axis, size in enumerate(whole.type.shape) if axis not in found.values())
    if any(size != 1 for size in (*fixed, *box.strides)):
        return None
    return whole, {loop: box.offsets[axis] for loop, axis in found.items()}


def pack_constant(
    op: Operation,
    position: int,
    along: int,
    width: int | None,
    ways: Mapping[int, int] | None = None,
    outermost: Sequence[int] = (),
) -> Operation:
    """As `pack` into panels along one loop, but done now: the input becomes another constant.

    With no `width`, the loop runs along one whole axis, as scalable vectors need it.
    `ways` may name a second loop, so many elements of which lie together in each lane.
    Within a panel the loops of `outermost` come first, and the others in their order.
    """
    ways = ways or {}
    nest = Nest.given_to("pack", op)
    source, starts = sliced_constant(nest, position) or (op.operands[position], {})
    constant, found = constant_behind(source), axes(nest.maps[position])
    if constant is None or found is None or along not in found:
        raise Refusal("pack", op, f"operand {position} is no constant with an axis for the loop")
    if not any(along in plain_axes(map) for map in nest.output_maps):
        raise Refusal("pack", op, f"no output gives the size of loop {along}")
    cuts = {along: width or 1, **ways}
    if any(known_divisor(start) % cuts.get(loop, 1) for loop, start in starts.items()):
        raise Refusal("pack", op, f"operand {position} starts within a panel")
    order = [along, *outermost, *sorted(found.keys() - {along, *outermost, *ways}), *ways]
    rank, permutation = source.type.rank, [list(found).index(loop) for loop in order]
    used = tuple(slice(None) if axis in found.values() else 0 for axis in range(rank))

    def panels(array: Array) -> TypedAttr:
        array = array[used].transpose(permutation)
        return in_panels(array, width or len(array), source.type, *ways.values())

    packed = derived_constant(source, panels)
    order = order if width else [*order[1:], along]
    if starts:
        builder, spans = Builder.before(op), {}
        for axis, loop in enumerate(order, not width):
            cut = cuts.get(loop, 1)
            first = affine.apply(builder, dim(0) // cut, [starts[loop]])
            spans[axis] = first, -(-(nest.sizes[loop] or 0) // cut)
        packed = take(builder, packed, box_of(builder, packed, spans))
    exprs = _layout(nest, order, cuts if width else ways).results
    layout = AffineMap(len(nest.sizes), 0, exprs if width else [ZERO, *exprs])
    return with_operand(nest, position, packed, layout)


def pack_for_lookups(
    reads: Sequence[Operation], axis: int, width: int, ways: Mapping[int, int]
) -> None:
    """Let each `tensor.extract` of one constant read its panels, as `pack_constant` makes them.
    `ways` may name a second axis."""
    source = reads[0].operands[0]
    stored = constant_behind(source)
    assert stored is not None and stored.op is not None
    cuts = {axis: width, **ways}
    order = [axis, *(other for other in range(source.type.rank) if other not in cuts), *ways]
    panels = in_panels(constant_array(source).transpose(order), width, source.type, *ways.values())
    packed = arith.constant(Builder.before(stored.op), panels)
    for read in reads:
        builder, indices, within = Builder.before(read), read.operands[1:], []
        for each, size in cuts.items():
            pair = [indices[each], index_value(builder, size)]
            indices[each], rest = (
                builder.value(f"arith.{name}ui", pair) for name in ("div", "rem")
            )
            within.append(rest)
        point = [*(indices[each] for each in order), *within]
        replace(read, [builder.value("tensor.extract", [packed, point])])


def constant_arrays(value: Value) -> list[Array]:
    """The elements of a tensor that has a `constant_behind` it. In a kernel that is scheduled for
    its equals too, there is an array for each, and a choice has to be right for them all."""
    stored = constant_behind(value)
    attribute = arith.constant_attr(stored) if stored else None
    assert attribute is not None
    each = attribute.values if isinstance(attribute, PerCallAttr) else [attribute]
    return [interpret.from_attribute(one).reshape(value.type.static_shape) for one in each]


def constant_array(value: Value) -> Array:
    """For passes that run before equal kernels are scheduled together."""
    (array,) = constant_arrays(value)
    return array


def derived_constant(value: Value, make: Callable[[Array], TypedAttr]) -> Value:
    """What `make` gives for each of the `constant_arrays`, in front of the constant."""
    stored = constant_behind(value)
    assert stored is not None and stored.op is not None
    made = [make(array) for array in constant_arrays(value)]
    return arith.constant(Builder.before(stored.op), per_call(made))


def in_panels(array: Array, width: int, type: Type, ways: int = 0) -> TypedAttr:
    """Its first axis is cut, and what is within a panel comes last. A weight is copied once.
    With `ways`, so is its last axis, and that part comes after."""
    whole, rest = divmod(len(array), width)
    if ways:
        if short := -array.shape[-1] % ways:
            array = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, short)])
        array = array.reshape(*array.shape[:-1], -1, ways)
    place = array.ndim - bool(ways)
    shape = (whole + bool(rest), *array.shape[1:place], width, *array.shape[place:])

    def write(target: memoryview) -> None:
        panels = np.moveaxis(np.frombuffer(target, array.dtype).reshape(shape), place, 1)
        panels[:whole] = array[: whole * width].reshape(whole, width, *array.shape[1:])
        panels[whole:, :rest] = array[whole * width :]

    size, type = math.prod(shape) * array.itemsize, type.with_shape(shape)
    if size >= blobs.LARGE and getattr(type.element, "width", 0) == 8 * array.itemsize:
        return DenseAttr(blobs.written(size, write), type)
    write(target := memoryview(bytearray(size)))
    return interpret.to_attribute(np.frombuffer(target, array.dtype).reshape(shape), type)


def with_operand(nest: Nest, position: int, value: Value, map: AffineMap) -> Operation:
    """Replace the op by one that finds the same elements of an operand elsewhere."""
    operands, maps = list(nest.op.operands), list(nest.maps)
    operands[position], maps[position] = value, map
    op = with_maps(Builder.before(nest.op), nest, operands, maps)
    replace(nest.op, op.results)
    return op


def _layout(nest: Nest, order: Sequence[int], panels: Mapping[int, int]) -> AffineMap:
    exprs = [dim(loop) // panels.get(loop, 1) for loop in order]
    exprs += [dim(loop) % width for loop, width in panels.items()]
    return AffineMap(len(nest.sizes), 0, exprs)
