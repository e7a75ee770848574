"""Complex arithmetic on scalars or vectors, and short transforms as straight-line code."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from ...dialects import arith
from ...ir import Builder, Value
from .plans import roots, square_factors


@dataclass(frozen=True, slots=True)
class Complex:
    """Each operator emits arith ops. LLVM folds the negations into the sums that follow."""

    builder: Builder
    re: Value
    im: Value

    @property
    def parts(self) -> list[Value]:
        return [self.re, self.im]

    def _op(self, name: str, *operands: Value) -> Value:
        return self.builder.value(f"arith.{name}", operands, self.re.type)

    def _with(self, re: Value, im: Value) -> Complex:
        return Complex(self.builder, re, im)

    def _constant(self, number: float) -> Value:
        return arith.constant(self.builder, number, self.re.type)

    def __add__(self, z: Complex) -> Complex:
        return self._with(self._op("addf", self.re, z.re), self._op("addf", self.im, z.im))

    def __sub__(self, z: Complex) -> Complex:
        return self._with(self._op("subf", self.re, z.re), self._op("subf", self.im, z.im))

    def __mul__(self, z: Complex) -> Complex:
        a, b, c, d = (self._op("mulf", x, y) for x in self.parts for y in z.parts)
        return self._with(self._op("subf", a, d), self._op("addf", b, c))

    def scaled(self, factor: float) -> Complex:
        if factor == 1:
            return self
        constant = self._constant(factor)
        return self._with(*(self._op("mulf", part, constant) for part in self.parts))

    def conjugate(self) -> Complex:
        return self._with(self.re, self._op("negf", self.im))

    def turned(self) -> Complex:
        """Times -i."""
        return self._with(self.im, self._op("negf", self.re))

    def rotated(self, power: int, order: int) -> Complex:
        """Times a root of unity."""
        eighths, rest = divmod(8 * power, order)
        if rest:
            root = complex(roots(power, order))
            return self * self._with(self._constant(root.real), self._constant(root.imag))
        z = (self + self.turned()).scaled(math.sqrt(0.5)) if eighths % 2 else self
        for _ in range(eighths // 2 % 4):
            z = z.turned()
        return z


def butterfly(xs: Sequence[Complex]) -> list[Complex]:
    """The forward transform of a few values."""
    if (length := len(xs)) <= 2:
        return [xs[0] + xs[1], xs[0] - xs[1]] if length == 2 else list(xs)
    radix, rest = square_factors(length)
    if radix == 1:
        return _of_odd_length(xs)
    parts = [butterfly(xs[p::radix]) for p in range(radix)]
    joined = [
        butterfly([part[k].rotated(p * k, length) for p, part in enumerate(parts)])
        for k in range(rest)
    ]
    return [joined[k][q] for q in range(radix) for k in range(rest)]


def _of_odd_length(xs: Sequence[Complex]) -> list[Complex]:
    """Bins k and n - k share their sums of cosines and of sines."""
    length, half = len(xs), range(1, len(xs) // 2 + 1)
    sums, differences = [xs[j] + xs[-j] for j in half], [xs[j] - xs[-j] for j in half]
    ys = [sum(sums, xs[0])] * length
    for k in half:
        factors = roots([j * k for j in half], length).tolist()
        even = sum((z.scaled(w.real) for z, w in zip(sums, factors)), xs[0])
        sines = (z.scaled(-w.imag) for z, w in zip(differences, factors))
        odd = functools.reduce(operator.add, sines).turned()
        ys[k], ys[-k] = even + odd, even - odd
    return ys


def untangle(low: Complex, high: Complex, twiddle: Complex) -> list[Complex]:
    """Between bins k and n/2 - k of a real signal, and those of the complex signal that has its
    even and odd samples as its parts. It works both ways, with the factors of `real_twiddles`."""
    high = high.conjugate()
    even, odd = (low + high).scaled(0.5), (low - high) * twiddle
    return [even + odd, (even - odd).conjugate()]
