"""Integers that stand for `(q - zero) * scale`. Scales and zeros broadcast to them."""

from __future__ import annotations

from ... import ir
from ...ir import Type
from .. import arrays as xp
from ..arrays import Array


def centered(q: Array, zero: Array | None) -> Array:
    """In i32. Padding it with zeros is padding `q` with its zero point."""
    wide = q.astype(ir.I32)
    return wide if zero is None else wide - zero.astype(ir.I32)


def dequantize(q: Array, scale: Array, zero: Array | None) -> Array:
    scale = scale.widened()
    return centered(q, zero).astype(scale.element) * scale


def saturate(steps: Array, zero: Array | None, element: Type) -> Array:
    """Rounds to the nearest integer, or the even one, and moves it by `zero`."""
    found = steps.builder.apply("round_nearest_even", steps.widened())
    lowest, highest = xp.value_range(element)
    found = found if zero is None else found + zero
    return xp.minimum(xp.maximum(found, lowest), highest).astype(element)


def unpack(packed: Array, bits: int) -> Array:
    """The fields of unsigned bytes, lowest first, along the last axis."""
    if bits == 8:
        return packed
    shifts = packed.builder.iota([8 // bits], 0, packed.element) * bits
    fields = (packed[..., None] >> shifts) & (1 << bits) - 1
    return fields.reshape([*packed.shape[:-1], packed.shape[-1] * (8 // bits)])
