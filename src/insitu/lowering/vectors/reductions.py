"""The one lowering of contractions, outer products, reductions and scans.

All but scans are read as a `Reduction`: terms over an iteration space, combined into an
accumulator. That is unrolled along some of its iterators, until an elementwise op, an outer
product or a reduction of rows is left. Transform scripts and targets differ only in that choice.

    %r = vector.contract %a, %b, %c        %s = %c + broadcast(%a[:, 0]) * broadcast(%b[0])
           : <4x2>, <2x8> into <4x8>   =>  %r = %s + broadcast(%a[:, 1]) * broadcast(%b[1])
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...dialects import scf
from ...dialects.common.slices import Index, index_value
from ...dialects.vector import building
from ...dialects.vector.building import combine, extract, insert, masked_value, select, transpose
from ...dialects.vector.types import Dimension, dimensions, is_scalable, vector_of, vector_or_scalar
from ...ir import F32, INDEX, Builder, FloatType, Operation, Type, Value, bit_width
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import on_maskable

REDUCTIONS = tuple(
    f"vector.{name}" for name in ("contract", "outerproduct", "multi_reduction", "reduction")
)

Iterators = tuple[int, ...]
Space = Mapping[int, Dimension]


def iterators_of(op: Operation) -> list[Iterators]:
    """For each factor and then for the result, the iterator of each of its dimensions."""
    if op.name == "vector.contract":
        return [map.positions for map in op.props["indexing_maps"]]
    if op.name == "vector.outerproduct":
        every = tuple(range(op.result.type.rank))
        return [every[:1], every[1:], every]
    every, reduced = tuple(range(op.operands[0].type.rank)), op.props.get("reduction_dims", (0,))
    return [every, tuple(i for i in every if i not in reduced)]


class Operand(NamedTuple):
    """A vector or scalar, with the iterator of each of its dimensions."""

    value: Value
    iterators: Iterators

    def at(self, builder: Builder, iterator: int, position: Index) -> Operand:
        if iterator not in self.iterators:
            return self
        part = building.section(builder, self.value, self.iterators.index(iterator), position)
        return Operand(part, tuple(other for other in self.iterators if other != iterator))

    def led_by(self, builder: Builder, first: Sequence[int]) -> Operand:
        """Transposed once, so that the sections along `first` are plain extractions."""
        if self.value.defined_by("vector.create_mask"):  # Its sections are made from its bounds.
            return self
        order = tuple(i for i in dict.fromkeys((*first, *self.iterators)) if i in self.iterators)
        return Operand(transpose(builder, self.value, [*map(self.iterators.index, order)]), order)

    def spread(self, builder: Builder, space: Space, over: Sequence[int]) -> Value:
        """Broadcast and transposed to have the iterators `over`."""
        order = [*(i for i in over if i not in self.iterators), *self.iterators]
        wide = building.broadcast(builder, self.value, [space[i] for i in order])
        return transpose(builder, wide, [order.index(i) for i in over])


class Reduction(NamedTuple):
    """`acc[kept] = kind(acc[kept], product of the factors)`, wherever the mask is set."""

    kind: str
    space: Space
    factors: Sequence[Operand]  # One or two.
    kept: Iterators
    acc: Value | None
    mask: Operand | None
    is_fused: bool  # Whether a float product is added without being rounded first.

    @classmethod
    def of(cls, builder: Builder, op: Operation, mask: Value | None) -> Reduction | None:
        """None if floats are to be summed as integers, or the reverse."""
        (*axes, kept), element = iterators_of(op), op.result.type.element
        if isinstance(op.operands[0].type.element, FloatType) != isinstance(element, FloatType):
            return None
        values = [converted(builder, value, element) for value in op.operands[: len(axes)]]
        factors = list(map(Operand, values, axes))
        sizes = {i: dim for f in factors for i, dim in zip(f.iterators, dimensions(f.value.type))}
        space = dict(sorted(sizes.items()))
        acc, active = op.optional("acc"), Operand(mask, tuple(space)) if mask else None
        is_fused = op.name == "vector.outerproduct"
        return cls(op.props["kind"], space, factors, kept, acc, active, is_fused)

    @property
    def element(self) -> Type:
        return self.factors[0].value.type.element

    @property
    def reduced(self) -> list[int]:
        return [iterator for iterator in self.space if iterator not in self.kept]

    def neutral(self, builder: Builder, over: Sequence[int]) -> Value:
        type = vector_or_scalar([self.space[i] for i in over], self.element)
        return building.neutral(builder, self.kind, type)

    def terms(self, builder: Builder, over: Sequence[int]) -> Value:
        factors = [factor.spread(builder, self.space, over) for factor in self.factors]
        return functools.reduce(functools.partial(combine, builder, "mul"), factors)

    def with_one_factor(self, builder: Builder) -> Reduction:
        """The terms are computed first, and the masked ones replaced by the neutral element."""
        over = tuple(self.space)
        terms = self.terms(builder, over)
        if self.mask:
            active = self.mask.spread(builder, self.space, over)
            terms = select(builder, active, terms, self.neutral(builder, over))
        return self._replace(factors=[Operand(terms, over)], mask=None)

    def having_reduced(self, iterators: Sequence[int], totals: Operand) -> Reduction:
        """What is left to do, given the `totals` along some of the reduced iterators."""
        space = {i: dim for i, dim in self.space.items() if i not in iterators}
        return self._replace(space=space, factors=[totals], mask=None)

    def unroll(self, builder: Builder, order: Sequence[int], outer_products: bool = False) -> Value:
        """Along the iterators in `order`. A scalable one has to be reduced, and becomes a loop."""
        factors = [factor.led_by(builder, order) for factor in self.factors]
        mask = self.mask and self.mask.led_by(builder, order)
        return self._replace(factors=factors, mask=mask)._unroll(builder, order, outer_products)

    def _unroll(self, builder: Builder, order: Sequence[int], outer_products: bool) -> Value:
        if not order:
            return (outer_products and self._outer_product(builder)) or self.finish(builder)
        iterator = order[0]
        space = {i: dim for i, dim in self.space.items() if i != iterator}
        kept = tuple(i for i in self.kept if i != iterator)

        def step(inside: Builder, position: Index, acc: Value | None) -> Value:
            factors = [factor.at(inside, iterator, position) for factor in self.factors]
            mask = self.mask and self.mask.at(inside, iterator, position)
            part = self._replace(space=space, factors=factors, kept=kept, acc=acc, mask=mask)
            return part._unroll(inside, order[1:], outer_products)

        if iterator not in self.kept:
            start = [self.acc or self.neutral(builder, kept)]
            return iterate(builder, self.space[iterator], start, lambda *a: [step(*a)])[0]
        axis, moved = self.kept.index(iterator), (iterator, *kept)
        rows = (
            step(builder, i, self.acc and building.section(builder, self.acc, axis, i))
            for i in range(self.space[iterator][0])
        )
        type = vector_of([self.space[i] for i in moved], self.element)
        whole = building.stack(builder, type, rows)
        return Operand(whole, moved).spread(builder, self.space, self.kept)

    def finish(self, builder: Builder) -> Value:
        """As elementwise ops, or, if one reduced iterator is left, as a reduction of rows."""
        acc, kind, over = self.acc, self.kind, (*self.kept, *self.reduced)
        active = self.mask and self.mask.spread(builder, self.space, over)
        if self.reduced:
            operands = [self.terms(builder, over), *([acc] if acc else [])]
            if not self.kept:
                return masked_value(builder, active, "vector.reduction", operands, kind=kind)
            last, name = (len(self.kept),), "vector.multi_reduction"
            return masked_value(builder, active, name, operands, kind=kind, reduction_dims=last)
        if acc is None:
            return self.terms(builder, over)
        is_float_sum = kind == "add" and isinstance(self.element, FloatType)
        if self.is_fused and is_float_sum and len(self.factors) == 2:
            factors = [factor.spread(builder, self.space, over) for factor in self.factors]
            total = builder.value("vector.fma" if over else "math.fma", [*factors, acc])
        else:
            total = combine(builder, kind, acc, self.terms(builder, over))
        return select(builder, active, total, acc)

    def _outer_product(self, builder: Builder) -> Value | None:
        for left, right in (self.factors, self.factors[::-1]):
            fits = len(left.iterators) == 1 and len(right.iterators) <= 1
            if self.acc and fits and left.iterators + right.iterators == self.kept:
                if right.iterators and is_scalable(left.value.type) > is_scalable(right.value.type):
                    return None
                active = self.mask and self.mask.spread(builder, self.space, self.kept)
                operands = [left.value, right.value, self.acc]
                name = "vector.outerproduct"
                return masked_value(builder, active, name, operands, kind=self.kind)
        return None


def converted(builder: Builder, value: Value, element: Type, extend: str = "extsi") -> Value:
    source = value.type.element
    if source is element:
        return value
    is_wider = bit_width(element) > bit_width(source)
    if not isinstance(element, FloatType):
        name = "index_cast" if INDEX in (source, element) else extend if is_wider else "trunci"
    elif bit_width(element) == bit_width(source):  # Such as f16 and bf16.
        return converted(builder, converted(builder, value, F32), element)
    else:
        name = "extf" if is_wider else "truncf"
    return builder.value(f"arith.{name}", [value], vector_of(dimensions(value.type), element))


def iterate(
    builder: Builder,
    dimension: Dimension,
    state: list[Value],
    step: Callable[..., list[Value]],
    first: int = 0,
    unroll: bool = True,
) -> list[Value]:
    """`state = step(builder, position, *state)` along a dimension. A scalable one needs a loop."""
    if unroll and not dimension[1]:
        for position in range(first, dimension[0]):
            state = step(builder, position, *state)
        return state
    loop = scf.build_for(builder, first, building.lanes_along(builder, dimension), 1, state)
    inside = builder.inside(loop.body)
    inside.op("scf.yield", step(inside, *loop.body.args))
    return list(loop.results)


def lower_scan(builder: Builder, op: Operation) -> list[Value] | None:
    (source, initial), axis, kind = op.operands, op.props["reduction_dim"], op.props["kind"]
    if source.type.element is not initial.type.element:
        return None
    space, is_inclusive = dict(enumerate(dimensions(source.type))), op.props["inclusive"]
    moved = (axis, *(other for other in space if other != axis))
    terms = Operand(source, tuple(space)).spread(builder, space, moved)

    def step(inside: Builder, position: Index, totals: Value, total: Value) -> list[Value]:
        at = position
        if not is_inclusive:
            one = index_value(inside, 1)
            at = at - 1 if isinstance(at, int) else inside.value("arith.subi", [at, one])
        total = combine(inside, kind, total, extract(inside, terms, at))
        return [insert(inside, total, totals, position), total]

    first = extract(builder, terms, 0) if is_inclusive else extract(builder, initial)
    start = [insert(builder, first, building.undefined(builder, terms.type), 0), first]
    totals, last = iterate(builder, space[axis], start, step, first=1)
    if last.type is not initial.type:  # That has rank 0.
        last = builder.value("vector.broadcast", [last], initial.type)
    return [Operand(totals, moved).spread(builder, space, tuple(space)), last]


# The patterns of transform scripts. As in MLIR they make no loops, so a scalable iterator overrules
# a strategy that would unroll it.


def _order(reduction: Reduction, by_rows: bool) -> list[int] | None:
    """The iterators to unroll, so as to leave the kept ones or, `by_rows`, one that is reduced."""
    reduced = sorted(reduction.reduced, key=lambda i: reduction.space[i][1])
    choices = [reduced, [*reduction.kept, *reduced[:-1]]]
    for order in choices[:: -1 if by_rows else 1]:
        if not any(reduction.space[i][1] for i in order):
            return order
    return None


def _unrolling(
    name: str, choose: Callable[[Reduction], Sequence[int] | None], outer_products: bool = False
) -> RuleSet:
    rules = RuleSet()

    @on_maskable(rules, name)
    def lower(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
        reduction = Reduction.of(rewriter, op, mask)
        if reduction is None or (order := choose(reduction)) is None:
            return None
        return reduction.unroll(rewriter, order, outer_products)

    return rules


def _to_outer_products(reduction: Reduction) -> list[int] | None:
    """One iterator of each factor stays, and the other kept ones are unrolled too."""
    order, kept = _order(reduction, by_rows=False), reduction.kept
    if order is None or not set(order).isdisjoint(kept):
        return order
    axes = [factor.iterators for factor in reduction.factors]
    own = [[i for i in kept if i in a and i not in b] for a, b in (axes, axes[::-1])]
    staying = {iterators[-1] for iterators in own if iterators} or set(kept[-1:])
    return [*(i for i in kept if i not in staying and not reduction.space[i][1]), *order]


def lower_contraction(strategy: str) -> RuleSet:
    """To "outerproduct"s, to "parallelarith", which is elementwise, or else to dot products."""
    if strategy == "outerproduct":
        return _unrolling("vector.contract", _to_outer_products, outer_products=True)
    return _unrolling("vector.contract", lambda r: _order(r, strategy != "parallelarith"))


def lower_multi_reduction(strategy: str) -> RuleSet:
    """To elementwise ops, for "innerparallel", or to reductions of rows, for "innerreduction"."""

    def choose(reduction: Reduction) -> list[int] | None:
        by_rows = strategy == "innerreduction" or not reduction.kept
        return _order(reduction, by_rows and bool(reduction.reduced))

    return _unrolling("vector.multi_reduction", choose)


def _to_rows(product: Reduction) -> Iterators | None:
    return None if product.kept[:-1] and product.space[0][1] else product.kept[:-1]


LOWER_OUTERPRODUCT, LOWER_SCAN = _unrolling("vector.outerproduct", _to_rows), RuleSet()


@LOWER_SCAN.on("vector.scan")
def _by_steps(rewriter: Rewriter, op: Operation) -> Outcome:
    _, is_unbounded = dimensions(op.operands[0].type)[op.props["reduction_dim"]]
    return None if is_unbounded else lower_scan(rewriter, op)
