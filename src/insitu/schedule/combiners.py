"""Finds the associative op with which a body folds a value into its output."""

from __future__ import annotations

from typing import NamedTuple

from ..dialects import arith
from ..ir import Builder, FloatType, Operation, Type, Value
from .nest import Nest

# By op, the kind as the vector dialect names it.
_COMBINERS = {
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
        return _COMBINERS[self.op.name]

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
        if op is None or op.name not in _COMBINERS or len(result.uses) != 1:
            return None
        if len(running.uses) != 1 or running not in op.operands:
            return None
        found.append(Combiner(op, op.operands[op.operands[0] is running]))
    return found
