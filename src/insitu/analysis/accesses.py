"""Which ops of a function touch which part of which buffer, and for how long each is needed.

A *root* is a memref that is no view of another: an allocation, an argument, a global, or a value
that control flow or a call hands on. Roots that may be the same memory form a *family*.
"""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ..dialects import func, linalg
from ..dialects.common.slices import Slice
from ..dialects.insitu import PREFETCH, WITNESS
from ..ir import (
    CALL,
    CARRIER,
    CAST,
    FRESH,
    PURE,
    RESHAPE,
    RUNS_ONCE,
    SHAPE_QUERY,
    SLICE,
    VIEW,
    BaseMemRefType,
    Block,
    Operation,
    Region,
    Value,
)
from ..ir.dominance import number_ops, reverse_postorder
from . import parts
from .channels import channels_of, passed_span
from .effects import NO_EFFECTS, own_effects
from .forests import find, unite
from .indices import LinearForms
from .parts import SOMEWHERE, WHOLE, Path
from .timeline import Access as Access
from .timeline import Location as Location
from .timeline import Timeline, position_of


def is_shape_query(op: Operation) -> bool:
    """Whether it needs no element of the buffers that it takes."""
    return op.has(SHAPE_QUERY) or op.name in (WITNESS, PREFETCH)


def repeats(op: Operation) -> bool:
    """Whether one run of the op may run its regions many times."""
    return not op.has(RUNS_ONCE)


def is_buffer(value: Value) -> bool:
    return isinstance(value.type, BaseMemRefType)


class Lifetime(NamedTuple):
    """Of a root, with every value that it is handed on to."""

    last: int
    outlives_trip: bool  # It is carried into a later trip of a loop around it, or escapes.


