"""Loops over the matrices of a batch, and over the blocks of a matrix.

Small matrices are worked on many at a time. Each array then has one more axis at its end, the
*lanes*, so that every step of an algorithm is a vector operation across the batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...analysis.indices import Size, folded, minimum
from .. import arrays as xp
from ..arrays import Array
from ..arrays.control import State

BLOCK = 16  # The rows of a panel. Matrices up to this size are one panel.
_LANES = 16
_FEWEST_LANES = 4
_MOST_UNROLLED = 4


def is_small(*sizes: Size) -> bool:
    return all(isinstance(size, int) and size <= BLOCK for size in sizes)


def least(left: Size, right: Size) -> Size:
    return folded(minimum(left, right))


def square(a: Array) -> Array:
    size = a.builder.require_equal(a.shape[-2], a.shape[-1], "numbers of rows and columns")
    return a.builder.wrap(a.value, [*a.shape[:-2], size, size])


def for_steps(
    lower: Size, upper: Size, body: Callable[[Size, State], State], state: State
) -> State:
    """`fori`, but a few steps are unrolled, so that their slices are static."""
    if not (isinstance(lower, int) and isinstance(upper, int) and upper <= _MOST_UNROLLED):
        return xp.fori(lower, upper, body, state)
    for step in range(lower, upper):
        state = body(step, state)
    return state


def for_blocks(size: Size, body: Callable[[Size, Size, State], State], state: State) -> State:
    """`body` gets the start and the width of each block. A static size gives static widths."""
    if not isinstance(size, int):
        return xp.fori(0, size, lambda k, s: body(k, least(BLOCK, size - k), s), state, BLOCK)
    whole = size - size % BLOCK
    state = xp.fori(0, whole, lambda k, s: body(k, BLOCK, s), state, BLOCK)
    return body(whole, size - whole, state) if whole < size else state


def for_batch(
    function: Callable[..., Sequence[Array]],
    operands: Sequence[Array],
    results: Sequence[Array],
    batch_rank: int,
    in_lanes: bool,
) -> list[Array]:
    """Calls `function` on the operands without their batch axes, and fills `results`.

    A result that is also an operand is updated in place. With `in_lanes`, it may be given lanes.
    """
    batch = operands[0].shape[:batch_rank]
    count = folded(math.prod(batch))
    if count == 0:
        return list(results)
    if count == 1:
        found = function(*(x.reshape(x.shape[batch_rank:]) for x in operands))
        return [x.reshape(result.shape) for x, result in zip(found, results)]

    def flat(x: Array) -> Array:
        return x.reshape([count, *x.shape[batch_rank:]])

    # By identity, since `==` on arrays compares their elements.
    places = {id(result): position for position, result in enumerate(results)}
    fixed = {id(x): flat(x) for x in operands if id(x) not in places}

    def sources(state: list[Array]) -> list[Array]:
        return [state[places[id(x)]] if id(x) in places else fixed[id(x)] for x in operands]

    def one(i: Size, state: list[Array]) -> list[Array]:
        found = function(*(x[i] for x in sources(state)))
        return [whole.updated(i, part) for whole, part in zip(state, found)]

    def several(i: Size, state: list[Array]) -> list[Array]:
        used = lanes if folded(count % lanes) == 0 else least(lanes, count - i)
        part = slice(i, i + used)
        found = function(*(_to_lanes(x[part], lanes) for x in sources(state)))
        return [x.updated(part, _from_lanes(new)[: folded(used)]) for x, new in zip(state, found)]

    lanes, state = (
        min(count, _LANES) if isinstance(count, int) else _LANES,
        list(map(flat, results)),
    )
    if in_lanes and lanes >= _FEWEST_LANES:
        state = xp.fori(0, count, several, state, lanes)
    else:
        state = xp.fori(0, count, one, state)
    return [x.reshape(result.shape) for x, result in zip(state, results)]


def _to_lanes(x: Array, lanes: int) -> Array:
    rows = x.reshape([x.shape[0], math.prod(x.shape[1:])])
    if x.shape[0] != lanes:
        rows = x.builder.zeros([lanes, rows.shape[1]], x.element).updated(slice(x.shape[0]), rows)
    return rows.mT.reshape([*x.shape[1:], lanes])


def _from_lanes(x: Array) -> Array:
    *shape, lanes = x.shape
    return x.reshape([math.prod(shape), lanes]).mT.reshape([lanes, *shape])


def swapped(x: Array) -> Array:
    """The transpose of a matrix that may have lanes."""
    return x.moveaxis(0, 1)


def positions(x: Array) -> Array:
    """The index of each element of a vector that may have lanes."""
    return x.builder.iota(x.shape, 0)


def combination(factors: Array, rows: Array) -> Array:
    """The sum of the rows, each times its factor."""
    return factors @ rows if rows.ndim == 2 else (factors[:, None] * rows).sum(0)
