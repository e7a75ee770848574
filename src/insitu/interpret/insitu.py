"""Our own ops."""

from __future__ import annotations

from typing import Any

from ..dialects.insitu import WITNESS
from ..ir import Operation
from .machine import Frame
from .rules import rule


@rule(WITNESS, lanewise=True)
def _witness(op: Operation, frame: Frame) -> list[Any]:
    """A claim for the checker, which does nothing at run time."""
    return []
