"""Our own ops."""

from __future__ import annotations

from typing import Any

from ..dialects.insitu import PREFETCH, WITNESS
from ..ir import Operation
from .machine import Frame
from .rules import rule


@rule(WITNESS, PREFETCH, lanewise=True)
def _nothing(op: Operation, frame: Frame) -> list[Any]:
    """A claim for the checker, or a hint for the caches."""
    return []
