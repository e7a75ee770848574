"""Factors and radices of a length, roots of unity, and the axis that the lanes run along."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...dialects import arith
from ...ir import F32, Builder, DenseAttr, TensorType, Type, Value, byte_size
from ...targets import Target

# The code of a butterfly grows with the square of a prime radix.
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)
_LEAST_RADIX_LIMIT = 8  # With few registers, spills still cost less than more passes.
_PLANES_IN_A_PASS = 4  # Two are read, and two written.


def is_smooth(length: int, primes: tuple[int, ...] = _PRIMES) -> bool:
    """Whether it has no other prime factors."""
    for prime in primes:
        while length % prime == 0:
            length //= prime
    return length == 1


def quick_length(least: int, multiple: int) -> int:
    """The first such multiple that needs only the cheapest butterflies."""
    counts = itertools.count(-(-least // multiple))
    return multiple * next(count for count in counts if is_smooth(count, _PRIMES[:3]))


def square_factors(length: int) -> tuple[int, int]:
    """The two that are nearest to each other, the smaller first."""
    low = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
    return low, length // low


def radices(length: int, target: Target, vectors: int = 1) -> tuple[int, ...]:
    """Of a smooth length. Each part of each value of a butterfly takes that many registers."""
    most = max(target.vector_registers // 2, _LEAST_RADIX_LIMIT) // vectors
    return _radices(length, max(most, _LEAST_RADIX_LIMIT // 2))


@functools.cache
def _radices(length: int, most: int) -> tuple[int, ...]:
    """The fewest, and then the most even. The largest is first, where it needs no twiddles."""
    if length <= most or length in _PRIMES:
        return (length,)
    allowed = (radix for radix in sorted({*range(2, most + 1), *_PRIMES}) if length % radix == 0)
    plans = (sorted((radix, *_radices(length // radix, most)), reverse=True) for radix in allowed)
    return tuple(min(plans, key=lambda plan: (len(plan), sum(plan))))


def roots(powers: ArrayLike, order: int) -> NDArray[np.complex128]:
    """exp(-2πi * powers / order). Quarter turns are taken out in integers, so that the error of
    the angle does not grow with the power, and 1 and i are exact."""
    fourfold = 4 * (np.asarray(powers, np.int64) % order)
    turns = (fourfold + order // 2) // order
    rest = np.exp((fourfold - turns * order) * (-0.5j * np.pi / order))
    return np.asarray(rest * np.array([1, -1j, -1, 1j, 1])[turns])


def real_twiddles(length: int, inverse: bool) -> NDArray[np.complex128]:
    """What `untangle` needs for each bin below `length / 2`."""
    twiddles = roots(np.arange(length // 2), length) * -0.5j
    return twiddles.conj() if inverse else twiddles


def table(builder: Builder, numbers: NDArray[Any], element: Type) -> Value:
    data = numbers.astype("<f4" if element is F32 else "<f8").tobytes()
    return arith.constant(builder, DenseAttr(data, TensorType(numbers.shape, element)))


class Batch(NamedTuple):
    """A kernel does `lanes` transforms at once, which are neighbours along `axis`."""

    axis: int | None
    lanes: int


def batch_of(type: Type, along: int, target: Target) -> Batch:
    """The axis that fills vectors best. The last one needs no transposition."""
    most = target.lanes(type.element)
    axes = (axis for axis in range(type.rank) if axis != along)
    batches = [Batch(axis, min(type.shape[axis] or most, most)) for axis in axes]

    def merit(batch: Batch) -> tuple[int, bool, int | None]:
        return batch.lanes, type.shape[batch.axis or 0] is not None, batch.axis

    return max((batch for batch in batches if batch.lanes > 1), key=merit, default=Batch(None, 1))


def kernel_batch(type: Type, along: int, target: Target) -> Batch:
    """Rows a multiple of many cache lines apart collide in the cache, and so leave it before the
    next block comes. A block then takes the whole of each line."""
    batch, size, line = (
        batch_of(type, along, target),
        byte_size(type.element),
        target.costs.cache_line_bytes,
    )
    if batch.axis != type.rank - 1 or not type.shape[-1]:
        return batch
    row, length = type.shape[-1] * size, type.shape[along] or 0
    stride = target.costs.l1_way_bytes // 8  # Such rows share at most eight sets.
    collides = stride > 0 and row % stride == 0 and row * length >= target.l1_bytes
    return batch._replace(lanes=max(line // size, batch.lanes)) if collides else batch


def _stays_cached(type: Type, length: int, batch: Batch, target: Target) -> bool:
    """Transposes add passes over a block, so it then has to be nearer."""
    room = target.l2_bytes if batch.axis == type.rank - 1 else 2 * target.l1_bytes
    return _PLANES_IN_A_PASS * length * batch.lanes * byte_size(type.element) <= room


def suits_a_kernel(type: Type, axis: int, length: int, is_real: bool, target: Target) -> bool:
    if (is_real and length % 2) or not is_smooth(length := length // (1 + is_real)):
        return False
    most, batch = target.lanes(type.element), batch_of(type, axis, target)
    if len(radices(length, target)) == 1 or most == 1:
        return True
    fills_vectors = batch.lanes >= min(square_factors(length)[0], most)
    return fills_vectors and _stays_cached(type, length, batch, target)


def outer_batch(type: Type, axis: int, length: int, is_real: bool, target: Target) -> Batch | None:
    """How many transforms to do at a time, if they take several kernels, so that what passes
    between those stays in the cache. None for all at once."""
    if 0 in type.shape or suits_a_kernel(type, axis, length, is_real, target):
        return None
    batch, length = batch_of(type, axis, target), length if length % 2 else length // (1 + is_real)
    longest = length if is_smooth(length) else 2 * length
    if batch.axis != type.rank - 1 and not _stays_cached(type, longest, batch, target):
        batch = Batch(None, 1)
    if not type.is_static:
        return batch
    count, size = type.element_count, byte_size(type.element)
    is_one_block = count == type.static_shape[axis] * batch.lanes
    return None if is_one_block or _PLANES_IN_A_PASS * count * size <= target.l1_bytes else batch
