"""The operands that TensorFlow uses as attributes."""

from __future__ import annotations

from collections.abc import Callable

from ... import limits
from ...ir import Operation, Value
from ..arrays import Arrays
from ..known import known_integers

Rule = Callable[[Arrays, Operation], Value]


def integers(op: Operation, name: str) -> list[int]:
    """The elements of an operand that has to be a constant."""
    value = op.operand(name)
    if (found := known_integers(value)) is not None:
        return found
    if value.type.is_static and (count := value.type.element_count) > 2 * limits.RANK:
        raise op.error(f"lists {count} sizes or axes, but the limit on rank is {limits.RANK}")
    raise op.error(f"is supported only if '{name}' is a constant")


def axes(op: Operation, name: str, rank: int) -> list[int]:
    """Distinct axes, of which negative ones count from the end."""
    given = integers(op, name)
    found = [axis % rank for axis in given if -rank <= axis < rank]
    if len(set(found)) != len(given):
        raise op.error(f"needs distinct axes of a tensor of rank {rank} in '{name}', not {given}")
    return found
