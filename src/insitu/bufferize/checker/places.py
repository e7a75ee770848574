"""Parts of buffers, with symbolic bounds. Every question is answered on the safe side.

A place is a box in its root, then perhaps a box in a reshape of that box, and so on. Each axis of
a box keeps the ranges of all the views that led to it, outermost first: a tile is known to lie in
the slice that it was taken from, even where their bounds cannot be compared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from ...analysis.indices import Linear
from .pointers import Root

ZERO, ONE = Linear(0), Linear(1)

# Forgetting a range in the middle of an axis only makes fewer things provable. The schedule of an
# open size nests a strip, a version, and a remainder for each smaller tile.
_MOST_RANGES = 32


class Extent(NamedTuple):
    """The size of a buffer along an axis, as a term of a linear form. It is never negative."""

    buffer: Root
    axis: int


class Range(NamedTuple):
    offset: Linear
    size: Linear
    stride: Linear = ONE

    @property
    def last(self) -> Linear:
        return self.offset + (self.size - 1) * self.stride


Axis = tuple[Range, ...]  # The first range is the whole axis, the last is the box's own.


class Box(NamedTuple):
    axes: tuple[Axis, ...]
    kept: tuple[int, ...]  # The axes that the view has. The others have size 1.
    opaque: Hashable = None  # The view that made these coordinates, unless it is a reshape.

    @property
    def extents(self) -> list[Linear]:
        return [axis[0].size for axis in self.axes]

    @property
    def is_whole(self) -> bool:
        return all(axis[-1] == axis[0] for axis in self.axes)


class Place(NamedTuple):
    root: Root
    boxes: tuple[Box, ...]

    @property
    def sizes(self) -> list[Linear]:
        box = self.boxes[-1]
        return [box.axes[axis][-1].size for axis in box.kept]

    def with_last(self, box: Box) -> Place:
        return Place(self.root, (*self.boxes[:-1], box))


def whole_box(sizes: Sequence[Linear], opaque: Hashable = None) -> Box:
    return Box(tuple((Range(ZERO, size),) for size in sizes), tuple(range(len(sizes))), opaque)


def whole(place: Place) -> Place:
    """All of its root."""
    return Place(place.root, (whole_box(place.boxes[0].extents),))


# Views.


def sliced(place: Place, ranges: Sequence[Range], kept: Iterable[int] | None = None) -> Place:
    return _narrowed(place, [(part,) for part in ranges], kept)


def _narrowed(place: Place, parts: Sequence[Sequence[Range]], kept: Iterable[int] | None) -> Place:
    if len(place.boxes[-1].kept) != len(parts):
        place = with_rank(place, len(parts))
    box = place.boxes[-1]
    axes = list(box.axes)
    for axis, ranges in zip(box.kept, parts):
        base = axes[axis][-1]
        for offset, size, stride in ranges:
            step = ONE if size == ONE else stride * base.stride
            axes[axis] = _within(axes[axis], Range(base.offset + offset * base.stride, size, step))
    remaining = box.kept if kept is None else tuple(box.kept[position] for position in kept)
    return place.with_last(Box(tuple(axes), remaining, box.opaque))


def with_rank(place: Place, rank: int) -> Place:
    """An unranked buffer counts as having rank 0, and as reshaped once its rank shows."""
    return reshaped(place, _own_extents(place.root, rank))


def _own_extents(root: Root, rank: int) -> list[Linear]:
    return [Linear(0, {Extent(root, axis): 1}) for axis in range(rank)]


def _within(axis: Axis, part: Range) -> Axis:
    if part == axis[-1]:
        return axis
    return (*axis[: _MOST_RANGES - 2], *axis[_MOST_RANGES - 2 :][-1:], part)


def reshaped(place: Place, sizes: Sequence[Linear]) -> Place:
    place = _unshaped(place)
    if _same_shape(place.sizes, sizes):
        return place
    return Place(place.root, (*place.boxes, whole_box(sizes)))


def _unshaped(place: Place) -> Place:
    """The same elements, without a last reshape that selects none of them."""
    box = place.boxes[-1]
    if len(place.boxes) > 1 and box.opaque is None and box.is_whole:
        return Place(place.root, place.boxes[:-1])
    return place


def _same_shape(left: Sequence[Linear], right: Sequence[Linear]) -> bool:
    """They hold equally many elements, so all sizes but one decide the last."""
    return len(left) == len(right) and sum(a != b for a, b in zip(left, right)) <= 1


# Comparisons.


def _at_most(left: Linear, right: Linear) -> bool:
    if left.constant > right.constant:
        return False
    if left.terms == right.terms:
        return True
    return all(isinstance(term, Extent) and n > 0 for term, n in (right - left).terms.items())


def _differ(left: Linear, right: Linear) -> bool:
    return left.terms == right.terms and left.constant != right.constant


def _is_multiple(form: Linear, step: int) -> bool:
    return all(number % step == 0 for number in (form.constant, *form.terms.values()))


def _is_forward(part: Range) -> bool:
    return not part.stride.terms and part.stride.constant > 0


def _ends_before(part: Range, bound: Linear) -> bool:
    if part.size.terms or part.offset.terms != bound.terms:
        return _at_most(part.last + 1, bound)
    return part.offset.constant + (part.size.constant - 1) * part.stride.constant < bound.constant


def _apart(left: Range, right: Range) -> bool:
    if _at_most(left.size, ZERO) or _at_most(right.size, ZERO):
        return True
    if not (_is_forward(left) and _is_forward(right)):
        return False
    if _ends_before(left, right.offset) or _ends_before(right, left.offset):
        return True
    step = math.gcd(*(part.stride.constant for part in (left, right) if part.size != ONE))
    distance = right.offset - left.offset
    return (
        step > 1 and math.gcd(step, *distance.terms.values()) == step > distance.constant % step > 0
    )


def _inside(inner: Range, outer: Range) -> bool:
    if inner == outer:
        return True
    if not (_is_forward(inner) and _is_forward(outer) and _at_most(outer.offset, inner.offset)):
        return False
    step = outer.stride.constant
    on_grid = _is_multiple(inner.offset - outer.offset, step)
    on_grid &= inner.size == ONE or inner.stride.constant % step == 0
    return on_grid and _at_most(inner.last, outer.last)


def _axis_inside(inner: Axis, outer: Axis) -> bool:
    return _inside(outer[0], outer[-1]) or any(_inside(part, outer[-1]) for part in inner[::-1])


def _same_frame(left: Box, right: Box) -> bool:
    return left.opaque is right.opaque and _same_shape(left.extents, right.extents)


def _same_box(left: Box, right: Box) -> bool:
    """Sizes need only not differ: both boxes are known to have the shape of the same tensor."""
    if left is right:
        return True
    for axis, (ours, theirs) in enumerate(zip(left.axes, right.axes)):
        a, b = ours[-1], theirs[-1]
        if a.offset != b.offset or _differ(a.size, b.size):
            return False
        if (axis in left.kept) != (axis in right.kept) and a.size != b.size:
            return False
        if a.stride != b.stride and ONE not in (a.size, b.size):
            return False
    return True


def _shared_depth(left: Place, right: Place) -> int:
    """The last level at which two places in one root have the same coordinates."""
    depth, limit = 0, min(len(left.boxes), len(right.boxes)) - 1
    while (
        depth < limit
        and _same_box(left.boxes[depth], right.boxes[depth])
        and _same_frame(left.boxes[depth + 1], right.boxes[depth + 1])
    ):
        depth += 1
    return depth


def same(left: Place, right: Place) -> bool:
    """Whether a tensor that lies in one of them, and fits the other, lies in the other."""
    if left is right:
        return True
    if left.root is not right.root:
        return False
    left, right = _unshaped(left), _unshaped(right)  # A reshape keeps the order of the elements.
    if len(left.boxes) != len(right.boxes):
        return False
    depth = _shared_depth(left, right)
    return depth == len(left.boxes) - 1 and _same_box(left.boxes[depth], right.boxes[depth])


def may_be_same(left: Place, right: Place) -> bool:
    """Whether only symbols stand in the way of `same`."""
    pairs = zip(left.boxes[-1].axes, right.boxes[-1].axes)
    return len(left.boxes) == len(right.boxes) and not any(
        _differ(a[-1].offset, b[-1].offset) for a, b in pairs
    )


def overlap(left: Place, right: Place) -> bool:
    """Whether places in one root may share an element."""
    if left.root is not right.root:
        return False
    depth = _shared_depth(left, right)
    for ours, theirs in zip(left.boxes[depth].axes, right.boxes[depth].axes):
        for a in ours[1:] or ours:
            if any(_apart(a, b) for b in theirs[1:] or theirs):
                return False
    return True


def covers(outer: Place, inner: Place) -> bool:
    if outer is inner:
        return True
    outer = _unshaped(outer)
    depth = len(outer.boxes) - 1
    if outer.root is not inner.root or _shared_depth(outer, inner) < depth:
        return False
    return all(map(_axis_inside, inner.boxes[depth].axes, outer.boxes[depth].axes))


def engulfs(outer: Place, inner: Place) -> bool:
    """Like `covers`, for an `outer` that may reach beyond the views that it was cut from."""
    if not covers(outer, inner):
        return False
    depth = len(_unshaped(outer).boxes) - 1
    return all(
        _axis_inside(ours, theirs[:count])
        for ours, theirs in zip(inner.boxes[depth].axes, outer.boxes[depth].axes)
        for count in range(2, len(theirs))
    )


# Arithmetic on sets of elements.


def without(place: Place, cut: Place) -> list[Place]:
    """Places that hold at least what is left of `place`."""
    if covers(cut, place):
        return []
    depth = _shared_depth(place, cut)
    if depth == len(cut.boxes) - 2 and cut.boxes[-1].opaque is None:
        frame = cut.with_last(whole_box(cut.boxes[-1].extents))
        if covers(frame, place) and covers(place, frame):
            return without(frame, cut)
    if not depth + 1 == len(place.boxes) == len(cut.boxes) or not overlap(place, cut):
        return [place]
    box, pieces = place.boxes[-1], []
    for position, (axis, removed) in enumerate(zip(box.axes, cut.boxes[-1].axes)):
        if _axis_inside(axis, removed):
            continue
        start, stop = axis[-1].offset, axis[-1].last + 1
        low, high = removed[-1].offset, removed[-1].last + 1
        comparable = start.terms == low.terms or stop.terms == high.terms
        if removed[-1].stride != ONE or not _is_forward(axis[-1]) or not comparable:
            return [place]
        for begin, end in ((start, low), (high, stop)):
            if not _at_most(end, begin):
                rest = _within(axis, Range(begin, end - begin))
                axes = (*box.axes[:position], rest, *box.axes[position + 1 :])
                pieces.append(place.with_last(box._replace(axes=axes)))
    return pieces


def joined(left: Place, right: Place) -> Place | None:
    """The one box that two neighbours make, if they do."""
    if left.root is not right.root or left.boxes[:-1] != right.boxes[:-1]:
        return None
    box, other = left.boxes[-1], right.boxes[-1]
    if box.opaque is not other.opaque or len(box.axes) != len(other.axes):
        return None
    unequal = [i for i, axis in enumerate(box.axes) if axis != other.axes[i]]
    if len(unequal) != 1:
        return None
    (position,) = unequal
    ours, theirs = box.axes[position], other.axes[position]
    if ours[:-1] != theirs[:-1] or len(ours) == 1:
        return None
    for low, high in ((ours[-1], theirs[-1]), (theirs[-1], ours[-1])):
        if low.stride == ONE == high.stride and low.offset + low.size == high.offset:
            axis = (*ours[:-1], Range(low.offset, low.size + high.size))
            axes = (*box.axes[:position], axis, *box.axes[position + 1 :])
            return left.with_last(box._replace(axes=axes))
    return None


def moved(place: Place, source: Place, target: Place) -> tuple[Place, bool]:
    """Where `place` is once `source` is at `target`: exactly, or else a place around its part."""
    if place is source or (place.sizes == source.sizes and same(place, source)):
        return target, True
    depth = _shared_depth(place, source)
    if depth < len(source.boxes) - 1:
        plain = _unshaped(source)
        if plain is source:
            return target, False
        return moved(place, plain, reshaped(target, plain.sizes))
    box, frame = place.boxes[depth], source.boxes[depth]
    exact, parts = covers(source, place), []
    for axis in frame.kept:
        ranges = [part for part in box.axes[axis] if part not in frame.axes[axis]]
        relative = [_relative(part, frame.axes[axis][-1]) for part in ranges]
        exact &= not relative or relative[-1] is not None
        parts.append([part for part in relative if part is not None])
    kept = [position for position, axis in enumerate(frame.kept) if axis in box.kept]
    result = _narrowed(target, parts, kept) if parts else target
    exact &= len(kept) == len(box.kept)
    for box in place.boxes[depth + 1 :] if exact else ():
        if box.opaque is not None:
            return result, False
        if frame.axes or box.extents != _own_extents(place.root, len(box.axes)):
            result = reshaped(result, box.extents)
        result = _narrowed(result, [axis[1:] for axis in box.axes], box.kept)
    return result, exact


def _relative(part: Range, frame: Range) -> Range | None:
    offset, step = part.offset - frame.offset, frame.stride.as_constant
    if step == 1:
        return part._replace(offset=offset)
    stride = frame.stride if part.size == ONE else part.stride
    if not step or not (_is_multiple(offset, step) and _is_multiple(stride, step)):
        return None
    offset, stride = (
        Linear(form.constant // step, {term: n // step for term, n in form.terms.items()})
        for form in (offset, stride)
    )
    return Range(offset, part.size, stride)


def widened(place: Place, is_stale: Callable[[Linear], bool]) -> Place:
    """A place around `place` that mentions no stale bound."""
    boxes: list[Box] = []
    for box in place.boxes:
        if boxes and any(map(is_stale, box.extents)):
            break
        axes = tuple(
            (axis[0], *(part for part in axis[1:] if not any(map(is_stale, part))))
            for axis in box.axes
        )
        boxes.append(box if axes == box.axes else box._replace(axes=axes))
        if any(new[-1] != old[-1] for new, old in zip(axes, box.axes)):
            break
    return place if tuple(boxes) == place.boxes else Place(place.root, tuple(boxes))
