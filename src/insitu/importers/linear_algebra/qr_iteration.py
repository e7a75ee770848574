"""The implicit QR iteration, which makes a real tridiagonal or bidiagonal matrix diagonal.

Each sweep chases a bulge down the last block that has not split off. Lanes sweep together: above
its own block, a lane's rotations are the identity, so no lane's values depend on another's.
The matrix has to be scaled so that its norm is near to 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ...analysis.indices import Size, folded, maximum
from .. import arrays as xp
from ..arrays import Array
from .batches import for_steps, positions
from .scaling import float_info, scales

# For each value. Two or three sweeps are usual.
_MOST_SWEEPS = 90
_STRICT_SWEEPS = 8


class Rotation(NamedTuple):
    cos: Array
    sin: Array

    def __call__(self, x: Array, y: Array) -> tuple[Array, Array]:
        return self.cos * x + self.sin * y, self.cos * y - self.sin * x


def _rotation(x: Array, y: Array) -> tuple[Rotation, Array]:
    """It turns `(x, y)` into `(length, 0)`, and is the identity if `y` is 0."""
    down, up = scales(abs(x) + abs(y))
    u, v, is_done = x * down, y * down, y == 0
    length = (u * u + v * v).sqrt()
    found = Rotation(xp.where(is_done, 1, u / length), xp.where(is_done, 0, v / length))
    return found, xp.where(is_done, x, length * up)


# A step gets its row, `d`, `e` and what the step before passed on. It gives `d`, `e` and what it
# passes on, and a rotation for each basis.
_Step = Callable[[Size, Array, Array, Sequence[Array]], tuple[list[Array], list[Rotation]]]
# A sweep gets `d`, `e` and the block's first and last rows. It gives its step, and what to pass it.
Sweep = Callable[[Array, Array, Array, Size], tuple[_Step, list[Array]]]


def tridiagonal_sweep(d: Array, e: Array, first: Array, last: Size) -> tuple[_Step, list[Array]]:
    """With Wilkinson's shift."""
    gap, square = (d[last - 1] - d[last]) * 0.5, e[last] * e[last]
    root = (gap * gap + square).sqrt()
    shift = d[last] - square / (gap + xp.where(gap < 0, -root, root))

    def step(
        i: Size, d: Array, e: Array, passed: Sequence[Array]
    ) -> tuple[list[Array], list[Rotation]]:
        (bulge,), starts = passed, first == i
        top, bottom, before, between, after = d[i], d[i + 1], e[i], e[i + 1], e[i + 2]
        x, y = xp.where(starts, top - shift, before), xp.where(starts, between, bulge)
        turn, length = _rotation(x, y)
        mixed = turn.sin * (bottom - top) + 2 * turn.cos * between
        d = d.updated(i, top + turn.sin * mixed).updated(i + 1, bottom - turn.sin * mixed)
        e = e.updated(i, xp.where(starts, 0, length)).updated(i + 1, turn.cos * mixed - between)
        return [d, e.updated(i + 2, turn.cos * after), turn.sin * after], [turn]

    return step, [d.builder.zeros(first.shape, d.element)]


def bidiagonal_sweep(d: Array, e: Array, first: Array, last: Size) -> tuple[_Step, list[Array]]:
    """Golub and Kahan's. It gives a rotation from the right, and then one from the left.

    A shift cannot pass a zero on the diagonal. Such a block gets Demmel and Kahan's sweep without
    one, in which the bulge and its neighbour are passed on apart from their common factor.
    """
    inside = (positions(d) >= first) & (positions(d) <= last)
    largest = xp.where(inside, abs(d) + abs(e[1:]), 0).max(0)
    is_shifted = ~(inside & (abs(d) <= float(float_info(d).eps) * largest)).any(0)
    f, g, h = abs(d[last - 1]), e[last], abs(d[last])
    twice_larger = ((f + h) * (f + h) + g * g).sqrt() + ((f - h) * (f - h) + g * g).sqrt()
    shift = 2 * f * h / twice_larger  # The smaller singular value of the last two rows.
    corner = xp.where(positions(d) == first, d, 0).sum(0)
    opening = xp.where(is_shifted, (corner - shift) * (corner + shift) / corner, corner)

    def step(
        i: Size, d: Array, e: Array, passed: Sequence[Array]
    ) -> tuple[list[Array], list[Rotation]]:
        (x, y, factor), starts, is_above = passed, first == i, first > i
        top, bottom, before, between, after = d[i], d[i + 1], e[i], e[i + 1], e[i + 2]
        right, length = _rotation(xp.where(starts, opening, x), xp.where(starts, between, y))
        before = xp.where(is_above, before, xp.where(starts, 0, length * factor))
        top, between = right(top, between)
        is_plain = is_shifted | is_above
        lower = right.cos * bottom
        left, top = _rotation(top, right.sin * bottom)
        between, bottom = left(xp.where(is_plain, between, 0), lower)
        d = d.updated(i, top).updated(i + 1, bottom)
        e = e.updated(i, before).updated(i + 1, between).updated(i + 2, left.cos * after)
        x, y = xp.where(is_plain, between, lower), xp.where(is_plain, left.sin * after, after)
        return [d, e, x, y, xp.where(is_plain, 1, left.sin)], [right, left]

    return step, [d.builder.zeros(first.shape, d.element)] * 3


