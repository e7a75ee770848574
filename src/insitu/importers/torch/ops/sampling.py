"""`grid_sample`."""

from __future__ import annotations

from ....analysis.indices import Size
from ... import arrays as xp
from ...arrays import Array
from ...layers.padding import Mode
from ...layers.resizing import LINEAR, cubic
from ...layers.sampling import grid_places, grid_sample, sample
from ..table import Call, rule

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _inside(place: Array, size: Size, reflects: bool, aligns_corners: bool) -> Array:
    last = place.builder.array(size - 1, place.element)
    if reflects:
        margin = 0.0 if aligns_corners else 0.5
        period = 2 * xp.maximum(last + 2 * margin, 1)
        phase = abs(place + margin) % period
        place = xp.minimum(phase, period - phase) - margin
    return xp.where(place > 0, xp.minimum(place, last), 0)


@rule("grid_sampler_2d", "grid_sampler_3d")
def _grid_sampler(
    call: Call, x: Array, grid: Array, mode: int, padding: int, aligns_corners: bool
) -> Array:
    """Eager moves the place into the image, but in the bicubic mode each of its neighbours."""
    if mode == _BICUBIC:
        edges: list[Mode | None] = [None, "edge", "reflect" if aligns_corners else "symmetric"]
        return grid_sample(x, grid, cubic(-0.75), edges[padding], aligns_corners)
    places = grid_places(x, grid, aligns_corners)
    if padding != _ZEROS:
        pairs = zip(places, x.shape[2:])
        places = [_inside(*pair, padding == _REFLECTION, aligns_corners) for pair in pairs]
    return sample(x, places, LINEAR if mode == _BILINEAR else None, None)
