"""Which buffers the values of one function refer to, and where each is last used.

A root is a value that may refer to a buffer, and is not known always to refer to the same one as
an earlier value. Views, and merges that can only give one buffer, go by the root of that buffer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...analysis.accesses import is_buffer
from ...analysis.channels import channels_of, passed_span
from ...analysis.forests import find, unite
from ...dialects import func
from ...ir import CALL, CARRIER, ON_HEAP, STORE, VIEW, Block, Operation, Region, Value
from ...ir.dominance import predecessors, reverse_postorder
from ..effects import is_shaped
from .joins import Join


@dataclass
class Summary:
    """What a function does with buffers. The lenders in `results` are its own arguments."""

    results: Join | None  # None if the caller owns them all.
    same_as_argument: dict[int, int] = field(default_factory=dict)
    same_as_result: dict[int, int] = field(default_factory=dict)
    frees: set[int] = field(default_factory=set)
    keeps: set[int] = field(default_factory=set)  # Stores where no value tracks it.


class Flow:
    def __init__(self, function: Operation, summaries: Mapping[Operation, Summary]) -> None:
        self.function = function
        self._summaries = summaries
        self._views: dict[Value, Value] = {}
        self._merges: dict[Value, list[Value]] = {}
        self._borrows: dict[Value, list[Value]] = {}
        self._freed: list[Value] = []
        self._kept: list[Value] = []
        self._shifted: list[Operation] = []
        self._scan(function.regions[0])
        self._roots = self._find_roots()
        self._families: dict[Value, Value] = {}
        for sources in (self._merges, self._borrows):
            for value, others in sources.items():
                for other in others:
                    unite(self._families, self.root(value), self.root(other))
        self.freed = self._upstream_of(self._freed)  # By the program itself.
        self.kept = self._upstream_of(self._kept)
        returned = (value for end in func.returns(function) for value in end.operands)
        merged = (source for sources in self._merges.values() for source in sources)
        self.passed_on = {self.root(value) for value in (*returned, *merged)}
        self.ops: dict[Block, list[Operation]] = {}  # Without those that are added later.
        self.last_uses: dict[Block, dict[Value, Operation]] = {}
        self.used_inside: dict[Operation, dict[Value, None]] = {}
        self._find_last_uses(function.regions[0])

    def root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def family(self, value: Value) -> Value:
        """Roots of different families never share a buffer."""
        return find(self._families, self.root(value))

    def summary(self, op: Operation) -> Summary | None:
        return self._summaries.get(func.callee(op)) if op.name == "func.call" else None

    def check_comparable(self, root: Value) -> None:
        """A `memref.view` moves the pointer by which buffers are told apart."""
        for view in self._shifted:
            source = self.root(view.result)
            if not func.function_taking(source) and self.family(source) is self.family(root):
                raise view.error(
                    "hides which heap buffer a value refers to where only the running program "
                    "can tell; take the view after the choice, or free the buffer explicitly"
                )

    def live_in(self, region: Region) -> dict[Block, dict[Value, None]]:
        """The roots made in `region` that are used in or after each of its blocks."""
        live: dict[Block, dict[Value, None]] = {block: {} for block in region.blocks}
        sources = predecessors(region)
        for block in region.blocks:
            for root in self.last_uses[block]:
                home = root.block
                pending = [block] if home.parent is region else []
                for current in pending:
                    if current is not home and root not in live[current]:
                        live[current][root] = None
                        pending.extend(sources[current])
        return live

    def _scan(self, region: Region) -> None:
        for block in reverse_postorder(region):
            for op in block.ops:
                for inner in op.regions:
                    self._scan(inner)
                if op.regions or any(map(is_shaped, op.operands)) or op.has(CALL):
                    self._scan_op(op)

    def _scan_op(self, op: Operation) -> None:
        name, operands = op.name, op.operands
        if op.has(VIEW) and is_buffer(operands[0]):
            self._views[op.results[0]] = operands[0]
            if name == "memref.view":
                self._shifted.append(op)
        elif name in ("memref.dealloc", "memref.realloc"):
            self._freed.append(operands[0])
        elif name == "bufferization.dealloc":
            self._freed += op.group("memrefs")
        elif op.has(STORE) and is_buffer(operands[0]):
            self._kept.append(operands[0])
        elif op.has(CARRIER):
            for channel in channels_of(op):
                for value in channel.values:
                    self._merge(value, [user.operands[i] for user, i in channel.sources])
        elif op.successors and op.definition.successor_operands:
            for edge, successor in enumerate(op.successors):
                for argument, position in zip(successor.args, passed_span(op, edge)):
                    self._merge(argument, [operands[position]])
        elif summary := self.summary(op):
            self._scan_call(op, summary)
            self._scan_borrowing(op)
        elif op.next is None:
            followed = op.block.owner.has(CARRIER) or name == "func.return"
            self._kept += [v for v in operands if not (followed and is_buffer(v))]
        elif not op.has(ON_HEAP):
            self._scan_borrowing(op)

    def _scan_borrowing(self, op: Operation) -> None:
        for result in self.borrowing_results(op):
            self._borrows[result] = list(filter(is_shaped, op.operands))

    @staticmethod
    def borrowing_results(op: Operation) -> Iterator[Value]:
        """Those that may refer to any operand's buffer, for all that is known of `op`."""
        return (v for v in op.results if is_shaped(v) and not (op.has(CALL) and is_buffer(v)))

    def _merge(self, value: Value, sources: list[Value]) -> None:
        if is_buffer(value):
            self._merges.setdefault(value, []).extend(sources)
        elif is_shaped(value):
            self._kept += sources

    def _scan_call(self, call: Operation, summary: Summary) -> None:
        self._freed += [call.operands[position] for position in summary.frees]
        self._kept += [call.operands[position] for position in summary.keeps]
        join = summary.results or Join(())
        for position, siblings, lenders in zip(join.positions, join.siblings, join.lenders):
            result = call.results[position]
            if position in summary.same_as_argument:
                self._views[result] = call.operands[summary.same_as_argument[position]]
            elif position in summary.same_as_result:
                self._views[result] = call.results[summary.same_as_result[position]]
            else:
                self._borrows[result] = [call.results[join.positions[i]] for i in siblings]
                self._borrows[result] += lent_operands(call, lenders)

    def _find_roots(self) -> dict[Value, Value]:
        """Remove trivial merges, as one removes redundant phis from SSA form."""
        same = dict(self._views)
        open_merges = list(self._merges)
        while True:
            for value in open_merges:
                others = {find(same, source) for source in self._merges[value]} - {value}
                if len(others) == 1:
                    same[value] = others.pop()
            count, open_merges = len(open_merges), [v for v in open_merges if v not in same]
            if len(open_merges) == count:
                break
        roots = dict(self._views)
        for value in self._merges:
            if _is_in_sight(origin := find(same, value), value) and origin is not value:
                roots[value] = origin
        return {value: find(roots, value) for value in list(roots)}

    def _upstream_of(self, values: Iterable[Value]) -> set[Value]:
        found: set[Value] = set()
        pending = list(values)
        for root in map(self.root, pending):
            if root not in found:
                found.add(root)
                pending += [*self._merges.get(root, ()), *self._borrows.get(root, ())]
        return found

    def _find_last_uses(self, region: Region) -> dict[Value, None]:
        """Returns the roots from outside `region` that it uses."""
        outer: dict[Value, None] = {}
        for block in region.blocks:
            last: dict[Value, Operation] = {}
            self.ops[block] = block.ops
            for op in self.ops[block]:
                if op.regions:
                    inside = self.used_inside[op] = {}
                    for part in op.regions:
                        inside.update(self._find_last_uses(part))
                    last.update(dict.fromkeys(inside, op))
                for operand in filter(is_shaped, op.operands):
                    last[self.root(operand)] = op
            self.last_uses[block] = last
            outer.update((root, None) for root in last if root.block.parent is not region)
        return outer


def lent_operands(call: Operation, arguments: Iterable[object]) -> Sequence[Value]:
    return [call.operands[value.index] for value in arguments if isinstance(value, Value)]


def _is_in_sight(origin: Value, value: Value) -> bool:
    home, region = origin.block.parent, value.block.parent
    while region is not None and region is not home:
        block = region.parent.parent if region.parent else None
        region = block.parent if block else None
    return region is home
