"""Decides what runs in streaming mode.

Scalable vectors exist only there, and Neon only outside. So each run of ops that scalable values
connect becomes a streaming function, as does a loop around it that has no work for Neon.
"""

from __future__ import annotations

from collections.abc import Collection

from ....dialects import func
from ....dialects.arm_sme import LOCALLY_STREAMING, NEW_ZA, STREAMING
from ....dialects.vector.types import is_scalable
from ....ir import INDEX, PURE, UNIT, Block, Operation, VectorType
from ....simplify import remove_dead_code
from ..matching import outline, values_of

_LONGEST_REPEATED = 4  # Ops in a chain.
_BETTER_OUTSIDE = frozenset({"func.call", "func.call_indirect", "memref.copy", "memref.alloca"})


def enter_streaming_mode(function: Operation, addressed: Collection[str]) -> None:
    """A function that is called through its address has to be called like any other."""
    for name in (STREAMING, LOCALLY_STREAMING, NEW_ZA):
        function.attrs.pop(name, None)
    plan, is_addressed = _Plan(function), function.props["sym_name"] in addressed
    signature = func.signature(function)
    if any(map(is_scalable, (*signature.inputs, *signature.results))):
        if is_addressed:
            message = "passes scalable vectors, so SME cannot call it through its address"
            raise function.error(message)
        mark_streaming(function)
    elif function in plan.streams:
        spans = plan.spans_within(function)
        if spans is None:
            mark_streaming(function, LOCALLY_STREAMING if is_addressed else STREAMING)
            return
        for span in spans:
            mark_streaming(outline(function, span, "streaming", lambda v: v.op in plan.repeated))
        remove_dead_code(function)


def mark_streaming(function: Operation, mode: str = STREAMING) -> None:
    function.attrs[mode] = UNIT
    if uses_tiles(function):
        function.attrs[NEW_ZA] = UNIT


def uses_tiles(function: Operation) -> bool:
    return any(op.name.startswith("arm_sme.") for op in function.walk())


class _Plan:
    def __init__(self, function: Operation) -> None:
        # Ops that each user can have a copy of: constants, lengths, and vectors made of scalars.
        self.repeated: dict[Operation | None, int] = {}
        self.streams: set[Operation] = set()
        self.prefers_neon: set[Operation] = set()
        ops = function.walk()
        for op in ops:
            self._note_if_repeatable(op)
        for op in reversed(ops):
            types = [value.type for value in values_of(op) if isinstance(value.type, VectorType)]
            if op not in self.repeated and any(map(is_scalable, types)):
                self.streams.add(op)
            elif op not in self.repeated and (types or op.name in _BETTER_OUTSIDE):
                self.prefers_neon.add(op)
            for group in (self.streams, self.prefers_neon):
                if op in group and op.parent_op:
                    group.add(op.parent_op)

    def _note_if_repeatable(self, op: Operation) -> None:
        if not op.has(PURE) or op.regions or len(op.results) != 1 or op.name.startswith("arm_sme."):
            return
        if is_scalable(op.result.type):
            needed = [value for value in op.operands if is_scalable(value.type)]
        elif op.result.type is INDEX or not op.operands:
            needed = op.operands
        else:
            return
        depths = [self.repeated.get(value.op, _LONGEST_REPEATED) for value in needed]
        if (depth := max(depths, default=0)) < _LONGEST_REPEATED:
            self.repeated[op] = depth + 1

    def spans_within(self, op: Operation) -> list[list[Operation]] | None:
        """None if the op has to stream as a whole."""
        found: list[list[Operation]] = []
        for block in (block for region in op.regions for block in region.blocks):
            spans = None if any(is_scalable(v.type) for v in block.args) else self._spans(block)
            if spans is None:
                return None
            found += spans
        return found

    def _spans(self, block: Block) -> list[list[Operation]] | None:
        found: list[list[Operation]] = []
        gap: list[Operation] | None = None  # Since the last span, if that could take it in.
        reach = -1  # The order of the last op that needs a scalable value from the last span.
        for op in block.ops:
            is_open = op.order <= reach
            if op in self.repeated and not is_open:
                continue
            if op not in self.streams and not is_open:
                if gap is None or op in self.prefers_neon:
                    gap = None
                else:
                    gap.append(op)
                continue
            own = [value for value in op.results if is_scalable(value.type)]
            users = [user.ancestor_in(block) for value in own for user in value.users()]
            if op.next is None or op.name == "memref.alloca" or None in users:
                return None
            reach = max([reach, *(user.order for user in users if user)])
            is_closed = not is_open and not any(is_scalable(v.type) for v in values_of(op))
            if is_closed and op in self.prefers_neon and (inner := self.spans_within(op)):
                found += inner
                gap = None
                continue
            if gap is None:
                found.append([])
            found[-1] += [*(gap or ()), op]
            gap = []
        return found
