"""Finds the associative op with which a body folds a value into its output."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from ..dialects import arith, linalg
from ..ir import Builder, FloatType, Operation, Type, Value
from .nest import Nest

# By op, the kind as the vector dialect names it.
COMBINERS = {
    **{f"arith.{kind}f": kind for kind in ("add", "mul")},
    **{f"arith.{kind}i": kind for kind in ("add", "mul", "and", "or", "xor")},
    **{
        f"arith.{extreme}{rest}": extreme + rest
        for extreme in ("max", "min")
        for rest in ("imumf", "numf", "si", "ui")
    },
}


class Combiner(NamedTuple):
    op: Operation
    term: Value  # What it folds in.

    @property
    def kind(self) -> str:
        return COMBINERS[self.op.name]

    @property
    def depends_on_order(self) -> bool:
        return isinstance(self.term.type, FloatType) and self.kind in ("add", "mul")

    def neutral(self, builder: Builder, type: Type) -> Value:
        return arith.constant(builder, arith.neutral(self.op.name.partition(".")[2], type), type)


def combiners(nest: Nest) -> list[Combiner] | None:
    """One for each output, if nothing else in the body sees the running values."""
    body, found = nest.op.body, []
    for running, result in zip(body.args[nest.input_count :], body.terminator.operands):
        op = result.op
        if op is None or op.name not in COMBINERS or len(result.uses) != 1:
            return None
        if len(running.uses) != 1 or running not in op.operands:
            return None
        found.append(Combiner(op, op.operands[op.operands[0] is running]))
    return found


def summed_product(nest: Nest) -> Operation | None:
    """The multiplication, if the body adds a product to its only output."""
    folds = combiners(nest)
    if not folds or len(folds) > 1 or folds[0].kind != "add":
        return None
    return folds[0].term.defined_by("arith.mulf", "arith.muli")


def regroup_sums(op: Operation) -> None:
    """For primitives that reorder a reduction anyway: makes each sum one addition to its output.

    out - a + b    =>    out + (-a + b)
    """
    if not linalg.is_structured(op):
        return
    end = op.body.terminator
    for number, running in enumerate(op.body.args[len(op.span("inputs")) :]):
        chain = _chain_of_sums(running, end.operands[number])
        if not chain or (len(chain) == 1 and chain[0][0].name in COMBINERS):
            continue
        builder, type = Builder.before(end), running.type
        add = "arith.addf" if isinstance(type, FloatType) else "arith.addi"
        terms = [term if step.name == add else _negated(builder, term) for step, term in chain]
        total = reduce(lambda left, right: builder.value(add, [left, right]), terms)
        end.set_operand(number, builder.value(add, [running, total]))
        for step, _ in reversed(chain):
            step.erase()


def _chain_of_sums(running: Value, result: Value) -> list[tuple[Operation, Value]]:
    """The ops from one to the other, with their terms, if each only adds or subtracts one."""
    chain = []
    while len(running.uses) == 1 and running is not result:
        ((step, position),) = running.uses
        is_sum = step.name in ("arith.addf", "arith.addi")
        is_difference = step.name in ("arith.subf", "arith.subi") and position == 0
        if not (is_sum or is_difference) or step.parent is not running.block:
            return []
        chain.append((step, step.operands[1 - position]))
        running = step.result
    return chain if running is result and len(result.uses) == 1 else []


def _negated(builder: Builder, term: Value) -> Value:
    if isinstance(term.type, FloatType):
        return builder.value("arith.negf", [term])
    return builder.value("arith.subi", [arith.constant(builder, 0, term.type), term])
