"""Copies an input into lines that are contiguous along one loop, with scalable vectors.

    c[m, n] += a[m, k] * b[k, n]            =>    p[k, m] = a[m, k]
    c[w, f] += a[w + s, k] * b[s, k, f]     =>    p[k, v] = a[v, k], read as p[k, w + s]

Several terms along `k` may be joined into one word, of which the last is filled with zeros. An
input that is contiguous along `k` is transposed through SME's tiles. One that is contiguous along
the lines already has its terms interleaved.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..analysis.indices import known_divisor
from ..dialects import affine, arith, arm_sme, scf, vector
from ..dialects.common.shapes import size
from ..dialects.common.slices import Index, Slice, index_value
from ..dialects.vector.building import interleave, lanes_along, transpose, undefined
from ..dialects.vector.types import dimensions, vector_of
from ..interpret.values import Array
from ..ir import I1, AffineMap, Builder, DenseAttr, IntegerType, Type, Value, bit_width
from ..ir.affine import AffineExpr, dim
from ..ir.types import MOST_HARDWARE_VSCALE
from ..provenance import PACKING
from .nest import Nest, axes, linear, plain_axes
from .pack import derived_constant, in_panels
from .shaped import bounded_sizes, marked, scratch, take, unit_slice

_Point = Mapping[int, Index]


class Packing(NamedTuple):
    """Of the input at `position`. Its elements are extended to `term` if they are narrower."""

    nest: Nest
    position: int
    along: int
    inner: int
    term: Type
    ways: int = 1
    extension: str = ""

    @property
    def word(self) -> Type:
        return self.term if self.ways == 1 else IntegerType(self.ways * bit_width(self.term))

    def _layout(self, others: Sequence[int], lanes: AffineExpr) -> AffineMap:
        exprs = [dim(loop) // self.ways if loop == self.inner else dim(loop) for loop in others]
        return AffineMap(len(self.nest.sizes), 0, [*exprs, lanes])

    def now(self) -> tuple[Value, AffineMap]:
        """A constant becomes another. Returns that, and how the op's loops run through it."""
        source, found = self.nest.inputs[self.position], axes(self.nest.maps[self.position]) or {}
        rank = source.type.rank
        used = tuple(slice(None) if axis in found.values() else 0 for axis in range(rank))
        others = sorted(found.keys() - {self.along}, key=lambda loop: (loop == self.inner, loop))
        permutation = [list(found).index(loop) for loop in (self.along, *others)]

        def lines(array: Array) -> DenseAttr:
            array = array[used].transpose(permutation)
            array = self._joined(array) if self.ways > 1 else array
            panel = in_panels(array, len(array), source.type.with_element(self.word))
            assert isinstance(panel, DenseAttr)
            return DenseAttr(panel.data, panel.type.with_shape(panel.type.shape[1:]))

        return derived_constant(source, lines), self._layout(others, dim(self.along))

    def _joined(self, array: Array) -> Array:
        (*outer, count), width = array.shape, bit_width(self.term) // 8
        padded = np.zeros((*outer, count + -count % self.ways), f"i{width}")
        sign = "u" if self.extension == "arith.extui" else "i"
        padded[..., :count] = array.view(f"{sign}{array.itemsize}")
        return padded.view(f"i{width * self.ways}")

    def copy(self, tiles_across: int) -> tuple[Value, AffineMap]:
        """As `now`, at run time. With no tiles, the input has to be contiguous along the lines."""
        nest, builder, map = self.nest, Builder.before(self.nest.op), self.nest.maps[self.position]
        lanes, length = self._line(builder)
        others = sorted(map.dims() - nest.maps[-1].dims() - lanes.dims() - {self.inner})
        sizes = {loop: nest.size(builder, loop) for loop in (*others, self.inner)}
        sizes[self.inner] = affine.apply(builder, dim(0).ceildiv(self.ways), [sizes[self.inner]])
        sizes[self.along] = length
        room = bounded_sizes(shape := [*sizes.values()])
        storage = marked(scratch(nest.op, room, self.word), PACKING)
        if room != shape:
            storage = take(builder, storage, unit_slice([0] * len(shape), shape))
        side = arm_sme.side(self.word)
        block = {self.along: self.ways * side}
        if tiles_across:  # ZA holds only two tiles of 16 bits.
            down = 2 if bit_width(self.word) >= 32 else 1
            block = {self.inner: min(tiles_across, down) * side, self.along: down * side}
        storage = _Copy(self, sizes, block).loops(builder, {}, storage)
        return storage, self._layout([*others, self.inner], lanes)

    def _line(self, builder: Builder) -> tuple[AffineExpr, Index]:
        """Where in a line the op reads, and its length. Windows that slide by 1 share one line."""
        nest, results = self.nest, self.nest.maps[self.position].results
        count = nest.size(builder, self.along)
        axis = next(i for i, expr in enumerate(results) if self.along in expr.dims())
        steps, start = linear(results[axis]) or ({}, 0)
        window = {loop: step for loop, step in steps.items() if loop != self.along}
        sized = {loop for map in nest.maps for loop in plain_axes(map) if nest.sizes[loop]}
        shares = window.keys() <= sized.intersection(nest.reductions) - {self.inner}
        if not window or not shares or start or steps[self.along] != 1:
            return dim(self.along), count
        overlap = sum(((nest.sizes[loop] or 1) - 1) * step for loop, step in window.items())
        whole = size(builder, nest.inputs[self.position], axis)  # It is shorter if no window fits.
        return results[axis], affine.minimum(builder, [dim(0) + overlap, dim(1)], [count, whole])


