"""Splits an elementwise op, or a sum, where what it reads passes from one source to another, so
that nothing is padded, rolled or concatenated first.

    f(concat(%a, %b), %c)   =>   f(%a, first part of %c), f(%b, second part of %c)

The large pieces read their sources in place. Thin ones at the borders are not split again, and read
small copies instead.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from ..ir import Builder, Operation, Value
from ..schedule.nest import Nest, plain_axes
from ..schedule.shaped import replace
from ..schedule.window import compute_into
from ..targets import Costs
from .boundaries import boundaries, is_joint, is_static_slice, slice_at_the_source
from .destinations import choose_destination
from .footprint import is_operand_of, may_reach
from .likely import likely_size
from .views import is_plain, stands_alone

Ranges = list[range]  # One for each loop.

_MOST_PIECES = 16
_MOST_READERS = 32
# A piece with at most this share of an axis is a border.
_THIN = 8


def split_at_boundaries(ops: list[Operation], costs: Costs) -> bool:
    """Cut the readers of each concatenation or padding that then goes. Says if there was any."""
    least = costs.negligible_bytes // 2  # To copy less, in and out, is quicker than to split.
    joints = [op for op in ops if is_joint(op) and may_reach(op.result, least)]
    readers: dict[Operation, None] = {}
    for found in map(_readers, joints):
        if all(_pieces(Nest(op), costs) for op in found):
            readers |= dict.fromkeys(found)
    for op in sorted(readers, key=lambda op: -op.order):
        if op.parent is not None:
            _cut(op, costs)
    for joint in reversed(joints):
        if joint.parent is not None and not joint.result.uses:
            replace(joint, joint.operands[:1])
    return bool(readers)


def _readers(joint: Operation) -> list[Operation]:
    """All that use it, directly or through views; none unless each can be cut."""
    pending, readers = [joint], dict[Operation, None]()
    for op in pending:
        if len(pending) + len(readers) + len(op.result.uses) > _MOST_READERS:
            return []
        for user, position in op.result.uses:
            if user.parent is not joint.parent:
                return []
            if is_static_slice(user) or is_joint(user):
                pending += [user] * (user not in pending)
            elif not is_operand_of("inputs", user, position):
                return []
            elif stands_alone(user) or _reduces_alone(user, joint):
                readers[user] = None
            else:
                return []
    return list(readers)


def _reduces_alone(op: Operation, joint: Operation) -> bool:
    """Whether it is a reduction such as a sum, and the only user of a pad. With one reduction loop,
    its pieces keep the order of the elements."""
    if joint.name != "tensor.pad" or joint.result.users() != [op]:
        return False
    nest = Nest(op)
    return (
        len(nest.reductions) == len(op.results) == 1
        and nest.covers(-1)
        and nest.visits_once(nest.maps[op.operands.index(joint.result)])
        and is_plain(nest)
    )


def _pieces(nest: Nest, costs: Costs) -> list[Ranges]:
    """As ranges of the loops. None if they would be too many, or their rows too short."""
    written = plain_axes(nest.maps[-1])
    loops = sorted(nest.parallels, key=written.__getitem__) + nest.reductions
    everything = [range(likely_size(nest, loop)) for loop in range(len(nest.sizes))]
    pieces = list(itertools.islice(_divide(nest, everything, loops), _MOST_PIECES + 1))
    largest = max(pieces, key=lambda piece: math.prod(map(len, piece)))
    is_ragged = any(
        len(largest[i]) < min(costs.full_speed_row // 2, len(everything[i])) for i in loops[-1:]
    )
    return [] if is_ragged or len(pieces) > _MOST_PIECES else pieces


def _divide(nest: Nest, piece: Ranges, loops: list[int]) -> Iterator[Ranges]:
    if not loops:
        yield piece
        return
    loop, extent = loops[0], len(piece[loops[0]])
    places = {0, extent}
    for operand, map in zip(nest.inputs, nest.maps):
        if (axis := plain_axes(map).get(loop)) is not None and nest.sizes[loop] is not None:
            window = {
                i: (piece[e.value].start, len(piece[e.value])) if e.kind == "dim" else (0, 1)
                for i, e in enumerate(map.results)
                if e.kind != "dim" or nest.sizes[e.value] is not None
            }
            places |= boundaries(operand, window, axis)
    for start, stop in itertools.pairwise(sorted(places)):
        part = [*piece[:loop], range(start, stop), *piece[loop + 1 :]]
        is_border = (stop - start) * _THIN <= extent
        yield from [part] if is_border else _divide(nest, part, loops[1:])


def _cut(op: Operation, costs: Costs) -> None:
    pieces = _pieces(Nest(op), costs)
    if len(pieces) < 2:
        slice_at_the_source(op)
        return
    joints = [operand.op for operand in op.operands if operand.op and is_joint(operand.op)]
    nest = Nest(choose_destination(Nest(op), joints))
    builder = Builder.before(nest.op)
    results: list[Value] = nest.outputs
    for piece in pieces:
        window = {
            loop: (span.start, len(span))
            for loop, span in enumerate(piece)
            if nest.sizes[loop] not in (len(span), None)
        }
        part, results = compute_into(builder, nest, window, results)
        slice_at_the_source(part)
    replace(nest.op, results)
