"""What a subscript selects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...analysis.indices import Linear, Size, folded, maximum, minimum


class Selection(NamedTuple):
    """The first three have an entry for each axis of the source."""

    offsets: list[Size]
    sizes: list[Size]
    steps: list[int]
    kept: list[int]  # The axes that a slice selects from.
    reversed: list[int]  # Positions in `kept`.
    shape: list[Size]  # With the axes that `None` adds.


def _bound(given: Size | None, default: Size, size: Size, shift: int = 0) -> Size:
    """A number counts from the end if it is negative, and is clamped. A form is trusted."""
    if given is None:
        return default
    if isinstance(given, Linear):
        return folded(given + shift)
    if given < 0:
        return folded(maximum(size + given + shift, 0))
    return folded(minimum(given + shift, size)) if given + shift else 0


def _range(part: slice, size: Size) -> tuple[Size, Size]:
    """The lowest index, and how many there are."""
    step = 1 if part.step is None else part.step
    if step > 0:
        low, high = _bound(part.start, 0, size), _bound(part.stop, size, size)
    else:
        low, high = _bound(part.stop, 0, size, 1), _bound(part.start, size, size, 1)
    length = folded(high - low)
    is_trusted = isinstance(part.start, Linear) or isinstance(part.stop, Linear)
    if isinstance(length, int) or not (is_trusted or low == 0):
        start = part.start if step > 0 and isinstance(part.start, int) and part.start > 0 else low
        length = folded(maximum(high - start, 0)) if isinstance(length, Linear) else max(length, 0)
    count = folded((length + abs(step) - 1) // abs(step)) if abs(step) > 1 else length
    if step < -1:
        low = folded(minimum(high - 1 + (count - 1) * step, high))
    return low, count


def spelled_out(key: Any, rank: int) -> list[Any]:
    """With a slice for each axis that the key leaves out."""
    parts = list(key) if isinstance(key, tuple) else [key]
    missing = rank - sum(part is not None and part is not ... for part in parts)
    if missing < 0:
        raise IndexError(f"has too many indices for an array of rank {rank}")
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def select(parts: Sequence[slice | Size | None], shape: Sequence[Size]) -> Selection:
    found = Selection([], [], [], [], [], [])
    for part in parts:
        if part is None:
            found.shape.append(1)
            continue
        axis = len(found.offsets)
        size, step = shape[axis], 1
        if isinstance(part, slice):
            (offset, count), step = _range(part, size), part.step or 1
            if step < 0:
                found.reversed.append(len(found.kept))
            found.kept.append(axis)
            found.shape.append(count)
        else:
            if isinstance(part, int) and isinstance(size, int) and not -size <= part < size:
                raise IndexError(f"takes element {part} of an axis of size {size}")
            offset, count = size + part if isinstance(part, int) and part < 0 else part, 1
        found.offsets.append(offset)
        found.sizes.append(count)
        found.steps.append(abs(step))
    return found
