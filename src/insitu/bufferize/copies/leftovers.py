"""Removes the views, casts and allocations that rewrites leave unused."""

from __future__ import annotations

from ...analysis.accesses import is_buffer
from ...ir import VIEW, Builder, Operation, Value
from ...ir.rewrite import rewrite

_DISPOSABLE = {
    *("memref.alloc", "memref.dim", "memref.get_global", "affine.apply", "arith.constant"),
    *("bufferization.to_tensor", "bufferization.to_buffer"),
}


def remove_leftovers(function: Operation) -> None:
    rewrite(function, {"memref.cast": _fold_cast})
    for op in reversed(function.walk()):
        is_disposable = op.name in _DISPOSABLE or (op.has(VIEW) and is_buffer(op.operands[0]))
        if is_disposable and not any(result.uses for result in op.results):
            op.erase()


def _fold_cast(_: Builder, op: Operation) -> Value | None:
    inner = op.operands[0].defined_by("memref.cast")
    sources = (*op.operands, *(inner.operands if inner else ()))
    return next((source for source in sources if source.type is op.result.type), None)
