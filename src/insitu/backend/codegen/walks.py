"""The pointers that a microcontroller's kernel carries through a loop.

    for i { load(a[64 * i + 8]); load(a[64 * i + 12]) }
    =>  p = a + 8;  for i { load(p[0]); load(p[4]); p = opaque(p + 64) }

LLVM would keep several registers for one such pointer, or one for each access whose offset in the
arena is large, and these cores have none to spare.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...dialects import arith, vector
from ...ir import FOR_LOOP, Block, Operation, Value, bit_width, byte_size
from .function import Function
from .values import Reg

_ACCESSES = {"memref.load": "memref", "memref.store": "memref"} | dict.fromkeys(
    vector.TRANSFERS, "base"
)
_REACH = 2048  # Bytes. Loads take an offset below it on all these cores.
_MOST_DEPTH = 16

_Form = Counter[Value | None]  # A factor for each value, and for None the constant.


class Walk(NamedTuple):
    start: Reg
    step: int  # In bytes, as are the offsets.
    offsets: dict[Operation, int]

    def enter(self, fn: Function, pointer: Reg) -> None:
        fn.walked |= {op: (pointer, offset) for op, offset in self.offsets.items()}

    def advanced(self, fn: Function, pointer: Reg) -> Reg:
        return fn.pinned(fn.advance(pointer, self.step, 1, inbounds=False))


def walks_of(fn: Function, loop: Operation) -> list[Walk]:
    """For the accesses in the loop's own body whose addresses are linear in its counter."""
    (lower, _, step), counter = map(arith.uniform_int, loop.operands[:3]), loop.body.args[0]
    groups: dict[tuple[Value, frozenset[tuple[Value | None, int]]], dict[Operation, int]] = {}
    for op in _accesses(loop.body) if (lower, step) == (0, 1) else ():
        memref = op.operand(_ACCESSES[op.name])
        if memref in fn.values and (form := _offset(fn, memref, op.group("indices"), counter)):
            offset = form.pop(None)
            groups.setdefault((memref, frozenset(form.items())), {})[op] = offset
    walks = []
    for (memref, terms), offsets in groups.items():
        buffer, size, factors = fn.buffer(memref), byte_size(memref.type.element), dict(terms)
        stride, start = factors.pop(counter, 0), buffer.offset
        for value in sorted(filter(None, factors), key=lambda value: fn.scalar(value).name):
            start = fn.add(start, fn.multiply(fn.index(value), factors[value]))
        while offsets:
            first = min(offsets.values())
            own = {op: (offset - first) * size for op, offset in offsets.items()}
            own = {op: offset for op, offset in own.items() if offset < _REACH}
            offsets = {op: offset for op, offset in offsets.items() if op not in own}
            pointer = fn.advance(buffer.base, fn.add(start, first), size, inbounds=False)
            walks.append(Walk(pointer, stride * size, own))
    return walks


def walked_address(fn: Function, op: Operation) -> Reg | None:
    return fn.advance(*fn.walked[op], 1, inbounds=False) if op in fn.walked else None


def _accesses(block: Block) -> Iterator[Operation]:
    for op in block.ops:
        if op.name in _ACCESSES:
            yield op
        elif not op.has(FOR_LOOP):
            for inner in (inner for region in op.regions for inner in region.blocks):
                yield from _accesses(inner)


def _offset(fn: Function, memref: Value, indices: Sequence[Value], counter: Value) -> _Form | None:
    form: _Form = Counter({None: 0})

    def add(value: Value, factor: int, depth: int) -> bool:
        op, number = value.op, arith.uniform_int(value)
        if number is not None:
            form[None] += factor * number
            return True
        if bit_width(value.type) != fn.index_bits:
            return False
        before = form.copy()
        if op and depth and expand(op, factor, depth - 1):
            return True
        form.clear()
        form.update(before)
        form[value] += factor
        return value is counter or value in fn.values

    def expand(op: Operation, factor: int, depth: int) -> bool:
        if op.name in ("arith.addi", "arith.subi"):
            signs = 1, 1 if op.name == "arith.addi" else -1
            return all(add(value, factor * sign, depth) for value, sign in zip(op.operands, signs))
        scale = arith.uniform_int(op.operands[1]) if op.name == "arith.muli" else None
        return scale is not None and add(op.operands[0], factor * scale, depth)

    pairs = zip(indices, fn.buffer(memref).strides)
    is_linear = all(isinstance(step, int) and add(i, step, _MOST_DEPTH) for i, step in pairs)
    return form if is_linear else None
