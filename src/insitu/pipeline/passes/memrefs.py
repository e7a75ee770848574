"""Bufferization a dialect at a time, and the passes that improve buffer code."""

from __future__ import annotations

from ...ir import Operation
from . import bufferization
from .definition import Option, Pass, flag, integer

(_DEALLOCATION,) = (p for p in bufferization.PASSES if p.name == "buffer-deallocation-pipeline")


def _partial(stem: str, what: str, *chosen: str) -> Pass:
    def run(module: Operation) -> None:
        from ...bufferize.partial import bufferize_only

        bufferize_only(module, chosen)

    return Pass(f"{stem}-bufferize", f"Bufferize only {what}", run, nests=stem != "func")


def _local(name: str, summary: str, function: str, *options: Option) -> Pass:
    return Pass(name, summary, function, options, local=True)


PASSES = [
    _partial("linalg", "linalg ops and tensor.empty", "linalg", "tensor.empty"),
    _partial("tensor", "tensor ops", "tensor"),
    _partial("func", "signatures, calls, returns and branches", "func", "cf"),
    _partial("scf", "loops, conditionals and branches", "scf", "affine", "cf"),
    _partial("arith", "constants and selects", "arith"),
    _partial("tensor-constant", "constants", "arith.constant"),
    _partial("std", "selects and shape queries", "arith.select", "tensor.dim", "tensor.rank"),
    _partial("vector", "vector ops", "vector"),
    _partial("bufferization", "the ops of the bufferization dialect", "bufferization"),
    Pass(
        "finalizing-bufferize",
        "Resolve the casts between tensors and buffers, and name any that is left",
        "insitu.bufferize.partial:finalize",
        nests=True,
    ),
    _local(
        "forward-tensor-reads",
        "Read elements and shapes from the tensor that a buffer was cast from",
        "insitu.bufferize.partial:forward_tensor_reads",
    ),
    _local(
        "eliminate-empty-tensors",
        "Replace tensor.empty by the part of the destination where it ends up",
        "insitu.bufferize.empties:eliminate_empties",
    ),
    _local(
        "empty-tensor-to-alloc-tensor",
        "Turn tensor.empty into bufferization.alloc_tensor",
        "insitu.bufferize.empties:empties_to_allocations",
    ),
    Pass(
        "drop-equivalent-buffer-results",
        "Remove the memref results that are always an argument",
        "insitu.bufferize.copies.equivalents:drop_equivalent_results",
        [flag("modify-public-functions", "Change public functions too")],
    ),
    Pass(
        "copy-removal",
        "Remove the copies and scratch buffers that no reader or alias needs",
        "insitu.bufferize.copies.removal:remove_copies",
        local=True,
    ),
    _local(
        "buffer-hoisting",
        "Allocate buffers that leave a branch in front of it",
        "insitu.bufferize.copies.lifetimes:hoist_from_branches",
    ),
    _local(
        "buffer-loop-hoisting",
        "Move allocations out of sequential loops",
        "insitu.bufferize.copies.lifetimes:hoist_from_loops",
    ),
    _local(
        "promote-buffers-to-stack",
        "Turn small heap buffers into stack buffers",
        "insitu.bufferize.copies.lifetimes:promote_to_stack",
        integer("max-alloc-size-in-bytes", "The largest buffer to promote", 1024),
        integer("max-rank-of-allocated-memref", "The highest rank, if its sizes are ranks", 1),
    ),
    _local(
        "optimize-allocation-liveness",
        "Move each dealloc up to the last use of its buffer",
        "insitu.bufferize.copies.lifetimes:free_early",
    ),
    Pass(
        "ownership-based-buffer-deallocation",
        "Free each heap buffer once, as --buffer-deallocation-pipeline does",
        _DEALLOCATION.run,
        _DEALLOCATION.options,
        aliases=["buffer-deallocation"],
        nests=True,
    ),
    _local(
        "buffer-deallocation-simplification",
        "Decide the alias checks of bufferization.dealloc at compile time",
        "insitu.bufferize.copies.frees:simplify_deallocations",
    ),
    _local(
        "bufferization-lower-deallocations",
        "Turn bufferization.dealloc into memref.dealloc",
        "insitu.bufferize.copies.frees:lower_deallocations",
    ),
    _local(
        "expand-realloc",
        "Turn memref.realloc into an allocation and a copy where it grows",
        "insitu.bufferize.copies.frees:expand_reallocations",
        flag("emit-deallocs", "Free the old buffer", True),
    ),
]
