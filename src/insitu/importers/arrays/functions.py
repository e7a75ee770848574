"""The functions of arrays that are not methods. They have NumPy's names and meanings."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from ... import ir
from ...analysis import indices
from ...analysis.indices import Size, folded
from ...analysis.indices.linear import lifted
from ...dialects.stablehlo.attributes import GatherDimensions
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.shapes import PAD_PROPS
from ...ir import Value
from .array import Array, Operand, static
from .elements import value_range


def where(condition: Array, chosen: Operand, otherwise: Operand) -> Array:
    return condition.select(chosen, otherwise)


def maximum(x: Array, other: Operand) -> Array:
    return x.builder.apply("maximum", x, other)


def minimum(x: Array, other: Operand) -> Array:
    return x.builder.apply("minimum", x, other)


def clip(x: Array, lowest: Operand, highest: Operand) -> Array:
    return minimum(maximum(x, lowest), highest)


def along(x: Array, axis: int, part: object) -> tuple[object, ...]:
    """The subscript that has `part` for one axis."""
    return (*[slice(None)] * x.axes(axis)[0], part)


def _above_diagonal(x: Array) -> Array:
    """By how many places each element of a matrix is."""
    return x.builder.iota(x.shape, -1) - x.builder.iota(x.shape, -2)


def tril(x: Array, k: Size = 0) -> Array:
    return where(_above_diagonal(x) <= k, x, False)


def triu(x: Array, k: Size = 0) -> Array:
    return where(_above_diagonal(x) >= k, x, False)


def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    builder, (axis,) = arrays[0].builder, arrays[0].axes(axis)
    if len({x.ndim for x in arrays}) > 1:
        raise builder.source.error("needs values that all have one rank")
    shape = list(arrays[0].shape)
    for x in arrays[1:]:
        for i, size in enumerate(x.shape):
            what = f"sizes beside axis {axis}"
            shape[i] = shape[i] + size if i == axis else builder.require_equal(shape[i], size, what)
    return builder.make("concatenate", builder.promote(*arrays), shape, dimension=axis)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    axis %= arrays[0].ndim + 1
    return concatenate([x.reshape([*x.shape[:axis], 1, *x.shape[axis:]]) for x in arrays], axis)


def split(x: Array, lengths: Sequence[Size], axis: int) -> list[Array]:
    """The lengths are not negative."""
    x.builder.require_equal(sum(lengths), x.shape[x.axes(axis)[0]], "a total length and a size")
    ends = pairwise(map(folded, accumulate(lengths, initial=0)))
    # A form is trusted, where a number would be clamped to an open size.
    bound = folded if None not in static(x.shape) else lifted
    return [x[along(x, axis, slice(bound(low), bound(high)))] for low, high in ends]


def tile(x: Array, counts: Sequence[Size]) -> Array:
    """`counts` has an entry for each axis, and perhaps for new ones in front."""
    x = x.reshape([*[1] * (len(counts) - x.ndim), *x.shape])
    spread, axes = list[Size](), []
    for count, size in zip(counts, x.shape, strict=True):
        spread += [size] if count == 1 else [count] if size == 1 else [count, size]
        axes.append(len(spread) - 1)
    return x.broadcast_to(spread, axes).reshape([n * size for n, size in zip(counts, x.shape)])


def pad(x: Array, widths: Sequence[Sequence[Size]], fill: Operand = 0) -> Array:
    """For each axis: how many go before, after, and optionally between the elements.

    A negative amount cuts elements off.
    """
    builder, triples = x.builder, [(*width, 0)[:3] for width in widths]
    shape = [
        low + size + high + (indices.maximum(size - 1, 0) * between if between != 0 else 0)
        for size, (low, high, between) in zip(x.shape, triples, strict=True)
    ]
    operands, sides = [x, builder.array(fill, x.element)], list(zip(*triples))
    if any(None in static(side) for side in sides):
        return builder.make("dynamic_pad", [*operands, *map(builder.listed, sides)], shape)
    props = dict(zip(PAD_PROPS, map(static, sides)))
    return builder.make("pad", operands, shape, x.element, **props) if sides else x


def _first(x: Array, name: str, axis: int, keepdims: bool) -> Array:
    """Two plain reductions vectorize, where one over pairs does not. A NaN wins."""
    is_best = (x == x.reduce(name, axis, keepdims=True)) | (x != x)
    beyond = int(value_range(ir.I32).highest)
    return where(is_best, x.builder.iota(x.shape, axis), beyond).min(axis, keepdims)


def argmax(x: Array, axis: int, keepdims: bool = False) -> Array:
    return _first(x, "maximum", axis, keepdims)


def argmin(x: Array, axis: int, keepdims: bool = False) -> Array:
    return _first(x, "minimum", axis, keepdims)


def gather(
    x: Array, at: Array, numbers: GatherDimensions, window: list[Size], shape: Sequence[Size]
) -> Array:
    builder, sizes = x.builder, static(list(map(folded, window)))
    if None in sizes:
        operands: list[Array | Value] = [x, at, builder.listed(window)]
        return builder.make("dynamic_gather", operands, shape, x.element, dimension_numbers=numbers)
    props = {"dimension_numbers": numbers, "slice_sizes": sizes}
    return builder.make("gather", [x, at], shape, x.element, **props)


def take(x: Array, at: Array, axis: int = 0, batch_rank: int = 0) -> Array:
    """Indices are clamped. Their first `batch_rank` axes are those of `x`."""
    (axis,), shared = x.axes(axis), tuple(range(batch_rank))
    at = at.with_shape([*x.shape[:batch_rank], *at.shape[batch_rank:]]) if shared else at
    shape = [*x.shape[:axis], *at.shape[batch_rank:], *x.shape[axis + 1 :]]
    kept = tuple(without(range(len(shape)), [*shared, *range(axis, axis + at.ndim - batch_rank)]))
    numbers = GatherDimensions(kept, (axis,), shared, shared, (axis,), at.ndim)
    window = [1 if i == axis or i < batch_rank else n for i, n in enumerate(x.shape)]
    return gather(x, at, numbers, window, shape)


def take_along_axis(x: Array, at: Array, axis: int) -> Array:
    """Indices are clamped. Their other axes broadcast to those of `x`."""
    (axis,) = x.axes(axis)
    shape = [*x.shape[:axis], at.shape[axis], *x.shape[axis + 1 :]]
    spread = tuple(i for i in range(x.ndim) if i != axis and at.shape[i] == 1)
    at = at.reshape(without(at.shape, spread)).broadcast_to(without(shape, spread))
    own = without(range(x.ndim), spread)
    shared = tuple(i for i in own if i != axis)
    numbers = GatherDimensions(
        spread, (axis,), shared, tuple(map(own.index, shared)), (axis,), at.ndim
    )
    return gather(x, at, numbers, [n if i in spread else 1 for i, n in enumerate(x.shape)], shape)
