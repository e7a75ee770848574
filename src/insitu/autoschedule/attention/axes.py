"""The axes of one attention, which reshapes do not change.

An axis of a tensor is a row-major list of these. A reshape only groups them in another way, and
may first have to cut one in two: 9 heads become 3 groups of 3 when they meet 3 heads of keys.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...analysis.indices import Prover
from ...dialects import affine, tensor
from ...dialects.common.slices import Index
from ...ir import Builder, Value
from ...ir.affine import dim
from ...ir.loops import Extent
from ...schedule.shaped import size_of
from ..likely import LikelySizes


class _Length(NamedTuple):
    """A number, or a multiple of an open size."""

    factor: int
    open: object = None

    def over(self, other: _Length) -> _Length | None:
        if self.factor % other.factor or other.open not in (None, self.open):
            return None
        return _Length(self.factor // other.factor, self.open if other.open is None else None)


def _length(extent: int | Extent, prover: Prover) -> _Length:
    size = extent if isinstance(extent, int) else extent.shaped.type.shape[extent.axis]
    if size is not None:
        return _Length(size)
    assert isinstance(extent, Extent)
    form = prover.size(*extent)
    factor = math.gcd(form.constant, *form.terms.values()) or 1
    terms = frozenset((term, count // factor) for term, count in form.terms.items())
    return _Length(factor, (terms, form.constant // factor))


class Axis:
    """Its size is `extent` over `divisor`."""

    def __init__(self, extent: int | Extent, prover: Prover, can_be_cut: bool = True) -> None:
        self.length = _length(extent, prover)
        self.extent, self.divisor = extent, 1
        self.can_be_cut = can_be_cut
        self.parts: tuple[Axis, ...] = ()

    @property
    def static(self) -> int | None:
        return self.length.factor if self.length.open is None else None

    @property
    def most(self) -> int | None:
        if self.static is not None:
            return self.static
        assert isinstance(self.extent, Extent)
        prover = Prover()
        bound = prover.most(prover.size(*self.extent))
        return None if bound is None else bound // self.divisor

    @property
    def likely(self) -> int:
        return self.static or max(LikelySizes()(self.extent) // self.divisor, 1)

    def size(self, builder: Builder) -> Index:
        if self.static is not None:
            return self.static
        assert isinstance(self.extent, Extent)
        return affine.apply(builder, dim(0) // self.divisor, [size_of(builder, *self.extent)])

    def cut(self, outer: _Length, inner: _Length, prover: Prover) -> None:
        self.parts = Axis(self.extent, prover), Axis(self.extent, prover)
        for part, length in zip(self.parts, (outer, inner)):
            part.length = length
            part.divisor = self.divisor * self.length.factor // length.factor


Group = tuple[Axis, ...]  # For one axis of a tensor. It is empty if that has the size 1.
Layout = tuple[Group, ...]


def uncut(axes: Iterable[Axis]) -> Group:
    return tuple(leaf for axis in axes for leaf in (uncut(axis.parts) or (axis,)))


def regrouped(group: Group, source: Value, axes: Sequence[int], prover: Prover) -> Layout | None:
    """The groups for these axes of `source`, which a reshape joins into `group`."""
    rest, found = list(uncut(group)), list[Group]()
    first = next((axis for axis in axes if source.type.shape[axis] != 1), None)
    for axis in reversed(axes):
        taken: list[Axis] = []
        if axis == first:
            taken, rest = rest, []
        wanted = _Length(1) if axis == first else _length(Extent(source, axis), prover)
        while wanted != _Length(1):
            if not rest:
                return None
            last = rest.pop()
            if left := wanted.over(last.length):
                taken, wanted = [last, *taken], left
            elif last.can_be_cut and (outer := last.length.over(wanted)):
                last.cut(outer, wanted, prover)
                rest += last.parts
            else:
                return None
        found.append(tuple(taken))
    return None if rest else tuple(reversed(found))


def spread(layout: Layout) -> list[Axis | None]:
    """The axes of the finest reshape of a tensor. None is one of size 1."""
    return [axis for group in layout for axis in group or (None,)]


def reassociation(layout: Layout) -> tuple[tuple[int, ...], ...]:
    places = iter(range(len(spread(layout))))
    return tuple(tuple(next(places) for _ in group or (None,)) for group in layout)


def expanded(builder: Builder, value: Value, layout: Layout) -> Value:
    """The tensor with the axes of `spread`."""
    if len(axes := spread(layout)) == len(layout):
        return value
    sizes = [axis.size(builder) if axis else 1 for axis in axes]
    return tensor.expand(builder, value, reassociation(layout), sizes)
