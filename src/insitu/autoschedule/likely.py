"""What the choices take an open size to be. No value of a program depends on it.

Each open axis of an argument gets a typical size within its bounds. All other sizes follow from
those, so half of an axis counts as half, and a tile as no more than its step.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..analysis.indices import Linear, Prover
from ..analysis.indices.arguments import checked_bounds
from ..analysis.indices.shapes import stated_size
from ..dialects.common.slices import Index
from ..ir import Value
from ..ir.loops import Extent
from ..schedule.nest import Nest

# What an unknown size counts as: enough for many tiles, and a multiple of the usual tile sizes.
TYPICAL_SIZE = 384
_LEAST_TYPICAL_SIZE = 12
# The axes of a tensor that would have more elements, such as a batch of images, are shorter.
_TYPICAL_ELEMENTS = 1 << 19

_shapes: ContextVar[dict[Value, tuple[int, ...]]] = ContextVar("shapes")


class LikelySizes(Prover):
    """It remembers what it has read, so it is valid while those ops stand."""

    def __call__(self, size: Index | Extent) -> int:
        if isinstance(size, int):
            return size
        most = self.most(self.size(*size) if isinstance(size, Extent) else self.form(size))
        return TYPICAL_SIZE if most is None else max(most, 1)

    def _stated_size(self, extent: Extent) -> Linear | None:
        if stated_size(*extent) is not None:
            return super()._stated_size(extent)
        shape, size = extent.shaped.type.shape, TYPICAL_SIZE
        while (
            size > _LEAST_TYPICAL_SIZE and math.prod(n or size for n in shape) > _TYPICAL_ELEMENTS
        ):
            size //= 2
        low, high = checked_bounds(*extent) or (size, size)
        return Linear(min(max(size, low), high))


def likely_shape(value: Value) -> tuple[int, ...]:
    if None not in value.type.shape:
        return value.type.static_shape
    known = _shapes.get({})
    if value not in known:
        likely = LikelySizes()
        sizes = enumerate(value.type.shape)
        known[value] = tuple(n or likely(Extent(value, axis)) for axis, n in sizes)
    return known[value]


@contextmanager
def remembering_shapes() -> Iterator[None]:
    """For passes that ask of each tensor many times, and change the sizes of none."""
    token = _shapes.set({})
    try:
        yield
    finally:
        _shapes.reset(token)


def likely_count(value: Value) -> int:
    return math.prod(likely_shape(value))


def likely_size(nest: Nest, loop: int) -> int:
    size = nest.sizes[loop]
    return LikelySizes()(nest.extent(loop)) if size is None else size


def likely_sizes(nest: Nest) -> list[int]:
    return [likely_size(nest, loop) for loop in range(len(nest.sizes))]
