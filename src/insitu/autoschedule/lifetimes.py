"""Rewrites after which a large tensor dies sooner, or never exists whole."""

from __future__ import annotations

import itertools
from contextlib import suppress
from functools import partial

from ..dialects import arith
from ..ir import Attribute, Operation
from ..schedule.fuse import fuse_producer
from ..schedule.fuse_elementwise import fuse_elementwise, is_elementwise
from ..schedule.nest import Nest, Refusal, body_ops
from ..targets import Costs
from .boundaries import is_static_slice
from .destinations import filler_of
from .footprint import MOST_USES, is_kernel, is_operand_of, size_in_bytes
from .fusion import is_worth_fusing


def compare_after_clamping(op: Operation, costs: Costs) -> None:
    """`x > c` holds just if `max(x, c) > c`. So the gradient of a ReLU needs only its result."""
    if not op.results or not is_elementwise(nest := Nest(op)) or nest.input_count != 1:
        return
    source, (clamp, *others) = op.operands[0], body_ops(op) or [op]
    if others or clamp.name not in ("arith.maximumf", "arith.maxnumf"):
        return
    bound = arith.constant_attr(clamp.operands[1])
    if bound is None or clamp.operands[0] is not op.body.args[0] or len(source.uses) > MOST_USES:
        return
    if nest.maps[0] is not nest.maps[1] or op.body.terminator.operands[0] is not clamp.result:
        return
    uses = [(user, position) for user, position in source.uses if user is not op]
    if source.op is None or source.type is not op.result.type or not uses:
        return
    if all(_only_exceeds(*use, bound) and _follows(use[0], op) for use in uses):
        for user, position in uses:
            user.set_operand(position, op.result)
        fuse_elementwise(op, partial(is_worth_fusing, costs))


def _follows(later: Operation, earlier: Operation) -> bool:
    return later.parent is earlier.parent and earlier.is_before(later)


def _only_exceeds(user: Operation, position: int, bound: Attribute) -> bool:
    if not is_operand_of("inputs", user, position):
        return False
    return all(
        test.name == "arith.cmpf"
        and (test.props["predicate"], side) == ("ogt", 0)
        and arith.constant_attr(test.operands[1]) is bound
        for test, side in user.body.args[position].uses
    )


def compute_slices_apart(op: Operation, least_bytes: int) -> None:
    """A kernel whose result is only cut into parts, such as queries, keys and values, becomes one
    for each part. Then each part can die, or run in strips, by itself."""
    if len(op.results) != 1 or size_in_bytes(op.result) < least_bytes or not is_kernel(op):
        return
    views = op.result.users()
    if len(views) > MOST_USES or any(
        v.parent is not op.parent or not is_static_slice(v) for v in views
    ):
        return
    if all(_are_apart(*pair) for pair in itertools.combinations(views, 2)):
        with suppress(Refusal):
            for view in views:
                initial = fuse_producer(view).operands[-1].defined_by("tensor.extract_slice")
                if initial and filler_of(initial.operands[0]):
                    fuse_producer(initial)


def _are_apart(*views: Operation) -> bool:
    spans = zip(*(view.props[f"static_{name}"] for view in views for name in ("offsets", "sizes")))
    return any(a + m <= b or b + n <= a for a, m, b, n in spans if None not in (m, n))
