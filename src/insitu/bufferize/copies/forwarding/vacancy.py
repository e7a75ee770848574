"""Whether a temporary may take a place that other accesses touch too."""

from __future__ import annotations

from collections.abc import Callable

from ....analysis import parts
from ....analysis.accesses import Access, BufferAccesses, Location, in_step
from ....ir import FRESH, Value
from .. import views


def is_vacant(
    accesses: BufferAccesses,
    place: Location,
    span: tuple[int, int],
    is_harmless: Callable[[Access], bool],
) -> bool:
    """Whether each access between the positions of `span` misses `place`, or is harmless."""
    others = views.nearby(accesses, place, *span)
    return others is not None and all(
        not accesses.may_overlap(other, place) or is_harmless(other) for other in others
    )


def coincide(fixed: Access, moved: Access, place: Location) -> bool:
    """Whether one op makes both accesses, and they visit each element together once the buffer of
    `moved` is at `place`. One of them may then be a write."""
    return (
        fixed.op is moved.op
        and fixed.root is place.root
        and parts.same(fixed.path, parts.extend(place.path, moved.path))
        and in_step(fixed.op, fixed.operand, moved.operand)
    )


def is_read_by_first_op(other: Access, own: list[Access], place: Location) -> bool:
    """Whether `other` reads what is at `place` just as the first of `own` overwrites it."""
    firsts = (access for access in own if access.op is other.op)
    is_first = not other.writes and bool(own) and other.op is own[0].op
    return is_first and all(coincide(other, access, place) for access in firsts)


def reads_of(accesses: BufferAccesses, write: Access, dying: Value) -> list[Access]:
    """Those of the writing op that may reach `dying`, as through a conditional's result."""
    return [
        access
        for access in accesses.between(dying, write.position, accesses.end[write.op])
        if access.root is dying or not (access.root and access.root.defined_as(FRESH))
        if access.root is not write.root
    ]


def may_overwrite(accesses: BufferAccesses, write: Access, dying: Value, place: Location) -> bool:
    """Whether the op reads each element of `dying`, once at `place`, just where it writes it."""
    reads = reads_of(accesses, write, dying)
    return bool(reads) and all(
        not read.writes
        and (read.root is dying or accesses.is_handed_on_whole(dying))
        and coincide(write, read, place)
        for read in reads
    )
