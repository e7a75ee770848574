"""Buffers that only their own function can see: what is stored in them, and whether it is read."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable

from ...analysis.accesses import Access
from ...analysis.effects import is_observable
from ...analysis.hazards import Hazards
from ...analysis.indices import LinearForms
from ...dialects import linalg
from ...ir import LOAD, STORE, WRAPPER, Operation, Value
from . import views
from .forwarding.vacancy import coincide
from .nests import subscripts


def read_source_instead(hazards: Hazards, temporary: Value) -> None:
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
    accesses = [access for access in hazards.of(temporary) if access.op.name != "memref.dealloc"]
    if len(accesses) < 2:
        return
    fill, *reads = accesses
    copy = fill.op
    if copy.name != "memref.copy" or not fill.writes or fill.path:
        return
    if any(read.writes or read.op.ancestor_in(copy.block) is None for read in reads):
        return
    source = hazards.locate(copy.operands[0])
    last = max(hazards.last_run(copy.block, read.op) for read in reads)
    writes = hazards.writes(source, fill.position + 1, last)
    if writes is None or not all(
        write.op is reads[-1].op
        and write.op.parent is copy.parent
        and all(coincide(write, read, source) for read in reads if read.op is write.op)
        for write in writes
    ):
        return
    if views.substitute(hazards, temporary, temporary, copy.operands[0], source):
        copy.erase()


def forward_stores(hazards: Hazards, root: Value) -> None:
    """Replace each load of a cell by the value that was last stored there."""
    accesses, forms = hazards.of(root), LinearForms()
    writes = [access.position for access in accesses if access.writes]
    cells: dict[Hashable, Operation] = {}
    fixed_view: Value | None = None  # Set while all cells have constant subscripts in this view.
    for access in accesses:
        op = access.op
        if not (op.has(LOAD) or op.has(STORE)):
            if access.writes:
                cells.clear()
            continue
        view, indices = op.operand("memref"), subscripts(op, forms)
        if access.writes:
            is_fixed = all(index.as_constant is not None for index in indices)
            if not is_fixed or view is not fixed_view:
                cells.clear()
            cells[view, indices], fixed_view = op, view if is_fixed else None
        elif (store := cells.get((view, indices))) and op.ancestor_in(store.block):
            # A loop around the load alone may write the cell later in the trip before.
            last = hazards.last_run(store.block, op)
            if bisect_right(writes, last) == bisect_right(writes, access.position):
                op.replace_with(store.operands[:1])


def remove_unread(hazards: Hazards, root: Value) -> None:
    """Erase the writes to a buffer that nothing reads."""
    accesses = hazards.of(root)
    if all(_only_writes(hazards, access) for access in accesses):
        for op in {access.op: None for access in accesses}:
            op.erase()


def _only_writes(hazards: Hazards, access: Access) -> bool:
    """Whether the op changes nothing but the buffer of this access."""
    op = access.op
    if linalg.is_structured(op):
        is_alone = all(hazards.locate(out).root is access.root for out in linalg.outputs(op))
        return is_alone and not any(map(is_observable, op.body.ops))
    blind = ("memref.copy", "memref.dealloc", "vector.store", "vector.transfer_write")
    is_blind = op.has(STORE) or op.name in blind
    return access.writes and is_blind and not op.block.owner.has(WRAPPER)
