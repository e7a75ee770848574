"""Loads and stores. In memory an element takes whole bytes: an `i1` is a byte, 0 or 1."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ... import limits
from ...ir import ComplexType, Operation, Type, VectorType, byte_size
from ...ir.types import MOST_HARDWARE_VSCALE
from .emitter import Kind, Slot
from .function import Function
from .predicates import live
from .values import (
    Buffer,
    Held,
    Reg,
    Scalable,
    Term,
    Unsupported,
    element_of,
    is_zero_extended,
    spell_type,
)


def element_size(type: Type) -> int:
    if element_of(type) == "ptr":
        raise Unsupported(f"a buffer of '{type}'")
    return byte_size(type)


def alignment_of(scalar: Type) -> int:
    return min(byte_size(scalar.part if isinstance(scalar, ComplexType) else scalar), 8)


def asked_alignment(op: Operation) -> int:
    """Of an allocation or a global."""
    alignment: int = op.props["alignment"] or 1
    if alignment & (alignment - 1) or alignment > limits.ALIGNMENT_BYTES:
        wanted = f"a power of two up to {limits.ALIGNMENT_BYTES}"
        raise Unsupported(f"an alignment of {alignment}, only for {wanted}")
    return alignment


def stored_element(scalar: Type) -> str:
    element = element_of(scalar)
    return f"i{8 * byte_size(scalar)}" if element.startswith("i") else element


def to_stored(fn: Function, reg: Reg, scalar: Type) -> Reg:
    return fn.cast("zext" if is_zero_extended(scalar) else "sext", reg, stored_element(scalar))


def from_stored(fn: Function, reg: Reg, scalar: Type) -> Reg:
    element = element_of(scalar)
    return fn.compare("ne", reg, 0) if element == "i1" else fn.cast("trunc", reg, element)


def linear_offset(fn: Function, buffer: Buffer, indices: Sequence[Term]) -> Term:
    total = buffer.offset
    for index, stride in zip(indices, buffer.strides):
        total = fn.add(total, fn.multiply(index, stride))
    return total


def address(
    fn: Function, buffer: Buffer, indices: Sequence[Term], element: Type, inbounds: bool = True
) -> Reg:
    offset = linear_offset(fn, buffer, indices)
    return fn.advance(buffer.base, offset, element_size(element), inbounds)


def aligned(pointer: Reg, scalar: Type) -> str:
    return f"{pointer.type} align {alignment_of(scalar)} {pointer.name}"


def masked_read(fn: Function, name: str, pointer: Reg, scalar: Type, mask: Reg, other: Reg) -> Reg:
    """`name` is `load`, `gather` or `expandload`."""
    fallback = to_stored(fn, other, scalar)
    arguments = (aligned(pointer, scalar), mask, fallback)
    loaded = fn.call(fallback.element, other.lanes, f"llvm.masked.{name}", *arguments)
    return from_stored(fn, loaded, scalar)


def masked_write(fn: Function, name: str, pointer: Reg, scalar: Type, mask: Reg, row: Reg) -> None:
    """`name` is `store`, `scatter` or `compressstore`."""
    stored = to_stored(fn, row, scalar)
    fn.do(f"call void @llvm.masked.{name}({stored}, {aligned(pointer, scalar)}, {mask})")


def load(fn: Function, pointer: Reg, scalar: Type, lanes: int = 0) -> Reg:
    if mask := live(fn, lanes):
        unused = Reg(element_of(scalar), lanes, "zeroinitializer")
        return masked_read(fn, "load", pointer, scalar, mask, unused)
    element = stored_element(scalar)
    text = f"load {spell_type(element, lanes)}, {pointer}, align {alignment_of(scalar)}"
    return from_stored(fn, fn.emit(element, lanes, text), scalar)


def load_on_demand(fn: Function, slot: Slot, pointer: Reg, scalar: Type, lanes: int) -> Reg:
    """A row of which only what gets used is loaded: the whole, or a few lanes to broadcast."""
    element = element_of(scalar)

    @functools.cache
    def fetch(lane: int, count: int) -> Reg:
        with fn.writing(slot):
            return load(fn, fn.advance(pointer, lane, byte_size(scalar)), scalar, count)

    row = fn.deferred(slot, element, lanes, lambda: load(fn, pointer, scalar, lanes))
    row.fetch = fetch
    return row


def store(fn: Function, pointer: Reg, reg: Reg, scalar: Type) -> None:
    if mask := live(fn, reg.lanes):
        masked_write(fn, "store", pointer, scalar, mask, reg)
    else:
        fn.do(f"store {to_stored(fn, reg, scalar)}, {pointer}, align {alignment_of(scalar)}")


def _row_addresses(fn: Function, pointer: Reg, type: Type, packed: bool) -> list[Reg]:
    count, lanes = fn.rows_of(type)
    if packed and isinstance(lanes, Scalable):
        raise Unsupported(f"passing '{type}' in or out, unless the vector length is given")
    is_padded = isinstance(type, VectorType) and not packed
    pitch = byte_size(type) // count if is_padded else byte_size(type.element) * max(lanes, 1)
    return [fn.advance(pointer, row, pitch) for row in range(count)]


def load_value(fn: Function, pointer: Reg, type: Type, packed: bool = False) -> list[Reg]:
    """A scalar or a vector. Its rows are padded as in a memref of vectors, unless `packed`."""
    lanes = fn.rows_of(type)[1]
    return [load(fn, row, type.element, lanes) for row in _row_addresses(fn, pointer, type, packed)]


def store_value(
    fn: Function, pointer: Reg, rows: Sequence[Reg], type: Type, packed: bool = False
) -> None:
    for row, target in zip(rows, _row_addresses(fn, pointer, type, packed)):
        store(fn, target, row, type.element)


def write_out(fn: Function, pointer: Reg, held: Held, type: Type) -> None:
    """A memref as words: base, offset, rank, sizes, strides. Anything else as a dense array."""
    if isinstance(held, Buffer):
        fn.store_words(pointer, [held.base, held.offset, held.rank, *held.sizes, *held.strides])
    else:
        store_value(fn, pointer, held, type, packed=True)


# Registers that pass through memory on their way between LLVM functions.


def _passed(element: str, lanes: int) -> Reg:
    """A register of the type in memory. LLVM cannot pack the lanes of a scalable row into bits."""
    reg = Reg(element, lanes, "poison")
    if not isinstance(lanes, Scalable) or reg.is_float:
        return reg
    return Reg(f"i{max(1 << (reg.bits - 1).bit_length(), 8)}", lanes, "poison")


def room_for(element: str, lanes: int) -> int:
    """In bytes, a multiple of 8."""
    bits, count = 64 if element == "ptr" else _passed(element, lanes).bits, max(lanes, 1)
    if isinstance(lanes, Scalable):
        count = (lanes.held << lanes.is_halved) * MOST_HARDWARE_VSCALE
    return -(-bits * count // 64) * 8


def put(fn: Function, place: Reg, reg: Reg) -> Reg:
    stored = fn.cast("zext", reg, _passed(reg.element, reg.lanes).element)
    fn.do(f"store {stored}, {place}, align 8")
    return place


def get(fn: Function, place: Reg, kind: Kind) -> Reg:
    element, lanes = _passed(*kind).element, kind[1]
    stored = fn.emit(element, lanes, f"load {spell_type(element, lanes)}, {place}, align 8")
    return fn.cast("trunc", stored, kind[0])


def is_indirect(kind: Kind) -> bool:
    """LLVM aborts on returning a scalable register beside a status, and on passing many masks.
    On AArch64, it cannot pass a row of three floats on the stack, and with Helium no mask."""
    element, lanes = kind
    return isinstance(lanes, Scalable) or kind == ("float", 3) or (element == "i1" and lanes > 0)
