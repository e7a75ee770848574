"""The ops on loops and branches."""

from __future__ import annotations

from ... import limits
from ...analysis.indices import known_divisor, trip_count
from ...dialects.common.slices import constant_int
from ...ir import FOR_LOOP, Builder, Operation
from ...ir.bodies import move_body
from ...lowering import affine
from .. import restructure
from ..loops import is_scf_for, peel, peel_first, unroll
from ..prefetch import pipeline
from .rules import Outcome, Results, Step, each, primitive, rule
from .state import State


@each("transform.loop.peel")
def _peel(step: Step) -> Outcome:
    loop = step.target
    if step.op.props["peel_front"]:
        return peel_first(loop)[::-1]
    if step.op.props["fail_if_already_divisible"] and is_scf_for(loop):
        first, last, stride = loop.operands[:3]
        size, ends = constant_int(stride), (constant_int(first), constant_int(last))
        if size and (
            (ends[1] - ends[0]) % size == 0
            if ends[0] is not None and ends[1] is not None
            else known_divisor(first) % size == known_divisor(last) % size == 0
        ):
            raise step.fail("failed to peel the last iteration: the step divides the range")
    return peel(loop)


@each("transform.loop.unroll")
def _unroll(step: Step) -> None:
    parameter = step.op.optional("parameter")
    factor = step.share(parameter) if parameter else step.op.props["factor"]
    if not isinstance(factor, int) or factor < 1:
        raise step.fail(f"expected a positive integer as the factor, but got {factor}")
    loop = affine.as_scf_for(step.target)
    _limit_copies(step, loop, factor)
    unroll(loop, factor)


def _limit_copies(step: Step, loop: Operation, wanted: int) -> None:
    if not loop.has(FOR_LOOP):
        return
    copies = wanted if (trips := trip_count(loop)) is None else min(wanted, trips)
    if copies > 1 and copies * len(loop.walk()) > limits.UNROLLED_OPS:
        raise step.fail(f"would make {copies} copies of the body: over {limits.UNROLLED_OPS} ops")


@each("transform.loop.pipeline")
def _pipeline(step: Step) -> Outcome:
    distance = step.op.props["read_latency"] // step.op.props["iteration_interval"]
    _limit_copies(step, step.target, distance)
    return [pipeline(step.target, max(distance, 1))]


@each("transform.loop.coalesce")
def _coalesce(step: Step) -> Outcome:
    return [restructure.coalesce(affine.as_scf_for(step.target))]


@rule("transform.loop.fuse_sibling", consumes=["target", "source"])
def _fuse_sibling(state: State, op: Operation) -> Results:
    return [[restructure.fuse_siblings(*(state.one(op, handle) for handle in op.operands))]]


@each("transform.loop.promote_if_one_iteration")
def _promote(step: Step) -> None:
    restructure.promote_if_one_iteration(step.target)


@each("transform.loop.forall_to_for")
def _forall_to_for(step: Step) -> Outcome:
    count = len(step.target.props.get("staticStep", step.op.results))
    if count != len(step.op.results):
        raise step.fail(f"expects as many results as the payload has loops: {count}")
    return restructure.forall_to_for(step.target)


@each("transform.loop.outline")
def _outline(step: Step) -> Outcome:
    return restructure.outline(step.target, step.op.props["func_name"])


@each("transform.scf.take_assumed_branch")
def _take_branch(step: Step) -> None:
    branch, number = step.target, bool(step.op.props["take_else_branch"])
    if branch.name != "scf.if" or not branch.regions[number].blocks:
        raise step.fail("requires an scf.if that has this branch")
    branch.replace_with(move_body(Builder.before(branch), branch.regions[number].blocks[0], []))


primitive("transform.loop.forall_to_parallel", restructure.forall_to_parallel)
