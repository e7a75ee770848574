"""NumPy's advanced indexing: arrays of indices for some axes, which broadcast together."""

from __future__ import annotations

from collections.abc import Mapping

from ...analysis.indices import Size
from ...dialects.stablehlo.attributes import GatherDimensions, ScatterDimensions
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.elementwise import kind_of
from ...ir import I64, Block, Region, TensorType
from .array import Array, Operand
from .functions import gather, stack


def checked(at: Array, size: Size, wraps: bool = False) -> Array:
    """Indices from data. If it `wraps`, a negative one counts from the end."""
    if kind_of(at.element) not in "su":
        raise at.builder.source.error("needs integers as its indices")
    if 0 not in at.shape:
        at.builder.require_within(at, -size if wraps else 0, size)
    if not wraps:
        return at
    at = at.astype(I64)
    return (at < 0).select(at + size, at)


def places_along(at: Array, axis: int) -> dict[int, Array]:
    """For `put`: each element keeps its own place, but for that along `axis`."""
    others = without(range(at.ndim), [axis])
    return {other: at.builder.iota(at.shape, other, I64) for other in others} | {axis: at}


def _layout(x: Array, at: Mapping[int, Array]) -> tuple[Array, list[Size], GatherDimensions]:
    """The indices as one array, the shape that they select, and how it maps to `x`."""
    axes = tuple(sorted(at))
    parts = x.builder.broadcast(*x.builder.promote(*(at[axis] for axis in axes)))
    batch, rest = parts[0].shape, without(x.shape, axes)
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # Axes that are apart move in front.
    shape = [*rest[:first], *batch, *rest[first:]]
    kept = tuple(without(range(len(shape)), range(first, first + len(batch))))
    numbers = GatherDimensions(kept, axes, (), (), axes, len(batch))
    return stack(parts, -1) if len(parts) > 1 else parts[0], shape, numbers


def pick(x: Array, at: Mapping[int, Array]) -> Array:
    """`x[i, :, j]` is `pick(x, {0: i, 2: j})`. Indices are clamped."""
    indices, shape, numbers = _layout(x, at)
    if 0 in shape:
        return x.builder.zeros(shape, x.element)
    return gather(x, indices, numbers, [1 if i in at else n for i, n in enumerate(x.shape)], shape)


def put(x: Array, at: Mapping[int, Array], new: Operand, combine: str | None = None) -> Array:
    """`x` after `x[i, :, j] = new`, or after combining the two by an op such as "add".

    Updates are made in order. One whose index is out of bounds is dropped.
    """
    builder, (indices, shape, numbers) = x.builder, _layout(x, at)
    updates = builder.array(new, x.element)
    updates = updates.reshape(updates.shape[max(updates.ndim - len(shape), 0) :]).broadcast_to(
        shape
    )
    inner = builder.inside(block := Block([TensorType((), x.element)] * 2))
    result = block.args[1]
    if combine:
        result = inner.value(f"stablehlo.{combine}", block.args, result.type)
    inner.op("stablehlo.return", [result])
    value = builder.value(
        "stablehlo.scatter",
        [[x.value], indices.value, [updates.value]],
        x.value.type,
        regions=[Region([block])],
        scatter_dimension_numbers=ScatterDimensions(*numbers),
    )
    return Array(builder, value, x.shape)
