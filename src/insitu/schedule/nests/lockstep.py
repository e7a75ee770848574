"""Whether several trips of a loop can run in lockstep, one in each lane, and in which order of ops.

They can if

1. each op that differs between trips has a vector form, and inner loops have common bounds;
2. each carried value is a reduction, or is not read by the next trip; and
3. the ops have an order in which each dependence between trips runs forwards.
"""

from __future__ import annotations

from enum import Enum
from heapq import heappop, heappush
from typing import NamedTuple

from ...analysis.dependences import Access, Dependences, access_of, accesses_in
from ...analysis.effects import is_speculatable
from ...analysis.indices.sizes import signed_range
from ...dialects.common.slices import constant_int
from ...ir import I1, I32, FloatType, MemRefType, Operation, Value
from ...ir.bodies import outer_values
from ...ir.layouts import strided_layout
from ...ir.loops import Carried, carried_by
from ..combiners import COMBINERS
from ..lanes import ELEMENTS, is_lanewise
from ..nest import body_ops

_MOST_STRIDE = 4  # Beyond it, few of the elements in a register would be used.


class Pattern(Enum):
    """Where the elements of the lanes lie."""

    SAME = 0
    FORWARDS = 1
    BACKWARDS = -1
    STRIDED = 2  # Forwards, with gaps of a few elements.
    SCATTERED = 3


class Walk(NamedTuple):
    pattern: Pattern
    axis: int = 0
    stride: int = 1
    # Of the elements in a gap, how many below and above a lane's own the trip loads anyway.
    below: int = 0
    above: int = 0


class Lockstep(NamedTuple):
    loop: Operation
    varying: set[Value]
    walks: dict[Operation, Walk]
    masked: set[Operation]  # The accesses that only some lanes may make.
    kinds: list[str | None]  # Of the reduction that each carried value is.

    def order(self, width: int, dependences: Dependences) -> list[Operation] | None:
        """Of the ops of the body, for so many lanes."""
        loop, ops = self.loop, body_ops(self.loop)
        position = {op: i for i, op in enumerate(ops)}
        owners = [(i, access) for i, op in enumerate(ops) for access in accesses_in(op)]
        edges = {
            (i, j)
            for i, first in owners
            for j, second in owners
            if dependences.carried(first, second, loop, within=width)
        }
        if all(i < j for i, j in edges):
            return ops
        if any(op.name == "cf.assert" for op in loop.walk()):
            return None  # Nothing may get in front of its check.
        for j, op in enumerate(ops):
            edges |= {(position[v.op], j) for v in outer_values(op) if v.op in position}
        for i, first in owners:
            edges |= {
                (i, j) for j, b in owners if i < j and dependences.in_one_trip(first, b, loop)
            }
        order = _sorted_topologically(len(ops), edges)
        return [ops[i] for i in order] if len(order) == len(ops) else None


def _sorted_topologically(count: int, edges: set[tuple[int, int]]) -> list[int]:
    """Without what is in or after a cycle."""
    waiting, followers = [0] * count, [list[int]() for _ in range(count)]
    for first, second in edges:
        waiting[second] += 1
        followers[first].append(second)
    ready, order = [i for i in range(count) if not waiting[i]], []
    while ready:
        order.append(heappop(ready))
        for follower in followers[order[-1]]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heappush(ready, follower)
    return order


def varying_in(loop: Operation) -> set[Value]:
    """The values that may differ between the lanes. Those that regions hand on count as such."""
    varying = set(loop.body.args)
    for op in loop.walk()[1:]:
        if op.name == "scf.for":
            varying.update(op.body.args[1:])
        if op.regions or not varying.isdisjoint(op.operands):
            varying.update(op.results)
    return varying


def walk_of(access: Access, loop: Operation, varying: set[Value], dependences: Dependences) -> Walk:
    if varying.isdisjoint(access.indices):
        return Walk(Pattern.SAME)
    slopes = dependences.slopes(access, loop, varying) or ()
    moving = [(axis, slope) for axis, slope in enumerate(slopes) if slope]
    assert isinstance(access.buffer.type, MemRefType)
    layout = strided_layout(access.buffer.type)
    if layout and len(moving) == 1:
        ((axis, slope),) = moving
        if layout.strides[axis] == 1 and abs(slope) == 1:
            return Walk(Pattern(slope), axis)
        if layout.strides[axis] == 1 and 1 < slope <= _MOST_STRIDE and not access.writes:
            return Walk(Pattern.STRIDED, axis, slope, *_margins(access, axis, slope, dependences))
    return Walk(Pattern.SCATTERED)


