"""The QR factorization in LAPACK's form: R, with the vectors of Q's reflections below it."""

from __future__ import annotations

from numpy import s_

from ... import ir
from ...analysis.indices import Size
from .. import arrays as xp
from ..arrays import Array
from .batches import for_batch, for_blocks, for_steps, is_small, least, positions, swapped
from .householder import Reflections, identity, is_blocked, reflect, reflection
from .lu import magnitude
from .permutations import exchanged
from .scaling import scaled, scales, squared


def _zero_taus(a: Array) -> Array:
    return a.builder.zeros([*a.shape[:-2], least(*a.shape[-2:])], a.element)


def _eliminate(j: Size, columns: Array, taus: Array, row: Size = 0) -> list[Array]:
    """`row` is where the diagonal meets the first of these columns."""
    x, start = columns[j], row + j
    h, beta = reflection(x, start)
    packed = xp.where(positions(x) > start, h.v, xp.where(positions(x) == start, beta, x))
    return [reflect(h.adjoint(), columns.updated(j, packed), j + 1), taus.updated(j, h.tau)]


def _factor_panel(state: list[Array], row: Size = 0) -> list[Array]:
    return for_steps(0, state[1].shape[0], lambda j, s: _eliminate(j, s[0], s[1], row), state)


def _factor_block(k: Size, width: Size, state: list[Array]) -> list[Array]:
    own = s_[k : k + width]
    panel = _factor_panel([x[own] for x in state], k)
    columns, taus = (x.updated(own, new) for x, new in zip(state, panel))
    return [Reflections(columns, taus).block_times(k, width, columns, k + width, True), taus]


def qr(a: Array) -> list[Array]:
    """The factors in one matrix, and the `tau` of each reflection."""

    def factor(a: Array, taus: Array) -> list[Array]:
        state, count = [swapped(a), taus], taus.shape[0]
        in_blocks = is_blocked(a, count)
        state = for_blocks(count, _factor_block, state) if in_blocks else _factor_panel(state)
        return [swapped(state[0]), state[1]]

    state = [a, _zero_taus(a)]
    if 0 in a.shape:
        return state
    return for_batch(factor, state, state, a.ndim - 2, is_small(*a.shape[-2:]))


def pivoted_qr(a: Array, leading: Array) -> list[Array]:
    """The factors, the order of the columns from 0, and the taus.

    The columns for which `leading` is not 0 go first, and then always the longest that is left.
    """
    leading = leading.with_shape([*a.shape[:-2], a.shape[-1]], "numbers of columns")

    def factor(a: Array, leading: Array, taus: Array) -> list[Array]:
        def lead(j: Size, state: list[Array]) -> list[Array]:
            *moved, count = state
            is_leading = leading[j] != 0
            at = xp.where(is_leading, count, j)
            return [*(exchanged(x, j, at) for x in moved), count + is_leading]

        def step(j: Size, state: list[Array]) -> list[Array]:
            at = xp.where(count > j, j, _longest(state[0], j))
            columns, taus = _eliminate(j, exchanged(state[0], j, at), state[2])
            return [columns, exchanged(state[1], j, at), taus]

        state = [swapped(a), positions(leading), a.builder.zeros(a.shape[2:], ir.I32)]
        columns, order, count = xp.fori(0, a.shape[1], lead, state)
        columns, order, taus = xp.fori(0, taus.shape[0], step, [columns, order, taus])
        return [swapped(columns), order, taus]

    if 0 in a.shape:
        return [a, a.builder.iota(leading.shape, -1), _zero_taus(a)]
    state = [a, leading, _zero_taus(a)]
    return for_batch(factor, state, state, a.ndim - 2, is_small(*a.shape[-2:]))


def _longest(columns: Array, j: Size) -> Array:
    """Of the columns from `j` on, measured from row `j` down."""
    is_left = (positions(columns) >= j) & (columns.builder.iota(columns.shape, 1) >= j)
    rest = xp.where(is_left, columns, 0)
    lengths = squared(scaled(rest, scales(magnitude(rest).max((0, 1)))[0])).sum(1)
    return xp.argmax(xp.where(positions(lengths) >= j, lengths, -1), 0)


def _check_count(a: Array, taus: Array, most: Size) -> None:
    count, message = taus.shape[-1], "has more reflections or columns than fit its matrix"
    for low, high in ((count, a.shape[-1]), (most, a.shape[-2])):
        if not (isinstance(low, int) and isinstance(high, int)):
            a.builder.require(a.builder.array(low, ir.INDEX) <= high, message)
        elif low > high:
            raise a.builder.source.error(message)


def householder_product(a: Array, taus: Array) -> Array:
    """As many columns of Q as `a` has."""
    _check_count(a, taus, a.shape[-1])

    def product(a: Array, taus: Array) -> list[Array]:
        start = identity(a.shape[1], a.shape[0], taus)
        return [swapped(Reflections(swapped(a), taus).times(start, is_identity=True))]

    if 0 in a.shape:
        return a
    return for_batch(product, [a, taus], [a], a.ndim - 2, is_small(*a.shape[-2:]))[0]


def multiply_by_q(a: Array, taus: Array, c: Array, left_side: bool, adjoint: bool) -> Array:
    """`Q c` or `c Q`, or the same with the adjoint of Q."""
    _check_count(a, taus, taus.shape[-1])
    columns = c.mT if left_side else c.conj()  # `c Q` is the adjoint of `Q' c'`.
    columns = columns.with_shape([*columns.shape[:-1], a.shape[-2]], "inner sizes")

    def product(a: Array, taus: Array, columns: Array) -> list[Array]:
        return [Reflections(swapped(a), taus).times(columns, adjoint == left_side)]

    if 0 in c.shape:
        return c
    in_lanes = is_small(*a.shape[-2:], *c.shape[-2:])
    (columns,) = for_batch(product, [a, taus, columns], [columns], a.ndim - 2, in_lanes)
    return columns.mT if left_side else columns.conj()
