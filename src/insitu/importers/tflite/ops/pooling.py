"""Pooling over the height and the width."""

from __future__ import annotations

from .... import ir
from ... import arrays as xp
from ...arrays import Array
from ...layers.pooling import average_pool, max_pool, sum_pool, window_counts
from ...layers.windows import Window
from ..site import NONE, QUANTIZED, Scaled, Site, rule
from .products import windows_over


@rule("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(
    site: Site,
    x: Scaled,
    *,
    padding: int = 0,
    stride_h: int = 0,
    stride_w: int = 0,
    filter_height: int = 0,
    filter_width: int = 0,
    fused_activation_function: int = NONE,
) -> Array:
    """Integers are pooled as they are: the result has the input's scale."""
    sizes, strides = (filter_height, filter_width), (stride_h, stride_w)
    windows = [*windows_over(site, x.shape[1:-1], padding, sizes, strides, (1, 1)), Window()]
    if site.name == "MAX_POOL_2D":
        found = max_pool(x.values, windows)
    elif site.name == "L2_POOL_2D":
        site.require_types([ir.F32], x)
        found = average_pool(x.values * x.values, windows).sqrt()
    elif x.is_float:
        found = average_pool(x.values, windows)
    else:
        site.require_types(QUANTIZED, x, site.result)
        # Padded before they are widened, so that only the narrow integers are ever stored.
        padded = xp.pad(x.values, [(0, 0), *(window.padding for window in windows)], 0)
        unpadded = [window._replace(low=0, high=0, overhang=0) for window in windows]
        total = sum_pool(padded.astype(ir.I32), unpadded)
        found = rounded_quotient(total, window_counts(x.values, windows, ir.I32))
    return site.result.clamped(found, fused_activation_function)


def rounded_quotient(total: Array, count: Array) -> Array:
    """Halves are rounded away from zero."""
    half = count >> 1
    return total.builder.apply("divide", total + xp.where(total > 0, half, -half), count)
