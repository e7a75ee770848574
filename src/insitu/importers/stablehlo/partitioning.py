"""The order in which XLA's unstable sort leaves equal entries, as of JAX 0.10.

That sort is an introsort, as in GCC's C++ library: it partitions until the parts are short, and
ends with a stable pass. So a stable sort of the partitioned row gives the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ir
from ...dialects.common.slices import Index
from ...ir import Block, Builder, Region, Value
from .emitting import element_at, empty, only_if, repeat, with_element, zeros
from .scalars import Scalar, index_scalar

LONGEST_PART = 16
_DEEPEST = 128  # Twice the bits of a size.

Precedes = Callable[[Builder, Value, Value], Scalar]  # Of the entries at two positions.


def _while(
    builder: Builder,
    starts: Sequence[Value],
    goes_on: Callable[..., Scalar],
    step: Callable[..., Sequence[Value]],
) -> list[Value]:
    """Both functions get a builder, and then the carried values."""
    types = [value.type for value in starts]
    before, after = Block(types), Block(types)
    loop = builder.op("scf.while", [starts], types, regions=[Region([before]), Region([after])])
    test, body = builder.inside(before), builder.inside(after)
    test.op("scf.condition", [goes_on(test, *before.args).value, before.args])
    body.op("scf.yield", [step(body, *after.args)])
    return list(loop.results)


def _swap(builder: Builder, order: Value, i: Value, j: Value) -> Value:
    first, second = (element_at(builder, order, [place]) for place in (i, j))
    return with_element(builder, with_element(builder, order, [i], second), [j], first)


def _partition(
    builder: Builder, order: Value, start: Value, end: Value, precedes: Precedes
) -> list[Value]:
    """Hoare's, about a median of three. Gives the new order, and where its second part starts."""
    first, stop = Scalar(builder, start), Scalar(builder, end)
    a, b, c = first + 1, first + (stop - first).op("arith.shrui", first.like(1)), stop - 1
    x, y, z = (element_at(builder, order, [place.value]) for place in (a, b, c))
    ab, bc, ac = (precedes(builder, *pair) for pair in ((x, y), (y, z), (x, z)))
    median = ab.select(bc.select(b, ac.select(c, a)), ac.select(a, bc.select(c, b)))
    order = _swap(builder, order, start, median.value)
    pivot = element_at(builder, order, [start])

    def skip(outer: Builder, order: Value, place: Scalar, step: int) -> Value:
        """Passes the entries that are on their side. The limit is for a faulty comparator."""

        def goes_on(inner: Builder, at: Value) -> Scalar:
            entry, here = element_at(inner, order, [at]), Scalar(inner, at)
            if step > 0:
                return precedes(inner, entry, pivot) & (here < Scalar(inner, c.value))
            return precedes(inner, pivot, entry) & (here > Scalar(inner, start))

        return _while(outer, [place.value], goes_on, lambda b, i: [(Scalar(b, i) + step).value])[0]

    def exchange(inner: Builder, order: Value, left: Value, right: Value) -> list[Value]:
        order = _swap(inner, order, left, right)
        places = (Scalar(inner, left) + 1, 1), (Scalar(inner, right) - 1, -1)
        return [order, *(skip(inner, order, *place) for place in places)]

    starts = [order, skip(builder, order, a, 1), skip(builder, order, c, -1)]
    return _while(builder, starts, lambda b, _, i, j: Scalar(b, i) < Scalar(b, j), exchange)[:2]


def partitioned(builder: Builder, size: Index, kept: Index, precedes: Precedes) -> Value:
    """The positions of a row, partitioned as far as matters to its first `kept` entries."""
    (order,) = repeat(
        builder,
        [size],
        [empty(builder, [size], ir.INDEX)],
        lambda inner, at, carried: [with_element(inner, carried[0], at, at[0])],
    )

    def step(outer: Builder, *state: Value) -> Sequence[Value]:
        """The stack has the end of each part that waits, and how often it may still be split."""
        order, ends, depths, top, start, end, depth = state
        height, left = Scalar(outer, top), Scalar(outer, depth)
        below = (height - 1).maximum(0).value
        popped = [below, end, *(element_at(outer, stack, [below]) for stack in (ends, depths))]

        def split(inner: Builder) -> list[Value]:
            changed, cut = _partition(inner, order, start, end, precedes)
            less = (Scalar(inner, depth) - 1).value
            stacks = (with_element(inner, s, [top], x) for s, x in ((ends, end), (depths, less)))
            return [changed, *stacks, (Scalar(inner, top) + 1).value, start, cut, less]

        is_long = Scalar(outer, end) - Scalar(outer, start) > LONGEST_PART
        return only_if(outer, [is_long, left > 0], [order, ends, depths, *popped], split)

    def goes_on(inner: Builder, *state: Value) -> Scalar:
        return Scalar(inner, state[4]) < index_scalar(inner, kept)

    count = index_scalar(builder, size)
    depth = ((63 - count.to(ir.I64).op("math.ctlz")) * 2).to(ir.INDEX)
    stacks = [zeros(builder, [_DEEPEST], ir.INDEX) for _ in range(2)]
    numbers = [x.value for x in (count.like(0), count.like(0), count, depth)]
    return _while(builder, [order, *stacks, *numbers], goes_on, step)[0]
