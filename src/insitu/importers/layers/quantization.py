"""Integers that stand for `(q - zero) * scale`. Scales and zeros broadcast to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ir
from ...dialects import linalg, tensor
from ...dialects.insitu import ROUNDS_OPERANDS
from ...ir import AffineMap, Builder, Type, Value
from .. import arrays as xp
from ..arrays import Array, Arrays, Operand
from ..arrays.array import Axes

LEAST_BLOCK = 16  # Packed weights have blocks of a multiple of it.


def centered(q: Array, zero: Array | None) -> Array:
    """In i32. Padding it with zeros is padding `q` with its zero point."""
    wide = q.astype(ir.I32)
    return wide if zero is None else wide - zero.astype(ir.I32)


def dequantize(q: Array, scale: Array, zero: Array | None) -> Array:
    scale = scale.widened()
    return centered(q, zero).astype(scale.element) * scale


def packed_weight(
    builder: Arrays, numbers: Sequence[Any], axis: int, block: int, rounds_operands: bool
) -> Array:
    """From NumPy's bytes, and the scales and zeros of their blocks. It is one op, which
    `autoschedule/block_scaled` knows. Its codes start at 0, and so show how many bits they need."""
    codes, scales, zeros = numbers
    least = min(int(codes.min()), 0)
    codes = (codes - codes.dtype.type(least) if least else codes).view("int8")
    arrays = [builder.constant(codes, ir.I8), builder.constant(scales, ir.F32)]
    arrays.append(builder.constant(zeros.astype("float32") - least, ir.F32))
    whole = AffineMap.identity(codes.ndim)
    exprs = [expr // block if at == axis else expr for at, expr in enumerate(whole.results)]
    blocks = AffineMap(codes.ndim, 0, exprs)

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        code, scale, zero, _ = elements
        centered = inner.value("arith.subf", [inner.value("arith.uitofp", [code], ir.F32), zero])
        return [inner.value("arith.mulf", [centered, scale])]

    inputs, dest = [x.value for x in arrays], tensor.empty(builder, codes.shape, ir.F32)
    maps, iterators = [whole, blocks, blocks, whole], ["parallel"] * codes.ndim
    op = linalg.build_generic(builder, inputs, [dest], maps, iterators, body)
    if rounds_operands:
        op.attrs[ROUNDS_OPERANDS] = ir.UNIT
    return builder.wrap(op.result)


def saturate(
    steps: Array, zero: Array | None, element: Type, limits: Sequence[Operand] = ()
) -> Array:
    """Rounds to the nearest integer, or the even one, and moves it by `zero`.

    The result is within `limits`, by default those of its type. NaN gives the lowest.
    """
    steps, builder = steps.widened(), steps.builder
    real, limits = steps.element, limits or xp.value_range(element)
    lowest, highest = (builder.array(limit, real) for limit in limits)
    shift = builder.array(0 if zero is None else zero, real)
    if ir.bit_width(element) > 16:
        found = builder.apply("round_nearest_even", steps) + shift
        return xp.minimum(xp.where(found > lowest, found, lowest), highest).astype(element)
    steps = xp.where(steps > lowest - shift, steps, lowest - shift)
    steps = xp.where(steps < highest - shift, steps, highest - shift)
    # From this number up, floats are 1 apart: adding it rounds, and leaves the integer in the low
    # bits. That takes one instruction on any target, where a saturating conversion takes several.
    rounder = 1.5 * 2 ** (23 if real is ir.F32 else 52)
    bits = (steps + rounder).view(ir.IntegerType(ir.bit_width(real)))
    return (bits if zero is None else bits + zero.astype(bits.element)).astype(element)


def span_with_zero(x: Array, axis: Axes = None, keepdims: bool = False) -> tuple[Array, Array]:
    """The least and the greatest, where 0 counts too: it has to have a code of its own."""
    return xp.minimum(x.min(axis, keepdims), 0), xp.maximum(x.max(axis, keepdims), 0)


def unpack(packed: Array, bits: int) -> Array:
    """The fields of unsigned bytes, lowest first, along the last axis."""
    if bits == 8:
        return packed
    shifts = packed.builder.iota([8 // bits], 0, packed.element) * bits
    fields = (packed[..., None] >> shifts) & (1 << bits) - 1
    return fields.reshape([*packed.shape[:-1], packed.shape[-1] * (8 // bits)])
