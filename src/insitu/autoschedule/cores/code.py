"""Writes the loops and the straight-line code of a microcontroller's kernel.

A *position* is an affine expression of the counters of the loops around it. Their bounds are kept,
so that a test for padding is made only where its outcome is open.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ... import interpret
from ...dialects import affine, arith, scf, vector
from ...dialects.common.slices import Index
from ...dialects.insitu import PINNED, WALKS
from ...dialects.vector.building import like
from ...interpret.values import Array
from ...ir import (
    I1,
    INDEX,
    UNIT,
    AffineExpr,
    AffineMap,
    Block,
    Builder,
    IntegerType,
    Operation,
    ShapedType,
    TensorType,
    Type,
    Value,
    VectorType,
)
from ...ir.affine import constant, dim, simplified
from ...schedule.nest import Nest, body_ops

Point = Mapping[int, AffineExpr]  # A position for each loop. One that is left out stands at 0.
Values = list[Value]


class Span(NamedTuple):
    """The first, `active` ones of a vector's `lanes`, which run along a loop or an axis."""

    along: int
    lanes: int
    active: int


def at(exprs: Sequence[AffineExpr], point: Point) -> list[AffineExpr]:
    loops = max((loop + 1 for expr in exprs for loop in expr.dims()), default=0)
    inputs = [point.get(loop, constant(0)) for loop in range(loops)]
    return [simplified(expr.substitute(inputs)) for expr in exprs]


def pinned(total: Value) -> Value:
    """LLVM would compute the products of several steps first, and run out of registers."""
    if total.op:
        total.op.attrs[PINNED] = UNIT
    return total


