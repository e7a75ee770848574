"""Evenly spaced numbers."""

from __future__ import annotations

from .... import ir
from ....analysis.indices import Size
from ... import arrays as xp
from ...arrays import Array, Operand
from ..promotion import widened
from ..table import Call, rule


def _spaced(call: Call, start: Operand, end: Operand, count: Size, wide: ir.Type) -> Array:
    """The ends are first rounded to the result's type. Each half is counted from its own end."""
    low, high = (call.array(x).astype(wide) for x in (start, end))
    places, last = call.arrays.iota([count], 0, ir.I64), count - 1
    step = (high - low) / xp.maximum(call.size(last), 1)
    is_early = (places < count // 2) | (places == 0)
    return xp.where(is_early, low + step * places, high + step * (places - last))


@rule("linspace")
def _linspace(call: Call, start: Operand, end: Operand, count: Size) -> Array:
    is_whole = isinstance(call.element, ir.IntegerType)
    return _spaced(call, start, end, count, ir.F64 if is_whole else widened(call.element))


@rule("logspace")
def _logspace(call: Call, start: Operand, end: Operand, count: Size, base: float) -> Array:
    wide = call.element if isinstance(call.element, ir.ComplexType) else ir.F64
    only = call.array(start, wide).broadcast_to([count])
    return base ** xp.where(call.size(count) == 1, only, _spaced(call, start, end, count, wide))
