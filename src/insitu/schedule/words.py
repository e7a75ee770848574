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

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..analysis.indices import known_divisor
from ..dialects import affine, arith, arm_sme, linalg, scf, vector
from ..dialects.common.slices import Index, Slice, index_value
from ..dialects.vector.building import combine, interleave, lanes_along, transpose
from ..dialects.vector.types import dimensions, vector_of
from ..interpret.values import Array
from ..ir import (
    I1,
    AffineMap,
    Builder,
    DenseAttr,
    FloatType,
    IntegerType,
    Operation,
    Type,
    Value,
    bit_width,
)
from ..ir.affine import dim
from ..ir.bodies import copy_body
from ..ir.types import MOST_HARDWARE_VSCALE
from ..provenance import PACKING
from .contract import factors_of
from .nest import Nest, axes, linear
from .pack import constant_array, constant_behind, in_panels, with_operand
from .shaped import bounded_sizes, marked, replace, scratch, take, unit_slice

_EXTENSIONS = ("arith.extf", "arith.extsi", "arith.extui")
_TILES = 2  # Down and across, in one step of a transposition.

_Point = Mapping[int, Index]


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

    @property
    def word(self) -> Type:
        return IntegerType(bit_width(self.total))

    def term_extensions(self, nest: Nest) -> tuple[str, ...]:
        """An unsigned byte that was widened to a term can be read as the other factor is."""
        pairs = zip(self.positions, self.extensions, self.extensions[::-1])
        return tuple(
            other if own == "arith.extui" and nest.inputs[i].type.element is not self.term else own
            for i, own, other in pairs
        )

    def pack_constant(self, nest: Nest, position: int, along: int) -> Operation:
        array, order = _in_lines(nest, position, along, self.inner)
        if self.extensions[self.positions.index(position)] == "arith.extui":
            array = array.view(f"u{array.itemsize}")
        *outer, count = array.shape
        padded = np.zeros((*outer, count + -count % self.ways), f"i{bit_width(self.term) // 8}")
        padded[..., :count] = array.view(padded.dtype) if array.dtype.kind == "f" else array
        words = padded.view(f"i{bit_width(self.word) // 8}")
        return self._beside(nest, _constant(nest, position, words, self.word), order)

    def pack(self, nest: Nest, position: int, along: int, transposes: bool) -> Operation:
        """The input is contiguous along the lanes or, if this `transposes` it, along `inner`."""
        builder, map = Builder.before(nest.op), nest.maps[position]
        others = sorted(map.dims() - nest.maps[-1].dims() - {self.inner})
        order = [*others, self.inner, along]
        sizes = [nest.size(builder, loop) for loop in order]
        sizes[-2] = affine.apply(builder, dim(0).ceildiv(self.ways), sizes[-2:-1])
        room = bounded_sizes(sizes)
        storage = marked(scratch(nest.op, room, self.word), PACKING)
        if room != sizes:
            storage = take(builder, storage, unit_slice([0] * len(sizes), sizes))
        copy = _Copy(self, nest, position, along, dict(zip(order, sizes)))
        side, steps = arm_sme.side(self.word), dict[int, Index](dict.fromkeys(order, 1))
        if transposes:
            steps |= dict.fromkeys(order[-2:], lanes_along(builder, (_TILES * side, True)))
        else:
            steps[along] = lanes_along(builder, (self.ways * side, True))
        body = copy.through_tiles if transposes else copy.by_interleaving
        return self._beside(nest, copy.loops(builder, steps, {}, storage, body), order)

    def _beside(self, nest: Nest, words: Value, order: Sequence[int]) -> Operation:
        exprs = [dim(loop) // self.ways if loop == self.inner else dim(loop) for loop in order]
        maps = [*nest.maps[:-1], AffineMap(len(nest.sizes), 0, exprs), nest.maps[-1]]

        def body(inside: Builder, elements: list[Value]) -> list[Value]:
            used = [*elements[:-2], elements[-1]]
            return copy_body(inside, nest.op.body, dict(zip(nest.op.body.args, used)))

        return _instead(nest, [*nest.inputs, words], maps, body)

    def sum_words(self, nest: Nest, order: Sequence[int]) -> Operation:
        """Once the inputs at the positions in `order` have been packed, in that order."""
        found = [nest.input_count - 2 + order.index(position) for position in self.positions]
        maps = [
            AffineMap(len(nest.sizes), 0, [e if e.is_leaf else e.lhs for e in nest.maps[i].results])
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


def pack_lines(nest: Nest, position: int, along: int, inner: int) -> Operation:
    """Transposes a constant now, so that it is contiguous along one loop."""
    array, order = _in_lines(nest, position, along, inner)
    lines = _constant(nest, position, array, nest.inputs[position].type.element)
    return with_operand(nest, position, lines, AffineMap.projection(len(nest.sizes), order))


def _in_lines(nest: Nest, position: int, along: int, inner: int) -> tuple[Array, list[int]]:
    """A constant with `along` first and `inner` last, and the loops once `along` is the last."""
    array, found = constant_array(nest.inputs[position]), axes(nest.maps[position]) or {}
    array = array[tuple(slice(None) if i in found.values() else 0 for i in range(array.ndim))]
    rest = sorted(found.keys() - {along}, key=lambda loop: (loop == inner, loop))
    return array.transpose([list(found).index(loop) for loop in (along, *rest)]), [*rest, along]


def _constant(nest: Nest, position: int, array: Array, element: Type) -> Value:
    """The array with its first axis last."""
    old = constant_behind(nest.inputs[position])
    assert old is not None and old.op is not None
    panel = in_panels(array, len(array), old.type.with_element(element))
    assert isinstance(panel, DenseAttr)
    lines = DenseAttr(panel.data, panel.type.with_shape(panel.type.shape[1:]))
    return arith.constant(Builder.before(old.op), lines)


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


class _Copy(NamedTuple):
    """Of one input into words, which have `sizes` along the op's loops."""

    words: Words
    nest: Nest
    position: int
    along: int
    sizes: Mapping[int, Index]

    def loops(
        self,
        builder: Builder,
        steps: Mapping[int, Index],
        at: _Point,
        storage: Value,
        body: Callable[[Builder, _Point], Value],
    ) -> Value:
        """Stores the vector that `body` gives for each step. Returns the storage."""
        if len(at) == len(steps):
            words, rank = body(builder, at), storage.type.rank
            rest = [self._left(builder, at, loop) for loop in [*steps][-words.type.rank :]]
            mask = _mask(builder, rest, words.type)
            start = [index_value(builder, offset) for offset in at.values()]
            map = AffineMap.projection(rank, range(rank - words.type.rank, rank))
            write = vector.transfer_write(
                builder, words, storage, start, map, [True] * len(rest), mask
            )
            return write.result if write.results else storage
        index, carried = [*steps][len(at)], [storage] if self.nest.on_tensors else []
        loop = scf.build_for(builder, 0, self.sizes[index], steps[index], carried)
        inside, (offset, *passed) = builder.inside(loop.body), loop.body.args
        written = self.loops(inside, steps, {**at, index: offset}, (*passed, storage)[0], body)
        inside.op("scf.yield", [written] if carried else [])
        return loop.result if carried else storage

    def _left(self, builder: Builder, at: _Point, loop: int) -> Index:
        return affine.apply(builder, dim(0) - dim(1), [self.sizes[loop], at[loop]])

    def _read(self, builder: Builder, at: _Point, way: int, lanes: Mapping[int, int]) -> Value:
        """Terms from a word's `way` on, so many times `vscale` along each loop, or zeros."""
        (inner, positions, extensions, term, _), ways = self.words, self.words.ways
        source, map = self.nest.inputs[self.position], self.nest.maps[self.position]
        point = [at.get(loop, 0) for loop in range(map.dim_count)]
        point[inner] = affine.apply(builder, dim(0) * ways + way, [at[inner]])
        terms = affine.apply(
            builder, dim(0) - dim(1), [self.nest.size(builder, inner), point[inner]]
        )
        counts = {self.along: self._left(builder, at, self.along), inner: terms}
        starts = [affine.apply(builder, expr, point) for expr in map.results]
        forms = [(linear(expr) or ({}, 0))[0] for expr in map.results]
        moving = {loop: next(i for i, form in enumerate(forms) if loop in form) for loop in lanes}
        if (stride := forms[axis := moving[self.along]][self.along]) != 1:
            sizes, strides = list[Index]([1] * len(forms)), [1] * len(forms)
            sizes[axis], sizes[moving[inner]], strides[axis] = *counts.values(), stride
            source, starts = take(builder, source, Slice(starts, sizes, strides)), [0] * len(forms)
        bounds = [counts[loop] for loop in lanes]
        if inner not in lanes and way and known_divisor(self.nest.size(builder, inner)) % ways:
            # A line past the last term is not read.
            most = dim(1) * lanes[self.along] * MOST_HARDWARE_VSCALE
            bounds = [affine.minimum(builder, [dim(0), most], [*counts.values()])]
        type = vector_of([(count, True) for count in lanes.values()], source.type.element)
        layout = AffineMap.projection(len(forms), [*moving.values()]), [True] * len(lanes)
        indices = [index_value(builder, start) for start in starts]
        zero, mask = arith.constant(builder, 0, type.element), _mask(builder, bounds, type)
        read = vector.transfer_read(builder, source, indices, type, zero, *layout, mask)
        if type.element is term:
            return read
        extension = extensions[positions.index(self.position)]
        return builder.value(extension, [read], type.with_element(term))

    def _as_words(self, builder: Builder, terms: Value) -> Value:
        *outer, (count, _) = dimensions(terms.type)
        type = vector_of([*outer, (count // self.words.ways, True)], self.words.word)
        return builder.value("vector.bitcast", [terms], type)

    def through_tiles(self, builder: Builder, at: _Point) -> Value:
        side = _TILES * arm_sme.side(self.words.word)
        rows = self._read(
            builder, at, 0, {self.along: side, self.words.inner: side * self.words.ways}
        )
        return transpose(builder, self._as_words(builder, rows), (1, 0))

    def by_interleaving(self, builder: Builder, at: _Point) -> Value:
        lanes = {self.along: arm_sme.side(self.words.term)}
        lines = [self._read(builder, at, way, lanes) for way in range(self.words.ways)]
        return self._as_words(builder, interleave(builder, lines))


def _mask(builder: Builder, bounds: Sequence[Index], like: Type) -> Value:
    operands = [index_value(builder, bound) for bound in bounds]
    return builder.value("vector.create_mask", operands, like.with_element(I1))
