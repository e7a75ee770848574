"""Source forwarding: the readers of a copy that is never changed read its source.

    %t = memref.alloc()
    memref.copy %s, %t                    =>    linalg.add ins(%s, %y) outs(%d)
    linalg.add ins(%t, %y) outs(%d)

It is safe if:

1. The copy fills all of the temporary, and is the first and only op that writes it.
2. The temporary is handed on to nothing, and is read only in the copy's block.
3. From the copy to the last read nothing writes the source, except that the last op may update
   it elementwise.
"""

from __future__ import annotations

from ...analysis import parts
from ...analysis.accesses import Access, Location, in_step
from ...analysis.hazards import Hazards
from ...dialects import memref
from ...ir import Builder, MemRefType, Operation, Value
from . import views


def read_source_instead(hazards: Hazards, temporary: Value) -> bool:
    accesses = [access for access in hazards.of(temporary) if access.op.name != "memref.dealloc"]
    if len(accesses) < 2:
        return False
    fill, *reads = accesses
    copy = fill.op
    if copy.name != "memref.copy" or not fill.writes or fill.path:
        return False
    if any(read.writes or read.op.ancestor_in(copy.block) is None for read in reads):
        return False
    source = hazards.locate(copy.operands[0])
    last = max(hazards.last_run(copy, read.op) for read in reads)
    writes = hazards.writes(source, fill.position + 1, last)
    if writes is None or not all(_is_in_step(w, source, reads, copy) for w in writes):
        return False
    return _substitute(hazards, copy, temporary, source)


def _is_in_step(write: Access, source: Location, reads: list[Access], copy: Operation) -> bool:
    op = write.op
    return (
        op is reads[-1].op
        and op.parent is copy.parent
        and write.root is source.root
        and all(
            parts.same(write.path, parts.extend(source.path, read.path))
            and in_step(op, read.operand, write.operand)
            for read in reads
            if read.op is op
        )
    )


def _substitute(hazards: Hazards, copy: Operation, temporary: Value, source: Location) -> bool:
    view, old, allocation = copy.operands[0], temporary.type, temporary.op
    assert allocation is not None and isinstance(old, MemRefType)
    if not isinstance(view.type, MemRefType) or view.type.space is not old.space:
        return False
    type = view.type.with_shape(old.shape)
    changes, hoisted = views.retyping(temporary, type), views.ops_to_hoist(view, allocation)
    if changes is None or hoisted is None:
        return False
    for op in hoisted:
        op.move_before(allocation)
    view = memref.cast(Builder.before(allocation), view, type)
    for access in hazards.of(temporary):
        if access.op is copy or access.op.name == "memref.dealloc":
            access.op.erase()
    views.retype(changes)
    allocation.replace_with([view])
    hazards.add_view(view, source)
    hazards.relocate(temporary, source)
    return True
