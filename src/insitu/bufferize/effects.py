"""What the bufferizer knows of an op: one record of effects, and one rewrite.

A tensor operand that the record does not mention is needed for its shape alone. A tensor result
that it does not mention is a new buffer.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..dialects.common.slices import Slice
from ..ir import FOR_LOOP, BaseMemRefType, BaseTensorType, Operation, Value

if TYPE_CHECKING:
    from .site import Site


class Read(NamedTuple):
    """The op reads an operand, or just `part` of it."""

    operand: int
    part: Slice | None = None


class Update(NamedTuple):
    """The op writes an operand's buffer, or just `part` of it, and `result` is that buffer."""

    operand: int
    result: int | None
    part: Slice | None = None
    overwrites: bool = False  # Every element of the part is written, and none is read.
    source: int | None = None  # The write is a copy of this operand, so it may be unnecessary.
    separable: bool = False  # The rewrite can read the old contents from another buffer.
    required: bool = False  # The user asked for this very buffer.


class View(NamedTuple):
    """The op's one result is the first operand's `slice`, or all of it, perhaps `reshaped`.

    `type` gives the result's memref type from the operand's, or None if that layout does not
    admit the view, in which case the operand is copied first.
    """

    type: Callable[[BaseMemRefType], BaseMemRefType | None]
    slice: Slice | None = None
    reshaped: bool = False


class Effects(NamedTuple):
    reads: Sequence[Read] = ()
    updates: Sequence[Update] = ()
    view: View | None = None
    # Sets of operands whose elements of the same index are all accessed in one step, reads
    # first. The operands of one set may be the very same buffer.
    elementwise: Sequence[Collection[int]] = ()
    undefined: bool = False  # The new buffers' contents mean nothing.
    constant: bool = False  # The new buffers are read-only.

    def update_of(self, operand: int) -> Update | None:
        return next((update for update in self.updates if update.operand == operand), None)

    def is_separable(self, operand: int) -> bool:
        return any(update.operand == operand and update.separable for update in self.updates)

    def in_step_with(self, operand: int) -> Collection[int]:
        return next((group for group in self.elementwise if operand in group), (operand,))


class Rule(NamedTuple):
    effects: Callable[[Operation], Effects]
    # Emits the op's work on buffers, and returns what stands for each result.
    rewrite: Callable[[Operation, Site], Sequence[Value]]


_rules: dict[str, Rule] = {}
_DIALECTS_WITH_RULES = ("arith", "bufferization", "linalg", "tensor", "vector")


def teach(
    name: str,
    effects: Callable[[Operation], Effects],
    rewrite: Callable[[Operation, Site], Sequence[Value]],
) -> None:
    """Tell the bufferizer what the op `name` does with tensors, and how to do it on buffers."""
    _rules[name] = Rule(effects, rewrite)


def rule_for(name: str) -> Rule | None:
    dialect = "arith" if name.startswith("math.") else name.partition(".")[0]
    if name not in _rules and dialect in _DIALECTS_WITH_RULES:
        importlib.import_module(f"{__package__}.rules.{dialect}")
    return _rules.get(name)


def effects_on_tensors(op: Operation) -> Effects:
    """Empty unless the op has a rule and gives a tensor."""
    rule = rule_for(op.name) if any(map(is_tensor, op.results)) else None
    return rule.effects(op) if rule else Effects()


def updated_operand(result: Value) -> int | None:
    """The position of the operand whose buffer a result keeps, if its op works in place."""
    op = result.op
    assert op is not None
    if op.has(FOR_LOOP) or op.name == "scf.forall":
        return len(op.operands) - len(op.results) + result.index
    updates = effects_on_tensors(op).updates
    return next((update.operand for update in updates if update.result == result.index), None)


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, BaseTensorType)


def is_shaped(value: Value) -> bool:
    """Whether it is a tensor or a memref. Either may refer to a buffer."""
    return isinstance(value.type, (BaseMemRefType, BaseTensorType))


def tensor_positions(values: Sequence[Value]) -> list[int]:
    return [i for i, value in enumerate(values) if isinstance(value.type, BaseTensorType)]


def reads_all(op: Operation) -> Effects:
    return Effects([Read(position) for position in tensor_positions(op.operands)])
