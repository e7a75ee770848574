"""The transforms of Winograd's F(4x4, 3x3), on vectors of channels.

Along one axis, three taps and six pixels are evaluated at six points, multiplied there, and
interpolated to four results. The points are 0, ±3/4, ±3/2 and infinity: their powers are exact, and
the error is about a third of that with the usual ±1 and ±2. The divisions of the interpolation are
all in `normalized`, so that the filter, which is transformed most often, needs none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from ...dialects import arith
from ...ir import Builder, Value

TAPS, TILE, POINTS = 3, 4, 6
_A, _B = 0.75, 1.5
_AA, _BB = _A * _A, _B * _B
# For each point, the product of its distances from the others.
_DIVISORS = (_AA * _BB, *[2 * _AA * (_AA - _BB)] * 2, *[2 * _BB * (_BB - _AA)] * 2, 1.0)
# For each point, the largest factor that the interpolation gives it.
GAINS = (1.0, 1.0, 1.0, _BB * _B, _BB * _B, 1.0)
# Sums of subnormals lose bits, so pixels and taps are scaled by this first, which is exact.
LIFT = 2.0**24
# For each point, the factors of the taps.
POWERS = (
    (1.0, 0.0, 0.0),
    *((1.0, p, p * p) for p in (_A, -_A, _B, -_B)),
    (0.0, 0.0, 1.0),
)

# The instructions of a whole transform, for each vector.
FILTER_WORK = POINTS * (TAPS**2 + 6) + TAPS**2
IMAGE_WORK = 2 * POINTS * 12 + 2 * POINTS**2
RESULT_WORK = (POINTS + TILE) * 12 + 2 * POINTS**2 + 2 * TILE**2

Line = Sequence[Value]


class Transforms:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def dot(self, left: Line, right: Line) -> Value:
        total = self.builder.value("arith.mulf", [left[0], right[0]])
        for pair in zip(left[1:], right[1:]):
            total = self.builder.value("vector.fma", [*pair, total])
        return total

    def of_filter(self, g: Line) -> Line:
        near, far = (self._pair(self._plus(g[0], p * p, g[2]), p, g[1]) for p in (_A, _B))
        return [g[0], *near, *far, g[2]]

    def of_image(self, d: Line) -> Line:
        near, far = (
            self._pair(self._plus(d[4], -other, d[2]), p, self._plus(d[3], -other, d[1]))
            for p, other in ((_A, _BB), (_B, _AA))
        )
        first, last = (
            self._plus(self._plus(d[i + 4], -_AA - _BB, d[i + 2]), _AA * _BB, d[i]) for i in (0, 1)
        )
        return [first, *near, *far, last]

    def of_products(self, m: Line) -> Line:
        (near_sum, near), (far_sum, far) = self._pair(m[1], 1, m[2]), self._pair(m[3], 1, m[4])
        return [
            self._plus(self._plus(m[0], 1, near_sum), 1, far_sum),
            self._plus(self._times(_A, near), _B, far),
            self._plus(self._times(_AA, near_sum), _BB, far_sum),
            self._plus(self._plus(m[5], _AA * _A, near), _BB * _B, far),
        ]

    def normalized(self, product: Value, row: int, column: int) -> Value:
        return self._times(1 / (_DIVISORS[row] * _DIVISORS[column] * LIFT**2), product)

    def _pair(self, even: Value, point: float, odd: Value) -> Line:
        return [self._plus(even, point, odd), self._plus(even, -point, odd)]

    def _times(self, factor: float, value: Value) -> Value:
        number = arith.constant(self.builder, factor, value.type)
        return self.builder.value("arith.mulf", [number, value])

    def _plus(self, total: Value, factor: float, value: Value) -> Value:
        if abs(factor) == 1:
            return self.builder.value("arith.addf" if factor > 0 else "arith.subf", [total, value])
        number = arith.constant(self.builder, factor, value.type)
        return self.builder.value("vector.fma", [number, value, total])


def along_both_axes(
    transform: Callable[[Line], Line], columns: Iterable[Line]
) -> Iterator[tuple[int, int, Value]]:
    """Each result with its row and column. A line at a time needs the fewest registers."""
    for row, line in enumerate(zip(*map(transform, columns))):
        for column, value in enumerate(transform(line)):
            yield row, column, value
