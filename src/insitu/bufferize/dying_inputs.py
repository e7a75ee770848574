"""Which dying input an elementwise op should compute over, in place of a new buffer.

Whether it may is for `operations.py` to say. It should not if that would keep the result from
being computed where it ends up, so each value's fate is looked up first: the use at which it, or
what is made of it in place, leaves its buffer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..analysis import parts
from ..dialects import func
from ..ir import Operation, Use, Value
from ..ir.dominance import is_available
from .effects import Effects, is_tensor
from .liveness import Liveness
from .scope import Kind

if TYPE_CHECKING:
    from .state import State

_ASSEMBLERS = ("tensor.concat", "tensor.pad")


class Fates:
    def __init__(
        self,
        kinds: Mapping[Operation, Kind],
        effects: Mapping[Operation, Effects],
        liveness: Liveness,
    ) -> None:
        self._kinds = kinds
        self._effects = effects
        self._start = liveness.start
        self._fates: dict[Value, Use | None] = {}
        self._copied: dict[Value, bool] = {}

    def of(self, value: Value) -> Use | None:
        chain, fate = [], None
        next_value: Value | None = value
        while next_value is not None and next_value not in self._fates:
            chain.append(next_value)
            uses = [use for use in next_value.uses if use[0].name != "tensor.dim"]
            fate = max(uses, key=lambda use: self._start.get(use[0], -1), default=None)
            next_value = self._successor(*fate) if fate else None
        if next_value is not None:
            fate = self._fates[next_value]
        self._fates.update(dict.fromkeys(chain, fate))
        return fate

    def _successor(self, op: Operation, position: int) -> Value | None:
        """The value that may go on in the operand's buffer."""
        parent, effects = op.parent_op, self._effects.get(op)
        if parent and not op.successors and self._kinds.get(op) is Kind.EDGE:
            return parent.results[position] if self._kinds[parent] is Kind.CHOICE else None
        if effects is None:
            return None
        if effects.view is not None:
            return op.result if effects.view.slice is None and not position else None
        in_step = next((group for group in effects.elementwise if position in group), (position,))
        results = (update.result for update in effects.updates if update.operand in in_step)
        return next((op.results[index] for index in results if index is not None), None)

    def is_copied(self, value: Value) -> bool:
        """Whether it may be computed inside another tensor, which must then keep it."""
        if value not in self._copied:
            self._copied[value] = any(
                self.is_part(use) or use[0].name == "func.return" for use in value.uses
            )
        return self._copied[value]

    def is_part(self, use: Use) -> bool:
        op, position = use
        updates = self._effects[op].updates if op in self._effects else ()
        return op.name in _ASSEMBLERS or any(update.source == position for update in updates)


def candidates(state: State, op: Operation, result: Value, inputs: Sequence[int]) -> list[int]:
    """The positions of the inputs that are worth overwriting, best first."""
    if not state.options.whole_program:
        return [
            i for i in inputs if state.place(op, i).buffer.carried and not state.place(op, i).path
        ]
    fate = state.fates.of(result)
    ranks = {position: _rank(state, op.operands[position], fate) for position in inputs}
    return sorted((position for position in inputs if ranks[position]), key=ranks.__getitem__)


def _rank(state: State, operand: Value, fate: Use | None) -> int:
    """Lower is better, and 0 is not at all."""
    (buffer, path), fates = state.plan.places[operand], state.fates
    is_inserted = fate is not None and fates.is_part(fate) and fate[0].name not in _ASSEMBLERS
    if not parts.is_whole(path):
        # A slice serves only a result that goes back into the same tensor.
        home = state.plan.places.get(fate[0].operands[1]) if fate and is_inserted else None
        return 1 if home and home.buffer is buffer else 0
    if buffer.carried:
        return 2
    if fates.is_copied(operand):
        return 0
    if buffer.born < 0:
        (argument,) = buffer.parameters
        is_returned = fate is not None and fate[0].name == "func.return"
        serves = is_returned and argument in state.expendable
        return 2 if fate and serves and state.expendable[argument] in (None, fate[1]) else 0
    start = buffer.origin.op if buffer.origin and buffer.is_new else None
    if start is None or buffer.born < state.loop_start:
        return 0
    return 0 if fate and is_inserted and not _is_free_from(fate[0], start) else 3


def _is_free_from(insertion: Operation, start: Operation) -> bool:
    """Whether the destination exists, and is used for nothing else, from `start` on."""
    whole, block = insertion.operands[1], insertion.block
    if insertion.name == "tensor.parallel_insert_slice":
        block = whole.block
    is_shared = any(op is not insertion and op.name != "tensor.dim" for op, _ in whole.uses)
    return start.parent is block and not is_shared and is_available(whole, start)


def expendable_arguments(module: Operation) -> dict[Operation, frozenset[int]]:
    """For each function that is called, the tensors that die at every call, and are the caller's
    to give."""
    found: dict[Operation, frozenset[int]] = {}
    for call in module.walk():
        if call.name == "func.call":
            dying = frozenset(
                i for i, value in enumerate(call.operands) if _is_given_up(value, call)
            )
            callee = func.callee(call)
            found[callee] = found.get(callee, dying) & dying
    return found


def _is_given_up(value: Value, call: Operation) -> bool:
    if not is_tensor(value) or len(value.uses) > 1 or value.block is not call.parent:
        return False
    owner = value.op or value.block.parent_op
    return owner is not None and owner.name.startswith(("linalg.", "scf.for", "func.call"))
