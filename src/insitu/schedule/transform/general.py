"""Patterns, passes, bufferization and clean-ups, and the ops that show what a schedule does."""

from __future__ import annotations

import sys
from typing import Any

from ... import simplify
from ...dialects import linalg
from ...dialects.transform.core import option_operand
from ...dialects.transform.declaring import integer_type
from ...errors import render_diagnostic
from ...ir import (
    UNIT,
    ArrayAttr,
    Attribute,
    Builder,
    IntegerAttr,
    Operation,
    StringAttr,
    is_unranked,
    verify,
)
from ...ir.rewrite import RuleSet
from ...simplify.driver import apply_rules
from ...syntax import Printer
from ..materialize import allocated
from .rules import Outcome, Step, each, in_place, patterns, patterns_for, rule
from .state import PassError, State

_MOST_ROUNDS = 10


@each("transform.apply_patterns", consumes=False)
def _apply_patterns(step: Step) -> None:
    props, target = step.op.props, step.target
    if props["max_num_rewrites"] >= 0:
        raise step.op.error("cannot stop after a number of rewrites: remove 'max_num_rewrites'")
    sets = [patterns_for(op) for op in step.op.body.ops]
    rules = RuleSet.union(found for found in sets if not callable(found))
    rewrites = [found for found in sets if callable(found)]
    if props["apply_cse"]:
        rewrites.append(simplify.cse)
    apply_rules(target, rules)
    for _ in range(props["max_iterations"] if props["max_iterations"] > 0 else _MOST_ROUNDS):
        for rewrite in rewrites:
            rewrite(target)
        if not apply_rules(target, rules):
            break


patterns("", canonicalization=simplify.canonicalize)
in_place("transform.apply_cse", simplify.cse)
in_place("transform.apply_dce", simplify.remove_dead_code)
in_place("transform.apply_licm", lambda op: simplify.hoist_invariants(op, tensors=True))


@each("transform.verify", consumes=False)
def _verify(step: Step) -> None:
    verify(step.state.root)


@each("transform.apply_registered_pass")
def _apply_pass(step: Step) -> Outcome:
    def text(value: Any) -> str:
        if isinstance(value, ArrayAttr):
            return ",".join(map(text, value.values))
        if isinstance(value, Attribute) and (position := option_operand(value)) is not None:
            return ",".join(map(text, step.state.get(step.op.operands[1 + position])))
        return str(value.value if isinstance(value, StringAttr) else value).partition(" : ")[0]

    options = [f"{key}={{{text(value)}}}" for key, value in step.op.props["options"].items()]
    _run_pass(step, step.op.props["pass_name"], *options)
    return [step.target]


def _run_pass(step: Step, name: str, *options: str) -> None:
    try:
        step.state.run_pass(step.target, name, " ".join(options))
    except PassError as error:
        raise step.op.error(str(error)) from None


@each("transform.annotate", consumes=False)
def _annotate(step: Step) -> None:
    param = step.op.optional("param")
    value = UNIT if param is None else step.share(param)
    if param is not None and isinstance(value, int):
        value = IntegerAttr(value, integer_type(param.type))
    name, target = step.op.props["name"], step.target
    if (prop := target.definition.props.get(name)) is None:
        target.attrs[name] = value
        return
    if name == "sym_name":
        raise step.fail("cannot rename a symbol")
    try:
        target.props[name] = prop.decode(value)
    except ValueError:
        raise step.fail(f"cannot set the property '{name}' to {value}") from None


@rule("transform.print")
def _print(state: State, op: Operation) -> None:
    name, printer = op.props["name"], Printer(state.root, aliases=False)
    print(f"[[[ IR printer: {name + ' ' if name else ''}{'' if op.operands else 'top-level '}]]]")
    for target in state.get(op.operands[0]) if op.operands else [state.root]:
        text = printer.operation(target)
        if op.props["skip_regions"] and target.regions:
            text = text.partition("\n")[0] + "...}"
        print(text, flush=True)


def _remark(message: str, at: Any) -> None:
    location = at.loc if isinstance(at, Operation) or at.op is None else at.op.loc
    print(render_diagnostic("remark", message, location), file=sys.stderr)


@rule("transform.debug.emit_remark_at")
def _remark_at(state: State, op: Operation) -> None:
    for entry in state.get(op.operands[0]):
        _remark(op.props["message"], entry)


@rule("transform.debug.emit_param_as_remark")
def _remark_param(state: State, op: Operation) -> None:
    param, *anchors = op.operands
    type = integer_type(param.type)
    values = [IntegerAttr(v, type) if isinstance(v, int) else v for v in state.get(param)]
    message = " ".join(filter(None, [op.props["message"], ", ".join(map(str, values))]))
    for anchor in state.get(anchors[0]) if anchors else [op]:
        _remark(message, anchor)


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
    _run_pass(step, "one-shot-bufferize", *options)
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
    _run_pass(step, "eliminate-empty-tensors")


@each("transform.bufferization.buffer_loop_hoisting", consumes=False)
def _hoist_buffers(step: Step) -> None:
    _run_pass(step, "buffer-loop-hoisting")


@each("transform.bufferization.empty_tensor_to_alloc_tensor")
def _allocate(step: Step) -> Outcome:
    return [allocated(step.target)]
