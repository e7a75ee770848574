"""Conversions and fused arithmetic that round once, where NumPy would round twice."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from .values import DType


def round_to(values: Any, dtype: DType) -> Any:
    """Floats or 64-bit integers as the nearest floats of `dtype`, ties to even."""
    if dtype.itemsize >= 4:
        return values.astype(dtype)
    if values.dtype.kind in "iu":
        # Past 53 bits, a sticky bit stands for the low ones, which float64 would round away.
        low = values & 0xFFF
        sticky = values - low + (low != 0).astype(values.dtype) * 0x800
        values = np.where(np.abs(values.astype(np.float64)) < 2.0**53, values, sticky)
    wide = values.astype(np.float64)
    single = wide.astype(np.float32)
    return _to_odd(single, wide - single).astype(dtype)


def _to_odd(rounded: Any, error: Any) -> Any:
    """Turn a rounding to nearest into one to odd, after which a narrower one is harmless."""
    even = np.asarray(rounded).view(f"u{rounded.itemsize}") & 1 == 0
    other = np.nextafter(rounded, np.copysign(np.inf, error).astype(rounded.dtype))
    return np.where(even & (error != 0) & np.isfinite(rounded), other, rounded)


def round_directed(values: Any, dtype: DType, mode: str) -> Any:
    """Narrow floats under one of arith's rounding modes."""
    wide = values.astype(np.float64)
    nearest = np.asarray(round_to(wide, dtype))
    bits = nearest.view(f"u{dtype.itemsize}")
    magnitude, exact = np.abs(nearest.astype(np.float64)), np.abs(wide)
    inward = np.where(magnitude > exact, bits - 1, bits).view(dtype)
    outward = np.where(magnitude < exact, bits + 1, bits).view(dtype)
    if mode == "to_nearest_away":
        tie = wide - inward.astype(np.float64) == outward.astype(np.float64) - wide
        return np.where(tie, outward, nearest)
    if mode in ("upward", "downward"):
        return np.where((wide > 0) == (mode == "upward"), outward, inward)
    return inward if mode == "toward_zero" else nearest


def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    if a.dtype == np.float64:
        return np.asarray(np.frompyfunc(_exact_multiply_add, 3, 1)(a, b, c), np.float64)
    # The product is exact in float64, and Knuth's two-sum gives the error of the addition.
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    return round_to(_to_odd(total, error), a.dtype)


def _exact_multiply_add(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