class Code:
    """Inserts in front of an op. It computes each index, and reads each element, once."""

    def __init__(self, op: Operation) -> None:
        self.builder = Builder.before(op)
        self._first = arith.constant(self.builder, 0, INDEX)
        self._constants: dict[tuple[int, Type], Value] = {(0, INDEX): self._first}
        self._known: ChainMap[Hashable, Value] = ChainMap()
        self._counters: Values = []
        self._bounds: list[range | None] = []

    def constant(self, number: int, type: Type = INDEX) -> Value:
        if (number, type) not in self._constants:
            assert self._first.op is not None
            self._constants[number, type] = arith.constant(
                Builder.after(self._first.op), number, type
            )
        return self._constants[number, type]

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def position(self, index: Index, bounds: range | None = None) -> AffineExpr:
        if isinstance(index, int):
            return constant(index)
        self._counters.append(index)
        self._bounds.append(bounds)
        return dim(len(self._counters) - 1)

    def index(self, position: AffineExpr) -> Value:
        def make() -> Value:
            used = sorted(position.dims())
            (own,) = at([position], {old: dim(new) for new, old in enumerate(used)})
            found = affine.apply(self.builder, own, [self._counters[i] for i in used])
            return self.constant(found) if isinstance(found, int) else found

        return self.once(position, make)

    def is_negative(self, position: AffineExpr) -> bool | None:
        """None if that depends on the counters."""
        terms, least = position.linear_terms()
        most = least
        for term, step in terms.items():
            if term.kind != "dim" or not (bounds := self._bounds[term.value]):
                return None
            ends = bounds[0] * step, bounds[-1] * step
            least, most = least + min(ends), most + max(ends)
        return True if most < 0 else False if least >= 0 else None

    # Control flow.

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer = self.builder, self._known
        self.builder, self._known = self.builder.inside(block), self._known.new_child()
        yield
        self.builder, self._known = outer

    def loop(
        self,
        count: Index,
        carried: Values,
        body: Callable[[AffineExpr, Values], Values],
        unroll: int = 1,
    ) -> Values:
        """A trip runs the body `unroll` times. What is left over follows the loop."""
        trips, rest = divmod(count, unroll) if isinstance(count, int) else (count, 0)
        if isinstance(trips, int) and trips < 2:
            trips, rest = 0, trips * unroll + rest
        else:
            unroll = unroll if isinstance(trips, int) else 1
            loop = scf.build_for(self.builder, 0, trips, 1, carried)
            loop.attrs[WALKS] = UNIT
            with self._inside(loop.body):
                counter, *carried = loop.body.args
                trip = self.position(counter, range(trips) if isinstance(trips, int) else None)
                for step in range(unroll):
                    carried = body(trip * unroll + step, carried)
                self.builder.op("scf.yield", [carried])
            carried = list(loop.results)
        for step in range(-rest, 0):
            assert isinstance(count, int)
            carried = body(constant(count + step), carried)
        return carried

    def tiles(
        self,
        extent: int,
        size: int,
        carried: Values,
        body: Callable[[AffineExpr, int, Values], Values],
    ) -> Values:
        """The body is given the number of a tile and its size, which is less for the last."""
        whole, rest = divmod(extent, size)
        carried = self.loop(whole, carried, lambda tile, values: body(tile, size, values))
        return body(constant(whole), rest, carried) if rest else carried

    def unless_negative(
        self,
        margins: Sequence[AffineExpr],
        body: Callable[[], Values],
        otherwise: Callable[[], Values],
    ) -> Values:
        signs = [self.is_negative(margin) for margin in margins]
        if any(signs) or None not in signs:
            return otherwise() if any(signs) else body()
        tests = [
            self.builder.value("arith.cmpi", [self.index(margin), self._first], predicate="sge")
            for margin, sign in zip(margins, signs)
            if sign is None
        ]
        condition = arith.combine(self.builder, "andi", *tests)
        branch = scf.build_if(self.builder, condition, with_else=True)
        for region, make in zip(branch.regions, (body, otherwise)):
            with self._inside(region.blocks[0]):
                self.builder.op("scf.yield", [results := make()])
        return [branch.add_result(value.type) for value in results]

    # Elements and vectors.

    def read(self, source: Value, place: Sequence[AffineExpr], span: Span | None = None) -> Value:
        def make() -> Value:
            indices, element = list(map(self.index, place)), source.type.element
            if span is None:
                return self.builder.value("tensor.extract", [source, indices])
            type, zero = VectorType((span.lanes,), element), self.constant(0, element)
            layout = self._layout(source, span)
            return vector.transfer_read(self.builder, source, indices, type, zero, *layout)

        is_shaped = isinstance(source.type, ShapedType)
        return self.once((source, *place, span), make) if is_shaped else source

    def write(
        self, value: Value, dest: Value, place: Sequence[AffineExpr], span: Span | None = None
    ) -> Value:
        indices = list(map(self.index, place))
        if span is None:
            return self.builder.value("tensor.insert", [value, dest, indices])
        row, layout = self.spread(value, span.lanes), self._layout(dest, span)
        return vector.transfer_write(self.builder, row, dest, indices, *layout).result

    def _layout(self, base: Value, span: Span) -> tuple[AffineMap, list[bool], Value | None]:
        mask = None
        if span.active < span.lanes:
            type = VectorType((span.lanes,), I1)
            mask = self.builder.value("vector.create_mask", [self.constant(span.active)], type)
        return AffineMap.projection(base.type.rank, [span.along]), [True], mask

    def spread(self, value: Value, lanes: int) -> Value:
        if isinstance(value.type, VectorType):
            return value
        type = VectorType((lanes,), value.type)
        return self.once(
            (value, type), lambda: self.builder.value("vector.broadcast", [value], type)
        )

    def result_of(self, nest: Nest, values: dict[Value, Value], point: Point) -> Value:
        """Of an op's body, whose arguments have these values."""
        self.compute(body_ops(nest.op), values, point)
        (result,) = nest.op.body.terminator.operands
        return values.get(result, result)

    def compute(self, ops: Sequence[Operation], values: dict[Value, Value], point: Point) -> None:
        """Give the results of a body's ops their values, which are vectors if an operand is."""
        for op in ops:
            operands = [values.get(operand, operand) for operand in op.operands]
            rows = [value for value in operands if isinstance(value.type, VectorType)]
            if op.name == "linalg.index":
                results = [self.index(at([dim(op.props["dim"])], point)[0])]
            elif rows:
                lanes = rows[0].type.element_count
                results = like(self.builder, op, [self.spread(value, lanes) for value in operands])
            else:
                results = self.builder.insert(op.clone(dict(zip(op.operands, operands)))).results
            values.update(zip(op.results, results))


def stored(op: Operation, array: Array) -> Value:
    type = TensorType(array.shape, IntegerType(8 * array.itemsize))
    return arith.constant(
        Builder.before(op), interpret.to_attribute(np.ascontiguousarray(array), type)
    )


class Operand(NamedTuple):
    source: Value
    exprs: Sequence[AffineExpr]  # Of the loops of the reduction, and then of the `Layer.extras`.

    def read(self, code: Code, point: Point, span: Span | None = None) -> Value:
        return code.read(self.source, at(self.exprs, point), self.along_axis(span))

    def write(self, code: Code, value: Value, point: Point, span: Span | None) -> Value:
        return code.write(value, self.source, at(self.exprs, point), self.along_axis(span))

    def along_axis(self, span: Span | None) -> Span | None:
        moving = (i for i, expr in enumerate(self.exprs) if span and span.along in expr.dims())
        axis = next(moving, None)
        return span._replace(along=axis) if span and axis is not None else None


def renamed(point: Point, span: Span | None, loops: dict[int, int]) -> tuple[Point, Span | None]:
    own = {loops[loop]: position for loop, position in point.items() if loop in loops}
    return own, span and span._replace(along=loops[span.along])
