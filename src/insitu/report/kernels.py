"""Divides lowered code into kernels, and marks where each starts.

A kernel is the code that stems from one op, with all that was fused into it. A loop is taken apart
if the loops of several ops lie side by side in it, so an innermost loop of ours has no mark inside.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..analysis.accesses import is_buffer
from ..analysis.calls import addressed_functions, call_graph, is_recursive, strongly_connected
from ..dialects import arith, func
from ..dialects.arm_sme import LOCALLY_STREAMING, NEW_ZA, STREAMING
from ..dialects.insitu import MARK, PREFETCH, thread_count
from ..errors import Location
from ..ir import CALL, I64, INDEX, LOOP, PURE, TERMINATOR, Block, Builder, Operation, VectorType
from ..ir.bodies import inner_ops
from .sites import is_users_loop, position

# The marks for the time between calls, and for that of a call outside the compiled code.
IDLE, CALLING, FIRST_KERNEL = range(3)


@dataclass(eq=False)
class Code:
    """Of one kernel."""

    number: int
    function: Operation
    location: Location | None
    ops: list[Operation] = field(default_factory=list)  # With all that is inside them.
    threads: int = 1


class Kernels:
    def __init__(self, module: Operation, entry: Operation) -> None:
        self.entry, graph = entry, call_graph(module)
        groups = strongly_connected(graph)
        self.callees_first = [f for group in groups for f in group if not func.is_external(f)]
        # Those whose calls cannot be counted from outside.
        self.unknown_callers = {f for group in groups if is_recursive(group, graph) for f in group}
        self.unknown_callers |= addressed_functions(module)
        self.calls: dict[Operation, list[Operation]] = {f: [] for f in graph}
        self.marked = {entry, *self.unknown_callers}  # The others belong to the calling kernel.
        self._divided: set[Operation] = set()
        for function in self.callees_first:
            self._study(function)
        self.threads = {entry: 1}  # For each function that the entry reaches.
        self.threads |= dict.fromkeys(self.unknown_callers, 1)
        self._by_place: dict[tuple[int, int], Code] = {}
        self._starts: list[tuple[Operation, int, int]] = []
        for function in reversed(self.callees_first):
            if function in self.threads:
                self._visit(function)
        self.codes = list(self._by_place.values())

    def _study(self, function: Operation) -> None:
        looping: set[Operation | None] = set()
        for op in reversed(function.walk()):
            is_call = op.name == "func.call" and func.callee(op) in self.marked
            if is_call or op.name == "func.call_indirect" or self._has_several(op, looping):
                self._divided.add(op)
            if op in self._divided and op.parent_op:
                self._divided.add(op.parent_op)
            if op.has(LOOP) or op.has(CALL) or op.name == "memref.copy" or op in looping:
                looping.update((op, op.parent_op))
        if function in looping:
            self.marked.add(function)
        # A call that marks would have to leave SME's mode.
        if any(mode in function.attrs for mode in (STREAMING, LOCALLY_STREAMING, NEW_ZA)):
            self.marked.discard(function)

    def _has_several(self, op: Operation, looping: set[Operation | None]) -> bool:
        parts = [inner for inner in inner_ops(op) if inner in looping]
        if op.has(LOOP) and is_users_loop(op):
            parts += [
                inner
                for inner in inner_ops(op)
                if _ends_a_kernel(inner)
                and any(isinstance(value.type, VectorType) for value in inner.operands)
            ]
        return len({position(part.loc) for part in parts}) > 1

    def _visit(self, function: Operation) -> None:
        for op in function.walk():
            if op.name == "func.call":
                callee, threads = func.callee(op), max(self.threads[function], thread_count(op))
                self.calls[callee].append(op)
                self.threads[callee] = max(self.threads.get(callee, 1), threads)
        if function not in self.marked:
            if function is self.entry:
                self._kernel_at(function, function).ops += inner_ops(function)
            return
        pending = list(_blocks(function))
        while pending:
            block = pending.pop()
            self._divide(function, block)
            pending += [b for op in block.ops if op in self._divided for b in _blocks(op)]

    def _divide(self, function: Operation, block: Block) -> None:
        """What only computes values goes with the next loop or store."""
        current: Code | None = None
        waiting: list[Operation] = []
        for op in block.ops:
            is_boundary = op in self._divided or op.has(TERMINATOR)
            if not is_boundary and _is_work(op):
                waiting.append(op)
            if waiting and (is_boundary or _ends_a_kernel(op)):
                code = (is_boundary and current) or self._kernel_at(function, waiting[-1])
                if code is not current:
                    self._starts.append((waiting[0], code.number, self.threads[function]))
                code.ops += waiting
                current, waiting = code, []
            if is_boundary:
                current = None
            if op.name == "func.return" and function is self.entry and not self.calls[function]:
                self._starts.append((op, CALLING, 1))

    def _kernel_at(self, function: Operation, op: Operation) -> Code:
        fresh = Code(FIRST_KERNEL + len(self._by_place), function, op.loc)
        code = self._by_place.setdefault(position(op.loc), fresh)
        code.threads = max(code.threads, self.threads[function])
        return code

    def insert_marks(self, as_calls: bool) -> list[Operation]:
        def how(threads: int) -> str:
            return "call" if as_calls else "caller" if threads > 1 else "store"

        starts = self._starts
        return [insert_probe(op, MARK, number, how=how(threads)) for op, number, threads in starts]


def insert_probe(place: Operation, name: str, number: int, *rest: Any, **props: Any) -> Operation:
    builder = Builder.before(place)
    return builder.op(name, [arith.constant(builder, number, I64), *rest], **props)


def remove_probe(probe: Operation) -> None:
    number = probe.operand("number").op
    assert number is not None
    probe.erase()
    number.erase()


def _blocks(op: Operation) -> Iterator[Block]:
    return (block for region in op.regions for block in region.blocks)


def _is_work(op: Operation) -> bool:
    """Not what makes constants, addresses or views, which kernels share."""
    if op.regions or _ends_a_kernel(op):
        return True
    values = [value for value in op.results if value.type is not INDEX and not is_buffer(value)]
    return bool(op.operands and values)


def _ends_a_kernel(op: Operation) -> bool:
    if op.regions or op.has(CALL) or op.name == "vector.print":
        return True
    is_store = not op.results and not op.has(PURE) and any(map(is_buffer, op.operands))
    return is_store and op.name != PREFETCH and not op.has(TERMINATOR)