class BufferAccesses:
    """`distinct` are roots that the caller knows to share memory with no other live root."""

    def __init__(self, function: Operation, distinct: Collection[Value] = ()) -> None:
        self.start: dict[Operation | Block, int] = {}
        self.end: dict[Operation | Block, int] = {}
        self.own: dict[Value | None, list[Access]] = defaultdict(list)
        self.handed_on: set[Value] = set()  # Roots that flow into others, or escape.
        self._distinct = set(distinct)
        self._taken_arguments: set[Value | None] = set()
        self._entry = function.body
        self._forms = LinearForms()
        self._locations: dict[Value, Location] = {}
        self._parents: dict[Value | None, Value | None] = {}
        self._sources: dict[Value, list[Value]] = {}
        self._partial: set[Value] = set()  # Roots of which only a view is handed on.
        self._last_use: dict[Value, int] = {}
        self._carried_since: dict[Value, int] = {}
        self._cycles: dict[Block, tuple[int, int]] = {}
        self.first_use: dict[Value | None, int] = {}  # Of its contents: views do not count.
        self._order = order = number_ops(function, self.start, self.end)
        for region in (region for op in (function, *order) for region in op.regions):
            if len(region.blocks) > 1:
                self._find_cycles(region)
        for argument, attributes in zip(function.body.args, func.argument_attributes(function)):
            if is_buffer(argument) and "llvm.noalias" in attributes:
                self._distinct.add(argument)
            elif is_buffer(argument) and argument not in distinct:
                self._unite(argument, None)
        flows: list[tuple[Operation, int, Value]] = []
        for op in order:
            self._visit(op, flows)
        for op, position, target in flows:
            self._flow(op, position, target)
        self._families: defaultdict[Value | None, Timeline] = defaultdict(Timeline)
        for accesses in self.own.values():
            accesses.sort(key=position_of)
        for access in sorted(chain(*self.own.values()), key=position_of):
            self._families[self.family(access.root)].add(access)
        self._partial_families = set(map(self.family, self._partial))
        self._lifetimes: dict[Value, Lifetime] | None = None

    # Building.

    def _find_cycles(self, region: Region) -> None:
        """Give each block that may run again the span of all the loops that overlap its own."""
        blocks = reverse_postorder(region)
        reach: dict[Block, int] = {}  # For each loop header, the end of its last latch.
        for block in blocks:
            for header in block.successors:
                if self.start[header] <= self.start[block]:
                    reach[header] = self.end[block]
                    self._carried_since |= dict.fromkeys(header.args, self.start[header] - 1)
        group: list[Block] = []
        last = -1
        for block, following in zip(blocks, [*blocks[1:], None]):
            if group or block in reach:
                group.append(block)
                last = max(last, reach.get(block, 0))
                if following is None or self.start[following] > last:
                    self._cycles |= dict.fromkeys(group, (self.start[group[0]], last))
                    group = []

    def _visit(self, op: Operation, flows: list[tuple[Operation, int, Value]]) -> None:
        name = op.name
        if op.has(CARRIER):
            for channel in channels_of(op):
                if is_buffer(channel.values[0]):
                    flows += [(*use, value) for use in channel.sources for value in channel.values]
                    if any(user is op for user, _ in channel.sources):
                        self._carried_since[channel.values[-1]] = self.start[op]
            return
        buffers = [i for i, v in enumerate(op.operands) if isinstance(v.type, BaseMemRefType)]
        if not buffers and op.has(PURE) and not any(map(is_buffer, op.results)):
            return
        if name == "memref.get_global":
            self._unite(op.result, None)
        elif op.has(VIEW) and buffers[:1] == [0]:
            self._visit_view(op, buffers)
        elif name == "arith.select":
            flows += [(op, position, op.result) for position in buffers]
        elif op.successors and op.definition.successor_operands:
            for edge, successor in enumerate(op.successors):
                passed = zip(passed_span(op, edge), successor.args)
                flows += [(op, position, value) for position, value in passed if is_buffer(value)]
        elif is_shape_query(op):
            for position in buffers if name != WITNESS else ():
                self._use(op, self.locate(op.operands[position]).root)
        elif not (op.next is None and op.parent_op and op.parent_op.has(CARRIER)):
            self._visit_effects(op, buffers, flows)

    def _visit_view(self, op: Operation, buffers: list[int]) -> None:
        source, result = op.operands[0], op.results[0]
        root, path = self.locate(source)
        if op.has(SLICE):
            shapes = source.type.shape, result.type.shape
            path = parts.extend(path, parts.slice_path(self._forms, Slice.of(op), *shapes))
        elif op.has(RESHAPE):
            path = parts.extend(path, parts.reshape_path(source, result))
        elif not op.has(CAST):
            path = SOMEWHERE
        self._locations[result] = Location(root, path)
        self._use(op, root)
        for position in buffers[1:]:
            # An unranked reshape goes on using its shape.
            self._record(op, position, False)
            shape = self.locate(op.operands[position]).root
            self._sources.setdefault(root or source, []).append(shape or source)

    def _visit_effects(
        self, op: Operation, buffers: list[int], flows: list[tuple[Operation, int, Value]]
    ) -> None:
        is_call = op.has(CALL)
        if not buffers and not op.results and not is_call and op.definition.registered:
            return
        if is_call or not op.definition.registered:
            self.own[None].append(Access(self.start[op], op, -1, True, None, SOMEWHERE))
        written = _written_operands(op) if buffers else ()
        effects = own_effects(op) if buffers else NO_EFFECTS
        for position in buffers:
            buffer = op.operands[position]
            is_known = buffer in (*effects.reads, *effects.writes, *effects.frees)
            stored = op.name == "memref.store" and position == 0
            self._record(op, position, position in written or not is_known)
            if not is_call and (stored or not is_known or op.name in _KEEP_THEIR_OPERAND):
                self._escape(buffer)
        for result in filter(is_buffer, op.results) if not op.has(FRESH) else ():
            if is_call and result in self._distinct:
                continue
            self._unite(result, None)
            flows += [(op, position, result) for position in buffers]
            self._partial.update(filter(None, (self.locate(op.operands[i]).root for i in buffers)))

    def _escape(self, buffer: Value) -> None:
        root = self.locate(buffer).root
        if root is not None:
            self.handed_on.add(root)
            self._carried_since[root] = -2
            self._unite(root, None)

    def _flow(self, op: Operation, position: int, target: Value) -> None:
        root, path = self.locate(op.operands[position])
        assert root is not None
        self.handed_on.add(root)
        self._sources.setdefault(target, []).append(root)
        if root.op is None and root.block is self._entry:
            self._taken_arguments.add(root)
        if path:
            self._partial.add(root)
        self._use(op, root)
        self.first_use[root] = min(self.first_use.get(root, len(self._order)), self.start[op])
        if target in self._distinct:
            self._record(op, position, True)
        self._unite(root, target)

    def _record(self, op: Operation, position: int, writes: bool) -> None:
        root, path = self.locate(op.operands[position])
        self.own[root].append(Access(self.start[op], op, position, writes, root, path))
        self._use(op, root)
        self.first_use.setdefault(root, self.start[op])

    def _use(self, op: Operation, root: Value | None) -> None:
        """Note that `root` is needed until `op` has run for the last time."""
        if root is not None:
            self._last_use[root] = max(self._last_use.get(root, -1), self.last_run(root.block, op))

    def _unite(self, left: Value | None, right: Value | None) -> None:
        if self.family(left) is None:  # That family keeps its name.
            left, right = right, left
        unite(self._parents, left, right)

    # Queries.

    def family(self, root: Value | None) -> Value | None:
        return find(self._parents, root)

    def locate(self, buffer: Value) -> Location:
        location = self._locations.get(buffer)
        if location is None:
            return Location(buffer)
        while location.root in self._locations:
            assert location.root is not None
            root, path = self._locations[location.root]
            location = self._locations[buffer] = Location(root, parts.extend(path, location.path))
        return location

    def is_object(self, root: Value | None) -> bool:
        return root in self._distinct or bool(root and root.defined_as(FRESH))

    def may_overlap(self, left: Location | Access, right: Location | Access) -> bool:
        if left.root is right.root:
            return parts.may_overlap(left.path, right.path)
        # An argument that a loop has taken over may be written again, as a donation is.
        taken = left.root in self._taken_arguments or right.root in self._taken_arguments
        if self.is_object(left.root) and self.is_object(right.root) and not taken:
            return False
        return self.family(left.root) is self.family(right.root)

    def between(
        self, root: Value | None, first: int, last: int, path: Path = WHOLE
    ) -> Iterator[Access]:
        """The accesses to a root's family at these positions and between them. Some of those
        that cannot overlap `path` are left out."""
        return self._families[self.family(root)].between(Location(root, path), first, last)

    def of(self, root: Value) -> list[Access]:
        return [access for access in self.own.get(root, ()) if access.op.parent is not None]

    def lifetime(self, root: Value) -> Lifetime:
        """As it was when the function was analysed."""
        if self._lifetimes is None:
            last = self._spread(self._last_use, greatest=True)
            since, never = self._spread(self._carried_since), len(self.start)
            self._lifetimes = {
                value: Lifetime(last.get(value, -1), since.get(value, never) < self.birth(value))
                for value in {*last, *since}
                if value.op is None or value.op in self.start
            }
        return self._lifetimes.get(root, Lifetime(-1, False))

    def may_follow(self, later: Operation, earlier: Operation) -> bool:
        """Whether some run could reach `later` after `earlier`."""
        late, early = ([op, *op.ancestors()][::-1] for op in (later, earlier))
        for mine, theirs in zip(late, early):
            if mine.parent in self._cycles and theirs.parent in self._cycles:
                return True
            if mine is not theirs:
                if mine.parent is theirs.parent:
                    return theirs.is_before(mine)
                is_last = theirs.block.terminator.name == "func.return"
                is_alternative = mine.block.parent is not theirs.block.parent
                return (
                    not (is_last or is_alternative)
                    and self.start[mine.block] > self.start[theirs.block]
                )
            if mine not in (later, earlier) and mine.name != "builtin.module" and repeats(mine):
                return True
        return later is not earlier

    def last_run(self, home: Block, user: Operation) -> int:
        """The last position that may run between an op of `home` and a `user` that it dominates."""
        last, anchor = self.end[user], user
        while (block := anchor.block) is not home:
            if block in self._cycles:
                last = max(last, self._cycles[block][1])
            parent = block.parent_op
            if block.parent is home.parent or parent is None or parent.name == "func.func":
                break
            anchor = parent
            if repeats(anchor):
                last = self.end[anchor]
        return last

    def op_in(self, block: Block, position: int) -> Operation:
        """The op of `block` at or around a position."""
        op = self._order[position].ancestor_in(block)
        assert op is not None
        return op

    def birth(self, root: Value) -> int:
        return self.start[root.op] if root.op else self.start[root.block] - 1

    def is_handed_on_whole(self, root: Value) -> bool:
        """Whether every value of its family is all of some buffer."""
        return self.family(root) not in self._partial_families

    def reaching(self, targets: Iterable[Value]) -> set[Value]:
        """The roots that any of `targets` may be."""
        return set(self._spread(dict.fromkeys(targets, 0)))

    def _spread(self, known: dict[Value, int], greatest: bool = False) -> dict[Value, int]:
        """Give each root the least or the `greatest` number of the values it is handed on to."""
        found: dict[Value, int] = {}
        for value in sorted(known, key=known.__getitem__, reverse=greatest):
            pending = [value]
            while pending:
                if (root := pending.pop()) not in found:
                    found[root] = known[value]
                    pending += self._sources.get(root, ())
        return found

    # Edits.

    def relocate(self, root: Value, location: Location) -> None:
        """Note that `root` has been replaced by a view of another."""
        self._locations[root] = location
        family = self._families[self.family(location.root)]
        own = self.own[location.root]
        for access in self.own.pop(root, ()):
            if access.op.parent is not None:
                path = parts.extend(location.path, access.path)
                moved = access._replace(root=location.root, path=path)
                family.add(moved)
                insort(own, moved, key=position_of)

    def add_view(self, view: Value, location: Location) -> None:
        if view is not location.root:
            self._locations[view] = location

    def add_copy(self, copy: Operation, position: int) -> None:
        """Note a new copy, which counts as standing at `position`."""
        for operand in (0, 1):
            root, path = self.locate(copy.operands[operand])
            access = Access(position, copy, operand, operand == 1, root, path)
            insort(self.own[root], access, key=position_of)
            self._families[self.family(root)].add(access)


_KEEP_THEIR_OPERAND = ("bufferization.to_tensor", "memref.realloc", "bufferization.dealloc")


def _written_operands(op: Operation) -> Collection[int]:
    effects = op.definition.effects
    if effects is None:
        return () if op.has(PURE) else range(len(op.operands))
    return [position for name in (*effects.writes, *effects.frees) for position in op.span(name)]


def in_step(op: Operation, left: int, right: int) -> bool:
    """Whether two operands may be the very same buffer: each element is visited once, together."""
    if op.name == "memref.copy":
        return True
    if not linalg.is_structured(op):
        return False
    maps = linalg.indexing_maps(op)
    return maps[left] is maps[right] and maps[left].is_permutation
