"""Loads and stores. In memory an element takes whole bytes: an `i1` is a byte, 0 or 1."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import ComplexType, Type, VectorType, byte_size
from .emitter import Slot
from .function import Function
from .values import (
    Buffer,
    Reg,
    Term,
    Unsupported,
    element_of,
    is_zero_extended,
    rows_of,
    spell_type,
)


def element_size(type: Type) -> int:
    if element_of(type) == "ptr":
        raise Unsupported(f"a buffer of '{type}'")
    return byte_size(type)


def alignment_of(scalar: Type) -> int:
    return min(byte_size(scalar.part if isinstance(scalar, ComplexType) else scalar), 8)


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


def load(fn: Function, pointer: Reg, scalar: Type, lanes: int = 0) -> Reg:
    element = stored_element(scalar)
    text = f"load {spell_type(element, lanes)}, {pointer}, align {alignment_of(scalar)}"
    return from_stored(fn, fn.emit(element, lanes, text), scalar)


def load_on_demand(fn: Function, slot: Slot, pointer: Reg, scalar: Type, lanes: int) -> Reg:
    """A row of which only what gets used is loaded: the whole, or single lanes to broadcast."""
    element, fetched = element_of(scalar), dict[int, Reg]()

    def fetch(lane: int) -> Reg:
        if lane not in fetched:
            with fn.writing(slot):
                fetched[lane] = load(fn, fn.advance(pointer, lane, byte_size(scalar)), scalar)
        return fetched[lane]

    row = fn.deferred(slot, element, lanes, lambda: load(fn, pointer, scalar, lanes))
    row.fetch = fetch
    return row


def store(fn: Function, pointer: Reg, reg: Reg, scalar: Type) -> None:
    fn.do(f"store {to_stored(fn, reg, scalar)}, {pointer}, align {alignment_of(scalar)}")


def _row_addresses(fn: Function, pointer: Reg, type: Type, packed: bool) -> list[Reg]:
    count, lanes = rows_of(type)
    is_padded = isinstance(type, VectorType) and not packed
    pitch = byte_size(type) // count if is_padded else byte_size(type.element) * max(lanes, 1)
    return [fn.advance(pointer, row, pitch) for row in range(count)]


def load_value(fn: Function, pointer: Reg, type: Type, packed: bool = False) -> list[Reg]:
    """A scalar or a vector. Its rows are padded as in a memref of vectors, unless `packed`."""
    lanes = rows_of(type)[1]
    return [load(fn, row, type.element, lanes) for row in _row_addresses(fn, pointer, type, packed)]


def store_value(
    fn: Function, pointer: Reg, rows: Sequence[Reg], type: Type, packed: bool = False
) -> None:
    for row, target in zip(rows, _row_addresses(fn, pointer, type, packed)):
        store(fn, target, row, type.element)


def store_words(fn: Function, pointer: Reg, regs: Sequence[Reg]) -> None:
    for position, reg in enumerate(regs):
        fn.do(f"store {reg}, {fn.advance(pointer, position, 8)}")
