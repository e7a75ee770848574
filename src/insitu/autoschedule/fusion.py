"""Which elementwise producers a consumer takes in, and the rewrites that open the way for more."""

from __future__ import annotations

import itertools
from collections import Counter
from functools import partial

from ..dialects import func, linalg
from ..ir import VIEW, AffineMap, FloatType, Operation, Value
from ..schedule import lanes
from ..schedule.combiners import summed_product
from ..schedule.fuse_elementwise import (
    Candidate,
    can_fuse_into,
    computes_nothing,
    fuse_elementwise,
    fuse_elementwise_ops,
    is_elementwise,
)
from ..schedule.nest import Nest, body_ops
from ..schedule.pack import constant_behind
from ..simplify.quantized.scaled import NARROW
from ..targets import Costs, Target
from .cost_model import is_memory_bound, work, work_worth_repeating
from .shuffles import gather_shuffles
from .siblings import merge_siblings
from .stencils import split_at_boundaries
from .traits import is_vectorizable
from .views import move_views_past

_MOST_USERS = 4  # Each gets a copy of the producer's code.
_EXTREMA = ("arith.max", "arith.min")
_MOVES = {"arith.constant", "arith.select", "arith.negf"}
_MOST_FOLLOWED = 32  # Uses, so that the pass stays linear.
_LONGEST_EPILOGUE = 128  # In ops.
_MOST_SWEEPS = 3  # Fusion after a sweep may bring other views next to an op.


def is_worth_fusing(costs: Costs, candidate: Candidate) -> bool:
    consumer, producer = candidate.consumer, candidate.producer
    if not is_vectorizable(producer):
        return False  # It would keep the consumer from being vectorized too.
    is_local = producer.op.parent is consumer.op.parent
    if _widens_a_weight(producer):
        return not lanes.obstacle(consumer.op)
    if computes_nothing(producer.op):
        return is_local or not _transposes(producer)  # Not in every iteration of a loop.
    if not is_local or lanes.obstacle(consumer.op):
        return False
    if _narrows_an_earlier_kernel(candidate):
        return False
    if not candidate.repeats_work or _widens_for_a_pool(candidate):
        return True
    if _only_dequantizes(producer, costs) and not _rereads(consumer, candidate.map):
        return not _is_compared_product(producer.op)
    if work(producer.op, costs) > work_worth_repeating(costs) or _rereads(consumer, candidate.map):
        return False
    loaded = {
        operand
        for operand, map in zip(producer.inputs, producer.maps)
        if producer.visits_once(map) and not _is_broadcast(operand)
    }
    if len(loaded) > 1 or any(operand.op and len(operand.uses) == 1 for operand in loaded):
        return False  # Either more is loaded, or one temporary only takes another's place.
    result = producer.op.result
    if len(result.uses) > _MOST_USERS or _is_compared_product(producer.op):
        return False
    return all(
        linalg.is_structured(user) and not _rereads(nest := Nest(user), nest.maps[position])
        for user, position in result.uses
    )


def _widens_a_weight(nest: Nest) -> bool:
    """Its readers do that in registers, so that no wide copy is made in each run."""
    is_widening = [op.name for op in body_ops(nest.op)] == ["arith.extf"]
    return is_widening and nest.input_count == 1 and constant_behind(nest.inputs[0]) is not None


def _widens_for_a_pool(candidate: Candidate) -> bool:
    """The pool then loads the narrow integers, which are stored in place of the wide ones."""
    names, consumer = [op.name for op in body_ops(candidate.producer.op)], candidate.consumer
    is_pool = bool(consumer.reductions) and not summed_product(consumer)
    return is_pool and names in (["arith.extsi"], ["arith.extui"])


def fuse_again(op: Operation, costs: Costs) -> None:
    """Offer a cheap op to its several users, which were fused before it took in its producers."""
    if op.name != "linalg.generic" or len(op.results) != 1:
        return
    is_cheap = work(op, costs) <= work_worth_repeating(costs)
    if 1 < len(op.result.uses) <= _MOST_USERS and is_cheap and is_elementwise(Nest(op)):
        for user in filter(can_fuse_into, op.result.users()):
            fuse_elementwise(user, partial(is_worth_fusing, costs))


def _only_dequantizes(nest: Nest, costs: Costs) -> bool:
    """Then its readers had better load the narrow integers, which are stored in its place."""
    whole = [value for value, map in zip(nest.inputs, nest.maps) if nest.visits_once(map)]
    is_float = isinstance(nest.op.result.type.element, FloatType)
    is_narrow = len(whole) == 1 and whole[0].type.element in NARROW
    return is_float and is_narrow and is_memory_bound(nest.op, costs)


