"""Finds the associative op with which a body folds a value into its output."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ..dialects import arith
from ..ir import Builder, FloatType, Operation, Type, Value, bit_width
from .nest import Nest

# By op: the kind as the vector dialect names it, and the neutral element for a width in bits.
_COMBINERS: dict[str, tuple[str, Callable[[int], float]]] = {
    "arith.addf": ("add", lambda width: -0.0),
    "arith.mulf": ("mul", lambda width: 1.0),
    "arith.maximumf": ("maximumf", lambda width: -math.inf),
    "arith.minimumf": ("minimumf", lambda width: math.inf),
    "arith.maxnumf": ("maxnumf", lambda width: math.nan),
    "arith.minnumf": ("minnumf", lambda width: math.nan),
    "arith.addi": ("add", lambda width: 0),
    "arith.muli": ("mul", lambda width: 1),
    "arith.andi": ("and", lambda width: -1),
    "arith.ori": ("or", lambda width: 0),
    "arith.xori": ("xor", lambda width: 0),
    "arith.maxsi": ("maxsi", lambda width: -(1 << width - 1)),
    "arith.minsi": ("minsi", lambda width: (1 << width - 1) - 1),
    "arith.maxui": ("maxui", lambda width: 0),
    "arith.minui": ("minui", lambda width: -1),
}


class Combiner(NamedTuple):
    op: Operation
    term: Value  # What it folds in.

    @property
    def kind(self) -> str:
        return _COMBINERS[self.op.name][0]

    @property
    def depends_on_order(self) -> bool:
        return isinstance(self.term.type, FloatType) and self.kind in ("add", "mul")

    def neutral(self, builder: Builder, type: Type) -> Value:
        return arith.constant(builder, _COMBINERS[self.op.name][1](bit_width(type.element)), type)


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
