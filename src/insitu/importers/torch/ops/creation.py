"""New tensors, copies and conversions."""

from __future__ import annotations

from typing import Any

from .... import ir
from ...arrays import Array, Operand
from ..table import Call, rule


@rule("clone", "alias", "detach", "lift_fresh_copy", "_to_copy", "prims::convert_element_type")
def _same(call: Call, x: Array) -> Array:
    """A float becomes an integer as in eager on x86: by way of i32 or i64, and then it wraps.

    One that does not fit there gives the lowest number of that type.
    """
    target = call.element
    if not (isinstance(x.element, ir.FloatType) and isinstance(target, ir.IntegerType)):
        return x
    if target is ir.I1 or target is ir.IntegerType(64, "u"):
        return x
    wide = ir.I64 if target.width == 64 or target.signedness == "u" else ir.I32
    limit = 1 << wide.width - 1
    return (abs(x.widened()) < float(limit)).select(x.astype(wide), -limit)


@rule("copy")
def _copy(call: Call, _: Array, source: Operand) -> Array:
    return call.array(source).broadcast_to(call.shape)


@rule("full", "full_like", "fill")
def _full(call: Call, _: Any, fill: Operand) -> Array:
    return call.array(fill).broadcast_to(call.shape)


@rule("scalar_tensor")
def _scalar_tensor(call: Call, number: Operand) -> Array:
    return call.array(number)


@rule("empty", "empty_strided", "empty_permuted", "empty_like")
def _empty(call: Call) -> Array:
    return call.arrays.zeros(call.shape, call.element)


def _is_whole(number: Operand) -> bool:
    if isinstance(number, float):
        return number.is_integer() and abs(number) < 2**53
    return not isinstance(number, Array)


@rule("arange.start_step")
def _arange(call: Call, start: Operand, end: Operand, step: Operand) -> Array:
    """Eager computes floats in f64. Whole numbers need none to be as exact."""
    is_whole = all(map(_is_whole, (start, step)))
    wide = ir.I64 if is_whole or isinstance(call.element, ir.IntegerType) else ir.F64
    if call.shape[0] is None:
        low, high, stride = (call.array(n, ir.F64) for n in (start, end, step))
        count = call.arrays.apply("ceil", (high - low) / stride)
        call.arrays.require((count >= 0) & (count < 2.0**62), "has bounds that do not fit its step")
        steps = call.arrays.iota([count.as_size()], 0, wide)
    else:
        steps = call.arrays.iota(call.shape, 0, wide)
    return steps * call.array(step, wide) + call.array(start, wide)
