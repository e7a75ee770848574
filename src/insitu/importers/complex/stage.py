"""The steps in order."""

from __future__ import annotations

from functools import partial

from ... import simplify
from ...dialects import linalg
from ...ir import IntegerType, Operation
from ...schedule.fuse_elementwise import Candidate, can_fuse_into, fuse_elementwise
from ...schedule.nest import body_ops
from .packing import pack
from .planes import Splitting
from .types import is_split

_WIDEST = IntegerType(128)


def make_real(module: Operation, strict_fp: bool, has_fixed_lanes: bool) -> None:
    """Elementwise ops fuse while each has one result: the schedule would not fuse ops of two."""
    pack(module)
    simplify.canonicalize(module)
    simplify.cse(module)
    for op in filter(can_fuse_into, reversed(module.walk())):
        if any(is_split(value.type) for value in linalg.inputs(op)):
            fuse_elementwise(op, partial(_is_worth_fusing, has_fixed_lanes))
    simplify.canonicalize(module)
    Splitting(not strict_fp, has_fixed_lanes).split_inside(module)
    simplify.canonicalize(module)


def _is_worth_fusing(has_fixed_lanes: bool, candidate: Candidate) -> bool:
    consumer, producer = candidate.consumer, candidate.producer.op
    if not is_split(producer.result.type) or producer.parent is not consumer.op.parent:
        return False
    types = [value.type for op in (consumer.op, producer) for value in op.body.args]
    if _WIDEST in types and not has_fixed_lanes:
        return False  # The conversion stays scalar, and would keep the arithmetic so.
    only_unpacks = [op.name for op in body_ops(producer)] == ["complex.bitcast"]
    return not candidate.repeats_work or (only_unpacks and consumer.visits_once(candidate.map))