def _couples(above: Array, e: Array, below: Array, sweeps: Array) -> Array:
    """Whether `e` counts beside its neighbours. That keeps small values accurate.

    Where this is slow to come, it is enough that `e` is lost in the rounding of the whole matrix.
    """
    eps = float(float_info(e).eps)
    strict, loose = (e.builder.array(x * x, e.element) for x in (eps * eps, 4 * eps))
    return e * e > eps * eps * abs(above * below) + xp.where(sweeps < _STRICT_SWEEPS, strict, loose)


def diagonalize(
    sweep: Sweep, d: Array, e: Array, bases: Sequence[Array]
) -> tuple[Array, list[Array], Array]:
    """Gives the diagonal, the bases with their rows rotated, and 1 for a failure or else 0.

    `e[i]` lies between `d[i - 1]` and `d[i]`, so it starts and ends with a zero.
    """
    builder, size = d.builder, d.shape[0]

    def split_off(done: Size, state: list[Array]) -> list[Array]:
        last = folded(size - 1 - done)

        def is_open(state: list[Array]) -> Array:
            sweeps, d, e = state[:3]
            return _couples(d[last - 1], e[last], d[last], sweeps)

        def goes_on(state: list[Array]) -> Array:
            found = is_open(state)
            return (found.any() if found.ndim else found) & (state[0] < _MOST_SWEEPS)

        def once(state: list[Array]) -> list[Array]:
            sweeps, d, e, *bases = state
            count = folded(maximum(size - 1, 0))
            couples = _couples(d[:count], e[1 : count + 1], d[1 : count + 1], sweeps)
            places = positions(couples) + 1
            first = xp.where(~couples & (places <= last), places, 0).max(0)
            return [sweeps + 1, *_chase(sweep, d, e, bases, first, last)]

        state = xp.while_loop(goes_on, once, [builder.array(0, ir.I32), *state])
        _, d, e, *bases = state
        # A NaN marks a failure, and `* 0` keeps one, or makes one of an infinity.
        return [d, e.updated(last, xp.where(is_open(state), math.nan, e[last] * 0)), *bases]

    d, e, *rotated = xp.fori(0, size - 1, split_off, [d, e, *bases])
    return d, rotated, (d * 0 + e[1:] != 0).any(0).astype(ir.I32)


def _chase(
    sweep: Sweep, d: Array, e: Array, bases: list[Array], first: Array, last: Size
) -> list[Array]:
    """The row of each basis that the next rotation changes again is held apart, to spare a copy."""
    step, passed = sweep(d, e, first, last)
    count, start = len(bases), 0 if first.ndim else first.as_size()

    def advance(i: Size, state: list[Array]) -> list[Array]:
        d, e, *passed = state[2 * count :]
        found, turns = step(i, d, e, passed)
        bases, held = state[:count], state[count : 2 * count]
        for k, turn in enumerate(turns[:count]):
            finished, held[k] = turn(held[k], bases[k][i + 1])
            bases[k] = bases[k].updated(i, finished)
        return [*bases, *held, *found]

    state = for_steps(start, last, advance, [*bases, *(x[start] for x in bases), d, e, *passed])
    bases = [x.updated(last, held) for x, held in zip(state[:count], state[count:])]
    return [*state[2 * count : 2 * count + 2], *bases]
