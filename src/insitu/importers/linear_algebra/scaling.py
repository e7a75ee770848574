"""Scaling by powers of two, which is exact, so that squares neither overflow nor vanish."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import ir
from .. import arrays as xp
from ..arrays import Array
from ..arrays.elements import real_type
from .lu import magnitude


def float_info(x: Array) -> np.finfo[Any]:
    return np.finfo(f"float{ir.bit_width(real_type(x.element))}")


def bits(x: Array) -> Array:
    return x.view(ir.IntegerType(ir.bit_width(x.element)))


def scales(size: Array) -> tuple[Array, Array]:
    """The factor that brings a size near to 1, and its inverse. Both are normal numbers."""
    info = float_info(size)
    unit, bias = 1 << info.nmant, info.maxexp - 1
    exponent = bits(size) & (2 * bias + 1) * unit
    exponent = xp.clip(exponent, unit, (2 * bias - 1) * unit)
    return (2 * bias * unit - exponent).view(size.element), exponent.view(size.element)


def scaled(x: Array, factor: Array) -> Array:
    """The factor is real."""
    if x.is_complex:
        return x.builder.apply("complex", x.real * factor, x.imag * factor)
    return x * factor


def squared(x: Array) -> Array:
    """The square of the absolute value."""
    return x.real * x.real + x.imag * x.imag if x.is_complex else x * x


def normalized(a: Array) -> tuple[Array, Array]:
    """A matrix whose largest entry is near to 1, and the factor that undoes that."""
    down, up = scales(magnitude(a).max((0, 1)))
    return scaled(a, down), up
