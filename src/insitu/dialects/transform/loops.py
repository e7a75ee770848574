"""The transform ops on loops and buffers, and insitu's own, for primitives that MLIR lacks."""

from __future__ import annotations

from ... import ir
from ...ir import Operation, define
from ..common import props
from ..common.constraints import optional
from .declaring import (
    HANDLE,
    HANDLES,
    NUMBERS,
    PARAM,
    POSITIVE,
    SCALABLE_FLAGS,
    SIZES,
    STATIC_SIZES,
    declare,
    declare_action,
    size_list,
    switch,
    verify_size_list,
)

_LAYOUTS = ("InferLayoutMap", "IdentityLayoutMap", "FullyDynamicLayoutMap")

declare(
    "loop.peel",
    results={"peeled_loop": HANDLE, "remainder_loop": HANDLE},
    props={"peel_front": switch(), "fail_if_already_divisible": switch()},
)


@define(
    "transform.loop.unroll",
    operands={"target": HANDLE, "parameter": optional(PARAM)},
    props={"factor": POSITIVE.optional()},
    format="$target [[ by $parameter^ ]] attrs : type($target) [[ , type($parameter)^ ]]",
)
def _verify_factor(op: Operation) -> None:
    if (op.optional("parameter") is None) == (op.props["factor"] is None):
        raise op.error("requires attribute 'factor', or else a parameter")


declare(
    "loop.pipeline",
    props={
        "iteration_interval": POSITIVE.defaulting_to(1),
        "read_latency": props.I64.defaulting_to(10),
    },
)
declare_action("loop.promote_if_one_iteration")
declare("loop.coalesce")
declare("loop.fuse_sibling", "$target into $source", {"target": HANDLE, "source": HANDLE})
declare("loop.forall_to_for", results={"transformed": HANDLES})
declare("loop.forall_to_parallel", results={"transformed": HANDLES})
declare(
    "loop.outline", results={"function": HANDLE, "call": HANDLE}, props={"func_name": props.STRING}
)
declare(
    "scf.take_assumed_branch",
    "$target [[ take_else_branch $take_else_branch^ ]]",
    results={},
    props={"take_else_branch": props.FLAG},
)

declare(
    "bufferization.one_shot_bufferize",
    "[[ layout { $function_boundary_type_conversion^ } ]] $target",
    props={
        "function_boundary_type_conversion": props.integer_enum(_LAYOUTS, ir.I32).optional(),
        "allow_return_allocs_from_loops": switch(),
        "allow_unknown_ops": switch(),
        "bufferize_function_boundaries": switch(),
        "dump_alias_sets": switch(),
        "test_analysis_only": switch(),
        "print_conflicts": switch(),
        "check_parallel_regions": switch(True),
        "memcpy_op": props.STRING.defaulting_to("memref.copy"),
    },
)
declare_action("bufferization.eliminate_empty_tensors")
declare_action("bufferization.buffer_loop_hoisting")
declare("bufferization.empty_tensor_to_alloc_tensor")

declare(
    "insitu.tile",
    [
        "$target",
        size_list("sizes", "static_sizes", "scalable_sizes"),
        "[[ along $along^ ]] [[ peel $peel^ ]]",
    ],
    {"target": HANDLE, "sizes": SIZES},
    {"tiles": HANDLE, "loops": HANDLE},
    props={
        "static_sizes": STATIC_SIZES,
        "scalable_sizes": SCALABLE_FLAGS,
        "along": NUMBERS,
        "peel": NUMBERS,
    },
    verify=lambda op: verify_size_list(op, "sizes", "static_sizes", "scalable_sizes"),
)
declare(
    "insitu.pack",
    [
        "$target operand $operand order $order [[ panels $panels^ of",
        size_list("widths", "static_widths"),
        "]]",
    ],
    {"target": HANDLE, "widths": SIZES},
    {"copy": HANDLE, "packed": HANDLE},
    props={
        "operand": props.I64,
        "order": NUMBERS,
        "panels": NUMBERS,
        "static_widths": STATIC_SIZES,
    },
    verify=lambda op: verify_size_list(op, "widths", "static_widths"),
)
declare(
    "insitu.split_reduction",
    ["$target along $loop ways", size_list("ways", "static_ways")],
    {"target": HANDLE, "ways": SIZES},
    {"fills": HANDLE, "partial": HANDLE, "merge": HANDLE},
    props={"loop": props.I64, "static_ways": STATIC_SIZES},
    verify=lambda op: verify_size_list(op, "ways", "static_ways"),
)
declare(
    "insitu.collapse",
    "$target loops $outer , $inner",
    props={"outer": props.I64, "inner": props.I64},
)
for _name in ("fuse_elementwise", "fuse_producer", "separate"):
    declare(f"insitu.{_name}")

# The ops in which the default schedule is written down.
declare("insitu.prepare", results={"ops": HANDLES})
declare(
    "insitu.step",
    "$kind $targets",
    operands={"targets": HANDLES},
    results={"remaining": HANDLES},
    props={"kind": props.STRING},
)
