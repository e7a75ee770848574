"""Forwarding through an elementwise op: a temporary that dies there is made in its destination.

    %t = memref.alloc()
    linalg.matvec ins(%w, %x) outs(%t)     =>    linalg.matvec ins(%w, %x) outs(%d)
    linalg.add ins(%t, %y) outs(%d)              linalg.add ins(%d, %y) outs(%d)

The input moves to where the result is. Copies have been forwarded by now, so that is the result's
final place, and a whole chain of ops comes to run there. The op keeps its destination: choosing
one is the job of `analysis/dying.py`, on tensors. It is safe if:

1. The input is a temporary of the op's block, and no alias of it is used after the op.
2. The op overwrites the destination, and reads each element of the input where it writes it.
3. From the temporary's first use to the op nothing else touches the destination, except that the
   first op may read it elementwise.
4. The two are known to have one shape at the temporary's first use, before any later size check.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from ....analysis import parts
from ....analysis.accesses import Access, BufferAccesses, Location, is_buffer
from ....dialects import linalg
from ....ir import Operation, Value
from .. import layouts, views
from ..guards import Guards, is_fixed_view
from .vacancy import is_read_by_first_op, is_vacant, may_overwrite, reads_of


def forward_through_elementwise(
    function: Operation,
    replaceable: Callable[[Operation], bool],
    distinct: Collection[Value],
    outputs: Collection[Value],
) -> None:
    """`outputs` are arguments whose contents on entry mean nothing."""
    ops = function.walk()
    if not any(map(_overwritten_operands, ops)):
        return
    accesses, dying = BufferAccesses(function, distinct), dict[Operation, list[Value]]()
    for temporary in (op.result for op in ops if replaceable(op) and op in accesses.start):
        last, outlives_trip = accesses.lifetime(temporary)
        is_local = not outlives_trip and last <= accesses.end[temporary.block]
        if is_local and temporary in accesses.first_use:
            dying.setdefault(accesses.op_in(temporary.block, last), []).append(temporary)
    mover = _Mover(accesses, outputs)
    # Last first, so that each buffer of a chain goes straight to the final destination.
    for op in sorted(dying, key=accesses.start.__getitem__, reverse=True):
        for position in _overwritten_operands(op):
            if moved := next((t for t in dying[op] if mover.move(t, op, position)), None):
                dying[op].remove(moved)


def _overwritten_operands(op: Operation) -> list[int]:
    if not linalg.is_structured(op) or op.results:
        return [1] if op.name == "memref.copy" else []
    has_input = any(is_buffer(op.operands[i]) for i in op.span("inputs"))
    return [i for i in op.span("outputs") if has_input and not op.body.args[i].uses]


class _Mover:
    def __init__(self, accesses: BufferAccesses, outputs: Collection[Value]) -> None:
        self.accesses = accesses
        self.outputs = set(outputs)
        self.guards = Guards()
        # Once a moved temporary has been passed to a loop or a call, the destination has aliases
        # that `accesses` does not know. For each, the last position that is free of them.
        self.limits: dict[Value | None, int] = {}

    def move(self, temporary: Value, op: Operation, position: int) -> bool:
        """Put `temporary` in the op's operand at `position`, if that is safe."""
        accesses, view = self.accesses, op.operands[position]
        target, here = accesses.locate(view), accesses.start[op]
        first = accesses.op_in(op.block, accesses.first_use[temporary])
        reads = (v for v in op.operands if is_buffer(v) and accesses.locate(v).root is temporary)
        seen = next(reads, temporary)
        write = Access(here, op, position, True, *target)
        root = target.root
        is_alike = root and layouts.shape_key(root) == layouts.shape_key(temporary)
        if root and is_alike and self.is_first_write(write):
            # The op may read and write just a slice, as the rest of the destination is undefined.
            seen, view, target = temporary, root, Location(root)
        elif not all(parts.is_whole(read.path) for read in reads_of(accesses, write, temporary)):
            return False  # The temporary is larger than the destination.
        place = views.place_of(accesses, temporary, seen, target)
        if not (
            here <= self.limits.get(root, here)
            and temporary.type.element is view.type.element
            and parts.is_whole(accesses.locate(seen).path)
            and may_overwrite(accesses, write, temporary, place)
            and self.is_unused(write, temporary, first, place)
            and (not self.guards.stand_between(first, op) or _surely_agree(seen, view))
            and views.substitute(accesses, temporary, seen, view, place)
        ):
            return False
        if temporary in accesses.handed_on:
            self.limits[root] = accesses.start[first]
        return True

    def is_first_write(self, write: Access) -> bool:
        accesses, root = self.accesses, write.root
        if root is None or not (root in self.outputs or root.defined_by("memref.alloc")):
            return False
        is_first = accesses.first_use[root] == accesses.own[root][0].position == write.position
        return is_first and root.block is write.op.parent

    def is_unused(self, write: Access, temporary: Value, first: Operation, place: Location) -> bool:
        """Condition 3."""
        accesses, root, own = self.accesses, write.root, self.accesses.of(temporary)
        # A buffer of this block has no aliases until it has been used.
        is_local = root is not None and accesses.is_object(root) and root.block is write.op.parent
        unaliased = accesses.first_use[root] if is_local else -1

        def is_harmless(other: Access) -> bool:
            return (
                other == write
                or (other.root is not root and other.position <= unaliased)
                or (other.op is first and is_read_by_first_op(other, own, place))
            )

        span = accesses.start[first], accesses.end[write.op]
        return is_vacant(accesses, place, span, is_harmless)


def _surely_agree(left: Value, right: Value) -> bool:
    if is_fixed_view(left) and is_fixed_view(right):
        return True
    key = layouts.shape_key(left) if left.defined_by("memref.alloc") else None
    return right.defined_by("memref.alloc") is not None and key == layouts.shape_key(right)
