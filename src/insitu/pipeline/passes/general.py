"""The passes that simplify a program at any level."""

from __future__ import annotations

import sys

from ...ir import Operation
from .definition import Pass, UsageError, choice, flag, integer, text


def _canonicalize(
    op: Operation,
    max_iterations: int,
    region_simplify: str,
    fold_tensors: bool,
    top_down: bool,
    test_convergence: bool,
) -> None:
    from ...simplify import canonicalize

    if not top_down:
        raise UsageError("--canonicalize always works top-down")
    rounds = max_iterations if max_iterations >= 0 else sys.maxsize
    regions = region_simplify not in ("disabled", "false")
    if not canonicalize(op, fold_tensors, rounds, regions) and test_convergence:
        raise op.error(f"is still changing after {rounds} rounds of --canonicalize")


def _inline(module: Operation, default_pipeline: str, inlining_threshold: int) -> None:
    from ...simplify import inline, remove_dead_symbols
    from ...simplify.inlining import Candidate
    from .manager import read_pipeline, run_step

    sizes: dict[Operation, int] = {}

    def is_small(candidate: Candidate) -> bool:
        caller = candidate.caller
        if caller not in sizes:
            sizes[caller] = len(caller.walk()) - 1
        return 100 * candidate.size <= inlining_threshold * sizes[caller]

    steps = read_pipeline(f"func.func({default_pipeline})")
    for scope in [op for op in module.walk() if op.name == "builtin.module"]:
        # Simplifying first makes calls of constant functions direct.
        for step in steps:
            run_step(scope, step, verified=False)
        inline(scope, lambda candidate: inlining_threshold < 0 or is_small(candidate))
        for step in steps:
            run_step(scope, step, verified=False)
    remove_dead_symbols(module, lambda op: op.name == "func.func" and bool(op.regions[0].blocks))


def _hoist_invariants(op: Operation) -> None:
    from ...simplify import hoist_invariants

    hoist_invariants(op, tensors=True)


def _strip_locations(root: Operation) -> None:
    for op in root.walk():
        op.loc = None
        for block in (block for region in op.regions for block in region.blocks):
            for argument in block.args:
                argument.loc = None


PASSES = [
    Pass(
        "canonicalize",
        "Fold constants, apply identities and remove dead code",
        _canonicalize,
        [
            integer("max-iterations", "The most rounds for a function; -1 for no limit", 10),
            choice(
                "region-simplify",
                "Whether to remove dead blocks, block arguments and loop results",
                ("disabled", "normal", "aggressive", "true", "false"),
                "normal",
            ),
            flag("top-down", "The only order there is", True),
            flag("test-convergence", "Fail if the rounds are not enough"),
            flag("fold-tensors", "Evaluate ops on constant tensors", True),
        ],
        local=True,
    ),
    Pass(
        "sccp",
        "Canonicalize, whose folds include these",
        "insitu.simplify:canonicalize",
        aliases=[
            "affine-simplify-structures",
            "resolve-shaped-type-result-dims",
            "resolve-ranked-shaped-type-result-dims",
        ],
        local=True,
    ),
    Pass("cse", "Merge ops that compute the same", "insitu.simplify:cse", local=True),
    Pass(
        "inline",
        "Replace calls by the bodies of their callees",
        _inline,
        [
            text("default-pipeline", "The passes to run on each function", "canonicalize"),
            integer("inlining-threshold", "The largest callee, in percent of its caller", -1),
        ],
    ),
    Pass("strip-debuginfo", "Forget all locations", _strip_locations, local=True),
    Pass("symbol-dce", "Remove unused private symbols", "insitu.simplify:remove_dead_symbols"),
    Pass(
        "loop-invariant-code-motion",
        "Move pure ops out of loops",
        _hoist_invariants,
        aliases=["affine-loop-invariant-code-motion"],
        local=True,
    ),
]
