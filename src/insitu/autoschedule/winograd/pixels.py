"""Reads the image of one block. Zero padding is never stored, and tiles may reach past the edge:
a pixel outside is loaded from the nearest place inside, and marked so that it counts as zero.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...dialects import affine, arith, tensor
from ...dialects.common.slices import Index, Slice
from ...ir import AffineMap, Builder, Operation, Value
from ...ir.affine import constant, dim
from ...schedule.moves import is_uniform_pad
from ...schedule.nest import Nest
from ...schedule.shaped import keeps_rank, size_of
from .transforms import TAPS, TILE
from .windows import Windows

_MOST_SLICES = 4  # Between a pad and its reader.


class Place(NamedTuple):
    """A row or a column."""

    at: Index
    is_inside: Value | None  # None if it always is.


def indices(builder: Builder, map: AffineMap, point: Mapping[int, Index]) -> list[Index]:
    loops = [point.get(loop, 0) for loop in range(map.dim_count)]
    return [affine.apply(builder, expr, loops) for expr in map.results]


class Pixels:
    def __init__(self, builder: Builder, nest: Nest, windows: Windows, overwritten: Value) -> None:
        self.source, self._map = nest.inputs[windows.image], nest.maps[windows.image]
        self._axes = _axes(nest, windows)
        self._starts = indices(builder, self._map, {})
        views = slices_of_a_pad(nest, windows)
        if views and views[-1].operands[0] is overwritten:
            views = []
        for view in views:
            is_pad = view.name == "tensor.pad"
            shifts = [-n for n in view.props["static_low"]] if is_pad else Slice.of(view).offsets
            pairs = zip(self._starts, shifts)
            self._starts = [affine.add(builder, *pair) for pair in pairs]
            self.source = view.operands[0]
        self._limits: dict[int, tuple[Index, Index]] = {}  # The first and the last that are read.
        for loop, axis in self._axes.items():
            if views or (nest.sizes[loop] or 1) % TILE:
                start, size = self._starts[axis], size_of(builder, self.source, axis)
                ends = [dim(0) + dim(1) + TAPS - 2, dim(2) - 1]
                self._limits[loop] = (
                    affine.maximum(builder, [dim(0), constant(0)], [start]),
                    affine.minimum(builder, ends, [start, nest.size(builder, loop), size]),
                )

    def place(self, builder: Builder, loop: int, position: Index) -> Place:
        wanted = affine.add(builder, self._starts[self._axes[loop]], position)
        if loop not in self._limits:
            return Place(wanted, None)
        first, last = self._limits[loop]
        found = affine.minimum(builder, [dim(0), dim(1)], [wanted, last])
        found = affine.maximum(builder, [dim(0), dim(1)], [found, first])
        return Place(found, arith.compare(builder, "eq", found, wanted))

    def origin(self, builder: Builder, point: Mapping[int, Index]) -> list[Index]:
        """Where a channel of an item of the batch lies in the source."""
        parts = zip(self._starts, *(indices(builder, self._map, each) for each in (point, {})))
        return [affine.apply(builder, dim(0) + dim(1) - dim(2), each) for each in parts]

    def moved(self, origin: Sequence[Index], y: Place, x: Place) -> list[Index]:
        places = dict(zip(self._axes.values(), (y.at, x.at)))
        return [places.get(axis, index) for axis, index in enumerate(origin)]


def _axes(nest: Nest, windows: Windows) -> dict[int, int]:
    """Of the image, by the loops down and across it."""
    exprs = list(enumerate(nest.maps[windows.image].results))
    return {i: next(axis for axis, e in exprs if i in e.dims()) for i in (windows.y, windows.x)}


def slices_of_a_pad(nest: Nest, windows: Windows) -> list[Operation]:
    """Up to the pad, which is last; or nothing. No window may lie in the padding altogether."""
    image, axes = nest.inputs[windows.image], _axes(nest, windows).values()
    views: list[Operation] = []
    while (view := image.defined_by("tensor.extract_slice")) and len(views) < _MOST_SLICES:
        if not keeps_rank(view) or set(Slice.of(view).strides) != {1}:
            return []
        views.append(view)
        image = view.operands[0]
    if (pad := image.op) is None or not is_uniform_pad(pad):
        return []
    for axis, amounts in enumerate(zip(pad.props["static_low"], pad.props["static_high"])):
        if sum(amounts) > (TAPS - 1) * (axis in axes):
            return []
    return [*views, pad] if tensor.padding_number(pad) == 0 else []
