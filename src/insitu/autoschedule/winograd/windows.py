"""Recognizes a dense f32 convolution with a window of 3x3 and steps of one."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import F32
from ...schedule.nest import Nest, axes, body_ops, linear
from ..traits import has_vector_form, summed_product
from .transforms import TAPS, TILE


class Windows(NamedTuple):
    """The loops of such a convolution."""

    image: int  # Its position. The other input is the filter.
    y: int
    x: int
    tap_y: int
    tap_x: int
    channel: int
    feature: int  # Over the channels of the result.
    batch: tuple[int, ...]

    @property
    def tiled(self) -> dict[int, int]:
        """The loops that a block spans, outermost first, with the size of a tile along each."""
        return dict.fromkeys(self.batch[-1:], 1) | {self.y: TILE, self.x: TILE}


def windows_of(nest: Nest) -> Windows | None:
    if len(nest.reductions) != 3 or len(nest.op.operands) != 3 or not nest.on_tensors:
        return None
    if any(value.type.element is not F32 for value in nest.op.operands):
        return None
    product = summed_product(nest) if len(body_ops(nest.op)) == 2 else None
    if product is None or set(product.operands) != set(nest.op.body.args[:2]):
        return None
    if not has_vector_form(nest) or not nest.covers(-1):
        return None
    image = int(axes(nest.maps[0]) is not None)
    read, weighted = nest.maps[image], nest.maps[1 - image]
    slides = []
    for steps, _ in filter(None, map(linear, read.results)):
        if set(steps.values()) - {1}:
            return None
        if len(steps) > 1:
            slides += sorted(steps, key=nest.reductions.__contains__)
    features = set(nest.parallels) - read.dims()
    if len(slides) != 4 or len(features) != 1 or axes(weighted) is None:
        return None
    (y, tap_y, x, tap_x), (feature,) = slides, features
    channels = set(nest.reductions) & read.dims() - {tap_y, tap_x}
    if len(channels) != 1 or {*channels, tap_y, tap_x} != set(nest.reductions):
        return None
    if not {y, x} <= set(nest.parallels):
        return None
    if weighted.dims() & set(nest.loops) != {feature, *nest.reductions}:
        return None
    (channel,) = channels
    if {nest.sizes[tap_y], nest.sizes[tap_x]} != {TAPS}:
        return None
    if not nest.sizes[channel] or not nest.sizes[feature] or 0 in nest.sizes:
        return None
    batch = tuple(loop for loop in nest.parallels if loop not in (y, x, feature))
    return Windows(image, y, x, tap_y, tap_x, channel, feature, batch)
