"""Reading images at places that come from data, and adding patches back into them."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce

from ... import ir
from ...analysis.indices import Linear, Size, folded
from .. import arrays as xp
from ..arrays import Array
from .padding import Mode, source_indices
from .resizing import LINEAR, Filter, neighbours
from .windows import Window


def _weighted(
    x: Array, places: Sequence[Array], filter: Filter | None, padding: Mode | None
) -> list[Array]:
    """Each neighbour's share of the samples."""
    builder, (batch, channels, *space), shape = x.builder, x.shape, places[0].shape
    flat, choices, shares = x.reshape([batch, channels, math.prod(space)]), [], []
    for place in places:
        place = place.reshape([batch, 1, math.prod(shape[1:])])
        nearest = builder.apply("round_nearest_even", place).astype(ir.I32)
        one = builder.array(1, place.element)
        choices.append(neighbours(place, filter) if filter else [(nearest, one)])
    for corner in itertools.product(*choices):
        index, inside = builder.array(0, ir.I64), builder.array(True, ir.I1)
        for (at, _), size in zip(corner, space, strict=True):
            index = index * size + source_indices(at, size, padding or "edge")
            inside = inside if padding else inside & (at >= 0) & (at < size)
        weight = reduce(operator.mul, (weight for _, weight in corner))
        shares.append(xp.where(inside, xp.take_along_axis(flat, index, 2) * weight, 0))
    return [share.reshape([batch, channels, *shape[1:]]) for share in shares]


def sample(x: Array, places: Sequence[Array], filter: Filter | None, padding: Mode | None) -> Array:
    """`places` has an array for each spatial axis, whose first axis is the batch.

    With no filter the nearest element is taken, and with no padding all is zero outside.
    """
    return reduce(operator.add, _weighted(x, places, filter, padding))


def grid_places(x: Array, grid: Array, aligns_corners: bool) -> list[Array]:
    """The grid's last axis has the places, innermost axis first, from -1 to 1 across the image."""
    spatial, places = x.ndim - 2, []
    if spatial < 1 or grid.ndim != x.ndim:
        raise x.builder.source.error("needs an input and a grid of one rank, which is 3 or more")
    grid = grid.with_shape([x.shape[0], *grid.shape[1:-1], spatial]).widened()
    for axis, size in enumerate(x.shape[2:]):
        along = grid[..., spatial - 1 - axis] + 1
        places.append(along / 2 * (size - 1) if aligns_corners else (along * size - 1) / 2)
    return places


def grid_sample(
    x: Array, grid: Array, filter: Filter | None, padding: Mode | None, aligns_corners: bool
) -> Array:
    return sample(x, grid_places(x, grid, aligns_corners), filter, padding).astype(x.element)


def affine_grid(theta: Array, space: Sequence[Size], aligns_corners: bool) -> Array:
    """The grid for `grid_sample`, from a matrix for each image."""
    builder, spatial = theta.builder, len(space)
    wide = theta.with_shape([theta.shape[0], spatial, spatial + 1]).widened()
    shape = [theta.shape[0], *space, spatial]
    grid = wide[..., spatial].broadcast_to(shape, [0, spatial + 1])
    for axis, size in enumerate(space):
        steps, count = builder.iota([size], 0, wide.element), builder.array(size, wide.element)
        places = 2 * steps / xp.maximum(count - 1, 1) if aligns_corners else (2 * steps + 1) / count
        column = wide[..., spatial - 1 - axis].broadcast_to(shape, [0, spatial + 1])
        grid = grid + column * (places - 1).broadcast_to(shape, [axis + 1])
    return grid.astype(theta.element)


def _taps(x: Array, windows: Sequence[Window], space: Sequence[Size]) -> list[Array]:
    """The index along each axis, for each element of a window and then each of its positions."""
    counts = [window.positions(size) for window, size in zip(windows, space, strict=True)]
    shape = [*(window.size for window in windows), *counts]
    return [
        window.taps(x.builder, count).mT.broadcast_to(shape, [axis, len(windows) + axis])
        for axis, (window, count) in enumerate(zip(windows, counts))
    ]


