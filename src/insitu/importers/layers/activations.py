"""Activations that take several steps. They compute in the element type of their operand."""

from __future__ import annotations

import math

from .. import arrays as xp
from ..arrays import Array, Operand


def gelu(x: Array, by_tanh: bool) -> Array:
    if by_tanh:
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
        return 0.5 * x * (1 + x.builder.apply("tanh", inner))
    return 0.5 * x * (1 + x.builder.apply("chlo.erf", x * math.sqrt(0.5)))


def elu(x: Array, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, alpha * x.builder.apply("exponential_minus_one", x), x)


def leaky_relu(x: Array, slope: Operand, bends_zero: bool = False) -> Array:
    """Formats differ in whether a zero is multiplied, which shows in its sign."""
    return xp.where(x > 0, x, x * slope) if bends_zero else xp.where(x < 0, x * slope, x)


def softplus(x: Array) -> Array:
    return xp.maximum(x, 0) + x.builder.apply("log_plus_one", (-abs(x)).exp())
