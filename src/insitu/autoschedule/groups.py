"""Ops that share their tile loops: the last is cut up, and the others are fused into it."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..dialects import linalg
from ..dialects.common.slices import Index
from ..ir import AffineMap, Operation
from ..schedule.fuse import fuse_producers
from ..schedule.nest import Nest, plain_axes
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


def with_producers(piece: Operation, producers: Container[Operation]) -> list[Operation]:
    """Fuse them into a piece of their consumer. Gives the structured ops there, producers first."""
    tiles = fuse_producers(piece, producers.__contains__).values()
    return [*filter(linalg.is_structured, reversed(tiles)), piece]


def tile_group(group: Group, sizes: Mapping[int, Index], peel: Container[int]) -> list[Group]:
    root = group[-1]
    peeled = [own for shared, own in root.loops.items() if shared in peel]
    return _fused(group, [piece.op for piece in tile(root.op, root.own(sizes), peeled)])


def split_group(group: Group, loop: int, point: Index) -> list[Group]:
    root = group[-1]
    return _fused(group, split(root.op, root.loops[loop], point))


def _fused(group: Group, pieces: Sequence[Operation]) -> list[Group]:
    """For each piece of the last member, the group of the tiles that it needs of the others."""
    if pieces == [group[-1].op]:
        return [group]
    ops, groups = {member.op for member in group}, []
    for piece in pieces:
        tiles = fuse_producers(piece, ops.__contains__) | {group[-1].op: piece}
        groups.append([member._replace(op=tiles[member.op]) for member in group])
    return groups
