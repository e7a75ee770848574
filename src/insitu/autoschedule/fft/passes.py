"""The kernel: Stockham's passes over a block that has one transform in each lane.

Before a pass, element `k * rest + j` is bin `k` of the transform of every `rest`-th sample from the
`j`-th on. A pass joins `radix` of those transforms into one, in another buffer, so the bins end in
order. All lanes do the same, so nothing is shuffled, and a twiddle is one scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...dialects import affine, arith, tensor, vector
from ...dialects.common.slices import Index, index_value
from ...dialects.scf.nests import build_nest
from ...ir import Builder, Operation, Value, VectorType
from ...ir.affine import AffineExpr, dim
from ...targets import Target
from .butterflies import Complex, butterfly, untangle
from .plans import radices, real_twiddles, roots, table

Step = Callable[[Builder, list[Index], list[Value]], Sequence[Value]]


def repeat(
    builder: Builder, counts: Sequence[Index], starts: list[Value], step: Step
) -> list[Value]:
    """A nest of loops, without those of one trip."""

    def body(inner: Builder, point: list[Value], carried: list[Value]) -> Sequence[Value]:
        counters = iter(point)
        return step(inner, [0 if count == 1 else next(counters) for count in counts], carried)

    uppers = [count for count in counts if count != 1]
    return list(build_nest(builder, [0] * len(uppers), uppers, [1] * len(uppers), starts, body))


class Signal(NamedTuple):
    """Complex values along an axis: of two planes, or of one with their parts in turn. Several
    lanes run along the last axis. All other axes have size 1."""

    planes: list[Value]
    axis: int
    lanes: int

    def _places(
        self, builder: Builder, index: AffineExpr, at: Sequence[Index]
    ) -> list[list[Value]]:
        zero, rank = index_value(builder, 0), self.planes[0].type.rank
        exprs = [index] if len(self.planes) == 2 else [index * 2, index * 2 + 1]
        found = [index_value(builder, affine.apply(builder, expr, at)) for expr in exprs]
        return [[x if i == self.axis else zero for i in range(rank)] for x in (found[0], found[-1])]

    def read(self, builder: Builder, index: AffineExpr, at: Sequence[Index]) -> Complex:
        pairs = zip((self.planes[0], self.planes[-1]), self._places(builder, index, at))
        if self.lanes == 1:
            return Complex(builder, *(builder.value("tensor.extract", pair) for pair in pairs))
        type = VectorType([self.lanes], element := self.planes[0].type.element)
        padding = builder.value("ub.poison", (), element)
        parts = (
            vector.transfer_read(builder, *pair, type, padding, None, [True]) for pair in pairs
        )
        return Complex(builder, *parts)

    def written(self, index: AffineExpr, at: Sequence[Index], z: Complex) -> Signal:
        builder, planes = z.builder, list(self.planes)
        for i, part, place in zip((0, -1), z.parts, self._places(builder, index, at)):
            if self.lanes == 1:
                planes[i] = builder.value("tensor.insert", [part, planes[i], place], planes[i].type)
            else:
                write = vector.transfer_write(builder, part, planes[i], place, None, [True])
                planes[i] = write.result
        return self._replace(planes=planes)


class Kernel:
    """Emits the transform of one block. Its tables go in front of what makes `place`."""

    def __init__(self, op: Operation, lanes: int, target: Target, place: Value) -> None:
        self.lanes, self.target, self.place = lanes, target, place
        self.element = op.operands[0].type.element
        self.inverse = op.props["inverse"]
        self.is_real = len(op.operands) != len(op.results)
        self.length = op.props["length"] // (2 if self.is_real else 1)  # In complex values.

    def emit(self, builder: Builder, source: Signal, dest: Signal) -> list[Value]:
        """Returns the planes of `dest`."""
        if not self.is_real:
            return self._transform(builder, source, dest).planes
        if self.inverse:
            packed = self._untangle(builder, source, self._scratch(builder))
            return self._transform(builder, packed, dest).planes
        packed = self._transform(builder, source, self._scratch(builder))
        return self._untangle(builder, packed, dest).planes

    def _scratch(self, builder: Builder) -> Signal:
        sizes = [2 * self.length, self.lanes] if self.lanes > 1 else [2 * self.length]
        return Signal([tensor.empty(builder, sizes, self.element)], 0, self.lanes)

    def _twiddles(self, numbers: NDArray[np.complex128]) -> Signal:
        parts = numbers.ravel().view(np.float64)
        assert self.place.op is not None
        return Signal([table(Builder.before(self.place.op), parts, self.element)], 0, 1)

    def _spread(self, z: Complex) -> Complex:
        if self.lanes == 1:
            return z
        builder, type = z.builder, VectorType([self.lanes], self.element)
        return Complex(builder, *(builder.value("vector.broadcast", [x], type) for x in z.parts))

    def _transform(self, builder: Builder, source: Signal, dest: Signal) -> Signal:
        done, vectors = 1, -(-self.lanes // self.target.lanes(self.element))
        for radix in radices(self.length, self.target, vectors):
            into = dest if done * radix == self.length else self._scratch(builder)
            source, done = self._pass(builder, source, into, done, radix), done * radix
        return source

    def _pass(
        self, builder: Builder, source: Signal, dest: Signal, done: int, radix: int
    ) -> Signal:
        rest = self.length // (done * radix)
        powers = np.outer(np.arange(done), np.arange(1, radix)) * (-1 if self.inverse else 1)
        twiddles = self._twiddles(roots(powers, done * radix)) if done > 1 else None
        scale = 1 / self.length if self.inverse and rest == 1 else 1
        k, j = dim(0), dim(1)

        def step(inner: Builder, at: list[Index], planes: list[Value]) -> list[Value]:
            xs = [source.read(inner, (k * radix + p) * rest + j, at) for p in range(radix)]
            if twiddles:
                ws = (twiddles.read(inner, k * (radix - 1) + p, at) for p in range(radix - 1))
                xs[1:] = [x * self._spread(w) for x, w in zip(xs[1:], ws)]
            signal = dest._replace(planes=planes)
            for q, y in enumerate(butterfly(xs)):
                bin = -q % radix if self.inverse else q
                signal = signal.written((k + bin * done) * rest + j, at, y.scaled(scale))
            return signal.planes

        return dest._replace(planes=repeat(builder, [done, rest], dest.planes, step))

    def _untangle(self, builder: Builder, source: Signal, dest: Signal) -> Signal:
        """The first and the last bin are real, and make one complex value."""
        half, k = self.length, dim(0)
        first = source.read(builder, k, [0])
        ends = [first.re, source.read(builder, k, [half]).re] if self.inverse else first.parts
        z = Complex(builder, *(builder.value(f"arith.{name}", ends) for name in ("addf", "subf")))
        if self.inverse:
            dest = dest.written(k, [0], z.scaled(0.5))
        else:
            zero = arith.constant(builder, 0, z.re.type)
            for bin, part in zip((0, half), z.parts):
                dest = dest.written(k, [bin], Complex(builder, part, zero))
        if half == 1:
            return dest
        twiddles = self._twiddles(real_twiddles(2 * half, self.inverse)[1 : half // 2 + 1])
        low, high = k + 1, k * -1 + (half - 1)

        def step(inner: Builder, at: list[Index], planes: list[Value]) -> list[Value]:
            pair = [source.read(inner, bin, at) for bin in (low, high)]
            a, b = untangle(pair[0], pair[1], self._spread(twiddles.read(inner, k, at)))
            return dest._replace(planes=planes).written(high, at, b).written(low, at, a).planes

        return dest._replace(planes=repeat(builder, [half // 2], dest.planes, step))
