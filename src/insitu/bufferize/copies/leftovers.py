"""Removes the views, casts and allocations that rewrites leave unused."""

from __future__ import annotations

from ...analysis.accesses import is_buffer
from ...ir import VIEW, Operation

_DISPOSABLE = {
    *("memref.alloc", "memref.dim", "memref.get_global", "affine.apply", "arith.constant"),
    *("bufferization.to_tensor", "bufferization.to_buffer"),
}


def remove_leftovers(function: Operation) -> None:
    for op in function.walk():
        if op.name == "memref.cast":
            _simplify_cast(op)
    for op in reversed(function.walk()):
        is_disposable = op.name in _DISPOSABLE or (op.has(VIEW) and is_buffer(op.operands[0]))
        if is_disposable and not any(result.uses for result in op.results):
            op.erase()


def _simplify_cast(op: Operation) -> None:
    inner = op.operands[0].defined_by("memref.cast")
    for source in (*op.operands, *(inner.operands if inner else ())):
        if source.type is op.result.type:
            op.replace_with([source])
            return
