"""Bufferization, and the passes on the buffers that it makes."""

from __future__ import annotations

from typing import Any

from ...ir import Operation
from .definition import Option, Pass, choice, flag, integer, list_of, text

_LAYOUTS = ("infer-layout-map", "identity-layout-map", "fully-dynamic-layout-map")
_ENTRIES = "insitu.bufferize.passes"
_OWNERSHIP = flag("private-function-dynamic-ownership", "Always on, where ownership varies", True)
_CHECK = flag("check", "Verify the result with the independent checker")


def _deallocate(module: Operation, private_function_dynamic_ownership: bool) -> None:
    from ...bufferize.deallocate import deallocate
    from ...bufferize.passes import warn_of_option

    if not private_function_dynamic_ownership:
        why = "private functions pass ownership wherever it varies"
        warn_of_option("private_function_dynamic_ownership=false", why)
    deallocate(module)


def _one_shot(module: Operation, create_deallocs: bool, **given: Any) -> None:
    from ...bufferize.passes import one_shot_bufferize

    one_shot_bufferize(module, **given)
    if create_deallocs and not given["test_analysis_only"]:
        _deallocate(module, private_function_dynamic_ownership=True)


PASSES = [
    Pass(
        "insitu-bufferize",
        "Bufferize under insitu's conventions: read-only arguments, results in out-parameters",
        f"{_ENTRIES}:insitu_bufferize",
        [
            list_of("donate", "Arguments of public functions that a result may overwrite", int),
            _CHECK,
        ],
    ),
    Pass(
        "one-shot-bufferize",
        "Bufferize under upstream's conventions",
        _one_shot,
        [
            flag("bufferize-function-boundaries", "Change signatures, calls and returns too"),
            choice(
                "function-boundary-type-conversion", "Layouts in signatures", _LAYOUTS, _LAYOUTS[0]
            ),
            choice(
                "unknown-type-conversion",
                "Layouts that cannot be inferred",
                _LAYOUTS[1:],
                _LAYOUTS[2],
            ),
            flag("allow-unknown-ops", "Leave ops that have no rule on tensors"),
            flag("allow-return-allocs-from-loops", "Always on: a loop may yield any tensor", True),
            flag("allow-return-allocs", "Always on: a function may return any tensor", True),
            flag("create-deallocs", "Run --buffer-deallocation-pipeline afterwards"),
            list_of("dialect-filter", "Bufferize only the ops of these dialects"),
            integer("buffer-alignment", "Of new buffers, in bytes; 0 for none", 64),
            flag("check-parallel-regions", "Give each thread its own destinations", True),
            flag("copy-before-write", "Skip the analysis, and copy before every write"),
            list_of("no-analysis-func-filter", "Copy before every write in these functions"),
            flag("must-infer-memory-space", "Refuse a buffer whose memory space is not given"),
            flag("use-encoding-for-memory-space", "Take a tensor's encoding as its memory space"),
            flag("test-analysis-only", "Annotate the ops with the decisions, and change nothing"),
            flag("print-conflicts", "With test-analysis-only, annotate each conflict"),
            flag("dump-alias-sets", "With test-analysis-only, annotate what shares a buffer"),
            text("analysis-heuristic", "Has no meaning here: there is one order of analysis"),
            integer("analysis-fuzzer-seed", "Has no meaning here: there is one order of analysis"),
            _CHECK,
        ],
    ),
    Pass(
        "buffer-results-to-out-params",
        "Compute memref results into buffers that the caller passes",
        f"{_ENTRIES}:results_to_out_params",
        [
            flag("modify-public-functions", "Change public functions too", True),
            flag("add-result-attr", "Mark the new arguments with bufferize.result"),
            flag("hoist-static-allocs", "Always on: a result is computed where it goes", True),
            flag("hoist-dynamic-allocs", "Always on, where the arguments give the sizes", True),
        ],
    ),
    Pass(
        "buffer-deallocation-pipeline",
        "Free each heap buffer once, soon after its last use",
        _deallocate,
        [_OWNERSHIP],
        nests=True,
    ),
]


def _partial(stem: str, what: str, *chosen: str) -> Pass:
    def run(module: Operation) -> None:
        from ...bufferize.partial import bufferize_only

        bufferize_only(module, chosen)

    return Pass(f"{stem}-bufferize", f"Bufferize only {what}", run, nests=stem != "func")


def _local(name: str, summary: str, function: str, *options: Option) -> Pass:
    return Pass(name, summary, function, options, local=True)


BUFFER_PASSES = [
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
        "insitu.bufferize.copies.signatures:drop_equivalent_results",
        [flag("modify-public-functions", "Change public functions too")],
    ),
    _local(
        "copy-removal",
        "Remove the copies and scratch buffers that no reader or alias needs",
        "insitu.bufferize.copies.removal:remove_copies",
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
        _deallocate,
        [_OWNERSHIP],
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
