"""Ops that share their tile loops."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..dialects.common.slices import Index
from ..ir import AffineMap, Operation
from ..schedule.fuse_producer import fuse_producer
from ..schedule.nest import Nest, plain_axes
from ..schedule.shaped import replace
from ..schedule.split import split
from ..schedule.tile import tile

Size = TypeVar("Size")


class Member(NamedTuple):
    op: Operation
    loops: Mapping[int, int]  # From the group's loops to its own.

    def own(self, sizes: Mapping[int, Size]) -> dict[int, Size]:
        return {self.loops[loop]: size for loop, size in sizes.items() if loop in self.loops}


# Producers come before their consumers, and only the last member has users outside the group.
Group = list[Member]


def loops_across(loops: Mapping[int, int], near: AffineMap, far: AffineMap) -> dict[int, int]:
    """A member's loops as those of another op, given the maps of both onto one tensor."""
    axes = plain_axes(near)
    exprs = {shared: far.results[axes[own]] for shared, own in loops.items() if own in axes}
    return {shared: expr.value for shared, expr in exprs.items() if expr.kind == "dim"}


def agree(producer: Nest, consumer: Nest, position: int) -> bool:
    """Whether two ops know the same of the sizes of a tensor, and so would be tiled alike."""
    return producer.shape_seen(-1) == consumer.shape_seen(position)


def tile_group(group: Group, sizes: Mapping[int, Index], peel: Container[int]) -> list[Group]:
    root = group[-1]
    peeled = [own for shared, own in root.loops.items() if shared in peel]
    return _cut(group, lambda: [piece.op for piece in tile(root.op, root.own(sizes), peeled)])


def split_group(group: Group, loop: int, point: int) -> list[Group]:
    root = group[-1]
    return _cut(group, lambda: split(root.op, root.loops[loop], point))


def _cut(group: Group, cut_root: Callable[[], Sequence[Operation]]) -> list[Group]:
    """Cut the last member up, and compute in each piece what it needs of the others."""
    *producers, root = group
    places = {member.op: place for place, member in enumerate(group)}
    uses = [[(places[user], slot) for user, slot in member.op.result.uses] for member in producers]
    groups = []
    for piece in cut_root():
        if piece is root.op:
            return [group]
        ops = {len(producers): piece}
        for place in reversed(range(len(producers))):
            views = {ops[user].operands[slot].op for user, slot in uses[place]}
            first, *others = sorted(filter(None, views), key=lambda view: view.order)
            ops[place] = fuse_producer(first)
            for view in others:
                replace(view, ops[place].results)
        groups.append([Member(ops[place], member.loops) for place, member in enumerate(group)])
    return groups
