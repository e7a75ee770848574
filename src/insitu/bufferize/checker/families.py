"""Groups the memrefs and ownership flags of a function into sets that do not affect each other."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from ...analysis.forests import find, unite
from ...dialects import func
from ...dialects.common.slices import constant_int
from ...ir import I1, Operation, Value
from .control import CARRIERS, incoming_values
from .pointers import Pointers, is_buffer, is_followed

LOGIC: dict[str, Callable[[bool, bool], bool]] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}
COMPARED = "arith.cmpi"


class Families:
    """A flag is an `i1` that is made only of constants and of comparisons of pointers."""

    def __init__(
        self,
        pointers: Pointers,
        trusted: Collection[Operation],
        flags: Mapping[Operation, frozenset[int]],
        escaping: Mapping[Operation, frozenset[int]],
        gives_all: Callable[[Operation], bool],
    ) -> None:
        self._pointers = pointers
        self._gives_all = gives_all
        self._parents: dict[Value, Value] = {}
        self.comparisons: dict[Operation, list[Value]] = {}
        self.runs: dict[Operation, list[Operation]] = {}
        function, ops = pointers.timeline.function, pointers.timeline.ops
        inputs = self._find_inputs()
        self._flags = self._find_flags(inputs, flags)
        for value, sources in inputs.items():
            if self.tracked(value) is not None:
                self._unite([value, *sources])
        ends = [op for op in ops if op.name == "func.return"]
        returned = [value for end in ends for value in end.operands]
        self._unite(returned)
        for op in ops:
            self._unite_at(op)
        self.of_results = next((f for f in map(self.of, returned) if f is not None), function)
        self.returned_flags = frozenset(
            position
            for position, type in enumerate(func.signature(function).results)
            if type is I1 and all(self._is_flag(end.operands[position]) for end in ends)
        )
        lost = (v for op in pointers.users for v in self._escaping(op, trusted, escaping))
        self.escaped = set(map(self.of, lost))
        arguments = filter(is_buffer, function.body.args)
        self.escaping_arguments = frozenset(
            a.index for a in arguments if self.of(a) in self.escaped
        )
        self.touched: dict[Operation, Collection[Hashable]] = {}
        for op in ops:
            found = dict.fromkeys(map(self.of, (*op.operands, *op.results)))
            found.pop(None, None)
            if found:
                self.touched[op] = found
        self.touched.update(dict.fromkeys(ends, (self.of_results,)))

    def tracked(self, value: Value) -> Value | None:
        """What stands for `value` in a world: its root, or the flag itself."""
        if not is_buffer(value):
            return value if value in self._flags else None
        root = self._pointers.root(value)
        return root if isinstance(root, Value) else None

    def of(self, value: Value) -> Value | None:
        member = self.tracked(value)
        return member and find(self._parents, member)

    def _is_flag(self, value: Value) -> bool:
        return value in self._flags or constant_int(value) is not None

    def _unite(self, values: Iterable[Value]) -> None:
        for earlier, later in itertools.pairwise(filter(None, map(self.tracked, values))):
            unite(self._parents, later, earlier)

    def _find_inputs(self) -> dict[Value, list[Value]]:
        inputs = incoming_values(ops := self._pointers.timeline.ops)
        for op in ops:
            if op.name in LOGIC:
                inputs[op.result] = op.operands
            elif op.name == COMPARED and op.props["predicate"] == "eq":
                sides = [
                    v.defined_by("memref.extract_aligned_pointer_as_index") for v in op.operands
                ]
                if all(sides):
                    self.comparisons[op] = [side.operands[0] for side in sides if side]
        return inputs

    def _find_flags(
        self, inputs: Mapping[Value, list[Value]], returned: Mapping[Operation, frozenset[int]]
    ) -> set[Value]:
        """The largest set that fits the definition. A recursive callee's results start in it."""
        flags = {value for value in inputs if value.type is I1}
        flags.update(op.result for op in self.comparisons)
        for op in self._pointers.timeline.ops:
            if op.name == "func.call" and not self._gives_all(callee := func.callee(op)):
                positions = returned.get(callee, range(len(op.results)))
                flags.update(v for v in op.results if v.type is I1 and v.index in positions)
        followers: dict[Value, list[Value]] = {}
        for flag in flags:
            for source in inputs.get(flag, ()):
                followers.setdefault(source, []).append(flag)
        pending = [v for v in followers if v not in flags and constant_int(v) is None]
        for value in pending:
            flags.discard(value)
            pending += followers.pop(value, ())
        return flags

    def _unite_at(self, op: Operation) -> None:
        if op in self.comparisons:
            self._unite([op.result, *self.comparisons[op]])
        elif op.name == "func.call" and not self._gives_all(func.callee(op)):
            if any(map(self.tracked, op.results)):
                self._unite([*op.results, *filter(is_buffer, op.operands)])
        elif op.name == "scf.if" and op.operands[0] in self._flags:
            inner = (each for block in self._pointers.timeline.blocks[op] for each in block.ops)
            freed = [each.operands[0] for each in inner if each.name == "memref.dealloc"]
            self._unite([op.operands[0], *op.results, *freed])
        elif op.name == "arith.select" and not _continues_run(op):
            run = [op]
            while (following := run[-1].next) is not None and _continues_run(following):
                run.append(following)
            if run := [select for select in run if self.tracked(select.result) is select.result]:
                self.runs[run[0]] = run
                self._unite([op.operands[0], *(select.result for select in run)])

    def _escaping(
        self,
        op: Operation,
        trusted: Collection[Operation],
        escaping: Mapping[Operation, frozenset[int]],
    ) -> list[Value]:
        """The memrefs that the program frees itself, or hands to something that is not followed."""
        buffers = [value for value in (*op.operands, *op.results) if is_buffer(value)]
        if op in trusted or op.name in ("memref.realloc", "bufferization.dealloc"):
            return buffers
        if op.name == "func.call":
            return [op.operands[position] for position in escaping.get(func.callee(op), ())]
        if op.name in ("memref.store", "affine.store"):
            return buffers[:-1]
        if is_followed(op) or op.name in CARRIERS:
            return []
        if op.next is None and op.parent_op is not None:
            return [] if op.successors or op.parent_op.name in CARRIERS else buffers
        lends = op.name == "bufferization.to_tensor" or any(map(is_buffer, op.results))
        return buffers if lends and any(map(is_buffer, op.operands)) else []


def _continues_run(op: Operation) -> bool:
    previous = op.prev
    return previous is not None and (
        op.name == previous.name == "arith.select" and op.operands[0] is previous.operands[0]
    )
