"""Loops and branches, as in `jax.lax`. Their bodies may use any array from outside.

What they carry is an array, or a tuple or list of arrays, whose types and shapes stay the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ...analysis.indices import Linear, Size, folded, symbol
from ...dialects import scf, tensor
from ...ir import Block, Region, Value
from .array import Array

State = TypeVar("State", bound=Array | Sequence[Array])


def _leaves(state: Array | Sequence[Array]) -> Sequence[Array]:
    return [state] if isinstance(state, Array) else state


def _passed(state: State, model: State) -> list[Value]:
    """An array of rank 0 travels as a scalar, which needs no memory."""
    pairs = zip(_leaves(state), _leaves(model), strict=True)
    arrays = (x.astype(like.element).with_shape(like.shape, "carried sizes") for x, like in pairs)
    return [x.signless().value if x.ndim else x.scalar() for x in arrays]


def _received(values: Sequence[Value], model: State) -> State:
    arrays = [
        (x.builder.wrap(value, x.shape) if x.ndim else x.builder.from_scalar(value)).view(x.element)
        for value, x in zip(values, _leaves(model))
    ]
    return _like(model, arrays)


def fori(
    lower: Size, upper: Size, body: Callable[[Linear, State], State], start: State, step: int = 1
) -> State:
    """`body` gets the counter, which is a size, and the state. `step` is positive."""
    builder, span = _leaves(start)[0].builder, folded(upper - lower)
    if isinstance(span, int) and span <= 0:
        return start
    loop = scf.build_for(
        builder, builder.index(lower), builder.index(upper), step, _passed(start, start)
    )
    counter, *carried = loop.body.args
    with builder.within(loop.body):
        builder.op("scf.yield", [_passed(body(symbol(counter), _received(carried, start)), start)])
    return _received(loop.results, start)


def while_loop(
    goes_on: Callable[[State], Array], body: Callable[[State], State], start: State
) -> State:
    builder, values = _leaves(start)[0].builder, _passed(start, start)
    types = [value.type for value in values]
    before, after = Block(types), Block(types)
    loop = builder.op("scf.while", [values], types, regions=[Region([before]), Region([after])])
    with builder.within(before):
        builder.op("scf.condition", [goes_on(_received(before.args, start)).scalar(), before.args])
    with builder.within(after):
        builder.op("scf.yield", [_passed(body(_received(after.args, start)), start)])
    return _received(loop.results, start)


def cond(condition: Array, taken: Callable[[], State], otherwise: Callable[[], State]) -> State:
    """A size on which the two branches differ is dynamic in the result."""
    builder, blocks, states = condition.builder, [Block(), Block()], []
    test = condition.scalar()
    for block, branch in zip(blocks, (taken, otherwise)):
        with builder.within(block):
            states.append(branch())
    pairs = list(zip(*map(_leaves, states), strict=True))
    shapes = [
        [a if a == b else None for a, b in zip(x.shape, y.shape, strict=True)] for x, y in pairs
    ]
    for side, block in enumerate(blocks):
        with builder.within(block):
            values = [
                loosened(pair[side].astype(pair[0].element), shape)
                for pair, shape in zip(pairs, shapes)
            ]
            builder.op("scf.yield", [values])
    types, regions = [value.type for value in values], [Region([block]) for block in blocks]
    results = builder.op("scf.if", [test], types, regions=regions).results
    models = []
    for result, (x, _), shape in zip(results, pairs, shapes):
        own = builder.wrap(result).shape if x.ndim else ()
        models.append(Array(builder, x.value, [a if b is None else b for a, b in zip(own, shape)]))
    return _received(results, _like(states[0], models))


def loosened(x: Array, shape: Sequence[Size | None]) -> Value:
    """As a region hands it on. Only the numbers of `shape` stay in its type."""
    if not x.ndim:
        return x.scalar()
    value = x.signless().value
    type = value.type.with_shape(size if isinstance(size, int) else None for size in shape)
    return tensor.cast(x.builder, value, type)


def _like(model: State, arrays: list[Array]) -> State:
    rebuild: Any = getattr(model, "_make", type(model))
    return cast(State, arrays[0] if isinstance(model, Array) else rebuild(arrays))
