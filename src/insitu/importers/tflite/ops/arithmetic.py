"""Ops on two tensors, element by element."""

from __future__ import annotations

import numpy as np

from ...arrays import Array
from ...layers.fixed_point import Factor, rescale
from ..site import I16, NONE, QUANTIZED, Scaled, Site, rule


def _raised(x: Scaled, bits: int, real: np.float64) -> Array:
    """`x * real`, with that many bits after the point."""
    least, most = x.centered_range
    return rescale(x.centered() << bits, Factor.of(real), within=(least << bits, most << bits))


def _on_one_scale(x: Scaled, y: Scaled, bits: int) -> tuple[Array, Array, np.float64]:
    """Both in steps of the scale that comes last. Neither is above half of `1 << bits` steps."""
    twice = 2 * np.float64(max(x.scale, y.scale))
    return _raised(x, bits, x.scale / twice), _raised(y, bits, y.scale / twice), twice / (1 << bits)


@rule("ADD", "SUB")
def _add(site: Site, x: Scaled, y: Scaled, *, fused_activation_function: int = NONE) -> Array:
    out, name = site.result, "add" if site.name == "ADD" else "subtract"
    if out.element not in QUANTIZED or not out.is_quantized:
        return out.clamped(site.builder.apply(name, x.values, y.values), fused_activation_function)
    site.require_types(QUANTIZED, x, y, out)
    bits = 15 if out.element is I16 else 20
    left, right, scale = _on_one_scale(x, y, bits)
    most = max(map(abs, (*x.centered_range, *y.centered_range))) << bits
    total = site.builder.apply(name, left, right)
    return out.rescaled(total, scale / out.scale, (-most, most), fused_activation_function)
