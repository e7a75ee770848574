"""The ub dialect."""

from __future__ import annotations

from typing import Any

from ..ir import BaseMemRefType, Operation
from ..ir.types import is_unranked
from .machine import Frame
from .rules import Fault, rule
from .values import poison, shape_of


@rule("ub.poison")
def _poison(op: Operation, frame: Frame) -> list[Any]:
    type, machine = op.result.type, frame.machine
    shape = () if is_unranked(type) else shape_of(type, [0] * type.rank, machine.vscale)
    if not isinstance(type, BaseMemRefType):
        return [poison(shape, type.element)]
    # A buffer that can be passed around, but not used.
    buffer = machine.memory.allocate(type, shape, "tensor", op)
    buffer.allocation.ended_by = op
    return [buffer]


@rule("ub.unreachable")
def _unreachable(op: Operation, frame: Frame) -> list[Any]:
    raise Fault("was reached")
