"""Packs the narrow factors of a sum of products into words that are as wide as its accumulators.

    c[m, n] += extsi(a[m, k]) * extsi(b[k, n])
becomes
    A[j, m] = the bytes a[m, 4j : 4j + 4];  B[j, n] = the bytes b[4j : 4j + 4, n]
    c[m, n] += extsi(byte 0 of A[j, m]) * extsi(byte 0 of B[j, n]) + ... + the same of byte 3

A line of such words is an operand of SME's widening outer products. The last word is filled with
zeros, so no step is ragged. Until both factors are packed, the words are an input that nothing
reads, which tiling cuts along with the others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..dialects import arith, linalg
from ..dialects.vector.building import combine
from ..ir import AffineMap, Builder, FloatType, IntegerType, Operation, Type, Value, bit_width
from ..ir.bodies import copy_body
from .contract import factors_of
from .lines import Packing
from .nest import Nest, panel
from .shaped import replace

_EXTENSIONS = ("arith.extf", "arith.extsi", "arith.extui")


class Words(NamedTuple):
    """How the terms along the loop `inner` are packed. Each pair is for the two factors."""

    inner: int
    positions: tuple[int, ...]
    extensions: tuple[str, ...]  # Of the inputs, as the op has them.
    term: Type  # The wider of the inputs' elements.
    total: Type

    @classmethod
    def of(cls, nest: Nest, inner: int) -> Words | None:
        """None unless each factor is an input of its own, widened, that runs along the loop."""
        factors = factors_of(nest)
        positions = tuple(factor.position for factor in factors)
        names = tuple(op.name for factor in factors for op in factor.ops)
        if len({*positions}) != 2 or len(names) != 2 or not all(factor.ops for factor in factors):
            return None
        if not {*names} <= {*_EXTENSIONS} or any(
            inner not in nest.maps[i].dims() for i in positions
        ):
            return None
        narrow, term = sorted((nest.inputs[i].type.element for i in positions), key=bit_width)
        if narrow is not term and (isinstance(term, FloatType) or bit_width(narrow) != 8):
            return None
        return cls(inner, positions, names, term, factors[0].value.type)

    @property
    def ways(self) -> int:
        return bit_width(self.total) // bit_width(self.term)

    def term_extensions(self, nest: Nest) -> tuple[str, ...]:
        """An unsigned byte that was widened to a term can be read as the other factor is."""
        pairs = zip(self.positions, self.extensions, self.extensions[::-1])
        return tuple(
            other if own == "arith.extui" and nest.inputs[i].type.element is not self.term else own
            for i, own, other in pairs
        )

    def packing(self, nest: Nest, position: int, along: int) -> Packing:
        extension = self.extensions[self.positions.index(position)]
        return Packing(nest, position, along, self.inner, self.term, self.ways, extension)

    def sum_words(self, nest: Nest, order: Sequence[int]) -> Operation:
        """Once the inputs at the positions in `order` have been packed, in that order."""
        found = [nest.input_count - 2 + order.index(position) for position in self.positions]
        maps = [
            AffineMap(len(nest.sizes), 0, [e.lhs if panel(e) else e for e in nest.maps[i].results])
            for i in found
        ]
        extensions, bits = self.term_extensions(nest), IntegerType(bit_width(self.term))

        def factor(inside: Builder, word: Value, way: int, extension: str) -> Value:
            if way:
                shift = arith.constant(inside, way * bits.width, word.type)
                word = inside.value("arith.shrui", [word, shift])
            term = inside.value("arith.trunci", [word], bits)
            if self.term is not bits:
                term = inside.value("arith.bitcast", [term], self.term)
            return inside.value(extension, [term], self.total)

        def body(inside: Builder, elements: list[Value]) -> list[Value]:
            *words, total = elements
            for way in range(self.ways):
                pair = [factor(inside, word, way, name) for word, name in zip(words, extensions)]
                total = combine(inside, "add", total, combine(inside, "mul", *pair))
            return [total]

        return _instead(nest, [nest.inputs[i] for i in found], [*maps, nest.maps[-1]], body)


def with_words(nest: Nest, words: Value, map: AffineMap) -> Operation:
    """Replace the op by one that has the words as its last input."""

    def body(inside: Builder, elements: list[Value]) -> list[Value]:
        used = [*elements[:-2], elements[-1]]
        return copy_body(inside, nest.op.body, dict(zip(nest.op.body.args, used)))

    return _instead(nest, [*nest.inputs, words], [*nest.maps[:-1], map, nest.maps[-1]], body)


def _instead(
    nest: Nest,
    inputs: Sequence[Value],
    maps: Sequence[AffineMap],
    body: Callable[[Builder, list[Value]], list[Value]],
) -> Operation:
    builder = Builder.before(nest.op)
    op = linalg.build_generic(builder, inputs, nest.outputs, maps, nest.iterators, body)
    replace(nest.op, op.results)
    return op
