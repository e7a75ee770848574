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

from ...analysis.hazards import Hazards
from ...ir import Value
from . import views
from .in_place import coincide


def read_source_instead(hazards: Hazards, temporary: Value) -> None:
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
        assert temporary.op is not None
        copy.erase()
        temporary.op.erase()
