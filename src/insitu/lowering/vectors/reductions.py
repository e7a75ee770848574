"""Lowers contractions, multi-dimensional reductions, outer products and scans.

Contractions and reductions are unrolled along some of their iterators, until what is left is an
outer product, an elementwise op or the reduction of one row. A scalable iterator cannot be
unrolled, so it overrules the strategy that asks for that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...dialects import vector
from ...dialects.vector.building import (
    UNIT,
    broadcast,
    combine,
    extract,
    masked_value,
    reshape,
    section,
    select,
    stack,
    transpose,
)
from ...dialects.vector.types import Dimension, dimensions, is_scalable, vector_of
from ...ir import Builder, FloatType, Operation, Value, VectorType, bit_width
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import on_maskable


class _Over(NamedTuple):
    """A vector or scalar, with the iterator of each of its dimensions."""

    value: Value
    iterators: tuple[int, ...]

    def at(self, builder: Builder, iterator: int, position: int) -> _Over:
        if iterator not in self.iterators:
            return self
        part = section(builder, self.value, self.iterators.index(iterator), position)
        return _Over(part, tuple(other for other in self.iterators if other != iterator))

    def spread(
        self, builder: Builder, space: Mapping[int, Dimension], over: Sequence[int]
    ) -> Value:
        order = [
            *(iterator for iterator in over if iterator not in self.iterators),
            *self.iterators,
        ]
        wide = broadcast(builder, self.value, [space[iterator] for iterator in order])
        return transpose(builder, wide, [order.index(iterator) for iterator in over])


class _Unrolling(NamedTuple):
    builder: Builder
    kind: str
    space: Mapping[int, Dimension]
    outer_products: bool

    def run(
        self, order: Sequence[int], factors: list[_Over], acc: _Over, mask: _Over | None
    ) -> Value:
        if not order:
            return self._finish(factors, acc, mask)
        builder, iterator = self.builder, order[0]

        def at(position: int, acc: _Over) -> Value:
            parts = [factor.at(builder, iterator, position) for factor in factors]
            return self.run(order[1:], parts, acc, mask and mask.at(builder, iterator, position))

        positions = range(self.space[iterator][0])
        if iterator not in acc.iterators:
            for position in positions:
                acc = acc._replace(value=at(position, acc))
            return acc.value
        moved = [iterator, *(other for other in acc.iterators if other != iterator)]
        type = vector_of([self.space[other] for other in moved], acc.value.type.element)
        rows = stack(builder, type, (at(i, acc.at(builder, iterator, i)) for i in positions))
        return transpose(builder, rows, [moved.index(other) for other in acc.iterators])

    def _finish(self, factors: list[_Over], acc: _Over, mask: _Over | None) -> Value:
        builder, kind = self.builder, self.kind
        over = acc.iterators or max(factor.iterators for factor in factors)
        active = mask and mask.spread(builder, self.space, over)
        if self.outer_products and (pair := _outer_factors(factors, acc)):
            return masked_value(
                builder, active, "vector.outerproduct", [*pair, acc.value], kind=kind
            )
        term, *others = (factor.spread(builder, self.space, over) for factor in factors)
        for other in others:
            term = combine(builder, "mul", term, other)
        if over != acc.iterators:
            return masked_value(builder, active, "vector.reduction", [term, acc.value], kind=kind)
        return select(builder, active, combine(builder, kind, acc.value, term), acc.value)


def _outer_factors(factors: list[_Over], acc: _Over) -> list[Value] | None:
    for left, right in (factors, factors[::-1]):
        fits = len(left.iterators) == 1 and len(right.iterators) <= 1
        if fits and left.iterators + right.iterators == acc.iterators:
            is_valid = not right.iterators or is_scalable(left.value.type) <= is_scalable(
                right.value.type
            )
            return [left.value, right.value] if is_valid else None
    return None


def _order(space: Mapping[int, Dimension], kept: Sequence[int], by_rows: bool) -> list[int] | None:
    """The iterators to unroll, so as to leave the kept ones or, `by_rows`, one that is reduced."""
    reduced = sorted((i for i in space if i not in kept), key=lambda i: space[i][1])
    choices = [reduced, [*kept, *reduced[:-1]]]
    return next(
        (
            order
            for order in choices[:: -1 if by_rows else 1]
            if not any(space[i][1] for i in order)
        ),
        None,
    )


def _promoted(builder: Builder, value: Value, like: Value) -> Value | None:
    source, target = value.type.element, like.type.element
    if source is target:
        return value
    is_float = isinstance(source, FloatType)
    if type(source) is not type(target) or bit_width(source) >= bit_width(target):
        return None
    wide = vector_of(dimensions(value.type), target)
    return builder.value("arith.extf" if is_float else "arith.extsi", [value], wide)


def lower_contraction(strategy: str) -> RuleSet:
    """To "outerproduct"s, to "dot" products, or to "parallelarith", which is elementwise."""
    rules = RuleSet()

    @on_maskable(rules, "vector.contract")
    def lower(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
        space = dict(enumerate(vector.contraction_space(op)))
        *axes, kept = (map.positions for map in op.props["indexing_maps"])
        order, acc = _order(space, kept, strategy == "dot"), op.operands[2]
        left, right = (_promoted(rewriter, operand, acc) for operand in op.operands[:2])
        if order is None or left is None or right is None:
            return None
        if strategy == "outerproduct" and set(order).isdisjoint(kept):
            # One iterator of each factor stays, and the other kept ones are unrolled too.
            own = [
                [i for i in kept if i in ours and i not in theirs]
                for ours, theirs in (axes, axes[::-1])
            ]
            staying = {iterators[-1] for iterators in own if iterators} or set(kept[-1:])
            order = [*(i for i in kept if i not in staying and not space[i][1]), *order]
        unrolling = _Unrolling(rewriter, op.props["kind"], space, strategy == "outerproduct")
        factors = [_Over(left, axes[0]), _Over(right, axes[1])]
        active = _Over(mask, tuple(space)) if mask else None
        return unrolling.run(order, factors, _Over(acc, kept), active)

    return rules


def lower_multi_reduction(strategy: str) -> RuleSet:
    """To elementwise ops, for "innerparallel", or to reductions of rows, for "innerreduction"."""
    rules = RuleSet()

    @on_maskable(rules, "vector.multi_reduction")
    def lower(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
        (source, acc), space = op.operands, dict(enumerate(dimensions(op.operands[0].type)))
        kept = tuple(axis for axis in space if axis not in op.props["reduction_dims"])
        by_rows = (strategy == "innerreduction" or not kept) and len(kept) < len(space)
        if (order := _order(space, kept, by_rows)) is None:
            return None
        unrolling, every = _Unrolling(rewriter, op.props["kind"], space, False), tuple(space)
        active = _Over(mask, every) if mask else None
        return unrolling.run(order, [_Over(source, every)], _Over(acc, kept), active)

    return rules


LOWER_OUTERPRODUCT = RuleSet()


@on_maskable(LOWER_OUTERPRODUCT, "vector.outerproduct")
def _by_rows(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
    (lhs, rhs), acc, kind = op.operands[:2], op.optional("acc"), op.props["kind"]

    def row(lanes: Value, scalar: Value, at: Callable[[Value], Value]) -> Value:
        factor = broadcast(rewriter, scalar, dimensions(lanes.type))
        if acc is None:
            return combine(rewriter, "mul", factor, lanes)
        start = at(acc)
        if kind == "add" and isinstance(scalar.type, FloatType):
            total = rewriter.value("vector.fma", [factor, lanes, start])
        else:
            total = combine(rewriter, kind, start, combine(rewriter, "mul", factor, lanes))
        return select(rewriter, mask and at(mask), total, start)

    def row_at(position: int) -> Value:
        return row(rhs, extract(rewriter, lhs, position), lambda v: extract(rewriter, v, position))

    if not isinstance(rhs.type, VectorType):
        return row(lhs, rhs, lambda whole: whole)
    if is_scalable(lhs.type):
        return None
    return stack(rewriter, op.result.type, map(row_at, range(lhs.type.element_count)))


LOWER_SCAN = RuleSet()


@LOWER_SCAN.on("vector.scan")
def _by_steps(rewriter: Rewriter, op: Operation) -> Outcome:
    (source, initial), axis = op.operands, op.props["reduction_dim"]
    dims = dimensions(source.type)
    count, is_unbounded = dims[axis]
    if is_unbounded or source.type.element is not initial.type.element:
        return None
    if len(dims) == 1:  # A 0-d vector cannot be a row.
        initial = extract(rewriter, reshape(rewriter, initial, [UNIT]), 0)
    totals = [section(rewriter, source, axis, position) for position in range(count)]
    if not op.props["inclusive"]:
        totals = [initial, *totals[:-1]]
    for i in range(1, count):
        totals[i] = combine(rewriter, op.props["kind"], totals[i - 1], totals[i])
    moved = [axis, *(other for other in range(len(dims)) if other != axis)]
    rows = stack(rewriter, vector_of([dims[i] for i in moved], source.type.element), totals)
    last = totals[-1]
    if len(dims) == 1:
        last = rewriter.value("vector.broadcast", [last], op.results[1].type)
    return [transpose(rewriter, rows, [moved.index(i) for i in range(len(dims))]), last]
