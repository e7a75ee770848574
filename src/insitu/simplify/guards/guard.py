"""Writing the assertions that stand in front of one op."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from ... import limits
from ...analysis.indices import Prover
from ...analysis.indices.shapes import same_shape
from ...dialects import affine, func
from ...dialects.common.shapes import sizes
from ...dialects.common.slices import Index, index_value, merge
from ...ir import (
    INDEX,
    LOAD,
    RUNS_ONCE,
    STORE,
    UNIT,
    WRAPPER,
    AffineMap,
    Builder,
    MemRefType,
    Operation,
    TensorType,
    Value,
)
from ...ir.affine import dim

# On an assertion that holds if the loads and stores in or beside its loop are in bounds.
CHECKS_ELEMENT = "insitu.checks_element"


class Facts:
    """What the guards of one pass share."""

    def __init__(self) -> None:
        self.prover = Prover(may_wrap=True)
        self._origins: dict[Value, Value] = {}

    def distance_bits(self, terms: int) -> int:
        """The bits that each of so many distances may have, so that their sum fits an index."""
        return min(limits.ADDRESSABLE_BYTES.bit_length(), INDEX.width - 1 - terms.bit_length())

    def origin(self, shaped: Value) -> Value:
        """The first of a chain of updates. To ask the last for its size would keep it alive."""
        path = []
        while (earlier := self._origins.get(shaped) or _updated(shaped)) is not None:
            path.append(shaped)
            shaped = earlier
        self._origins.update(dict.fromkeys(path, shaped))
        return shaped


def _updated(value: Value) -> Value | None:
    earlier = same_shape(value) if isinstance(value.type, TensorType) else None
    return earlier if earlier and earlier.type is value.type else None


def may_repeat(op: Operation) -> bool:
    """Whether it may run again within one call of its function."""
    while (outer := op.parent_op) is not None:
        if op.block.parent is not None and op.block is not op.block.parent.blocks[0]:
            return True
        if outer.name == "func.func" or not outer.has(RUNS_ONCE):
            return outer.name != "func.func"
        op = outer
    return False


def name_of(op: Operation, operand: Value, position: int | None = None) -> str:
    """An argument of a function is named as its caller knows it."""
    if function := func.function_taking(operand):
        # While an importer retypes the arguments, the old ones still stand in front of the new.
        replaced = len(function.body.args) - len(func.signature(function).inputs)
        return f"argument {operand.index - replaced} of @{function.props['sym_name']}"
    return f"operand {op.operands.index(operand) if position is None else position}"


class Guard:
    """Writes in front of `anchor`, on behalf of `op`, which by default is the same."""

    def __init__(self, anchor: Operation, facts: Facts, op: Operation | None = None) -> None:
        self.op, self.facts, outer = op or anchor, facts, anchor.parent_op
        anchor = outer if outer and outer.has(WRAPPER) else anchor
        self.builder = Builder(anchor.block, anchor, self.op.loc)
        self.excuses: list[Value] = []  # Conditions under which nothing is required.

    def sizes(self, shaped: Value) -> list[Index]:
        if isinstance(shaped.type, MemRefType):
            return sizes(self.builder, shaped)
        if not isinstance(shaped.type, TensorType):
            return []
        origin = self.facts.origin(shaped)
        if empty := origin.defined_by("tensor.empty"):
            return list(merge(origin.type.shape, empty.operands))
        return sizes(self.builder, origin)

    def value(self, index: Index) -> Value:
        return index_value(self.builder, index)

    def expand(self, map: AffineMap, operands: Sequence[Value]) -> list[Value]:
        """The results of the map, in arith ops."""
        inputs = [dim(i) for i in range(map.input_count)]
        exprs = (expr.substitute(inputs, inputs[map.dim_count :]) for expr in map.results)
        return [affine.expand(self.builder, expr, operands) for expr in exprs]

    def arith(self, name: str, *operands: Index) -> Value:
        return self.reduce(name, operands)

    def reduce(self, name: str, operands: Iterable[Index]) -> Value:
        def apply(left: Value, right: Value) -> Value:
            return self.builder.value(f"arith.{name}", [left, right])

        return functools.reduce(apply, map(self.value, operands))

    def compare(self, predicate: str, left: Index, right: Index) -> Value:
        operands = [self.value(left), self.value(right)]
        return self.builder.value("arith.cmpi", operands, predicate=predicate)

    def require(self, condition: Value, message: str, unless: Iterable[Value] = ()) -> None:
        holds = self.arith("ori", condition, *unless, *self.excuses)
        assertion = self.builder.op("cf.assert", [holds], msg=message)
        if self.op.has(LOAD) or self.op.has(STORE):
            assertion.attrs[CHECKS_ELEMENT] = UNIT

    def require_equal(self, left: Index, right: Index, message: str) -> None:
        if self.facts.prover.form(left) != self.facts.prover.form(right):
            self.require(self.compare("eq", left, right), message)

    def require_not_negative(self, sizes: Iterable[Index], message: str) -> None:
        for size in sizes:
            if not self.facts.prover.at_least(self.facts.prover.form(size), 0):
                self.require(self.compare("sge", size, 0), message)
