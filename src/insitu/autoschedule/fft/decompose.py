"""Rewrites a transform that suits no kernel as elementwise ops around transforms that do."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...dialects import arith, linalg, tensor
from ...dialects.common.slices import Index, index_value
from ...dialects.insitu import build_fft, fft_settings
from ...ir import INDEX, AffineMap, Builder, Operation, Type, Value
from ...ir.affine import AffineExpr, constant, dim
from ...schedule.shaped import box_of, replace, sizes_of, take
from ...targets import Target
from .butterflies import Complex, untangle
from .plans import (
    batch_of,
    is_smooth,
    quick_length,
    real_twiddles,
    roots,
    square_factors,
    suits_a_kernel,
    table,
)

Planes = list[Value]
Read = tuple[Value, Sequence[AffineExpr]]
Body = Callable[[Builder, list[Value]], Sequence[Value]]


def decompose(op: Operation, target: Target) -> None:
    builder, planes = Builder.before(op), list(op.operands)
    rules = _Rules(builder, target, planes[0].type.element)
    if 0 in planes[0].type.shape:
        found = [rules.blank(sizes_of(builder, result)) for result in op.results]
    else:
        found = rules.transform(planes, **fft_settings(op))
    replace(op, [tensor.cast(builder, new, old.type) for new, old in zip(found, op.results)])


def _dims(rank: int) -> list[AffineExpr]:
    return list(map(dim, range(rank)))


def _whole(planes: Planes) -> list[Read]:
    return [(plane, _dims(plane.type.rank)) for plane in planes]


def _product(builder: Builder, xs: list[Value]) -> list[Value]:
    return (Complex(builder, *xs[:2]) * Complex(builder, *xs[2:4])).parts


def _is_first(builder: Builder, loop: int) -> Value:
    return arith.compare(builder, "eq", builder.value("linalg.index", [], INDEX, dim=loop), 0)


class _Rules:
    def __init__(self, builder: Builder, target: Target, element: Type) -> None:
        self.builder, self.target, self.element = builder, target, element
        self.lanes = target.lanes(element)

    def transform(
        self, planes: Planes, axis: int, length: int, inverse: bool, is_real: bool = False
    ) -> Planes:
        if joined := self._with_joined_batch(planes, axis, length, inverse, is_real):
            return joined
        if suits_a_kernel(planes[0].type, axis, length, is_real, self.target):
            return build_fft(self.builder, planes, axis, length, inverse, is_real)
        if is_real and length % 2:
            return (self._odd_to_real if inverse else self._odd_from_real)(planes, length)
        if is_real:
            return (self._even_to_real if inverse else self._even_from_real)(planes, length)
        rule = self._four_step if is_smooth(length) else self._bluestein
        return rule(planes, axis, length, inverse)

    def _with_joined_batch(
        self, planes: Planes, axis: int, length: int, inverse: bool, is_real: bool
    ) -> Planes | None:
        """Axes that are each too short for a vector may fill one together."""
        type = planes[0].type
        if not type.is_static:
            return None
        sides = type.static_shape[:axis], type.static_shape[axis + 1 :]
        if min(max(map(math.prod, sides)), self.lanes) <= batch_of(type, axis, self.target).lanes:
            return None
        spans = range(axis), [axis], range(axis + 1, type.rank)
        groups = tuple(tuple(span) for span in spans if span)
        planes = [tensor.collapse(self.builder, plane, groups) for plane in planes]
        found = self.transform(planes, new := min(axis, 1), length, inverse, is_real)
        shape = [*sides[0], found[0].type.static_shape[new], *sides[1]]
        return [tensor.expand(self.builder, plane, groups, shape) for plane in found]

    def _four_step(self, planes: Planes, axis: int, length: int, inverse: bool) -> Planes:
        """As a matrix: transform its columns, transpose it with twiddles, and do so again. The
        columns are the batch, so vectors run within the one transform."""
        rows, columns = square_factors(length)
        planes = self.transform(
            self._copied(self._cut(planes, axis, rows, columns)), axis, rows, inverse
        )
        sizes, order = sizes_of(self.builder, planes[0]), _dims(planes[0].type.rank)
        sizes[axis : axis + 2], order[axis : axis + 2] = (columns, rows), (dim(axis + 1), dim(axis))
        powers = np.outer(np.arange(columns), np.arange(rows)) * (-1 if inverse else 1)
        reads = [(plane, order) for plane in planes] + self._table(roots(powers, length), axis)
        planes = self.transform(self._map(sizes, reads, _product, 2), axis, columns, inverse)
        return self._joined(self._copied(planes), axis)

    def _bluestein(self, planes: Planes, axis: int, length: int, inverse: bool) -> Planes:
        """As jk = (j² + k² - (k - j)²) / 2, it is a convolution, which may have a longer length."""
        padded = quick_length(2 * length - 1, self.lanes)
        chirp = roots(np.arange(length) ** 2 * (-1 if inverse else 1), 2 * length)
        filter = np.zeros(padded, np.complex128)
        filter[:length], filter[:-length:-1] = chirp.conj(), chirp[1:].conj()
        spectrum = np.fft.fft(filter) / (length if inverse else 1)
        chirps = self._table(chirp, axis)
        planes = self._padded(self._times(planes, chirps), axis, padded)
        planes = self._times(
            self.transform(planes, axis, padded, False), self._table(spectrum, axis)
        )
        return self._times(
            self._part(self.transform(planes, axis, padded, True), axis, 0, length), chirps
        )

    def _odd_from_real(self, planes: Planes, length: int) -> Planes:
        builder, axis = self.builder, planes[0].type.rank - 1
        zero = arith.constant(builder, 0, self.element)
        zeros = linalg.fill(builder, zero, self.blank(sizes_of(builder, planes[0]))).result
        bins = self.transform([*planes, zeros], axis, length, False)
        re, im = self._part(bins, axis, 0, length // 2 + 1)
        return [re, self._scaled(im, 0, 1)]

    def _odd_to_real(self, planes: Planes, length: int) -> Planes:
        """Each bin but the first stands for its conjugate too."""
        axis, planes = planes[0].type.rank - 1, list(map(self._scaled, planes, (1, 0), (2, 2)))
        return self.transform(self._padded(planes, axis, length), axis, length, True)[:1]

    def _even_from_real(self, planes: Planes, length: int) -> Planes:
        """The even and the odd samples are the parts of a signal of half the length."""
        builder, axis, half = self.builder, planes[0].type.rank - 1, length // 2
        (pairs,) = self._cut(planes, axis, half, 2)
        sizes = sizes_of(builder, pairs)[:-1]
        reads: list[Read] = [(pairs, [*_dims(axis + 1), constant(part)]) for part in (0, 1)]
        packed = self.transform(self._apart(sizes, reads, lambda _, xs: xs), axis, half, False)

        def ends(name: str) -> Body:
            return lambda b, xs: [b.value(name, xs[:2]), arith.constant(b, 0, self.element)]

        first = _whole(self._part(packed, axis, 0, 1))
        low, high = (
            self._apart([*sizes[:-1], 1], first, ends(f"arith.{n}f")) for n in ("add", "sub")
        )
        middle = self._untangled(packed, 1, length, False)
        return [self._concatenated(parts) for parts in zip(low, middle, high)]

    def _even_to_real(self, planes: Planes, length: int) -> Planes:
        axis, half = planes[0].type.rank - 1, length // 2
        packed = self.transform(self._untangled(planes, 0, length, True), axis, half, True)

        def in_turn(inner: Builder, xs: list[Value]) -> list[Value]:
            return [inner.value("arith.select", [_is_first(inner, axis + 1), *xs[:2]])]

        sizes = [*sizes_of(self.builder, packed[0]), 2]
        return self._joined(self._map(sizes, _whole(packed), in_turn), axis)

    def _untangled(self, planes: Planes, start: int, length: int, inverse: bool) -> Planes:
        """From bin `start` to the last but one. The first and the last count as real."""
        axis, count = planes[0].type.rank - 1, length // 2 - start
        lows = self._part(planes, axis, start, count)
        twiddles = self._table(real_twiddles(length, inverse)[start:], axis)

        def body(inner: Builder, xs: list[Value]) -> list[Value]:
            *place, k = (inner.value("linalg.index", [], INDEX, dim=i) for i in range(axis + 1))
            place.append(inner.value("arith.subi", [index_value(inner, count), k]))
            pair = [xs[:2], [inner.value("tensor.extract", [plane, place]) for plane in planes]]
            if start == 0:
                choice = _is_first(inner, axis), arith.constant(inner, 0, self.element)
                pair = [[re, inner.value("arith.select", [*choice, im])] for re, im in pair]
            return untangle(*(Complex(inner, *z) for z in (*pair, xs[2:4])))[0].parts

        return self._apart(sizes_of(self.builder, lows[0]), _whole(lows) + twiddles, body)

    # Whole planes.

    def blank(self, sizes: Sequence[Index]) -> Value:
        return tensor.empty(self.builder, sizes, self.element)

    def _map(self, sizes: Sequence[Index], reads: list[Read], body: Body, count: int = 1) -> Planes:
        rank, dests = len(sizes), [self.blank(sizes) for _ in range(count)]
        maps = [AffineMap(rank, 0, index) for _, index in reads + _whole(dests)]
        inputs = [value for value, _ in reads]
        return linalg.build_generic(
            self.builder, inputs, dests, maps, ["parallel"] * rank, body
        ).results

    def _apart(self, sizes: Sequence[Index], reads: list[Read], body: Body) -> Planes:
        """An op for each of the two planes, since only ops with one result fuse."""

        def part(index: int) -> Body:
            return lambda inner, xs: [body(inner, xs)[index]]

        return [self._map(sizes, reads, part(index))[0] for index in (0, 1)]

    def _copied(self, planes: Planes) -> Planes:
        """Elementwise ops beyond a reshape fuse into such a copy, and so reach the kernel."""
        sizes = sizes_of(self.builder, planes[0])
        return [self._map(sizes, [read], lambda _, xs: xs[:1])[0] for read in _whole(planes)]

    def _table(self, numbers: NDArray[np.complex128], axis: int) -> list[Read]:
        index = _dims(axis + numbers.ndim)[axis:]
        return [(table(self.builder, x, self.element), index) for x in (numbers.real, numbers.imag)]

    def _times(self, planes: Planes, factors: list[Read]) -> Planes:
        return self._apart(sizes_of(self.builder, planes[0]), _whole(planes) + factors, _product)

    def _scaled(self, plane: Value, first: int, others: int) -> Value:
        """Times one number at the start of the last axis, and another elsewhere. 0 clears a NaN."""

        def body(inner: Builder, xs: list[Value]) -> list[Value]:
            def times(factor: int) -> Value:
                number = arith.constant(inner, factor, self.element)
                return inner.value("arith.mulf", [xs[0], number]) if factor else number

            is_first = _is_first(inner, plane.type.rank - 1)
            return [inner.value("arith.select", [is_first, times(first), times(others)])]

        return self._map(sizes_of(self.builder, plane), _whole([plane]), body)[0]

    def _part(self, planes: Planes, axis: int, start: int, size: int) -> Planes:
        box = box_of(self.builder, planes[0], {axis: (start, size)})
        return [take(self.builder, plane, box) for plane in planes]

    def _padded(self, planes: Planes, axis: int, size: int) -> Planes:
        builder, shape = self.builder, list(planes[0].type.shape)
        low, high = [0] * len(shape), [0] * len(shape)
        high[axis], shape[axis] = size - (shape[axis] or 0), size
        zero, type = arith.constant(builder, 0, self.element), planes[0].type.with_shape(shape)
        return [tensor.pad(builder, plane, low, high, zero, type) for plane in planes]

    def _concatenated(self, parts: Sequence[Value]) -> Value:
        *batch, _ = parts[0].type.shape
        type = parts[0].type.with_shape([*batch, sum(part.type.shape[-1] or 0 for part in parts)])
        return self.builder.value("tensor.concat", [parts], type, dim=len(batch))

    def _cut(self, planes: Planes, axis: int, outer: int, inner: int) -> Planes:
        sizes = sizes_of(self.builder, planes[0])
        sizes[axis : axis + 1] = outer, inner
        return [tensor.expand(self.builder, x, _pairing(axis, len(sizes)), sizes) for x in planes]

    def _joined(self, planes: Planes, axis: int) -> Planes:
        return [tensor.collapse(self.builder, x, _pairing(axis, x.type.rank)) for x in planes]


def _pairing(axis: int, rank: int) -> tuple[tuple[int, ...], ...]:
    """The groups of a reshape that joins an axis and the next."""
    return tuple((i, i + 1) if i == axis else (i,) for i in range(rank) if i != axis + 1)
