"""The steps in order."""

from __future__ import annotations

from functools import partial

from ... import simplify
from ...autoschedule.overlap import repays_a_test_for_overlap
from ...dialects import linalg
from ...ir import Builder, IntegerType, MemRefType, Operation, TensorType
from ...schedule.aliasing import has_independent_buffers
from ...schedule.fuse_elementwise import Candidate, can_fuse_into, fuse_elementwise
from ...schedule.nest import Nest, body_ops, with_operands
from ...schedule.separate import can_separate, separate
from ...targets import Costs
from .packing import pack
from .planes import Splitting
from .structured import contracted_product
from .types import is_split

_WIDEST = IntegerType(128)


def make_real(module: Operation, strict_fp: bool, has_fixed_lanes: bool) -> None:
    """Elementwise ops fuse while each has one result: the schedule would not fuse ops of two."""
    for op in () if strict_fp else filter(linalg.is_structured, module.walk()):
        if not op.results and contracted_product(nest := Nest(op)):
            _contract_tensors(nest)
    pack(module)
    simplify.canonicalize(module, fold_tensors=False)
    simplify.cse(module)
    for op in filter(can_fuse_into, reversed(module.walk())):
        if any(is_split(value.type) for value in linalg.inputs(op)):
            fuse_elementwise(op, partial(_is_worth_fusing, has_fixed_lanes))
    simplify.canonicalize(module, fold_tensors=False)
    Splitting(not strict_fp, has_fixed_lanes).split_inside(module)
    simplify.canonicalize(module, fold_tensors=False)


def _contract_tensors(nest: Nest) -> None:
    """Register tiles need planes, which a memref has not. Where its memrefs do not overlap, the op
    works on tensors instead, and its result is stored."""
    if not can_separate(nest):
        return
    if not has_independent_buffers(nest):
        if not repays_a_test_for_overlap(nest, Costs()):  # Importers know of no target.
            return
        nest = Nest(separate(nest.op))
    op, builder = nest.op, Builder.before(nest.op)
    tensors = {
        value: builder.value(
            "bufferization.to_tensor", [value], TensorType(type.shape, type.element), restrict=True
        )
        for value in dict.fromkeys(op.operands)
        if isinstance(type := value.type, MemRefType)
    }
    copy = with_operands(builder, op, [tensors.get(value, value) for value in op.operands])
    result = copy.add_result(copy.operands[-1].type)
    builder.op(
        "bufferization.materialize_in_destination", [result, nest.outputs[0]], [], writable=True
    )
    op.erase()


def _is_worth_fusing(has_fixed_lanes: bool, candidate: Candidate) -> bool:
    consumer, producer = candidate.consumer, candidate.producer.op
    if not is_split(producer.result.type) or producer.parent is not consumer.op.parent:
        return False
    types = [value.type for op in (consumer.op, producer) for value in op.body.args]
    if _WIDEST in types and not has_fixed_lanes:
        return False  # The conversion stays scalar, and would keep the arithmetic so.
    only_unpacks = [op.name for op in body_ops(producer)] == ["complex.bitcast"]
    return not candidate.repeats_work or (only_unpacks and consumer.visits_once(candidate.map))
