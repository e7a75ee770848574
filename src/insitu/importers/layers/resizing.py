"""Interpolation along one axis. Each format computes the places, where element i lies at i."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array, Operand


class Filter(NamedTuple):
    """The weight of an element by its distance, which is 0 from `radius` on."""

    radius: int
    weight: Callable[[Array], Array]


LINEAR = Filter(1, lambda distance: xp.maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys's, whose slope at the distance 1 is `a`."""

    def weight(d: Array) -> Array:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2)
        return xp.where(d <= 1, near, xp.where(d < 2, far, 0))

    return Filter(2, weight)


def repeat(x: Array, axis: int, times: Size) -> Array:
    """Each element, that many times in a row."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    kept = [a for a in range(x.ndim + 1) if a != axis + 1]
    spread = x.broadcast_to([*before, size, times, *after], kept)
    return spread.reshape([*before, size * times, *after])


def neighbours(places: Array, filter: Filter) -> list[tuple[Array, Array]]:
    """The indices that each place reads, which may be outside, with their weights."""
    whole = places.builder.apply("floor", places)
    return [
        ((whole + offset).astype(ir.I32), filter.weight(abs(places - whole - offset)))
        for offset in range(1 - filter.radius, 1 + filter.radius)
    ]


def interpolate(
    x: Array, axis: int, places: Array, filter: Filter, excludes_outside: bool = False
) -> Array:
    """Beyond the ends the last element repeats, or else the other weights make up for it.

    The result has the element type of `places`.
    """
    taps = neighbours(places, filter)
    if excludes_outside:
        taps = [(at, xp.where((at >= 0) & (at < x.shape[axis]), w, 0)) for at, w in taps]
        total = reduce(operator.add, (weight for _, weight in taps))
        taps = [(at, weight / total) for at, weight in taps]
    parts = [(xp.take(x, at, axis).astype(places.element), weight) for at, weight in taps]
    return reduce(operator.add, (p * weight.broadcast_to(p.shape, [axis]) for p, weight in parts))


def antialias(
    x: Array,
    axis: int,
    places: Array,
    filter: Filter,
    scale: Operand,
    radius: Size,
    excludes_outside: bool = False,
) -> Array:
    """`interpolate`, with distances multiplied by `scale`, at most 1, for a filter that is wider.

    `radius` is at least `filter.radius / scale`.
    """
    builder, shape = x.builder, [places.shape[0], 2 * radius]
    places = places.broadcast_to(shape, [0])
    at = builder.apply("floor", places).astype(ir.I32) + builder.iota(shape, 1) + (1 - radius)
    weights = filter.weight(abs(places - at) * scale)
    if excludes_outside:
        weights = xp.where((at >= 0) & (at < x.shape[axis]), weights, 0)
    weights = weights / weights.sum(1, keepdims=True)
    taken = xp.take(x, at, axis).astype(places.element)
    weights = weights.broadcast_to(taken.shape, [axis, axis + 1])
    return xp.where(weights == 0, 0, taken * weights).sum(axis + 1)
