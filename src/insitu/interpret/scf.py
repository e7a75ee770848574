"""The scf dialect. Parallel loops run in order, their last dimension fastest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..dialects import scf
from ..ir import Operation
from .machine import Frame, Run
from .rules import Fault, Unsupported, rule
from .slices import insert_slice
from .values import signed, unsigned, wrap


def steps(lower: int, upper: int, step: int) -> range:
    if step <= 0 and lower < upper:
        raise Fault(f"has the step {step}, which is not positive")
    return range(lower, upper, max(step, 1))


def points(lowers: Sequence[int], uppers: Sequence[int], by: Sequence[int]) -> Iterator[list[Any]]:
    for point in itertools.product(*map(steps, lowers, uppers, by)):
        yield [np.int64(index) for index in point]


@rule("scf.for")
def _for(op: Operation, frame: Frame) -> Run:
    type, body = op.operands[0].type, op.body
    read = unsigned if op.props.get("unsignedCmp") else signed
    operands = frame.operands(op)
    lower, upper, step = (read(bound, type) for bound in operands[:3])
    carried = operands[3:]
    for index in steps(int(lower), int(upper), int(step)):
        carried = yield from frame.run_block(body, [wrap(lower.dtype.type(index), type), *carried])
    return carried


@rule("scf.while")
def _while(op: Operation, frame: Frame) -> Run:
    before, after = (region.blocks[0] for region in op.regions)
    carried = frame.operands(op)
    while True:
        proceed, *passed = yield from frame.run_block(before, carried)
        if not proceed:
            return passed
        carried = yield from frame.run_block(after, passed)


@rule("scf.if")
def _if(op: Operation, frame: Frame) -> Run:
    return (yield from frame.run_region(op.regions[0 if frame[op.operands[0]] else 1]))


@rule("scf.index_switch")
def _index_switch(op: Operation, frame: Frame) -> Run:
    value, cases = int(frame[op.operands[0]]), op.props["cases"]
    region = op.regions[cases.index(value) + 1 if value in cases else 0]
    return (yield from frame.run_region(region))


@rule("scf.execute_region")
def _execute_region(op: Operation, frame: Frame) -> Run:
    return (yield from frame.run_region(op.regions[0]))


@rule("scf.forall")
def _forall(op: Operation, frame: Frame) -> Run:
    """Every thread sees the shared outputs as they were before the loop."""
    body, inits = op.body, frame.group(op, "outputs")
    shared = body.args[len(body.args) - len(inits) :]
    results = {arg: np.array(init) for arg, init in zip(shared, inits)}
    for point in points(*map(frame.ints, scf.forall_bounds(op))):
        yield from frame.run_block(body, [*point, *inits])
        for insert in body.terminator.body.ops:
            if insert.name != "tensor.parallel_insert_slice":
                raise Unsupported(f"ends in '{insert.name}', which cannot be interpreted")
            insert_slice(insert, frame, results[insert.operand("dest")])
    return list(results.values())


@rule("scf.parallel")
def _parallel(op: Operation, frame: Frame) -> Run:
    totals = frame.group(op, "initVals")
    bounds = (frame.ints(op.group(name)) for name in ("lowerBound", "upperBound", "step"))
    for point in points(*bounds):
        values = yield from frame.run_block(op.body, point)
        for i, region in enumerate(op.body.terminator.regions):
            (totals[i],) = yield from frame.run_region(region, [totals[i], values[i]])
    return totals
