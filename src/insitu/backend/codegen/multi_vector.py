"""SME2's loads and stores of two or four registers at once.

Their predicate is a count of elements, so they take only a mask of the first lanes.
"""

from __future__ import annotations

from ...dialects.vector.lengths import GRANULE_BITS
from ...ir import Type, byte_size
from .function import Function
from .values import Reg, Scalable, spell_type

_PREFIX = "llvm.aarch64.sve"
_COUNTER = 'target("aarch64.svcount")'


def suits(fn: Function, row: Reg, scalar: Type, mask: Reg | None) -> bool:
    """For a scalable row that is dense in memory."""
    if not fn.target.has("sme2") or (mask is not None and mask.active is None):
        return False
    is_plain = row.bits == 8 * byte_size(scalar) <= 64
    return is_plain and row.lanes * row.bits in (2 * GRANULE_BITS, 4 * GRANULE_BITS)


def _split(fn: Function, row: Reg, mask: Reg | None) -> tuple[range, Scalable, Reg]:
    """Where each register starts in the row, its lanes, and the predicate."""
    lanes = Scalable(GRANULE_BITS // row.bits)
    starts = range(0, row.lanes, lanes)
    if mask is None:
        return starts, lanes, fn.call(_COUNTER, 0, f"{_PREFIX}.ptrue.c{row.bits}")
    limits = fn.as_reg(0), mask.active, f"i32 {len(starts)}"
    return starts, lanes, fn.call(_COUNTER, 0, f"{_PREFIX}.whilelt.c{row.bits}", *limits)


def load(fn: Function, pointer: Reg, mask: Reg | None, other: Reg) -> Reg:
    starts, lanes, counter = _split(fn, other, mask)
    types = ", ".join([spell_type(other.element, lanes)] * len(starts))
    parts = fn.call(f"{{{types}}}", 0, f"{_PREFIX}.ld1.pn.x{len(starts)}", counter, pointer)
    row = Reg(other.element, other.lanes, "poison")
    for number, start in enumerate(starts):
        part = fn.emit(other.element, lanes, f"extractvalue {parts}, {number}")
        row = fn.intrinsic("vector.insert", row, part, fn.as_reg(start))
    # The instruction makes idle lanes zero. Of a float, that says nothing of the sign.
    is_filled = other.is_undefined or (other.known == 0 and not other.is_float)
    return row if mask is None or is_filled else fn.select(mask, row, other)


def store(fn: Function, pointer: Reg, mask: Reg | None, row: Reg) -> None:
    starts, lanes, counter = _split(fn, row, mask)
    parts = [fn.call(row.element, lanes, "llvm.vector.extract", row, fn.as_reg(i)) for i in starts]
    operands = ", ".join(map(str, (*parts, counter, pointer)))
    fn.do(f"call void @{_PREFIX}.st1.pn.x{len(starts)}({operands})")
