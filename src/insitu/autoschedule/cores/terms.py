"""How a core multiplies bytes: how many terms a step takes, and the form in which it holds them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...interpret.values import Array
from ...ir import I8, I32, AffineExpr, AffineMap, Type, Value, VectorType, bit_width
from ...ir.affine import constant
from ...targets.instructions import Dot
from .code import Code, Span, pinned

_WORD = 4
_SIGN_BITS = -0x7F7F7F80  # 0x80 in each byte of a word.
_HIGH_HALVES = -0x0F0F0F10  # 0xF0 in each.


class Terms(NamedTuple):
    """With `smlad`, a word of four bytes is widened to two registers: its even bytes and its odd
    ones. Helium takes sixteen bytes as they are. A core with no such instruction takes one."""

    dot: Dot | None

    @property
    def in_a_step(self) -> int:
        return max(self.dot.ways, _WORD) if self.dot else 1

    @property
    def registers(self) -> int:
        """That the terms of a step take once they are ready, and so its multiplications."""
        return self.in_a_step // self.dot.ways if self.dot else 1

    @property
    def widens(self) -> bool:
        return self.registers > 1

    @property
    def unit(self) -> Type:
        """What tables and patches are made of. Words tell LLVM that they are aligned."""
        return I32 if self.dot else I8

    @property
    def units(self) -> int:
        """In a patch, for each step."""
        return self.in_a_step * self.registers * 8 // bit_width(self.unit)

    def as_units(self, weights: Array) -> Array:
        weights = np.ascontiguousarray(weights, np.int8)
        return weights.view("<i4") if self.dot else weights

    def span(self, axis: int) -> Span | None:
        return Span(axis, self.in_a_step, self.in_a_step) if self.dot else None

    def flipped(self, code: Code, bytes: Value) -> Value:
        """Unsigned bytes, less 128."""
        words = _cast(code, bytes, I32)
        words = code.builder.value("arith.xori", [words, code.constant(_SIGN_BITS, words.type)])
        return _cast(code, words, I8)

    def ready(self, code: Code, bytes: Value) -> list[Value]:
        if self.dot is None or not self.widens:
            return [bytes]
        wide, builder = VectorType((self.dot.ways,), self.dot.left), code.builder
        masks = [
            tuple(range(first, self.in_a_step, self.registers)) for first in range(self.registers)
        ]
        parts = [builder.value("vector.shuffle", [bytes, bytes], mask=mask) for mask in masks]
        return [builder.value("arith.extsi", [part], wide) for part in parts]

    def load_weights(
        self, code: Code, table: Value, place: list[AffineExpr], half: int | None
    ) -> list[Value]:
        """Whole bytes, or 16 times the low (0) or the high (1) `half` of each."""
        words = self.in_a_step // _WORD
        is_scalar = self.dot is None or (half is not None and words == 1)
        span = None if is_scalar else Span(len(place), words, words)
        units = code.read(table, [*place, constant(0)], span)
        if half == 0:
            units = code.builder.value("arith.shli", [units, code.constant(4, units.type)])
        if half is not None:
            mask = code.constant(_HIGH_HALVES if self.dot else -16, units.type)
            units = code.builder.value("arith.andi", [units, mask])
        if self.dot is None:
            return [units]
        if is_scalar:  # LLVM would mask the bytes one by one.
            units = code.spread(pinned(units), 1)
        return self.ready(code, _cast(code, units, I8))

    def load(self, code: Code, patch: Value, place: list[AffineExpr]) -> list[Value]:
        if self.dot is None:
            return [code.read(patch, [*place, constant(0)])]
        words = self.units // self.registers
        span = Span(len(place), words, words)
        rows = [
            code.read(patch, [*place, constant(i * words)], span) for i in range(self.registers)
        ]
        return [_cast(code, row, self.dot.left) for row in rows]

    def store(self, code: Code, ready: list[Value], patch: Value, place: list[AffineExpr]) -> Value:
        if self.dot is None:
            return code.write(ready[0], patch, [*place, constant(0)])
        words = self.units // self.registers
        for i, register in enumerate(ready):
            row, span = _cast(code, register, I32), Span(len(place), words, words)
            patch = code.write(row, patch, [*place, constant(i * words)], span)
        return patch

    def multiply_add(
        self, code: Code, left: Value, right: Value, total: Value, extension: str
    ) -> Value:
        """Only single bytes are still to be extended. The right ones are signed."""
        builder = code.builder
        if self.dot is None:
            factors = [_extended(code, extension, left), _extended(code, "arith.extsi", right)]
            return builder.value("arith.addi", [total, builder.value("arith.muli", factors)])
        each = AffineMap.identity(1)
        return builder.value(
            "vector.contract",
            [left, right, total],
            indexing_maps=(each, each, AffineMap.projection(1, [])),
            iterator_types=("reduction",),
            kind="add",
        )


def _cast(code: Code, row: Value, element: Type) -> Value:
    lanes = row.type.element_count * bit_width(row.type.element) // bit_width(element)
    return code.builder.value("vector.bitcast", [row], VectorType((lanes,), element))


def _extended(code: Code, extension: str, byte: Value) -> Value:
    return code.once((extension, byte), lambda: code.builder.value(extension, [byte], I32))
