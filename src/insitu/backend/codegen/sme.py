"""Rules for the arm_sme ops that are single instructions. A tile value has no registers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ...dialects import arm_sme
from ...dialects.arm_sme import IN_MEMORY, SOURCE_ID, TILE_ID
from ...ir import IntegerAttr, Operation, byte_size
from ...ir.types import MOST_HARDWARE_VSCALE
from .access import address, masked_read
from .function import Function, rule
from .predicates import length
from .reductions import as_llvm_float
from .values import Held, Reg, Scalable, Term, Unsupported, constant

_PREFIX = "llvm.aarch64.sme"
_SUFFIXES = {1: "b", 2: "h", 4: "w", 8: "d", 16: "q"}
_MOST_SLICES = 16 * MOST_HARDWARE_VSCALE  # A slice's number counts modulo a divisor of this.


class _Tile:
    """Slices pass as integers, and as pairs of them if the elements have 128 bits."""

    def __init__(self, fn: Function, op: Operation, key: str = TILE_ID) -> None:
        number, self.element = op.attrs.get(key), arm_sme.tile_type(op).element
        if not isinstance(number, IntegerAttr) or not fn.target.has("sme"):
            raise Unsupported("SME tiles that have not been allocated")
        self.fn, self.size = fn, byte_size(self.element)
        self.rows = Scalable(arm_sme.side(self.element))
        self.lanes = Scalable(max(self.rows, 2))
        self.bits = f"i{min(8 * self.size, 64)}"
        self.number = number.value if number.value < IN_MEMORY else 0
        self.memory = self._slot(number.value) if number.value >= IN_MEMORY else None

    def _slot(self, number: int) -> Reg:
        fn, key = self.fn, (number, self.size)
        if key not in fn.spilled_tiles:
            rows = self.rows * (fn.vscale or MOST_HARDWARE_VSCALE)
            fn.spilled_tiles[key] = fn.stack_slot(rows * rows * self.size)
        return fn.spilled_tiles[key]

    def place(self, index: Term) -> str:
        """LLVM 22 aborts on a slice whose number is, or is optimized to, a small constant."""
        fn = self.fn
        if isinstance(index, int):
            return f"i32 {self.number}, i32 {index % _MOST_SLICES + _MOST_SLICES}"
        near = fn.cast("trunc", index, "i32")
        far = fn.emit("i32", 0, f"add {near}, {_MOST_SLICES}")
        is_known = fn.call("i1", 0, "llvm.is.constant", near)
        return f"i32 {self.number}, {fn.emit('i32', 0, f'select {is_known}, {far}, {near}')}"

    def _name(self, verb: str, direction: str) -> str:
        return f"{_PREFIX}.{verb}{'q' * (self.size == 16)}.{direction}"

    def read(self, index: Term, direction: str = "horiz") -> Reg:
        unused, every = Reg(self.bits, self.lanes, "poison"), constant("i1", self.lanes, 1)
        name = self._name("read", direction)
        return self.fn.call(self.bits, self.lanes, name, unused, every, self.place(index))

    def write(self, index: Term, row: Reg, direction: str = "horiz") -> None:
        operands = f"{self.place(index)}, {constant('i1', self.lanes, 1)}"
        row = self.fn.cast("bitcast", row, self.bits)
        self.fn.do(f"call void @{self._name('write', direction)}({operands}, {row})")

    def _in_memory(self, index: Term) -> Reg:
        assert self.memory is not None
        offset = self.fn.multiply(index, length(self.fn, self.rows))
        return self.fn.advance(self.memory, offset, self.size)

    def get(self, index: Term) -> Reg:
        """A row, from wherever the tile is."""
        if self.memory is None:
            return self.read(index)
        type = Reg(self.bits, self.lanes, "").type
        return self.fn.emit(self.bits, self.lanes, f"load {type}, {self._in_memory(index)}")

    def put(self, index: Term, row: Reg) -> None:
        if self.memory is None:
            self.write(index, row)
        else:
            self.fn.do(f"store {row}, {self._in_memory(index)}")

    def _swap(self, row: Term | None) -> None:
        fn = self.fn
        if self.memory is not None:
            with fn.counting(length(fn, self.rows)) if row is None else nullcontext(row) as index:
                ours = self.get(index)
                self.put(index, self.read(index))
                self.write(index, ours)

    @contextmanager
    def in_za(self, row: Term | None = None) -> Iterator[None]:
        """A spilled tile, or one row of it, changes places with the first tile for a while."""
        self._swap(row)
        yield
        self._swap(row)


@contextmanager
def _slice(fn: Function, op: Operation) -> Iterator[tuple[_Tile, Term, str]]:
    tile, index = _Tile(fn, op), fn.index(op.operand("tile_slice_index"))
    is_vertical = op.props["layout"] == "vertical"
    with tile.in_za(None if is_vertical else index):
        yield tile, index, "vert" if is_vertical else "horiz"


@rule("arm_sme.get_tile")
def _get_tile(fn: Function, op: Operation) -> Held:
    return []


@rule("arm_sme.zero")
def _zero(fn: Function, op: Operation) -> Held:
    tile = _Tile(fn, op)
    if tile.memory is None and tile.size <= 8:  # The instruction names 64-bit tiles.
        mask = sum(1 << number for number in range(tile.number, 8, tile.size))
        fn.do(f"call void @{_PREFIX}.zero(i32 {mask})")
    else:
        with fn.counting(length(fn, tile.rows)) as index:
            tile.put(index, constant(tile.bits, tile.lanes, 0))
    return []


@rule("arm_sme.copy_tile")
def _copy_tile(fn: Function, op: Operation) -> Held:
    source, dest = _Tile(fn, op, SOURCE_ID), _Tile(fn, op)
    if op.attrs[SOURCE_ID] is not op.attrs[TILE_ID]:
        with fn.counting(length(fn, dest.rows)) as index:
            dest.put(index, source.get(index))
    return []


@rule("arm_sme.extract_tile_slice")
def _extract(fn: Function, op: Operation) -> Held:
    ((element, _),) = fn.kinds([op.result.type])
    with _slice(fn, op) as (tile, index, direction):
        row = tile.read(index, direction)
    return [fn.cast("bitcast", row, element)]


@rule("arm_sme.insert_tile_slice")
def _insert(fn: Function, op: Operation) -> Held:
    with _slice(fn, op) as (tile, index, direction):
        tile.write(index, fn.scalar(op.operands[0]), direction)
    return []


def _quadword_mask(fn: Function, mask: Reg) -> str:
    """The register of a mask of `[1]` lanes has twice as many, of which the first half counts."""
    type = "<vscale x 1 x i1>"
    if mask.known == 1:
        return f"{type} splat (i1 true)"
    doubled = fn.call("i1", Scalable(4), "llvm.vector.interleave2", mask, mask)
    pairs = fn.call("i1", Scalable(2), "llvm.vector.extract", doubled, fn.as_reg(0))
    bits = fn.call("i1", Scalable(16), "llvm.aarch64.sve.convert.to.svbool", pairs)
    return str(fn.call(type, 0, "llvm.aarch64.sve.convert.from.svbool", bits))


@rule("arm_sme.load_tile_slice", "arm_sme.store_tile_slice")
def _transfer(fn: Function, op: Operation) -> Held | None:
    base, mask = op.operand("base"), fn.scalar(op.operand("mask"))
    indices = fn.indices(op.group("indices"))
    pointer = address(fn, fn.buffer(base), indices, base.type.element, inbounds=False)
    with _slice(fn, op) as (tile, index, direction):
        if op.results and direction == "vert" and mask.known != 1 and tile.size < 16:
            # QEMU leaves the last idle lanes of such a load as they were, instead of zero.
            ((element, lanes),) = fn.kinds([arm_sme.slice_of(tile.element)])
            row = masked_read(fn, "load", pointer, tile.element, mask, constant(element, lanes, 0))
            tile.write(index, row, direction)
        else:
            name = f"{_PREFIX}.{'ld1' if op.results else 'st1'}{_SUFFIXES[tile.size]}.{direction}"
            active = _quadword_mask(fn, mask) if tile.size == 16 else mask
            fn.do(f"call void @{name}({active}, {pointer}, {tile.place(index)})")
    return [] if op.results else None


@rule(*arm_sme.PRODUCTS)
def _product(fn: Function, op: Operation) -> Held:
    tile, source = _Tile(fn, op), op.operands[0].type.element
    factors = [as_llvm_float(fn, fn.scalar(value), source) for value in op.operands[:2]]
    masks = [fn.scalar(mask) for mask in (*op.group("lhsMask"), *op.group("rhsMask"))]
    masks = masks or [constant("i1", factors[0].lanes, 1)] * 2
    if op.name in arm_sme.WIDENING:
        stem, _, ways = op.name.removeprefix("arm_sme.").partition("_")
        is_sme2 = ways == "2way" and stem[0] != "f"
        name = f"{stem.removeprefix('f')}.{'za32' if is_sme2 else 'wide'}"
    else:
        name = "mops" if op.props["kind"] == "sub" else "mopa"
    fn.output.outer_products.add((f"{_PREFIX}.{name}", factors[0].element))
    operands = ", ".join(map(str, (*masks, *factors)))
    with tile.in_za():
        fn.do(f"call void @{_PREFIX}.{name}(i32 {tile.number}, {operands})")
    return []
