"""The globals of the ml_program dialect."""

from __future__ import annotations

from typing import Any

from ..dialects.ml_program import LOAD, LOAD_CONST, STORE, global_of, initial_value
from ..ir import Operation
from .machine import Frame
from .rules import rule
from .values import from_attribute


@rule(LOAD, LOAD_CONST)
def _load(op: Operation, frame: Frame) -> list[Any]:
    variable, values = global_of(op), frame.machine.globals
    if variable not in values:
        values[variable] = from_attribute(initial_value(variable))
    return [values[variable]]


@rule(STORE)
def _store(op: Operation, frame: Frame) -> list[Any]:
    # The value may be a view of an argument, which its caller is free to change afterwards.
    frame.machine.globals[global_of(op)] = frame.operand(op, "value").copy()
    return []
