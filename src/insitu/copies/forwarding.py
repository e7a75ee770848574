"""Destination forwarding: a buffer that is filled and then copied is filled at the destination.

    %t = memref.alloc()
    linalg.add ins(%x, %y) outs(%t)        =>    linalg.add ins(%x, %y) outs(%d)
    memref.copy %t, %d

Out-parameters, `concat`, `pad` and `insert_slice` all end in such a copy. It is safe if:

1. The copy reads all of the temporary, and both stand in one block.
2. The temporary is handed on to nothing, and is not written after the copy.
3. From its first access to the copy nothing else touches the destination, except that its first
   op may read the destination elementwise.
4. From the copy to its last access nothing writes the destination.

The result of a conditional is treated alike: the copy sinks into each branch, where it may
meet the allocation.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import islice

from ..analysis import parts
from ..analysis.accesses import Access, BufferAccesses, Location, in_step, is_buffer
from ..analysis.channels import channels_of, remove_channels
from ..dialects import memref
from ..ir import Builder, MemRefType, Operation, Value
from . import views

# These two bound the work for one copy, and how deep a copy sinks into nested conditionals.
_MOST_COMPARISONS = 256
_MOST_ROUNDS = 8
_CONDITIONALS = ("scf.if", "scf.index_switch", "scf.execute_region")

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
    for _ in range(_MOST_ROUNDS):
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


class _Forwarder:
    def __init__(
        self,
        accesses: BufferAccesses,
        replaceable: Replaceable,
        outputs: Collection[Value],
        may_multiply: bool,
    ) -> None:
        self.accesses = accesses
        self.replaceable = replaceable
        self.outputs = outputs
        self.may_multiply = may_multiply
        self.has_more = False

    def visit(self, copy: Operation) -> None:
        source, target = map(self.accesses.locate, copy.operands)
        temporary = source.root
        if self.is_needless(copy):
            copy.erase()
        elif (
            temporary is None
            or temporary.op is None
            or temporary is target.root
            or not parts.is_whole(source.path)
            or temporary in self.accesses.handed_on
        ):
            return
        elif self.replaceable(temporary.op):
            if self.is_safe(copy, temporary, target) or self.is_only_producer(temporary, target):
                self.replace(copy, temporary, target)
        elif temporary.op.name in _CONDITIONALS and not source.path:
            self.sink(copy, temporary, target)

    def is_needless(self, copy: Operation) -> bool:
        source, target = map(self.accesses.locate, copy.operands)
        return source.root is target.root and parts.same(source.path, target.path)

    def is_safe(self, copy: Operation, temporary: Value, target: Location) -> bool:
        accesses, block = self.accesses, copy.block
        own = [access for access in accesses.of(temporary) if access.op.name != "memref.dealloc"]
        first, last = own[0].op.ancestor_in(block), own[-1].op.ancestor_in(block)
        if temporary.block is not block or first is None or last is None:
            return False
        here = accesses.start[copy]
        if any(access.writes and access.position > here for access in own):
            return False
        assert temporary.op is not None
        is_merged = temporary.op.name in _CONDITIONALS
        begin = (
            accesses.end[temporary.op] + 1
            if is_merged
            else accesses.start.get(first, own[0].position)
        )
        others = list(
            islice(
                accesses.between(target.root, begin, accesses.end.get(last, here), target.path),
                _MOST_COMPARISONS,
            )
        )
        placed = self.placed(temporary, copy, target)
        return len(others) < _MOST_COMPARISONS and all(
            other.op is copy
            or other.root is temporary
            or not accesses.may_overlap(other, target)
            or (not other.writes and other.position > here)
            or (not is_merged and other.op is first and _is_read_in_step(other, own, placed))
            for other in others
        )

    def placed(self, temporary: Value, copy: Operation, target: Location) -> Location:
        """Where the temporary would be."""
        if not self.accesses.locate(copy.operands[0]).path:
            return target
        steps = parts.reshape_path(copy.operands[0], temporary)
        return Location(target.root, parts.extend(target.path, steps))

    def is_only_producer(self, temporary: Value, target: Location) -> bool:
        """Whether nothing but final copies of `temporary`, in any blocks, touches an output."""
        if target.root not in self.outputs or target.path or target.root in self.accesses.handed_on:
            return False
        assert target.root is not None
        return (
            all(
                is_copy(access.op)
                and access.op.block.terminator.name == "func.return"
                and self.accesses.locate(access.op.operands[0]) == Location(temporary)
                and all(
                    a.position <= access.position
                    or a.op.parent is not access.op.parent
                    or not a.writes
                    for a in self.accesses.of(temporary)
                )
                for access in self.accesses.of(target.root)
            )
            and temporary.block is not self.accesses.of(target.root)[0].op.parent
        )

    def substitute(self, copy: Operation, temporary: Value, target: Location) -> Value | None:
        """Make a view of the destination stand for `temporary`, if its users allow that."""
        assert temporary.op is not None
        view, old = copy.operands[1], temporary.type
        if not (isinstance(view.type, MemRefType) and isinstance(old, MemRefType)):
            return None
        steps: views.Reshaping | None = []
        if self.accesses.locate(copy.operands[0]).path:
            steps = (
                views.reshaping(view.type, old.static_shape)
                if view.type.is_static and old.is_static
                else None
            )
        if (
            steps is None
            or view.type.space is not old.space
            or (view.type.rank != old.rank and not steps)
        ):
            return None
        type = (steps[-1][0] if steps else view.type).with_shape(old.shape)
        changes, hoisted = views.retyping(temporary, type), views.ops_to_hoist(view, temporary.op)
        if changes is None or hoisted is None:
            return None
        for op in hoisted:
            op.move_before(temporary.op)
        placed, builder = self.placed(temporary, copy, target), Builder.before(temporary.op)
        view = memref.cast(builder, views.reshape(builder, view, steps), type)
        for access in self.accesses.of(temporary):
            if access.op.name == "memref.dealloc":
                access.op.erase()
        copy.erase()
        views.retype(changes)
        temporary.replace_uses(view)
        self.accesses.add_view(view, placed)
        self.accesses.relocate(temporary, placed)
        return view

    def replace(self, copy: Operation, temporary: Value, target: Location) -> None:
        others = [access.op for access in self.accesses.of(temporary) if is_copy(access.op)]
        if self.substitute(copy, temporary, target) is not None:
            assert temporary.op is not None
            temporary.op.erase()
            for other in others:
                if other.parent is not None and self.is_needless(other):
                    other.erase()

    def sink(self, copy: Operation, merged: Value, target: Location) -> None:
        accesses, op = self.accesses, merged.op
        assert op is not None
        channel = list(channels_of(op))[merged.index]
        passed = [end.operands[position] for end, position in channel.sources]
        sources = [accesses.locate(value) for value in passed]
        is_there = [s.root is target.root and parts.same(s.path, target.path) for s in sources]
        is_local = [
            s.root is not None
            and s.root.op is not None
            and op.defines(s.root)
            and parts.is_whole(s.path)
            and (self.replaceable(s.root.op) or s.root.op.name in _CONDITIONALS)
            for s in sources
        ]
        left = sum(not (there or local) for there, local in zip(is_there, is_local))
        if left >= (len(sources) if self.may_multiply else 2) or not self.is_safe(
            copy, merged, target
        ):
            return
        own = accesses.of(merged)
        if any(access.writes for access in own) and not all(
            local and s.root and s.root.op and self.replaceable(s.root.op)
            for local, s in zip(is_local, sources)
        ):
            return
        neighbours = list(
            islice(
                accesses.between(merged, accesses.end[op] + 1, own[-1].position), _MOST_COMPARISONS
            )
        )
        if (
            len(neighbours) == _MOST_COMPARISONS
            or any(a.writes and a.root is not merged and a.op is not copy for a in neighbours)
            or any(
                not there and accesses.may_overlap(s, target) for s, there in zip(sources, is_there)
            )
            or any(
                sum(accesses.locate(v).root is s.root for v in end.operands) > 1
                for s, (end, _) in zip(sources, channel.sources)
            )
        ):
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


def _is_read_in_step(read: Access, own: list[Access], placed: Location) -> bool:
    return (
        not read.writes
        and all(
            read.root is placed.root
            and parts.same(read.path, parts.extend(placed.path, access.path))
            and in_step(read.op, read.operand, access.operand)
            for access in own
            if access.op is read.op
        )
        and own[0].op is read.op
    )
