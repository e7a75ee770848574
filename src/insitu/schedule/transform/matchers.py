"""Tests of a structured op, which also give its sizes, operands and maps to the schedule."""

from __future__ import annotations

from ...dialects.common.props import DYNAMIC
from ...dialects.linalg import is_structured
from ...dialects.transform.declaring import HANDLE, VALUE_HANDLE
from ...dialects.transform.matchers import MATCH
from ...ir import ELEMENTWISE, FloatType, IntegerType, Operation, Value, bit_width
from ..combiners import combiners
from ..nest import Nest, body_ops, plain_axes
from .handles import chosen
from .interpreter import run_block
from .rules import Outcome, Results, Step, each, rule
from .state import Silenceable, State


def _nest(step: Step) -> Nest:
    return Nest.given_to("match", step.target)


@rule(MATCH)
def _structured(state: State, op: Operation) -> Results:
    targets = state.get(op.operands[0])
    if len(targets) != 1:
        raise op.error(f"requires exactly one payload op, but got {len(targets)}")
    yielded = op.body.terminator.operands
    for handle in filter(op.defines, yielded):  # What a failure leaves unbound is empty.
        state.bind(handle, [], op)
    try:
        if not is_structured(targets[0]):
            raise Silenceable(op, "expected a structured linalg op", targets[0])
        return run_block(state, op.body, [targets])
    except Silenceable:
        if op.props["failure_propagation_mode"] != "suppress":
            raise
    return [state.get(handle) for handle in yielded]


@each(f"{MATCH}.rank", f"{MATCH}.num_inputs", f"{MATCH}.num_inits", consumes=False)
def _count(step: Step) -> Outcome:
    nest = _nest(step)
    counts = {"rank": len(nest.sizes), "inputs": nest.input_count, "inits": len(nest.outputs)}
    return [counts[step.op.name.rpartition(".")[2].removeprefix("num_")]]


@each(f"{MATCH}.dim", consumes=False)
def _dim(step: Step) -> Outcome:
    nest = _nest(step)
    loops = chosen(step, "raw_dim_list", range(len(nest.sizes)))
    for kind in ("parallel", "reduction"):
        if step.op.props[kind] and any(nest.iterators[loop] != kind for loop in loops):
            raise step.fail(f"expected the loops {loops} to be of the kind '{kind}'")
    return [[DYNAMIC if nest.sizes[loop] is None else nest.sizes[loop] for loop in loops]]


@each(f"{MATCH}.input", f"{MATCH}.init", consumes=False)
def _operands(step: Step) -> Outcome:
    nest, props, group = _nest(step), step.op.props, step.op.name.endswith("input")
    numbers = chosen(step, "raw_position_list", nest.op.span("inputs" if group else "outputs"))
    values, maps = [nest.op.operands[i] for i in numbers], [nest.maps[i] for i in numbers]
    if props["permutation"] and not all(map.is_permutation for map in maps):
        raise step.fail("expected indexing maps that are permutations")
    if props["projected_permutation"] and any(len(plain_axes(m)) < len(m.results) for m in maps):
        raise step.fail("expected indexing maps that are projected permutations")
    if not step.op.results or VALUE_HANDLE.accepts(step.op.result.type):
        return [values]
    if not HANDLE.accepts(step.op.result.type):
        return [maps]
    if any(value.op is None for value in values):
        raise step.fail("expected operands that are produced by ops")
    return [[value.op for value in values]]


@each(f"{MATCH}.result", consumes=False)
def _result(step: Step) -> Outcome:
    position, results = step.op.props["position"], step.target.results
    if not -len(results) <= position < len(results):
        raise step.fail(f"found no result #{position}")
    if VALUE_HANDLE.accepts(step.op.result.type):
        return [results[position]]
    users = results[position].users()
    if not users or (step.op.props["single"] and len(users) > 1):
        raise step.fail(f"found {len(users)} users of result #{position}")
    return [users[-1]]


@rule(f"{MATCH}.elemental_bitwidth")
def _bit_width(state: State, op: Operation) -> Results:
    elements = [value.type.element for value in state.get(op.operands[0])]
    if not all(isinstance(element, IntegerType | FloatType) for element in elements):
        raise Silenceable(op, "expected values with integers or floats as elements")
    return [list(map(bit_width, elements))]


@each(f"{MATCH}.classify_contraction_dims", consumes=False)
def _contraction_dims(step: Step) -> Outcome:
    nest = _nest(step)
    if (nest.input_count, len(nest.maps)) != (2, 3):
        raise step.fail("expected two inputs and one output")
    left, right, out = (set(plain_axes(map)) for map in nest.maps)
    reductions = {loop for loop, kind in enumerate(nest.iterators) if kind == "reduction"}
    out -= reductions
    roles = out & left & right, out & left - right, out & right - left, reductions & left & right
    return list(map(sorted, roles))


def _before_casts(value: Value) -> Value:
    while value.op is not None and len(value.op.operands) == 1 and value.op.has(ELEMENTWISE):
        value = value.op.operands[0]
    return value


def _is_contraction(nest: Nest, product: str, total: str) -> bool:
    body = nest.op.body
    last = _before_casts(body.terminator.operands[0]).defined_by(total)
    if len(body.args) != 3 or last is None:
        return False
    operands = set(map(_before_casts, last.operands))
    terms = [value.defined_by(product) for value in operands - {body.args[2]}]
    if len(operands) != 2 or len(terms) != 1 or terms[0] is None:
        return False
    return set(map(_before_casts, terms[0].operands)) == set(body.args[:2])


@each(f"{MATCH}.body", consumes=False)
def _body(step: Step) -> None:
    nest, props = _nest(step), step.op.props
    body = nest.op.body
    if props["passthrough"]:
        holds = body.terminator.operands == body.args[: nest.input_count]
    elif props["elementwise"]:
        scalar = ("arith.constant", "linalg.index", "tensor.extract", "affine.apply")
        holds = set(nest.iterators) <= {"parallel"}
        holds &= all(map.is_permutation for map in nest.output_maps)
        holds &= all(op.has(ELEMENTWISE) or op.name in scalar for op in body_ops(nest.op))
    elif props["contraction"] is not None:
        holds = _is_contraction(nest, *props["contraction"])
    else:
        holds = 0 <= props["reduction_position"] < len(combiners(nest) or ())
    if not holds:
        raise step.fail("found a body of another kind")