def add_patches(columns: Array, windows: Sequence[Window], space: Sequence[Size]) -> Array:
    """The images in which patches overlap. `columns` has a patch of all channels in each column."""
    taps, wide = _taps(columns, windows, space), columns.widened()
    lead = [columns.shape[0], columns.shape[1] // math.prod(window.size for window in windows)]
    columns.builder.require_equal(
        columns.shape[-1], math.prod(taps[0].shape[len(windows) :]), "numbers of patches"
    )
    start = columns.builder.zeros([*lead, *space], wide.element)
    patches = wide.reshape([*lead, *taps[0].shape])
    return xp.put(start, dict(enumerate(taps, 2)), patches, "add").astype(columns.element)


def deformed_convolution(
    x: Array,
    kernel: Array,
    windows: Sequence[Window],
    groups: int,
    offsets: Array,
    offset_groups: int,
    mask: Array | None,
) -> Array:
    """Each tap reads at an offset of its own, and is multiplied by its entry of `mask`."""
    (batch, channels, *space), spatial = x.shape, len(windows)
    taps, images = _taps(x, windows, space), batch * offset_groups
    counts = taps[0].shape[spatial:]
    size, count = math.prod(kernel.shape[2:]), math.prod(counts)
    offsets = offsets.widened().reshape([images, size, spatial, count])
    places = [offsets[:, :, axis] + at.reshape([size, count]) for axis, at in enumerate(taps)]
    columns = sample(x.reshape([images, channels // offset_groups, *space]), places, LINEAR, None)
    if mask is not None:
        columns = columns * mask.reshape([images, 1, size, count])
    inner = channels // groups * size
    matrices = kernel.reshape([groups, kernel.shape[0] // groups, inner])
    found = matrices @ columns.reshape([batch, groups, inner, count])
    return found.reshape([batch, kernel.shape[0], *counts]).astype(x.element)


def align_region(
    image: Array, start: Array, extent: Array, bins: Sequence[int], samples: int, takes_max: bool
) -> Array:
    """Pools a grid of samples in each bin of a box, which is given as (row, column) pairs.

    With `samples` of 0, a bin has as many along each axis as it covers elements.
    """
    builder, element = image.builder, start.element
    steps = [extent[axis] / count for axis, count in enumerate(bins)]
    grid = [builder.array(samples, element) if samples else builder.apply("ceil", s) for s in steps]
    rows, columns = (folded(xp.maximum(n, 0).astype(ir.I32).as_size()) for n in grid)

    def add(row: Linear, column: Linear, total: Array) -> Array:
        places, inside = [], builder.array(True, ir.I1)
        for axis, (at, size) in enumerate(zip((row, column), image.shape[1:])):
            within = (builder.array(at, element) + 0.5) * steps[axis] / grid[axis]
            place = start[axis] + builder.iota([1, *bins], axis + 1, element) * steps[axis] + within
            inside = inside & (place >= -1) & (place <= size)
            places.append(xp.clip(place, 0, size - 1))
        shares = _weighted(image[None], places, LINEAR, "edge")
        combine = xp.maximum if takes_max else operator.add
        return combine(total, xp.where(inside, reduce(combine, shares)[0], 0))

    total = builder.full([image.shape[0], *bins], -math.inf if takes_max else 0, element)
    total = xp.fori(0, rows, lambda i, t: xp.fori(0, columns, lambda j, t: add(i, j, t), t), total)
    is_empty = (grid[0] <= 0) | (grid[1] <= 0)
    return xp.where(is_empty, 0, total if takes_max else total / (grid[0] * grid[1]))


def pool_region(image: Array, start: Array, extent: Array, bins: Sequence[int]) -> Array:
    """The maximum of each bin of a box of whole elements, or 0 if it is outside the image."""
    builder, is_empty = image.builder, image.builder.array(False, ir.I1)
    for axis, count in enumerate(bins):
        shape = [*image.shape[: axis + 1], count, *image.shape[axis + 1 :]]
        bin, at = (builder.iota(shape[axis + 1 : axis + 3], a, start.element) for a in (0, 1))
        step, at = extent[axis] / count, at - start[axis]
        first, end = builder.apply("floor", bin * step), builder.apply("ceil", (bin + 1) * step)
        inside = (at >= first) & (at < end)
        is_empty = is_empty | ~inside.any(1).broadcast_to(bins, [axis])
        spread = image.broadcast_to(shape, [a for a in range(len(shape)) if a != axis + 1])
        inside = inside.broadcast_to(shape, [axis + 1, axis + 2])
        image = xp.where(inside, spread, -math.inf).max(axis + 2)
    return xp.where(is_empty, 0, image)
