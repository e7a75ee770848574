"""The index arithmetic that runs a nest of loops as one loop over all its trips."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ...dialects import affine
from ...dialects.common.slices import Index, index_value
from ...ir import Builder, Value
from ...ir.affine import constant, dim


def count_trips(builder: Builder, *bounds: Index) -> Index:
    """From the lower bound, the upper bound and a positive step."""
    exprs = [(dim(1) - dim(0) + dim(2) - 1) // dim(2), constant(0)]
    return affine.maximum(builder, exprs, bounds)


def product(builder: Builder, counts: Sequence[Index]) -> Index:
    return functools.reduce(lambda a, b: affine.apply(builder, dim(0) * dim(1), [a, b]), counts)


def counters_at(
    builder: Builder,
    trip: Index,
    counts: Sequence[Index],
    lowers: Sequence[Index],
    steps: Sequence[Index],
) -> list[Value]:
    counters: list[Value] = []
    for level in reversed(range(len(counts))):
        position = trip
        if level:
            divided = [index_value(builder, index) for index in (trip, counts[level])]
            position, trip = (builder.value(f"arith.{op}", divided) for op in ("remui", "divui"))
        inputs = [lowers[level], position, steps[level]]
        counter = affine.apply(builder, dim(0) + dim(1) * dim(2), inputs)
        counters.insert(0, index_value(builder, counter))
    return counters
