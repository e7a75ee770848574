"""Disjoint sets, as a dict from each member to its parent. A root has no entry."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


def find(parents: dict[T, T], member: T) -> T:
    """The root of the member's set."""
    top = member
    while top in parents:
        top = parents[top]
    while member != top:
        parents[member], member = top, parents[member]
    return top


def unite(parents: dict[T, T], left: T, right: T) -> None:
    """The root of `right` becomes that of both sets."""
    left, right = find(parents, left), find(parents, right)
    if left != right:
        parents[left] = right
