"""Emits linalg, loops and tensor ops. A scalar stands for each tensor of rank 0."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from ...dialects import affine, arith, linalg, scf, tensor
from ...dialects.common.reshapes import grouping
from ...dialects.common.slices import Index, Slice, index_value
from ...dialects.scf import nests
from ...ir import INDEX, AffineMap, Builder, TensorType, Type, Value
from ...ir.affine import AffineExpr, dim
from ...ir.types import signless
from .scalars import Scalar
from .types import change_type

Read = tuple[Value, Sequence[AffineExpr]]  # A tensor, and its index in terms of the loops.
Body = Callable[[Builder, list[Value]], Sequence[Value]]


def is_scalar(value: Value) -> bool:
    return not isinstance(value.type, TensorType)


def dims(loops: Iterable[int]) -> list[AffineExpr]:
    return [dim(loop) for loop in loops]


def whole(value: Value) -> Read:
    return value, dims(range(value.type.rank))


def empty(builder: Builder, sizes: Sequence[Index], element: Type) -> Value:
    return tensor.empty(builder, sizes, signless(element))


def filled(builder: Builder, sizes: Sequence[Index], scalar: Value) -> Value:
    if not sizes:
        return scalar
    return linalg.fill(builder, scalar, empty(builder, sizes, scalar.type)).result


def zeros(builder: Builder, sizes: Sequence[Index], element: Type) -> Value:
    return filled(builder, sizes, arith.constant(builder, 0, signless(element)))


def loop_index(builder: Builder, loop: int) -> Scalar:
    """Inside the body of `compute` or `accumulate`."""
    return Scalar(builder, builder.value("linalg.index", [], INDEX, dim=loop))


def element_at(builder: Builder, value: Value, indices: Sequence[Index]) -> Value:
    if is_scalar(value):
        return value
    operands = [index_value(builder, index) for index in indices]
    return builder.value("tensor.extract", [value, operands], value.type.element)


def with_element(builder: Builder, value: Value, indices: Sequence[Index], scalar: Value) -> Value:
    if is_scalar(value):
        return scalar
    operands = [index_value(builder, index) for index in indices]
    return builder.value("tensor.insert", [scalar, value, operands], value.type)


def accumulate(
    builder: Builder,
    loop_count: int,
    reads: Sequence[Read],
    starts: Sequence[Value],
    written: Sequence[int],
    body: Body,
) -> list[Value]:
    """One linalg.generic. The loops that are not `written` reduce.

    `body` gets an element of each read and of each result so far, and returns the next ones.
    """
    if not loop_count:
        elements = [element_at(builder, v, [e.value for e in index]) for v, index in reads]
        return list(body(builder, [*elements, *starts]))

    def with_scalars(inner: Builder, arguments: list[Value]) -> Sequence[Value]:
        loaded = iter(arguments)
        return body(inner, [v if is_scalar(v) else next(loaded) for v, _ in reads] + list(loaded))

    loads = [(value, index) for value, index in reads if not is_scalar(value)]
    outputs = [
        linalg.fill(builder, start, empty(builder, [], start.type)).result
        if is_scalar(start)
        else start
        for start in starts
    ]
    indices = [index for _, index in loads] + [dims(written)] * len(starts)
    maps = [AffineMap(loop_count, 0, tuple(index)) for index in indices]
    iterators = ["parallel" if loop in written else "reduction" for loop in range(loop_count)]
    inputs = [value for value, _ in loads]
    op = linalg.build_generic(builder, inputs, outputs, maps, iterators, with_scalars)
    return [change_type(builder, new, old.type) for new, old in zip(op.results, starts)]


def compute(
    builder: Builder,
    sizes: Sequence[Index],
    element: Type,
    reads: Sequence[Read],
    body: Callable[[Builder, list[Value]], Value] = lambda _, elements: elements[0],
) -> Value:
    """A new tensor, each element of which `body` makes from one element of each read."""
    rank = len(sizes)
    starts = [empty(builder, sizes, element)] if rank else []
    return accumulate(
        builder, rank, reads, starts, range(rank), lambda b, xs: [body(b, xs[: len(reads)])]
    )[0]


def cast_elements(builder: Builder, value: Value, source: Type, target: Type) -> Value:
    """`source` and `target` are element types as StableHLO has them."""
    if signless(source) is signless(target):
        return value

    def convert(inner: Builder, elements: list[Value]) -> Value:
        return Scalar(inner, elements[0], source).to(target).value

    return compute(builder, tensor.sizes(builder, value), target, [whole(value)], convert)


def repeat(
    builder: Builder, counts: Sequence[Index], starts: Sequence[Value], step: nests.Body
) -> list[Value]:
    """A nest of loops. `step` gets the counters and the carried values, and returns the next."""

    def body(inner: Builder, point: list[Value], carried: list[Value]) -> Sequence[Value]:
        looping = iter(point)
        counters = [index_value(inner, 0) if count == 1 else next(looping) for count in counts]
        return step(inner, counters, carried)

    uppers = [count for count in counts if count != 1]
    lowers, steps = [0] * len(uppers), [1] * len(uppers)
    return list(nests.build_nest(builder, lowers, uppers, steps, starts, body))


def only_if(
    builder: Builder,
    conditions: Sequence[Scalar],
    values: Sequence[Value],
    change: Callable[[Builder], Sequence[Value]],
) -> Sequence[Value]:
    """What `change` gives if all conditions hold, and otherwise `values`."""
    if not conditions:
        return change(builder)
    condition = reduce(Scalar.__and__, conditions)
    op = scf.build_if(builder, condition.value, [value.type for value in values], with_else=True)
    taken, skipped = (builder.inside(region.blocks[0]) for region in op.regions)
    taken.op("scf.yield", [change(taken)])
    skipped.op("scf.yield", [values])
    return op.results


def take(
    builder: Builder,
    source: Value,
    offsets: Sequence[Index],
    sizes: Sequence[Index],
    dropped: Sequence[int] = (),
) -> Value:
    """A box of `source`, without the `dropped` axes, whose sizes are 1."""
    if len(dropped) == len(sizes):
        return element_at(builder, source, offsets)
    box = Slice(offsets, sizes, [1] * len(sizes))
    shape = [size for axis, size in enumerate(box.shape) if axis not in dropped]
    return tensor.extract_slice(builder, source, box, shape)


def put(
    builder: Builder, dest: Value, offsets: Sequence[Index], sizes: Sequence[Index], part: Value
) -> Value:
    """The reverse of `take`."""
    if is_scalar(part):
        return with_element(builder, dest, offsets, part)
    return tensor.insert_slice(builder, part, dest, Slice(offsets, sizes, [1] * len(sizes)))


def _common_shape(left: Sequence[int], right: Sequence[int]) -> list[int]:
    """The finest shape into which both collapse."""
    shape, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if left[i] == right[j] or 1 not in (left[i], right[j]):
            ours, theirs = left[i], right[j]
            while ours != theirs:
                if ours < theirs:
                    ours, i = ours * left[i + 1], i + 1
                else:
                    theirs, j = theirs * right[j + 1], j + 1
            shape.append(ours)
            i, j = i + 1, j + 1
        elif left[i] == 1:
            i += 1
        else:
            j += 1
    return shape


def reshape(builder: Builder, value: Value, shape: Sequence[int]) -> Value:
    """Between static shapes that are not empty."""
    given = value.type.static_shape
    if not shape:
        return element_at(builder, value, [0] * len(given))
    if not given:
        return filled(builder, shape, value)
    common = _common_shape(given, shape)
    if len(common) < len(given):
        value = tensor.collapse(builder, value, grouping(common, given) or ())
    if len(common) < len(shape):
        value = tensor.expand(builder, value, grouping(common, shape) or (), shape)
    return value


def reverse(builder: Builder, value: Value, axes: Sequence[int]) -> Value:
    sizes, element = tensor.sizes(builder, value), value.type.element
    if not (axes := [axis for axis in axes if sizes[axis] != 1]):
        return value

    def mirrored(inner: Builder, _: list[Value]) -> Value:
        indices: list[Index] = [loop_index(inner, axis).value for axis in range(len(sizes))]
        for axis in axes:
            last = index_value(inner, affine.apply(inner, dim(0) - 1, [sizes[axis]]))
            indices[axis] = inner.value("arith.subi", [last, index_value(inner, indices[axis])])
        return element_at(inner, value, indices)

    return compute(builder, sizes, element, [], mirrored)
