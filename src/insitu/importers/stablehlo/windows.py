"""Padding, and windows that slide over it. Any amount may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...dialects import affine, arith, tensor
from ...dialects.common.slices import Index, Slice, split
from ...ir import Builder, Value
from ...ir.affine import AffineExpr, constant, dim
from .emitting import filled, take

Amounts = tuple[Index, Index, Index]  # Before, after and between the elements.


class Sliding(NamedTuple):
    """A `Window` of the dialect, with values for what its op takes as operands."""

    size: Index
    stride: Index
    low: Index
    high: Index
    spread: Index
    dilation: Index

    @property
    def is_affine(self) -> bool:
        """Whether an indexing map can say which elements it holds."""
        return isinstance(self.stride, int) and isinstance(self.dilation, int)

    def slide(self, position: AffineExpr, offset: AffineExpr) -> AffineExpr:
        assert isinstance(self.stride, int) and isinstance(self.dilation, int)
        return position * self.stride + offset * self.dilation

    def amounts(self, builder: Builder) -> Amounts:
        return self.low, self.high, affine.apply(builder, dim(0) - 1, [self.spread])

    def padded(self, builder: Builder, size: Index) -> Index:
        return _kept(builder, size, *self.amounts(builder))[-1]

    def positions(self, builder: Builder, padded_size: Index) -> Index:
        """How many places it has along an axis that is already padded."""
        if (self.size, self.stride) == (1, 1):
            return padded_size
        places = (dim(0) - ((dim(1) - 1) * dim(2) + 1)) // dim(3) + 1
        operands = [padded_size, self.size, self.dilation, self.stride]
        count = affine.maximum(builder, [places, constant(0)], operands)
        if isinstance(self.size, int):
            return count
        # An empty axis has no place even for an empty window.
        return affine.minimum(builder, [dim(0), dim(1) * 2], [count, padded_size])


def require_positive(builder: Builder, number: Index, what: str) -> None:
    if isinstance(number, Value) or number < 1:
        holds = arith.compare(builder, "sge", number, 1)
        builder.op("cf.assert", [holds], msg=f"{what} is too small")


def pad(builder: Builder, value: Value, padding: Value, amounts: Sequence[Amounts]) -> Value:
    """The amounts before and after the elements may be negative."""
    if all(amount == 0 for triple in amounts for amount in triple):
        return value
    sizes = tensor.sizes(builder, value)
    kept = [_kept(builder, size, *triple) for size, triple in zip(sizes, amounts)]
    firsts, counts, offsets, steps, shape = map(list, zip(*kept))
    if 0 in counts:
        return filled(builder, shape, padding)
    if counts != sizes:
        value = take(builder, value, firsts, counts)
    if any(step != 1 for step in steps):
        box = Slice(offsets, counts, steps)
        return tensor.insert_slice(builder, value, filled(builder, shape, padding), box)
    highs = [
        0 if isinstance(high, int) and high <= 0 else affine.apply(builder, _REST, parts)
        for (_, high, _), *parts in zip(amounts, shape, offsets, counts)
    ]
    if all(amount == 0 for amount in (*offsets, *highs)):
        return value
    type = value.type.with_shape(split(shape)[0])
    return tensor.pad(builder, value, offsets, highs, padding, type)


_REST = dim(0) - dim(1) - dim(2)


def _kept(builder: Builder, size: Index, low: Index, high: Index, interior: Index) -> list[Index]:
    """The first element that is not cut off, and how many stay; where and how far apart they go;
    and the padded size."""

    def not_negative(expr: AffineExpr, *operands: Index) -> Index:
        return affine.maximum(builder, [expr, constant(0)], operands)

    step = affine.apply(builder, dim(0) + 1, [interior])
    require_positive(builder, step, "the interior padding")
    gaps = 0 if interior == 0 else not_negative(dim(0) - 1, size)
    parts = [size, low, high, gaps, interior]
    padded = affine.apply(builder, dim(0) + dim(1) + dim(2) + dim(3) * dim(4), parts)
    if all(isinstance(amount, int) and amount >= 0 for amount in (low, high)):
        return [0, size, low, step, padded]
    first, last = (not_negative(-(dim(0) // dim(1)), amount, step) for amount in (low, high))
    count = not_negative(_REST, size, first, last)
    # Even where nothing stays, these are within the tensors.
    offset = affine.minimum(builder, [dim(0) + dim(1) * dim(2), dim(3)], [low, first, step, padded])
    return [affine.minimum(builder, [dim(0), dim(1)], [first, size]), count, offset, step, padded]
