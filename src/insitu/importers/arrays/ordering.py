"""What depends on the order of elements: running totals, sorting, and `flatnonzero`."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...analysis.indices import Size, folded
from ...dialects.stablehlo.elementwise import kind_of
from ...ir import TensorType
from .advanced import put
from .array import Array, static
from .elements import neutral
from .functions import pad, stack, take_along_axis, where


def cumulative(
    x: Array, name: str, axis: int, backwards: bool = False, exclusive: bool = False
) -> Array:
    """The running totals of an op such as "add". If `exclusive`, each leaves out its element."""
    (axis,), builder = x.axes(axis), x.builder
    if exclusive and 0 not in x.shape:
        moved = (-1, 1) if backwards else (1, -1)
        x = pad(
            x, [moved if i == axis else (0, 0) for i in range(x.ndim)], neutral(name, x.element)
        )
    size = x.shape[axis]
    if size == 1 or 0 in x.shape:
        return x
    window = [size if i == axis else 1 for i in range(x.ndim)]
    padding = [(0, n - 1) if backwards else (n - 1, 0) for n in window]
    if isinstance(size, int):
        props = {"window_dimensions": tuple(window), "padding": tuple(padding)}
        return x.combine("reduce_window", name, x.shape, **props)
    lists = [builder.listed(window), *[builder.listed([1] * x.ndim)] * 3]
    lists.append(builder.listed([n for pair in padding for n in pair], [x.ndim, 2]))
    return x.combine("dynamic_reduce_window", name, x.shape, *lists)


def top_indices(x: Array, count: Size, axis: int, largest: bool = True) -> Array:
    """Where the `count` largest or least are, in order. Ties keep theirs; NaN is largest."""
    builder, keys = x.builder, x.moveaxis(axis, -1)
    if kind_of(x.element) == "f":  # The op orders by bits, in which zeros and NaNs have signs.
        nan = float("nan") if largest else -float("nan")
        keys = where(keys != keys, nan, where(keys == 0, 0, keys if largest else -keys))
    elif not largest:
        keys = ~keys
    shape = [*keys.shape[:-1], count := folded(count)]
    types = [TensorType(static(shape), element) for element in (x.element, ir.I32)]
    if isinstance(count, int):
        op = builder.op("chlo.top_k", [keys.value], types, k=count)
    else:
        op = builder.op(
            "stablehlo.dynamic_top_k", [keys.value, builder.array(count, ir.I64).value], types
        )
    return Array(builder, op.results[1], shape).moveaxis(-1, axis)


def top(x: Array, count: Size, axis: int, largest: bool = True) -> list[Array]:
    """Those elements, and their `top_indices`."""
    shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
    if 0 in shape:
        return [x.builder.zeros(shape, element) for element in (x.element, ir.I32)]
    places = top_indices(x.astype(ir.I32) if x.element is ir.I1 else x, count, axis, largest)
    return [take_along_axis(x, places, axis), places]


def argsort(x: Array, axis: int, descending: bool = False) -> Array:
    """It is stable."""
    return top_indices(x, x.shape[axis], axis, descending)


def put_true_places(mask: Array, into: Array) -> Array:
    """The places of the true values of a vector, at the start of another, as far as they fit."""
    slots = where(mask, cumulative(mask.astype(ir.I64), "add", 0) - 1, -1)
    return put(into, {0: slots}, mask.builder.iota(mask.shape, 0, ir.I64))


def flatnonzero(mask: Array) -> Array:
    """The places of the true values of a vector. Their number is bounded by its length."""
    ones = mask.astype(ir.I64)
    if mask.shape == (0,):
        return ones
    return put_true_places(mask, mask.builder.empty(mask.shape, ir.I64))[: ones.sum().as_size()]


def nonzero(mask: Array, axis: int) -> Array:
    """The coordinates of each true value, which run along this axis of the result."""
    places = flatnonzero(mask.reshape([mask.size]))
    if not mask.ndim:
        return mask.builder.zeros([*places.shape, 0] if axis else [0, *places.shape], ir.I64)
    return stack(unravel_index(places, mask.shape), axis)


def unravel_index(places: Array, shape: Sequence[Size]) -> list[Array]:
    """The coordinates of places among the elements, which have at least one axis."""
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(places.builder.apply("remainder", places, size))
        places = places.builder.apply("divide", places, size)
    return [places, *reversed(coordinates)]
