"""Sampling at places that come from data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .... import ir
from ....analysis.indices import Linear
from ... import arrays as xp
from ...arrays import Array
from ...layers import resizing, sampling
from ...layers.padding import Mode
from ..site import Site, rule


@rule("GridSample", "com.microsoft.GridSample")
def _grid_sample(
    site: Site,
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Array:
    filters = {"nearest": None, "linear": resizing.LINEAR, "cubic": resizing.cubic(-0.75)}
    mirror: Mode = "reflect" if align_corners else "symmetric"
    paddings: dict[str, Mode | None] = {"zeros": None, "border": "edge", "reflection": mirror}
    site.one_of(mode := mode.removeprefix("bi"), "mode", *filters)
    site.one_of(padding_mode, "padding mode", *paddings)
    return sampling.grid_sample(x, grid, filters[mode], paddings[padding_mode], bool(align_corners))


@rule("AffineGrid")
def _affine_grid(site: Site, theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    batch, _, *space = site.shape(size, "its size")
    theta = theta.with_shape([batch, *theta.shape[1:]], "batch sizes")
    return sampling.affine_grid(theta, space, bool(align_corners))


def _for_regions(
    site: Site, x: Array, images: Array, bins: Sequence[int], pool: Callable[[Array, Linear], Array]
) -> Array:
    """`images` says which one each region is in."""
    site.require(
        x.ndim == 4 and len(bins) == 2 and min(bins) > 0, "needs images, and bins for them"
    )
    site.builder.require_within(images, 0, x.shape[0])
    start = site.builder.empty([images.shape[0], x.shape[1], *bins], x.element)
    return xp.fori(0, images.shape[0], lambda i, y: y.updated(i, pool(x[images[i]], i)), start)


@rule("RoiAlign")
def _roi_align(
    site: Site,
    x: Array,
    boxes: Array,
    images: Array,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str | None = None,
) -> Array:
    default = "half_pixel" if site.version >= 16 else "output_half_pixel"
    transform, bins = coordinate_transformation_mode or default, (output_height, output_width)
    site.one_of(mode, "mode", "avg", "max")
    site.one_of(transform, "coordinate transformation", "half_pixel", "output_half_pixel")
    site.require(sampling_ratio >= 0, "cannot have a negative sampling ratio")
    boxes = boxes.with_shape([images.size, 4]).widened() * spatial_scale
    boxes = boxes - 0.5 if transform == "half_pixel" else boxes

    def pool(image: Array, i: Linear) -> Array:
        start, end = boxes[i, :2].flip(), boxes[i, 2:].flip()
        extent = end - start if transform == "half_pixel" else xp.maximum(end - start, 1)
        return sampling.align_region(image, start, extent, bins, sampling_ratio, mode == "max")

    return _for_regions(site, x, images, bins, pool)


@rule("MaxRoiPool")
def _max_roi_pool(
    site: Site, x: Array, regions: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Array:
    regions = regions.with_shape([regions.shape[0], 5]).widened()
    boxes = site.builder.apply("round_nearest_afz", regions[:, 1:] * spatial_scale)

    def pool(image: Array, i: Linear) -> Array:
        start, end = boxes[i, :2].flip(), boxes[i, 2:].flip()
        return sampling.pool_region(image, start, xp.maximum(end - start + 1, 1), pooled_shape)

    return _for_regions(site, x, regions[:, 0].astype(ir.I64), pooled_shape, pool)
