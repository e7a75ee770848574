"""Forwarding through a copy: a buffer that is filled and then copied is filled at the destination.

    %t = memref.alloc()
    linalg.add ins(%x, %y) outs(%t)        =>    linalg.add ins(%x, %y) outs(%d)
    memref.copy %t, %d

Out-parameters, `concat`, `pad` and `insert_slice` all end in such a copy. It is safe if:

1. The copy reads all of the temporary, and both stand in one block.
2. The temporary is handed on to nothing, and is not written after the copy.
3. From its first access to the copy nothing else touches the destination, except that its first
   op may read the destination elementwise.
4. From the copy to its last access nothing writes the destination.
5. No assertion stands between its first access and the copy, unless the destination is known to be
   in bounds and of the temporary's shape.

The result of a conditional is treated alike: the copy sinks into each branch, where it may
meet the allocation.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ....analysis import parts
from ....analysis.accesses import Access, BufferAccesses, Location, is_buffer
from ....analysis.channels import Channel, channels_of, incoming_edges, remove_channels
from ....dialects.common.shapes import refines
from ....ir import CONDITIONAL, Block, Builder, Operation, Region, Value
from .. import views
from ..guards import Guards, is_fixed_view
from .vacancy import coincide, is_read_by_first_op, is_vacant

Replaceable = Callable[[Operation], bool]


def forward_copies(
    function: Operation,
    replaceable: Replaceable,
    distinct: Collection[Value] = (),
    outputs: Collection[Value] = (),
    may_multiply: bool = False,
    analysis: type[BufferAccesses] = BufferAccesses,
) -> None:
    """`outputs` are arguments whose contents on entry mean nothing. With `may_multiply`, a copy
    sinks into branches even if more than one of them then has to copy."""
    while True:  # Once more for each level of nested conditionals into which a copy sinks.
        copies = [op for op in function.walk() if is_copy(op)]
        if not copies:
            return
        accesses = analysis(function, distinct)
        forwarder = _Forwarder(accesses, replaceable, outputs, may_multiply)
        # Last first, so that each buffer of a chain goes straight to the final destination.
        for copy in reversed(copies):
            if copy.parent is not None and copy in accesses.start:
                forwarder.visit(copy)
        if not forwarder.has_more:
            return


def is_copy(op: Operation) -> bool:
    if op.name != "linalg.copy":
        return op.name == "memref.copy"
    source, target = op.operands[0], op.operands[-1]
    is_plain = op.body.terminator.operands == op.body.args[:1]
    return is_plain and is_buffer(source) and is_buffer(target)


def _is_conditional(op: Operation) -> bool:
    return op.has(CONDITIONAL) or op.name == "scf.execute_region"


def _is_same(left: Location, right: Location) -> bool:
    return left.root is right.root and parts.same(left.path, right.path)


@dataclass
class _Forwarder:
    accesses: BufferAccesses
    replaceable: Replaceable
    outputs: Collection[Value]
    may_multiply: bool
    has_more: bool = False
    guards: Guards = field(default_factory=Guards)
    edges: dict[Region, dict[Block, list[tuple[Operation, int]]]] = field(default_factory=dict)

    def visit(self, copy: Operation) -> None:
        source, target = map(self.accesses.locate, copy.operands)
        temporary = source.root
        if _is_same(source, target):
            copy.erase()
        elif (
            temporary is None
            or temporary is target.root
            or not parts.is_whole(source.path)
            or temporary in self.accesses.handed_on
        ):
            return
        elif temporary.op is None:
            if temporary.block is copy.parent and not source.path:
                self.sink_into_predecessors(copy, temporary)
        elif self.replaceable(temporary.op):
            if self.is_safe(copy, temporary, target) or self.precedes_output(temporary, target):
                self.replace(copy, temporary, target)
        elif _is_conditional(temporary.op) and not source.path:
            self.sink(copy, temporary, target)

    def is_safe(self, copy: Operation, temporary: Value, target: Location) -> bool:
        accesses, block = self.accesses, copy.block
        own = [access for access in accesses.of(temporary) if access.op.name != "memref.dealloc"]
        first, last = own[0].op.ancestor_in(block), own[-1].op.ancestor_in(block)
        if temporary.block is not block or first is None or last is None:
            return False
        here = accesses.start[copy]
        if any(access.writes and access.position > here for access in own):
            return False
        merge = temporary.op if temporary.op and _is_conditional(temporary.op) else None
        if self.passes_guard(copy, temporary, merge or first):
            return False
        begin = accesses.end[merge] + 1 if merge else accesses.start.get(first, own[0].position)
        placed = views.place_of(accesses, temporary, copy.operands[0], target)

        def is_harmless(other: Access) -> bool:
            return (
                other.op is copy
                or other.root is temporary
                or (not other.writes and other.position > here)
                or (not merge and other.op is first and is_read_by_first_op(other, own, placed))
            )

        return is_vacant(accesses, target, (begin, accesses.end.get(last, here)), is_harmless)

    def passes_guard(self, copy: Operation, temporary: Value, first: Operation) -> bool:
        if not self.guards.stand_between(first, copy):
            return False
        output = copy.operands[1]
        if output in self.outputs and refines(temporary.type.shape, output.type.shape):
            return False  # It was made to fit.
        return not all(map(is_fixed_view, copy.operands))

    def precedes_output(self, temporary: Value, target: Location) -> bool:
        """Whether, on every path, the temporary is finished before an output is first touched."""
        accesses, output = self.accesses, target.root
        if not output or output not in self.outputs or target.path or output in accesses.handed_on:
            return False
        if len(accesses.own[temporary]) * len(accesses.own[output]) > views.MOST_COMPARISONS:
            return False
        return not any(
            accesses.may_follow(mine.op, theirs.op)
            if mine.op is not theirs.op
            else accesses.may_follow(mine.op, mine.op) or not coincide(theirs, mine, target)
            for theirs in accesses.of(output)
            for mine in accesses.of(temporary)
            if mine.op.name != "memref.dealloc"
        )

    def substitute(self, copy: Operation, temporary: Value, target: Location) -> Value | None:
        """Make a view of the destination stand for `temporary`, if its users allow that."""
        source, destination = copy.operands
        place = views.place_of(self.accesses, temporary, source, target)
        view = views.substitute(self.accesses, temporary, source, destination, place)
        if view is not None:
            copy.erase()
        return view

    def replace(self, copy: Operation, temporary: Value, target: Location) -> None:
        others = [access.op for access in self.accesses.of(temporary) if is_copy(access.op)]
        if self.substitute(copy, temporary, target) is not None:
            for other in others:
                if other.parent is not None and _is_same(
                    *map(self.accesses.locate, other.operands)
                ):
                    other.erase()

    def sink(self, copy: Operation, merged: Value, target: Location) -> None:
        """Copy in each branch instead.

        %r = scf.if { yield %a } else { yield %b }     =>    scf.if { copy %a, %d }
        copy %r, %d                                          else { copy %b, %d }
        """
        accesses, op = self.accesses, merged.op
        assert op is not None
        channel = list(channels_of(op))[merged.index]
        passed = [end.operands[position] for end, position in channel.sources]
        sources = [accesses.locate(value) for value in passed]
        is_there = [_is_same(source, target) for source in sources]
        is_local = [
            s.root is not None
            and s.root.op is not None
            and op.defines(s.root)
            and parts.is_whole(s.path)
            and (self.replaceable(s.root.op) or _is_conditional(s.root.op))
            for s in sources
        ]
        left = sum(not (there or local) for there, local in zip(is_there, is_local))
        is_worthwhile = left < (len(sources) if self.may_multiply else 2)
        if not is_worthwhile or not self.is_safe(copy, merged, target):
            return
        own = accesses.of(merged)
        if any(access.writes for access in own) and not all(
            local and s.root and s.root.op and self.replaceable(s.root.op)
            for local, s in zip(is_local, sources)
        ):
            return
        later = views.nearby(accesses, Location(merged), accesses.end[op] + 1, own[-1].position)
        writes = (access for access in later or () if access.writes and access.op is not copy)
        if later is None or any(write.root is not merged for write in writes):
            return
        for source, there, (end, _) in zip(sources, is_there, channel.sources):
            is_shared = sum(accesses.locate(v).root is source.root for v in end.operands) > 1
            if is_shared or (not there and accesses.may_overlap(source, target)):
                return
        view = self.substitute(copy, merged, target)
        if view is None:
            return
        for (end, _), value, there in zip(channel.sources, passed, is_there):
            if not there:
                sunk = Builder.before(views.passing_point(end)).op("memref.copy", [value, view])
                accesses.add_copy(sunk, accesses.end[op])
            views.pass_instead(end, value, view)
        remove_channels([channel])
        self.has_more = True

    def sink_into_predecessors(self, copy: Operation, merged: Value) -> None:
        """For a block argument that is only ever copied to an output."""
        accesses, block, output = self.accesses, copy.block, copy.operands[1]
        is_untouched = output not in accesses.handed_on and len(accesses.of(output)) == 1
        if output not in self.outputs or not is_untouched or block.parent is None:
            return
        if block.parent not in self.edges:
            self.edges[block.parent] = incoming_edges(block.parent)
        branches = [branch for branch, _ in self.edges[block.parent][block]]
        if not branches or any(branch.name != "cf.br" for branch in branches):
            return
        passed = [branch.operands[merged.index] for branch in branches]
        changes, here = views.retyping(merged, output.type), accesses.start[copy]
        if (
            changes is None
            or accesses.may_follow(copy, copy)
            or any(a.writes and a.position > here for a in accesses.of(merged))
            or not all(
                value.op
                and self.replaceable(value.op)
                and value.block is branch.parent
                and sum(accesses.locate(v).root is value for v in branch.operands) == 1
                for value, branch in zip(passed, branches)
            )
        ):
            return
        copy.erase()
        views.retype(changes)
        merged.replace_uses(output)
        for branch, value in zip(branches, passed):
            Builder.before(views.passing_point(branch)).op("memref.copy", [value, output])
            views.pass_instead(branch, value, output)
        remove_channels([Channel([merged], [(branch, merged.index) for branch in branches])])
        accesses.handed_on.add(output)  # Its accesses have changed, so it waits for the next round.
        self.has_more = True
