"""Resizing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from .... import ir
from ....analysis.indices import Linear, Size, folded, minimum
from ....dialects.stablehlo.elementwise import kind_of
from ... import arrays as xp
from ...arrays import Array
from ...layers import quantization, resizing
from ..site import Site, rule

_CENTERED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_CROP = "tf_crop_and_resize"
_TRANSFORMS = (*_CENTERED, "align_corners", "asymmetric", "tf_half_pixel_for_nn", _CROP)
_ROUNDINGS = {
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
    "floor": ("floor", 0.0),
    "ceil": ("ceil", 0.0),
}
_FINEST_EXACT = 16  # A multiple of one over this scales any size that is likely exactly in f32.


class _Axis(NamedTuple):
    """Its scale is `times / over`. Kept apart, they put a place that is whole exactly there."""

    axis: int
    size: Size
    times: Array
    over: Array
    factor: float | None  # The scale, if it is known.


def _number(site: Site, x: Array) -> float | None:
    return None if (found := site.known(x)) is None else float(found)


def _by_scales(site: Site, x: Array, axes: list[int], scales: Array) -> list[_Axis]:
    found, scales = [], scales.with_shape([len(axes)], "numbers of scales and axes")
    for position, axis in enumerate(axes):
        scale, extent = scales[position], x.shape[axis]
        site.builder.require(scale > 0, "needs positive scales")
        factor = _number(site, scale)
        if isinstance(extent, Linear) and factor and (factor * _FINEST_EXACT).is_integer():
            times, over = factor.as_integer_ratio()
            size = folded(extent * times // over)
        else:
            (size,) = site.shape((scale * extent).astype(ir.I64), "its result")
            if isinstance(size, Linear) and factor:  # With a bound, the arena can hold it.
                most = extent * (int(factor * _FINEST_EXACT) + 1) // _FINEST_EXACT
                size = folded(minimum(size, most))
        found.append(_Axis(axis, size, scale, site.builder.array(1, ir.F32), factor))
    return found


def _by_sizes(site: Site, x: Array, axes: list[int], given: Array, policy: str) -> list[_Axis]:
    site.one_of(policy, "aspect ratio policy", "stretch", "not_larger", "not_smaller")
    sizes, found = site.shape(given, "its sizes"), []
    site.require(len(sizes) == len(axes), f"needs {len(axes)} sizes, not {len(sizes)}")
    for axis, size in zip(axes, sizes):
        times, over = (site.builder.array(n, ir.F32) for n in (size, x.shape[axis]))
        factor = 1.0 if size == x.shape[axis] else _number(site, times / over)
        found.append(_Axis(axis, size, times, over, factor))
    if policy == "stretch":
        return found
    extreme = xp.minimum if policy == "not_larger" else xp.maximum
    scale = reduce(extreme, (each.times / each.over for each in found))
    one, factor = site.builder.array(1, ir.F32), _number(site, scale)
    sizes = [site.shape((scale * a.over + 0.5).astype(ir.I64), "its result")[0] for a in found]
    return [_Axis(axis, size, scale, one, factor) for axis, size in zip(axes, sizes)]


def _places(steps: Array, extent: Size, axis: _Axis, transform: str, box: list[Array]) -> Array:
    """Where in the input each element of the result lies."""
    old, new = (steps.builder.array(n, steps.element) for n in (extent, axis.size))
    if transform == "align_corners":
        return steps * (old - 1) / xp.maximum(new - 1, 1)
    if transform == _CROP:
        start, end = (side.astype(steps.element) for side in box)
        spread = start * (old - 1) + steps * (end - start) * (old - 1) / (new - 1)
        return xp.where(new > 1, spread, 0.5 * (start + end) * (old - 1))
    if transform == "asymmetric":
        return steps * axis.over / axis.times
    places = (steps + 0.5) * axis.over / axis.times
    if transform == "tf_half_pixel_for_nn":
        return places
    if transform == "half_pixel_symmetric":
        places = old / 2 * (1 - new / (axis.times * old / axis.over)) + places
    return xp.where(new > 1, places - 0.5, 0) if transform == "pytorch_half_pixel" else places - 0.5


def _repeats(axis: _Axis, extent: Size, transform: str, rounding: str) -> int:
    """How often the nearest element is repeated, or 0 if it is not that simple."""
    times = int(axis.factor) if axis.factor and axis.factor.is_integer() else 0
    is_even = transform in _CENTERED and rounding.startswith("round")
    is_even |= transform == "asymmetric" and rounding == "floor"
    return times if is_even and axis.size == folded(extent * times) else 0


@rule("Resize", "Upsample")
def _resize(
    site: Site,
    x: Array,
    roi: Array | None = None,
    scales: Array | Sequence[float] | None = None,
    sizes: Array | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    builder, transform, listed = site.builder, coordinate_transformation_mode, x.axes(axes)
    if is_old := site.version < 11 or site.name == "Upsample":
        scales, transform, nearest_mode = roi if scales is None else scales, "asymmetric", "floor"
    if isinstance(scales, Sequence):
        scales = builder.constant(scales, ir.F32)
    site.one_of(mode, "mode", "nearest", "linear", "cubic")
    site.one_of(transform, "coordinate transformation", *_TRANSFORMS)
    site.one_of(nearest_mode, "nearest mode", *_ROUNDINGS)
    if sizes is not None and sizes.size != 0:
        site.require(scales is None or scales.size == 0, "cannot have both scales and sizes")
        resized = _by_sizes(site, x, listed, sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        resized = _by_scales(site, x, listed, scales)
    else:
        raise site.error("needs scales or sizes")
    if transform == _CROP and (roi is None or roi.size == 0):
        roi = builder.constant([0] * len(listed) + [1] * len(listed), ir.F32)
    filter = resizing.LINEAR if mode == "linear" else resizing.cubic(cubic_coeff_a)
    real = ir.F64 if ir.bit_width(x.element) >= 32 and x.element is not ir.F32 else ir.F32
    found, outside = x, []
    # The last axis goes first: its gathers are the slowest, and most resizing enlarges.
    for position, axis in sorted(enumerate(resized), key=lambda pair: -pair[1].axis):
        at, extent, box = axis.axis, x.shape[axis.axis], []
        if transform == _CROP and roi is not None:
            box = [roi.reshape([2, len(listed)])[side, position] for side in (0, 1)]
        if axis.factor == 1 and [_number(site, side) for side in box] in ([], [0, 1]):
            continue
        if mode == "nearest" and (times := _repeats(axis, extent, transform, nearest_mode)):
            found = resizing.repeat(found, at, times)
            continue
        site.at_most(minimum(axis.size, 1), extent, "cannot enlarge an empty axis")
        steps = builder.iota([axis.size], 0, ir.F32 if mode == "nearest" else real)
        places, scale = _places(steps, extent, axis, transform, box), axis.times / axis.over
        if axis.factor is None and not box:
            places = xp.where(scale == 1, steps, places)
        if box:
            outside.append((at, (places < 0) | (places > extent - 1)))
        if mode == "nearest":
            name, shift = _ROUNDINGS[nearest_mode]
            nearest = builder.apply(name, places + shift)
            if is_old:  # ONNX Runtime rounds up when it shrinks.
                nearest = xp.where(scale < 1, builder.apply("ceil", places), nearest)
            found = xp.take(found, nearest.astype(ir.I32), at)
        elif antialias and (axis.factor is None or axis.factor < 1):
            scale = xp.minimum(scale, 1)
            reach = builder.apply("ceil", filter.radius / xp.where(scale > 0, scale, 1))
            (radius,) = site.shape(reach.astype(ir.I64), "its filter")
            found = resizing.antialias(
                found, at, places, filter, scale, radius, bool(exclude_outside)
            )
        else:
            found = resizing.interpolate(found, at, places, filter, bool(exclude_outside))
    for at, is_outside in outside:
        fill = builder.array(extrapolation_value, ir.F32).astype(found.element)
        found = xp.where(is_outside.broadcast_to(found.shape, [at]), fill, found)
    if kind_of(x.element) != "f" and found.element is not x.element:
        return quantization.saturate(found, None, x.element)
    return found.astype(x.element)
