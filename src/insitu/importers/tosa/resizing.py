"""Resizing."""

from __future__ import annotations

from ... import ir
from ...analysis.indices import folded, maximum
from .. import arrays as xp
from ..arrays import Array
from .conversion import Shape, Site, rule
from .types import is_float


@rule("resize")
def _resize(
    site: Site, x: Array, scale: Shape, offset: Shape, border: Shape, *, mode: str
) -> Array:
    """Result `i` lies at `(i * step + offset) / unit`. Integers are not divided by the units."""
    fractions, element = site.integers(scale, "a scale"), x.element
    site.require(0 < min(fractions) <= max(fractions) < 1 << 15, "needs scales from 1 to 32767")
    if mode == "BILINEAR":
        is_alike = is_float(x) == isinstance(site.element, ir.FloatType)
        site.require(is_alike, f"cannot give '{site.element}' for '{element}'")
        x = x.widened() if is_float(x) else x.astype(site.element)
    for axis, unit, step, start, end in zip(
        (1, 2), fractions[::2], fractions[1::2], offset, border
    ):
        site.require_at_most(1, x.shape[axis], "needs an image that is not empty")
        count = folded(maximum(((x.shape[axis] - 1) * unit - start + end) // step + 1, 0))
        places = site.builder.iota([count], 0, ir.I64) * step + start
        before, rest = places // unit, places % unit
        if mode != "BILINEAR":
            x = xp.take(x, before + (2 * rest >= unit).astype(ir.I64), axis)
            continue
        low, high = xp.take(x, before, axis), xp.take(x, before + 1, axis)
        weight = rest.astype(x.element) / unit if is_float(x) else rest.astype(x.element)
        weights = (1 if is_float(x) else unit) - weight, weight
        near, far = (each.broadcast_to(low.shape, [axis]) for each in weights)
        x = low * near + high * far
    return x.astype(element) if is_float(x) else x
