"""Runs a chain of reductions and elementwise ops a few rows at a time, as in a softmax, so that
what passes between them stays in the first cache and never exists whole.

    %m = max(%x)             for %i { %m' = max(%x[%i])
    %r = exp(%x - %m)   =>            %r[%i] = exp(%x[%i] - %m') }
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..dialects import linalg
from ..ir import Operation, byte_size
from ..schedule.nest import Nest, axes, plain_axes
from ..targets import Costs
from .cost_model import estimate, step_work, volume
from .destinations import tile_rows
from .footprint import size_in_bytes
from .groups import Group, Member, agree, loops_across, tile_group
from .joining import Collapse, can_join_loops
from .likely import likely_size
from .reductions import reduction_before
from .steps import Steps, kind, require, require_sizes
from .traits import inner_steps, is_vectorizable

_MOST_MEMBERS = 24  # Ops in a chain, so that the pass stays linear.
_MOST_OPEN_ROWS = 4  # Bounds the storage for rows that may be very long.
_MOST_COORDINATES = 4  # Of a point in space.
_SHORT_ROW_BYTES = 16  # Those of such a point. Vectors run across rows this short,
_MOST_SHORT_ROWS = 64  # so a tile needs many.


@kind("rows")
class Rows(NamedTuple):
    """Runs an op and the chain of its producers in tiles of `sizes`. Gives the ops in the tiles."""

    sizes: dict[int, int]

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        root, costs = nests[0], steps.target.costs
        require(_can_join(root, costs), root, "it cannot end a chain of ops on rows")
        members, rows = _chain(root, costs)
        require_sizes(root, "sizes", self.sizes, rows)

        def tile(group: Group) -> list[Group]:
            # What is left of an open loop goes row by row, which needs no masks.
            pieces = tile_group(group, self.sizes, rows)
            return [each for piece in pieces for each in _row_by_row(piece, self.sizes)]

        pieces = tile_rows(members[::-1], rows, tile, steps.target.l1_bytes // 2)
        return [member.op for piece in pieces for member in piece]


def _row_by_row(piece: Group, rows: Iterable[int]) -> list[Group]:
    sizes = Nest(piece[-1].op).sizes
    left = {row: 1 for row in rows if sizes[piece[-1].loops[row]] is None}
    return tile_group(piece, left, left)


def fuse_rows(root: Nest, steps: Steps) -> Sequence[Operation]:
    """The ops in the new loops, producers first; none if there is no such chain."""
    target, costs = steps.target, steps.target.costs
    if not _can_join(root, costs):
        return []
    largest = reduction_before(root) or root
    is_open = None in largest.sizes  # Then it may be of any size.
    if not is_open and _bytes(largest, largest.loops) <= target.l1_bytes:
        return []
    members, rows = _chain(root, costs)
    nests = [Nest(member.op) for member in members]
    if not rows or not any(nest.reductions for nest in nests[1:]):
        return []
    passed = max(size_in_bytes(nest.op.result) for nest in nests[1:])
    if not is_open and max(_bytes(root, root.loops), passed) <= target.l1_bytes:
        return []
    if joined := _join_open_loops(members, rows, steps):
        return fuse_rows(Nest(joined[-1]), steps) or joined
    row_bytes = max(
        _bytes(nest, map.dims() - {member.loops[row] for row in rows})
        for nest, member in zip(nests, members)
        for map in nest.maps
    )
    sizes = dict.fromkeys(rows, 1)
    extent = likely_size(root, rows[-1])
    most = _MOST_SHORT_ROWS if row_bytes <= _SHORT_ROW_BYTES else costs.in_flight
    if opened := [n for n, member in zip(nests, members) if None in _within(n, member, rows)]:
        # They may be very long, so few are stored, other than in the destination.
        stored = [n.op.result.type for n in opened if n.op is not root.op and not n.reductions]
        most = _MOST_OPEN_ROWS if stored in ([], [root.op.result.type]) else 2
    most = min(target.l1_bytes // 4 // row_bytes, most, extent - 1)
    candidates = range(most, most // 2, -1 if most <= costs.in_flight else -16)
    divisors = (size for size in candidates if extent % size == 0)
    sizes[rows[-1]] = next(divisors, max(most, 1))
    return steps.run(Rows(sizes), root)


def _join_open_loops(members: list[Member], rows: list[int], steps: Steps) -> list[Operation]:
    """Make one loop of the two open ones in a row, which cannot be done once it is a slice.
    Gives the ops of the chain, producers first; none if it stays as it is."""
    pairs = {}
    for member in members:
        nest, shared = Nest(member.op), {member.loops[row] for row in rows}
        if None in _within(nest, member, rows):
            pair = pairs[member.op] = nest.loops[-2:]
            if len(pair) < 2 or shared.intersection(pair) or nest.sizes[pair[1]] is not None:
                return []
            if not can_join_loops(nest, pair[0], pair[1], steps.target.costs):
                return []
    ops = [member.op for member in reversed(members)] if pairs else []
    return [steps.run(Collapse(*pairs[op]), Nest(op))[-1] if op in pairs else op for op in ops]


def _within(nest: Nest, member: Member, rows: list[int]) -> list[int | None]:
    """The sizes of one row."""
    shared = {member.loops[row] for row in rows}
    return [size for loop, size in enumerate(nest.sizes) if loop not in shared]


def chain_before(root: Nest, costs: Costs) -> list[Operation]:
    """The ops that `fuse_rows` may take together with this one."""
    members = _chain(root, costs)[0] if _can_join(root, costs) else []
    ops = [member.op for member in members]
    return ops if any("reduction" in linalg.iterator_types(op) for op in ops[1:]) else []


def _chain(root: Nest, costs: Costs) -> tuple[list[Member], list[int]]:
    """The ops that can share loops of `root`, consumers first, and those loops."""
    written = plain_axes(root.maps[-1])
    rows = sorted(root.parallels, key=written.__getitem__)
    rows = _outer(root, {row: row for row in rows}, rows)
    members = {root.op: Member(root.op, {row: row for row in rows})}
    queue: list[tuple[int, Operation]] = []
    seen: set[Operation] = set()

    def visit_producers(op: Operation) -> None:
        for operand in op.operands[: None if op is not root.op else root.input_count]:
            producer = operand.op
            if producer and producer.parent is op.parent and producer not in seen:
                seen.add(producer)
                heapq.heappush(queue, (-producer.order, producer))

    visit_producers(root.op)
    while rows and queue and len(members) < _MOST_MEMBERS:
        op = heapq.heappop(queue)[1]
        if not linalg.is_structured(op) or not _can_join(nest := Nest(op), costs):
            continue
        if op.result in root.outputs:
            continue
        if len(op.result.uses) > _MOST_MEMBERS or not all(u in members for u in op.result.users()):
            continue
        if (before := reduction_before(nest)) and not _can_join(before, costs):
            continue  # It does better as the epilogue of a contraction.
        uses = [(Nest(user), position) for user, position in op.result.uses]
        if not all(agree(nest, user, position) for user, position in uses):
            continue
        first, *others = (
            loops_across(members[user.op].loops, user.maps[position], nest.maps[-1])
            for user, position in uses
        )
        shared = [
            row for row in rows if row in first and all(o.get(row) == first[row] for o in others)
        ]
        if len(nest.loops) > len(shared):
            shared = _outer(nest, first, shared)
        if shared:
            rows, members[op] = shared, Member(op, first)
            visit_producers(op)
    return list(members.values()), rows


def _can_join(nest: Nest, costs: Costs) -> bool:
    """A contraction cannot: it needs many rows at once."""
    if len(nest.op.results) != 1 or not is_vectorizable(nest) or not nest.covers(nest.input_count):
        return False
    if any(axes(map) is None for map in nest.maps):
        return False
    inputs = nest.maps[: nest.input_count]
    if not nest.reductions or _is_over_coordinates(nest, costs):
        return True
    return any(map(nest.visits_once, inputs)) and all(
        nest.visits_once(m) or m.dims().isdisjoint(nest.reductions) for m in inputs
    )


def _is_over_coordinates(nest: Nest, costs: Costs) -> bool:
    """Whether the op works on pairs of short vectors, as for distances and forces. It has three
    loops as a matmul does, but one of them is too short to reuse anything."""
    short = [loop for loop in nest.loops if estimate(nest.sizes[loop]) <= _MOST_COORDINATES]
    inputs = nest.maps[: nest.input_count]
    is_shared = any(sum(loop in map.dims() for map in inputs) > 1 for loop in short)
    return is_shared and len(nest.loops) == 3 and step_work(nest.op, costs) > 2


def _outer(nest: Nest, loops: dict[int, int], rows: list[int]) -> list[int]:
    """The rows without any along which the op's large operands are contiguous."""
    inner = {
        loop
        for operand, map in zip(nest.op.operands, nest.maps)
        if nest.visits_once(map)
        for loop in inner_steps(map, operand.type.shape)
    }
    return [row for row in rows if loops[row] not in inner]


def _bytes(nest: Nest, loops: Iterable[int]) -> int:
    return volume(nest, loops) * byte_size(nest.outputs[0].type.element)