class _Copy(NamedTuple):
    packing: Packing
    sizes: _Point  # Of the storage, by the op's loops.
    block: Mapping[int, int]  # The words of one step, in units of `vscale`.

    def loops(self, builder: Builder, at: _Point, storage: Value) -> Value:
        """Those that are not yet `at` an offset. Returns the storage."""
        if len(at) == len(self.sizes):
            return self._step(builder, at, storage)
        index, carried = [*self.sizes][len(at)], [storage] if self.packing.nest.on_tensors else []
        step = lanes_along(builder, (self.block.get(index, 1), index in self.block))
        loop = scf.build_for(builder, 0, self.sizes[index], step, carried)
        inside, (offset, *passed) = builder.inside(loop.body), loop.body.args
        written = self.loops(inside, {**at, index: offset}, (*passed, storage)[0])
        inside.op("scf.yield", [written] if carried else [])
        return loop.result if carried else storage

    def _step(self, builder: Builder, at: _Point, storage: Value) -> Value:
        along, inner, ways = self.packing.along, self.packing.inner, self.packing.ways
        if inner in self.block:
            lanes = {along: self.block[along], inner: self.block[inner] * ways}
            rows = self._as_words(builder, self._read(builder, at, 0, lanes))
            words = transpose(builder, rows, (1, 0))
        else:
            lines = [self._read(builder, at, way, self.block) for way in range(ways)]
            words = self._as_words(builder, interleave(builder, lines))
        mask = _mask(builder, [self._left(builder, at, loop) for loop in self.block], words.type)
        start, in_bounds = [index_value(builder, i) for i in at.values()], [True] * len(self.block)
        write = vector.transfer_write(builder, words, storage, start, None, in_bounds, mask)
        return write.result if write.results else storage

    def _left(self, builder: Builder, at: _Point, loop: int) -> Index:
        return affine.subtract(builder, self.sizes[loop], at[loop])

    def _read(self, builder: Builder, at: _Point, way: int, lanes: Mapping[int, int]) -> Value:
        """Terms from a word's `way` on, so many times `vscale` along each loop, or zeros."""
        nest, position, along, inner, term, ways, extension = self.packing
        source, map, depth = nest.inputs[position], nest.maps[position], nest.size(builder, inner)
        point = [at.get(loop, 0) for loop in range(map.dim_count)]
        point[inner] = affine.apply(builder, dim(0) * ways + way, [at[inner]])
        rows = self._left(builder, at, along)
        terms = affine.subtract(builder, depth, point[inner])
        starts = [affine.apply(builder, expr, point) for expr in map.results]
        forms = [(linear(expr) or ({}, 0))[0] for expr in map.results]
        moving = [next(i for i, form in enumerate(forms) if loop in form) for loop in lanes]
        if (stride := forms[moving[0]][along]) != 1:
            sizes, strides = list[Index]([1] * len(forms)), [1] * len(forms)
            sizes[moving[0]], sizes[moving[1]], strides[moving[0]] = rows, terms, stride
            source, starts = take(builder, source, Slice(starts, sizes, strides)), [0] * len(forms)
        bounds, is_ragged = [rows, terms][: len(lanes)], known_divisor(depth) % ways
        if way and is_ragged:  # A line past the last term has no lanes.
            most = dim(1) * (lanes[along] * MOST_HARDWARE_VSCALE)
            bounds = [affine.minimum(builder, [dim(0), most], [rows, terms])]
        type = vector_of([(count, True) for count in lanes.values()], source.type.element)
        layout = AffineMap.projection(len(forms), moving), [True] * len(lanes)
        indices, mask = [index_value(builder, i) for i in starts], _mask(builder, bounds, type)
        element = type.element
        idle = arith.constant(builder, 0, element) if is_ragged else undefined(builder, element)
        read = vector.transfer_read(builder, source, indices, type, idle, *layout, mask)
        wide = type.with_element(term)
        return read if type is wide else builder.value(extension, [read], wide)

    def _as_words(self, builder: Builder, terms: Value) -> Value:
        *outer, (count, _) = dimensions(terms.type)
        type = vector_of([*outer, (count // self.packing.ways, True)], self.packing.word)
        return terms if type is terms.type else builder.value("vector.bitcast", [terms], type)


def _mask(builder: Builder, bounds: Sequence[Index], like: Type) -> Value:
    operands = [index_value(builder, bound) for bound in bounds]
    return builder.value("vector.create_mask", operands, like.with_element(I1))
