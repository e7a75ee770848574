"""Registers that pass through memory on their way between LLVM functions.

Scalable ones always do: LLVM aborts on returning one beside a status, and on passing many masks.
So do rows of three floats, which on AArch64 it cannot pass on the stack.
"""

from __future__ import annotations

from ...ir.types import MOST_HARDWARE_VSCALE
from .emitter import Emitter, Kind
from .values import Reg, Scalable, spell_type


def _stored(element: str, lanes: int) -> Reg:
    """A register of the type in memory. LLVM cannot pack the lanes of a scalable row into bits."""
    reg = Reg(element, lanes, "poison")
    if not isinstance(lanes, Scalable) or reg.is_float:
        return reg
    return Reg(f"i{max(1 << (reg.bits - 1).bit_length(), 8)}", lanes, "poison")


def room_for(element: str, lanes: int) -> int:
    """In bytes, a multiple of 8."""
    bits, count = 64 if element == "ptr" else _stored(element, lanes).bits, max(lanes, 1)
    if isinstance(lanes, Scalable):
        count = (lanes.held << lanes.is_halved) * MOST_HARDWARE_VSCALE
    return -(-bits * count // 64) * 8


def put(fn: Emitter, place: Reg, reg: Reg) -> Reg:
    stored = fn.cast("zext", reg, _stored(reg.element, reg.lanes).element)
    fn.do(f"store {stored}, {place}, align 8")
    return place


def get(fn: Emitter, place: Reg, kind: Kind) -> Reg:
    element, lanes = _stored(*kind).element, kind[1]
    stored = fn.emit(element, lanes, f"load {spell_type(element, lanes)}, {place}, align 8")
    return fn.cast("trunc", stored, kind[0])


def is_indirect(kind: Kind) -> bool:
    return isinstance(kind[1], Scalable) or kind == ("float", 3)
