"""`--no-heap`."""

from __future__ import annotations

from collections.abc import Collection

from ...dialects import func
from ...errors import CompileError
from ...ir import BaseMemRefType, Operation
from .arena import Arena, OnHeap

_REASONS = {
    "memref.alloc": OnHeap("control flow decides who frees it, so it is copied"),
    "bufferization.clone": OnHeap("it is a copy that its receiver frees"),
    "memref.realloc": OnHeap("it is resized"),
}
_REFUSED = "needs the heap, which --no-heap rules out"


def why_on_heap(allocation: Operation, arena: Arena) -> OnHeap:
    return arena.heap.get(allocation, _REASONS[allocation.name])


def refuse_heap(module: Operation, entries: Collection[Operation], arena: Arena) -> None:
    """Call this after deallocation, which may add copies."""
    found = [op for op in module.walk() if op.name in _REASONS]
    # One whose size depends on data may be why the others are there.
    for op in sorted(found, key=lambda op: op not in arena.heap or not arena.heap[op].cause)[:1]:
        why, cause = why_on_heap(op, arena)
        notes = [(f"the size depends on {cause.what}", cause.location)] if cause else []
        raise CompileError(f"this buffer {_REFUSED}: {why}", op.loc, notes)
    for entry, type in ((f, type) for f in entries for type in func.signature(f).results):
        if isinstance(type, BaseMemRefType) and not type.is_static:
            why = "its shape does not follow from the arguments' shapes"
            raise CompileError(f"a result of type '{type}' {_REFUSED}: {why}", entry.loc)