def _margins(load: Access, axis: int, stride: int, dependences: Dependences) -> tuple[int, int]:
    """With them, the loads of `a[2 * i]` and of `a[2 * i + 1]` read the same registers."""
    ops, offsets = load.op.block.ops, [0]
    if any(op.name == "cf.assert" for op in ops):
        return 0, 0
    for other in filter(None, map(access_of, ops)):
        if other.buffer is load.buffer:
            pairs = zip(dependences.forms(other), dependences.forms(load))
            distances = [(theirs - ours).as_constant for theirs, ours in pairs]
            if (offset := distances.pop(axis)) and all(each == 0 for each in distances):
                offsets.append(offset)
    low, high = min(offsets), max(offsets)
    return (-low, high) if high - low < stride else (0, 0)


def find_lockstep(loop: Operation, dependences: Dependences, strict_fp: bool) -> Lockstep | None:
    """Conditions 1 and 2. `Lockstep.order` decides the third."""
    if not 0 < (constant_int(loop.operands[2]) or 0) < signed_range(I32)[-1]:
        return None
    found = Lockstep(loop, varying := varying_in(loop), {}, set(), [])
    if any(value.type not in ELEMENTS for value in varying):
        return None
    for carried in carried_by(loop):
        kind = _reduction(carried) if carried.argument.uses else None
        is_ordered = isinstance(carried.result.type, FloatType) and kind in ("add", "mul")
        if (carried.argument.uses and not kind) or (strict_fp and is_ordered):
            return None
        found.kinds.append(kind)
    divergent: set[Operation | None] = set()  # Ops whose regions only some lanes run.
    for op in loop.walk()[1:]:
        is_masked = op.parent_op in divergent
        if op.name == "scf.if":
            if is_masked or op.operands[0] in varying:
                divergent.add(op)
        elif op.name == "scf.for":
            if is_masked or not varying.isdisjoint(op.operands[:3]):
                return None
        elif access := access_of(op):
            walk = found.walks[op] = walk_of(access, loop, varying, dependences)
            if is_masked and (access.writes or not dependences.is_in_bounds(access)):
                found.masked.add(op)
            if access.buffer.type.element not in ELEMENTS - {I1}:
                return None
            if op in found.masked and walk.pattern is not Pattern.FORWARDS:
                return None
            if access.writes and walk.pattern is Pattern.SAME:
                return None
        elif op.results:
            if is_masked and not is_speculatable(op):
                return None
            if not varying.isdisjoint(op.results) and not is_lanewise(op):
                return None
        elif op.name not in ("scf.yield", "cf.assert"):
            return None
    return found


def _reduction(carried: Carried) -> str | None:
    """Its kind, if the running value is only folded into with one, chosen among and handed on."""
    running, pending = {carried.argument}, [carried.argument]
    kinds: set[str] = set()
    folds: set[Operation] = set()
    merges: list[list[Value]] = [[carried.yielded]]  # All of each have to be running values.
    while pending:
        for user, position in pending.pop().uses:
            outer, reached = user.parent_op, list(user.results)
            assert outer is not None
            if kind := _fold(user, position):
                if user in folds:
                    return None
                folds.add(user)
                kinds.add(kind)
            elif user.name == "arith.select" and position:
                merges.append(user.operands[1:])
            elif user.name == "scf.yield" and outer.name == "scf.if":
                reached = [outer.results[position]]
                merges.append([r.blocks[0].terminator.operands[position] for r in outer.regions])
            elif user.name == "scf.yield" and outer.results[position] is carried.result:
                reached = []
            elif user.name == "scf.yield" and outer is not carried.result.op:
                merges.append([carried_by(outer)[position].initial])
            elif user.name == "scf.for" and position >= 3:
                inner = carried_by(user)[position - 3]
                reached = [inner.argument, inner.result]
                merges.append([inner.yielded])
            else:
                return None
            pending += [value for value in reached if value not in running]
            running.update(reached)
    is_closed = all(running.issuperset(values) for values in merges)
    return kinds.pop() if is_closed and len(kinds) == 1 else None


def _fold(op: Operation, position: int) -> str | None:
    """The kind of reduction that an op makes into one of its operands."""
    if (op.name, position) in (("arith.subf", 0), ("arith.subi", 0), ("math.fma", 2)):
        return "add"
    return COMBINERS.get(op.name)
