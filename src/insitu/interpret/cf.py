"""The cf dialect."""

from __future__ import annotations

from typing import Any

from ..ir import Operation
from .machine import Frame
from .rules import Fault, computes, rule


def _jump(op: Operation, frame: Frame, successor: int) -> list[Any]:
    assert op.definition.successor_operands is not None
    positions = op.definition.successor_operands(op, successor)
    return [op.successors[successor], *(frame[op.operands[i]] for i in positions)]


rule("cf.br")(lambda op, frame: _jump(op, frame, 0))
rule("cf.cond_br")(lambda op, frame: _jump(op, frame, 0 if frame[op.operands[0]] else 1))


@rule("cf.switch")
def _switch(op: Operation, frame: Frame) -> list[Any]:
    cases = op.props["case_values"].values() if op.props["case_values"] else []
    value = int(frame[op.operands[0]])
    return _jump(op, frame, cases.index(value) + 1 if value in cases else 0)


@computes("cf.assert", lanewise=True)
def _assert(op: Operation, holds: Any) -> None:
    if not holds.all():
        raise Fault(f"failed: {op.props['msg']}")
