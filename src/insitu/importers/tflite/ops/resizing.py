"""Resizing the height and the width."""

from __future__ import annotations

import itertools

import numpy as np

from .... import ir, limits
from ....analysis.indices import Size
from ... import arrays as xp
from ...arrays import Array
from ...arrays.folding import Known
from ...layers import resizing
from ..site import I16, QUANTIZED, U8, Scaled, Site, rule

_BITS = 10  # Of the fraction of a place, in integers.


def _sizes(site: Site, x: Array, size: Array) -> dict[int, Size]:
    found = site.shape(size, "its new size")
    site.require(x.ndim == 4 and len(found) == 2, "needs an input of rank 4, and two sizes")
    for each in (*found, *x.shape[1:3]):
        site.at_most(1, each, "needs sizes above 0")
    return dict(zip((1, 2), found))


def _spans(x: Array, axis: int, size: Size, aligns: bool) -> tuple[Array, Array]:
    """The lengths of the input and of the result that correspond."""
    old, new = (x.builder.array(n, ir.I32) for n in (x.shape[axis], size))
    ends = (new > 1).astype(ir.I32) * int(aligns)
    return old - ends, new - ends


def _places(x: Array, axis: int, size: Size, aligns: bool, centers: bool) -> Array:
    old, new = _spans(x, axis, size, aligns)
    return (x.builder.iota([size], 0, ir.F32) + 0.5 * centers) * (old / new)


def _settled(site: Site, x: Array) -> Array:
    """As a constant if it is one, so that an integer model is left with no float."""
    is_short = isinstance(x.size, int) and x.size <= limits.LISTED_ELEMENTS
    known = site.known(x) if is_short else None
    return x if known is None else site.builder.constant(known, x.element)


@rule("RESIZE_NEAREST_NEIGHBOR")
def _nearest(
    site: Site,
    x: Array,
    size: Array,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Array:
    for axis, new in _sizes(site, x, size).items():
        places, old = _places(x, axis, new, align_corners, half_pixel_centers), x.shape[axis]
        rounded = site.builder.apply("round_nearest_afz" if align_corners else "floor", places)
        at = _settled(site, rounded.astype(ir.I32))
        times = new // old if isinstance(new, int) and isinstance(old, int) and not new % old else 0
        if (
            times
            and isinstance(at, Known)
            and np.all(at.entries == np.arange(at.entries.size) // times)
        ):
            x = resizing.repeat(x, axis, times)
        else:
            x = xp.take(x, at, axis)
    return x


@rule("RESIZE_BILINEAR")
def _bilinear(
    site: Site,
    x: Scaled,
    size: Array,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Array:
    found, sizes = x.values, _sizes(site, x.values, size)
    if x.is_float:
        for axis, new in sizes.items():
            places = _places(found, axis, new, align_corners, half_pixel_centers)
            found = resizing.interpolate(
                found, axis, places - 0.5 * half_pixel_centers, resizing.LINEAR
            )
        return found
    site.require_types(QUANTIZED, x)
    if x.element is U8:
        return _by_way_of_floats(site, found, sizes, align_corners, half_pixel_centers)
    for axis, new in sizes.items():
        above, below = _spans(found, axis, new, align_corners)
        step = site.builder.apply("divide", above * (1 << _BITS) + (below >> 1), below)
        start = ((step >> 1) - (1 << _BITS - 1)) * int(half_pixel_centers)
        places = _settled(site, site.builder.iota([new]) * step + start)
        wide = ir.I64 if x.element is I16 and axis == 2 else ir.I32
        low, high = (xp.take(found, (places >> _BITS) + i, axis).astype(wide) for i in (0, 1))
        fraction = (places & (1 << _BITS) - 1).broadcast_to(low.shape, [axis])
        found = (low << _BITS) + (high - low) * fraction
    half = xp.where(found < 0, -1, 0) + (1 << 2 * _BITS - 1)
    return ((found + half) >> 2 * _BITS).astype(x.element)


def _unfused(product: Array) -> Array:
    """The same finite number, which is rounded before anything is added to it."""
    return xp.minimum(product, 2.0**127)


def _by_way_of_floats(
    site: Site, x: Array, sizes: dict[int, Size], aligns: bool, centers: bool
) -> Array:
    """LiteRT's sum of the four corners, in its order. The last bit decides ties."""
    sides = []
    for axis, new in sizes.items():
        places = _unfused(_places(x, axis, new, aligns, centers)) - 0.5 * centers
        low = xp.maximum(site.builder.apply("floor", places), 0)
        ends = (low, 1 - (places - low)), (site.builder.apply("ceil", places), places - low)
        sides.append([(_settled(site, at.astype(ir.I32)), _settled(site, w)) for at, w in ends])
    terms = []
    for (column, across), (row, down) in itertools.product(sides[1], sides[0]):
        corner = xp.take(xp.take(x, row, 1), column, 2).astype(ir.F32)
        terms.append(_unfused(corner * down[:, None, None] * across[:, None]))
    return (sum(terms[1:], terms[0]) + 0.5).astype(U8)
