"""Bufferization from a schedule."""

from __future__ import annotations

from ...dialects import linalg
from ...ir import Builder, is_unranked
from ..materialize import allocated
from .general import run_pass
from .rules import Outcome, Step, each

_LAYOUTS = {
    "InferLayoutMap": "infer-layout-map",
    "IdentityLayoutMap": "identity-layout-map",
    "FullyDynamicLayoutMap": "fully-dynamic-layout-map",
}
_SWITCHES = (
    "allow_unknown_ops",
    "bufferize_function_boundaries",
    "dump_alias_sets",
    "test_analysis_only",
    "print_conflicts",
    "check_parallel_regions",
)


@each("transform.bufferization.one_shot_bufferize")
def _bufferize(step: Step) -> Outcome:
    props = step.op.props
    if props["memcpy_op"] not in ("memref.copy", "linalg.copy"):
        raise step.op.error("expects 'memcpy_op' to be memref.copy or linalg.copy")
    if props["bufferize_function_boundaries"] and step.target.name != "builtin.module":
        raise step.fail("expected a module, to bufferize function boundaries")
    options = [f"{name.replace('_', '-')}={props[name]}" for name in _SWITCHES]
    if layout := props["function_boundary_type_conversion"]:
        options.append(f"function-boundary-type-conversion={_LAYOUTS[layout]}")
    copies = set(step.target.walk())
    run_pass(step, "one-shot-bufferize", " ".join(options))
    for op in step.target.walk() if props["memcpy_op"] == "linalg.copy" else ():
        if op.name == "memref.copy" and op not in copies and not is_unranked(op.operands[0].type):
            linalg.build_named(Builder.before(op), "linalg.copy", op.operands[:1], op.operands[1:])
            op.erase()
    return [step.target]


@each(
    "transform.bufferization.eliminate_empty_tensors",
    "transform.structured.eliminate_empty_tensors",
    consumes=False,
)
def _eliminate_empties(step: Step) -> None:
    run_pass(step, "eliminate-empty-tensors")


@each("transform.bufferization.buffer_loop_hoisting", consumes=False)
def _hoist_buffers(step: Step) -> None:
    run_pass(step, "buffer-loop-hoisting")


@each("transform.bufferization.empty_tensor_to_alloc_tensor")
def _allocate(step: Step) -> Outcome:
    return [allocated(step.target)]
