"""Recognizes an f32 convolution with a window of 3x3 and steps of one."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import F32
from ...schedule.combiners import summed_product
from ...schedule.nest import Nest, body_ops, linear
from ..traits import has_vector_form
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
    groups: tuple[int, ...]  # Each has channels and a filter of its own.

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
    image = int(_sliding(nest, 1) > _sliding(nest, 0))
    read, weighted = nest.maps[image], nest.maps[1 - image]
    groups = [loop for loop in nest.parallels if loop in read.dims() & weighted.dims()]
    slides, channels = list[int](), list[int]()
    for found, _ in filter(None, map(linear, read.results)):
        steps = {loop: step for loop, step in found.items() if loop not in groups}
        if set(steps.values()) - {1}:
            return None
        loops = sorted(steps, key=nest.reductions.__contains__)
        slides += loops * (len(loops) > 1)
        channels += [loop for loop in loops if loop in nest.reductions and len(loops) == 1]
    features = set(nest.parallels) - read.dims()
    if len(slides) != 4 or len(features) != 1 or len(channels) != 1:
        return None
    (y, tap_y, x, tap_x), (feature,), (channel,) = slides, features, channels
    if {channel, tap_y, tap_x} != set(nest.reductions) or not {y, x} <= set(nest.parallels):
        return None
    if weighted.dims() & set(nest.loops) != {feature, *groups, *nest.reductions}:
        return None
    if {nest.sizes[tap_y], nest.sizes[tap_x]} != {TAPS}:
        return None
    if not nest.sizes[channel] or not nest.sizes[feature]:
        return None
    batch = tuple(loop for loop in nest.parallels if loop not in (y, x, feature, *groups))
    return Windows(image, y, x, tap_y, tap_x, channel, feature, batch, tuple(groups))


def _sliding(nest: Nest, position: int) -> int:
    """How many axes of an input have several loops."""
    return sum(len(expr.dims()) > 1 for expr in nest.maps[position].results)
