"""The order in which other runtimes' unstable sorts and selections leave equal elements.

XLA's sort, as of JAX 0.10, and PyTorch's `topk` and `mode` use those of GCC's C++ library, and
PyTorch's `kthvalue` a quickselect. Each takes the same steps here, on the places of one row.
"""

from __future__ import annotations

from collections.abc import Callable

from ... import ir
from ...analysis.indices import Linear, Size, folded
from .. import arrays as xp
from ..arrays import Array, Arrays

SORTED_BY_INSERTION, _SELECTED_BY_INSERTION = 16, 3  # The longest such parts.
_DEEPEST = 128  # Twice the bits of a size.
_HEAP_RATIO = 64  # `topk` keeps a heap if it takes at most one of so many.

_State = list[Array]


def _swapped(order: Array, i: Array | Linear, j: Array | Linear) -> Array:
    first, second = order[i], order[j]
    return order.updated(i, second).updated(j, first)


def _if(condition: Array, change: Callable[[Array], Array], order: Array) -> Array:
    return xp.cond(condition, lambda: change(order), lambda: order)


def _each(start: Array, end: Array, step: Callable[[Array, Array], Array], order: Array) -> Array:
    def body(i: Linear, order: Array) -> Array:
        return step(order.builder.array(i, ir.I64), order)

    return xp.fori(start.as_size(), end.as_size(), body, order)


