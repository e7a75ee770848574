"""Bufferization, and the passes on the buffers that it makes."""

from __future__ import annotations

from typing import Any

from ...ir import Operation
from .definition import Pass, choice, flag, integer, list_of, text

_LAYOUTS = ("infer-layout-map", "identity-layout-map", "fully-dynamic-layout-map")
_ENTRIES = "insitu.bufferize.passes"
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
        [flag("private-function-dynamic-ownership", "Always on, where ownership varies", True)],
        nests=True,
    ),
]
