"""The steps in order."""

from __future__ import annotations

from ... import simplify
from ...dialects import linalg
from ...ir import IntegerType, Operation
from ...schedule.fuse_elementwise import Candidate, can_fuse_into, fuse_elementwise
from ...schedule.nest import body_ops
from .packing import pack
from .planes import Splitting
from .types import is_split

_NO_VECTORS = IntegerType(128)


def make_real(module: Operation, strict_fp: bool) -> None:
    """Elementwise ops fuse while each has one result: the schedule would not fuse ops of two."""
    pack(module)
    simplify.canonicalize(module)
    simplify.cse(module)
    for op in filter(can_fuse_into, reversed(module.walk())):
        if any(is_split(value.type) for value in linalg.inputs(op)):
            fuse_elementwise(op, _is_worth_fusing)
    simplify.canonicalize(module)
    Splitting(reorders=not strict_fp).split_inside(module)


def _is_worth_fusing(candidate: Candidate) -> bool:
    consumer, producer = candidate.consumer, candidate.producer.op
    if not is_split(producer.result.type) or producer.parent is not consumer.op.parent:
        return False
    if any(value.type is _NO_VECTORS for op in (consumer.op, producer) for value in op.body.args):
        return False
    only_unpacks = [op.name for op in body_ops(producer)] == ["complex.bitcast"]
    return not candidate.repeats_work or (only_unpacks and consumer.visits_once(candidate.map))