class Row:
    """Its methods take and give an order: the row's places. Spans are of that order.

    `precedes` compares the elements at two places. A sort ends even if that is no ordering.
    """

    def __init__(
        self, builder: Arrays, length: Size, precedes: Callable[[Array, Array], Array]
    ) -> None:
        self.builder, self.length, self.precedes = builder, length, precedes
        self.zero, self.size = self.number(0), self.number(length)

    def number(self, size: Size) -> Array:
        return self.builder.array(size, ir.I64)

    def places(self) -> Array:
        return self.builder.iota([self.length], 0, ir.I32)

    def _sift(self, order: Array, start: Array, length: Array, top: Array, new: Array) -> Array:
        """The hole at `top` of a heap sinks to a leaf, and rises to where `new` belongs."""

        def sink(state: _State) -> _State:
            order, hole = state
            left = start + 2 * hole + 1
            is_right = (2 * hole + 2 < length) & ~self.precedes(order[left + 1], order[left])
            child = xp.where(is_right, left + 1, left)
            return [order.updated(start + hole, order[child]), child - start]

        def rises(state: _State) -> Array:
            order, hole = state
            return (hole > top) & self.precedes(order[start + ((hole - 1) >> 1)], new)

        def rise(state: _State) -> _State:
            order, hole = state
            parent = (hole - 1) >> 1
            return [order.updated(start + hole, order[start + parent]), parent]

        sunk = xp.while_loop(lambda state: 2 * state[1] + 1 < length, sink, [order, top])
        order, hole = xp.while_loop(rises, rise, sunk)
        return order.updated(start + hole, new)

    def _pop(self, order: Array, start: Array, end: Array, to: Array) -> Array:
        new = order[to]
        return self._sift(order.updated(to, order[start]), start, end - start, self.zero, new)

    def _heap_select(self, order: Array, start: Array, middle: Array, end: Array) -> Array:
        parents = (middle - start) >> 1

        def build(i: Array, order: Array) -> Array:
            top = parents - 1 - i
            return self._sift(order, start, middle - start, top, order[start + top])

        def offer(i: Array, order: Array) -> Array:
            enters = self.precedes(order[i], order[start])
            return _if(enters, lambda order: self._pop(order, start, middle, i), order)

        return _each(middle, end, offer, _each(self.zero, parents, build, order))

    def partial_sort(self, order: Array, start: Array, middle: Array, end: Array) -> Array:
        def pop(i: Array, order: Array) -> Array:
            return self._pop(order, start, middle - 1 - i, middle - 1 - i)

        heap = self._heap_select(order, start, middle, end)
        return _each(self.zero, middle - start - 1, pop, heap)

    def _insertion_sort(self, order: Array, start: Array, end: Array) -> Array:
        def insert(i: Array, order: Array) -> Array:
            def goes_on(state: _State) -> Array:
                order, at = state
                return (at > start) & self.precedes(order[at], order[at - 1])

            def step(state: _State) -> _State:
                order, at = state
                return [_swapped(order, at, at - 1), at - 1]

            return xp.while_loop(goes_on, step, [order, i])[0]

        return _each(start + 1, end, insert, order)

    def _exchange(
        self, order: Array, pivot: Array, left: Array, right: Array, last: Array
    ) -> _State:
        """Hoare's partition, between two places. Gives the order, and where the scans stop. They
        stay from `left` to `last`, so their indices need no clamping."""

        def scan(order: Array, i: Array, j: Array) -> _State:
            def rises(i: Array) -> Array:
                return self.precedes(order[i.as_size()], pivot) & (i < last)

            def falls(j: Array) -> Array:
                return self.precedes(pivot, order[j.as_size()]) & (j > left)

            i = xp.while_loop(rises, lambda i: i + 1, i + 1)
            return [order, i, xp.while_loop(falls, lambda j: j - 1, j - 1)]

        def step(state: _State) -> _State:
            order, i, j = state
            return scan(_swapped(order, i.as_size(), j.as_size()), i, j)

        return xp.while_loop(lambda state: state[1] < state[2], step, scan(order, left, right))

    def _partition(self, order: Array, start: Array, end: Array) -> _State:
        """About a median of three. Gives the order, and where its second part starts."""
        a, b, c = start + 1, start + ((end - start) >> 1), end - 1
        ab, bc, ac = (self.precedes(order[i], order[j]) for i, j in ((a, b), (b, c), (a, c)))
        median = ab.select(bc.select(b, ac.select(c, a)), ac.select(a, bc.select(c, b)))
        order = _swapped(order, start, median)
        return self._exchange(order, order[start], start, end, c)[:2]

    def _depth(self, count: Array) -> Array:
        """How often a part may be split before a heap takes over."""
        return (63 - count.builder.apply("count_leading_zeros", count)) * 2

    def nth_element(self, order: Array, nth: Array) -> Array:
        def narrow(state: _State) -> _State:
            order, start, end, depth = state
            order, cut = self._partition(order, start, end)
            is_after = cut <= nth
            return [order, is_after.select(cut, start), is_after.select(end, cut), depth - 1]

        order, start, end, _ = xp.while_loop(
            lambda state: (state[2] - state[1] > _SELECTED_BY_INSERTION) & (state[3] > 0),
            narrow,
            [order, self.zero, self.size, self._depth(self.size)],
        )
        return xp.cond(
            end - start > _SELECTED_BY_INSERTION,
            lambda: _swapped(self._heap_select(order, start, nth + 1, end), start, nth),
            lambda: self._insertion_sort(order, start, end),
        )

    def sort(self, order: Array, count: Size) -> Array:
        """Of the first `count`."""
        return self._insertion_sort(
            self.partitioned(order, count, count), self.zero, self.number(count)
        )

    def partitioned(self, order: Array, count: Size, kept: Size) -> Array:
        """All of `sort` but its last pass, which is stable, as far as the first `kept` need it."""
        last = self.number(count)

        def step(state: _State) -> _State:
            """The stacks have the end of each part that waits, and its depth."""
            order, ends, depths, top, start, end, depth = state
            is_long = end - start > SORTED_BY_INSERTION

            def split() -> _State:
                changed, cut = self._partition(order, start, end)
                stacks = ends.updated(top, end), depths.updated(top, depth - 1)
                return [changed, *stacks, top + 1, start, cut, depth - 1]

            def leave() -> _State:
                done = _if(is_long, lambda order: self.partial_sort(order, start, end, end), order)
                return [done, ends, depths, top - 1, end, ends[top - 1], depths[top - 1]]

            return xp.cond(is_long & (depth > 0), split, leave)

        if not isinstance(count := folded(count), int) or count > SORTED_BY_INSERTION:
            stacks = [order.builder.zeros([_DEEPEST], ir.I64) for _ in range(2)]
            first = [order, *stacks, self.zero, self.zero, last, self._depth(last)]
            order = xp.while_loop(lambda state: state[4] < self.number(kept), step, first)[0]
        return order

    def top(self, count: Size, is_sorted: bool) -> Array:
        """The places that `topk` gives."""

        def by_heap() -> Array:
            return self.partial_sort(self.places(), self.zero, self.number(count), self.size)

        def by_parts() -> Array:
            order = self.nth_element(self.places(), self.number(count - 1))
            return self.sort(order, count - 1) if is_sorted else order

        if isinstance(spare := folded(self.length - count * _HEAP_RATIO), int):
            return (by_heap() if spare >= 0 else by_parts())[:count]
        return xp.cond(self.number(spare) >= 0, by_heap, by_parts)[:count]

    def quickselect(self, nth: Array) -> Array:
        """The place that `kthvalue` gives."""

        def in_order(order: Array, i: Array, j: Array) -> Array:
            return _swapped(order, i, self.precedes(order[j], order[i]).select(j, i))

        def narrow(state: _State) -> _State:
            order, low, high = state
            order = _swapped(order, (low + high) >> 1, low + 1)
            for pair in ((low + 1, high), (low, high), (low + 1, low)):
                order = in_order(order, *pair)
            order, i, j = self._exchange(order, order[low], low + 1, high, high)
            # Scans that meet at an equal of the pivot each take one more step.
            i, j = (i == j).select(i + 1, i), (i == j).select(j - 1, j)
            return [
                _swapped(order, low, j),
                (j <= nth).select(i, low),
                (j >= nth).select(j - 1, high),
            ]

        first = [self.places(), self.zero, self.size - 1]
        order, low, high = xp.while_loop(lambda state: state[2] > state[1] + 1, narrow, first)
        return in_order(order, low, xp.maximum(low, high))[nth].reshape([1])


def settled(
    x: Array, places: Array, has_ties: Array, descending: bool, choose: Callable[[Row], Array]
) -> Array:
    """`places` along the last axis of `x`, but what `choose` gives in each row that `has_ties`."""
    if 0 in places.shape:
        return places
    count, keys = has_ties.size, x.astype(ir.I32) if x.element is ir.I1 else x
    rows, marks = keys.reshape([count, x.shape[-1]]), has_ties.reshape([count])

    def settle(i: Linear, found: Array) -> Array:
        def precedes(first: Array, second: Array) -> Array:
            """NaN is the largest."""
            a, b = (rows[i, place] for place in (first, second))
            a, b = (a, b) if descending else (b, a)
            return (a > b) | ((a != a) & (b == b))

        def chosen(old: Array) -> Array:
            return old.updated(i, choose(Row(x.builder, x.shape[-1], precedes)))

        return _if(marks[i], chosen, found)

    return xp.fori(0, count, settle, places.reshape([count, places.shape[-1]])).reshape(
        places.shape
    )
