"""Pooling. The windows are those of the last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array, Arrays, Operand
from .windows import Window, require_fit, static_padding


def _axes(x: Array, windows: Sequence[Window]) -> range:
    if len(windows) > x.ndim:
        raise x.builder.source.error(f"needs an input of rank {len(windows)} or more")
    return range(x.ndim - len(windows), x.ndim)


def _pool(x: Array, name: str, windows: Sequence[Window], neutral: float) -> Array:
    require_fit(x, windows, _axes(x, windows))
    windows = [*[Window()] * (x.ndim - len(windows)), *windows]
    shape = [n if w == Window() else w.positions(n) for w, n in zip(windows, x.shape)]
    x, padding = static_padding(x, windows, range(x.ndim), neutral)
    return x.combine(
        "reduce_window",
        name,
        shape,
        window_dimensions=tuple(window.size for window in windows),
        window_strides=tuple(window.stride for window in windows),
        window_dilations=tuple(window.dilation for window in windows),
        padding=padding,
    )


def max_pool(x: Array, windows: Sequence[Window]) -> Array:
    return _pool(x, "maximum", windows, xp.value_range(x.element).lowest)


def sum_pool(x: Array, windows: Sequence[Window]) -> Array:
    return _pool(x, "add", windows, 0)


def _covered(builder: Arrays, window: Window, count: Size, first: Size, end: Size) -> Array:
    """At each position, how many of the window's taps are from `first` up to `end`."""
    starts = builder.iota([count]) * window.stride - window.low

    def before(bound: Size) -> Array:
        taps = xp.maximum(-starts + (bound + window.dilation - 1), 0)
        if window.dilation > 1:
            taps = builder.apply("divide", taps, window.dilation)
        return xp.minimum(taps, window.size)

    return before(end) - before(first)


def window_counts(
    x: Array, windows: Sequence[Window], element: ir.Type, counts_padding: bool = False
) -> Array:
    """How many elements each window covers. What overhangs never counts."""
    counts: Operand = 1
    for window, axis in zip(windows, _axes(x, windows)):
        low, high = (window.low, window.high) if counts_padding else (0, 0)
        if (low, high) == window.padding:
            counts = x.builder.array(window.size, element) * counts
            continue
        count = window.positions(x.shape[axis])
        covered = _covered(x.builder, window, count, -low, x.shape[axis] + high)
        counts = covered.astype(element).reshape([count, *[1] * (x.ndim - 1 - axis)]) * counts
    return x.builder.array(counts, element)


def average_pool(x: Array, windows: Sequence[Window], counts_padding: bool = False) -> Array:
    total = sum_pool(x.widened(), windows)
    return (total / window_counts(x, windows, total.element, counts_padding)).astype(x.element)


def max_pool_places(x: Array, maxima: Array, windows: Sequence[Window]) -> Array:
    counts = maxima.shape[x.ndim - len(windows) :]
    return maxima_and_places(x, [w.taps(x.builder, n) for w, n in zip(windows, counts)], maxima)[1]


def maxima_and_places(
    x: Array, taps: Sequence[Array], maxima: Array | None = None
) -> tuple[Array, Array]:
    """Each window's maximum, and where that is first found, or else the last NaN there.

    For each of the last axes, `taps` has a row of indices for each window. Only if `maxima` are
    given may some be outside. Places count row by row through those axes, in i64.
    """
    builder, lead, rank = x.builder, x.ndim - len(taps), x.ndim + len(taps)
    spread = [*x.shape[:lead], *(size for at in taps for size in at.shape)]
    tap_axes, taken = range(lead + 1, rank, 2), x
    places, inside = builder.array(0, ir.I64), builder.array(True, ir.I1)
    for at, size, tap_axis in zip(taps, x.shape[lead:], tap_axes):
        taken = xp.take(taken, at, tap_axis - 1)
        at = at.broadcast_to(spread, [tap_axis - 1, tap_axis])
        places = places * size + at
        inside = inside & (at >= 0) & (at < size)
    maxima = taken.max(tap_axes) if maxima is None else maxima
    best = maxima.broadcast_to(spread, [a for a in range(rank) if a not in tap_axes])
    # With the places of NaNs made negative, one minimum finds either.
    ranks = xp.where(taken == best, places, -1 - places)
    is_candidate = inside & ((taken == best) | (taken != taken))
    least = xp.where(is_candidate, ranks, math.prod(x.shape[lead:])).min(tap_axes)
    return maxima, xp.maximum(least, -1 - least)