def _narrows_an_earlier_kernel(candidate: Candidate) -> bool:
    """An op is the epilogue of one kernel, the latest. Of any other, the result is stored, and
    that is better done after its own epilogue has requantized it."""
    producer = candidate.producer
    if (element := producer.op.result.type.element) not in NARROW:
        return False
    own = [op for op in _kernels_before(producer.op) if op.result.type.element is not element]
    if own and candidate.consumer.reductions:
        return True
    all_kernels = _kernels_before(candidate.consumer.op) if own else []
    return bool(all_kernels) and own[-1].is_before(all_kernels[-1])


def _kernels_before(op: Operation) -> list[Operation]:
    """The reductions whose results reach only this op, by way of elementwise ones. In order."""
    pending, inside, found = [op], Counter[Value](), list[Operation]()
    for user in itertools.islice(pending, _LONGEST_EPILOGUE):
        for value in linalg.inputs(user):
            inside[value] += 1
            source = value.op
            if source is None or source.parent is not op.parent or inside[value] < len(value.uses):
                continue
            if linalg.is_structured(source) and len(source.results) == 1:
                is_reduction = "reduction" in linalg.iterator_types(source)
                (found if is_reduction else pending).append(source)
    return sorted(found, key=lambda kernel: kernel.order)


def _is_compared_product(op: Operation) -> bool:
    """Whether an extremum is taken of what the op multiplies, even once it is moved or masked.

    Repeated in another user, the product could fuse with a subtraction and skip its rounding. In a
    softmax, `x * scale - max` would then not be zero at the maximum, and its `exp` may overflow.
    """
    if all(inner.name != "arith.mulf" for inner in body_ops(op)):
        return False
    uses = list(op.result.uses)
    for user, position in itertools.islice(uses, _MOST_FOLLOWED):
        is_structured = linalg.is_structured(user)
        if is_structured and _compares(user, position):
            return True
        if user.has(VIEW) or (is_structured and {o.name for o in body_ops(user)} <= _MOVES):
            uses += [use for result in user.results for use in result.uses]
    return len(uses) > _MOST_FOLLOWED


def _compares(op: Operation, position: int) -> bool:
    if Nest(op).reductions:
        return any(inner.name.startswith((*_EXTREMA, "arith.cmpf")) for inner in body_ops(op))
    readers = (reader for arg in op.body.args[position:][:1] for reader in arg.users())
    return any(reader.name.startswith(_EXTREMA) for reader in readers)


def _transposes(nest: Nest) -> bool:
    written = [loop for loop in nest.maps[-1].positions or () if nest.sizes[loop] != 1]
    for map in nest.maps[:-1]:
        read = [loop for loop in map.positions or () if nest.sizes[loop] != 1]
        if read != [loop for loop in written if loop in read]:
            return True
    return False


def _is_broadcast(value: Value) -> bool:
    op = value.op
    if op is None or not linalg.is_structured(op) or not computes_nothing(op):
        return False
    nest = Nest(op)
    return not any(map(nest.visits_once, nest.maps[: nest.input_count]))


def _rereads(nest: Nest, map: AffineMap) -> bool:
    """Whether a reduction reads each element of an operand many times, as a contraction does."""
    return bool(nest.reductions) and not nest.visits_once(map)


def fuse_throughout(module: Operation, target: Target) -> None:
    costs = target.costs
    _fuse_all(module, costs)
    for op in reversed(module.walk()):
        if op.parent:
            fuse_again(op, costs)
    if gather_shuffles(module.walk(), costs):
        _fuse_all(module, costs)
    _move_views(module, costs)
    if split_at_boundaries(module.walk(), costs):
        _fuse_all(module, costs)
        _move_views(module, costs)
    for function in func.functions(module):
        merge_siblings(function, target)


def _fuse_all(module: Operation, costs: Costs) -> None:
    fuse_elementwise_ops(module, partial(is_worth_fusing, costs))


def _move_views(module: Operation, costs: Costs) -> None:
    """Going backwards, a view passes a whole chain of producers in one sweep."""
    for _ in range(_MOST_SWEEPS):
        if not [op for op in reversed(module.walk()) if op.parent and move_views_past(op, costs)]:
            return
        _fuse_all(module, costs)
