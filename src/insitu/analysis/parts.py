"""Parts of a buffer, as paths of slices and reshapes from the whole, and how two of them meet.

Every test errs towards "may overlap". Symbolic offsets are compared as if each value in them
were the same on both sides, so callers drop a slice whose values a loop may have changed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ..dialects.common.slices import Slice, kept_dimensions
from ..ir import Shape, Type, Value, is_unranked
from .indices import Linear, LinearForms

_LONGEST_PATH = 8
_ONE = Linear(1)


class Axis(NamedTuple):
    offset: Linear
    size: Linear
    stride: Linear


class Box(NamedTuple):
    axes: tuple[Axis, ...]
    kept: tuple[int, ...]  # The axes that remain as dimensions of the view.
    # The last few boxes that it was cut from. It lies within them, whatever their sizes.
    cut_from: tuple[tuple[Axis, ...], ...] = ()


class Reshape(NamedTuple):
    """Each side is a shape, or the value that has it if its type does not determine it."""

    before: Hashable
    after: Hashable


# None stands for an unknown part of what the path has reached, and ends it.
Path = tuple[Box | Reshape | None, ...]

WHOLE: Path = ()
SOMEWHERE: Path = (None,)


def slice_path(forms: LinearForms, slice: Slice, source: Shape, shape: Shape | None = None) -> Path:
    """`shape` is that of the view, if it drops unit dimensions."""
    axes = []
    for offset, size, stride in zip(*slice):
        length = forms(size)
        is_unit = stride == 1 or length == _ONE
        axes.append(Axis(forms(offset), length, _ONE if is_unit else forms(stride)))
    kept = range(len(axes)) if shape is None else kept_dimensions(slice.shape, shape)
    if kept is None:
        return SOMEWHERE
    if all(_spans(axis, extent) for axis, extent in zip(axes, source)):
        after = tuple(source[axis] for axis in kept)
        return WHOLE if after == source else (Reshape(source, after),)
    return (Box(tuple(axes), tuple(kept)),)


def _spans(axis: Axis, extent: int | None) -> bool:
    return (axis.offset.as_constant, axis.stride) == (0, _ONE) and (
        extent is not None and axis.size.as_constant == extent
    )


def reshape_path(source: Value, result: Value) -> Path:
    def key(value: Value, type: Type) -> Hashable:
        return value if is_unranked(type) or type.shape.count(None) > 1 else type.shape

    before, after = key(source, source.type), key(result, result.type)
    return WHOLE if before == after else (Reshape(before, after),)


def extend(path: Path, steps: Path) -> Path:
    if not path:
        return steps
    for step in steps:
        last = path[-1] if path else ()
        if last is None:
            break
        if isinstance(last, Box) and isinstance(step, Box):
            path = (*path[:-1], _compose(last, step))
        elif isinstance(last, Reshape) and isinstance(step, Reshape):
            undone = last.before == step.after
            path = path[:-1] if undone else (*path[:-1], Reshape(last.before, step.after))
        else:
            path = (*path, step if len(path) < _LONGEST_PATH else None)
    return path


def _compose(outer: Box, inner: Box) -> Box | None:
    axes = list(outer.axes)
    for position, (offset, size, stride) in zip(outer.kept, inner.axes):
        base = axes[position]
        step = _ONE if size == _ONE else base.stride * stride
        axes[position] = Axis(base.offset + base.stride * offset, size, step)
        if axes[position].offset.is_too_long or step.is_too_long:
            return None
    cut_from = (*outer.cut_from, outer.axes)[-_LONGEST_PATH:]
    return Box(tuple(axes), tuple(outer.kept[axis] for axis in inner.kept), cut_from)


def is_whole(path: Path) -> bool:
    """Whether it reaches every element, perhaps under another shape."""
    return not path or (len(path) == 1 and isinstance(path[0], Reshape))


def same(left: Path, right: Path) -> bool:
    """Whether two views of one shape have each element in the same place."""
    if not left or not right:
        return left == right
    a, b = left[-1], right[-1]
    if isinstance(a, Box) and isinstance(b, Box):
        return a.axes == b.axes and left[:-1] == right[:-1]
    return a is not None and left == right


def shift(source: Path, target: Path) -> tuple[int, int] | None:
    """For two slices of one shape: the dimension along which they first differ, and how far the
    target lies beyond the source, if that is known and is their only difference there."""
    a, b = source[-1] if source else None, target[-1] if target else None
    if not (isinstance(a, Box) and isinstance(b, Box)):
        return None
    if source[:-1] != target[:-1] or a.kept != b.kept:
        return None
    for axis, (x, y) in enumerate(zip(a.axes, b.axes)):
        if (x.offset, x.stride) != (y.offset, y.stride):
            distance = _difference(y.offset, x.offset)
            is_even = axis in a.kept and x.stride == y.stride and _ascends(x)
            return (a.kept.index(axis), distance) if distance and is_even else None
    return None


def may_overlap(left: Path, right: Path) -> bool:
    for a, b in zip(left, right):
        if isinstance(a, Box) and isinstance(b, Box) and _are_apart(a, b):
            return False
        if a is None or a != b:
            break
    return True


def _are_apart(a: Box, b: Box) -> bool:
    if any(map(_apart, a.axes, b.axes)):
        return True
    return bool(a.cut_from or b.cut_from) and any(map(_apart, _bounds(a), _bounds(b)))


def _bounds(box: Box) -> Iterator[Axis]:
    """The narrowest constant range along each axis, as of a tile in one half of a buffer."""
    for cuts in zip(box.axes, *reversed(box.cut_from)):
        yield next((axis for axis in cuts if not any(form.terms for form in axis)), cuts[0])


def _difference(left: Linear, right: Linear) -> int | None:
    return left.constant - right.constant if left.terms == right.terms else None


def _last(axis: Axis) -> Linear:
    return axis.offset if axis.size == _ONE else axis.offset + (axis.size - 1) * axis.stride


def _ascends(*axes: Axis) -> bool:
    return all((axis.stride.as_constant or 0) > 0 for axis in axes)


def _apart(a: Axis, b: Axis) -> bool:
    if a == b or not _ascends(a, b):
        return False
    if any((_difference(x.offset, _last(y)) or 0) > 0 for x, y in ((a, b), (b, a))):
        return True
    # Interleaved, as the even and the odd rows are.
    strides = {axis.stride.constant for axis in (a, b) if axis.size != _ONE}
    return len(strides) == 1 and (_difference(a.offset, b.offset) or 0) % strides.pop() != 0


def contains(outer: Path, inner: Path) -> bool:
    if is_whole(outer):
        return True
    if None in outer or len(inner) < len(outer):
        return False
    depth = len(outer) - 1
    a, b = outer[depth], inner[depth]
    if outer[:depth] != inner[:depth]:
        return False
    if isinstance(a, Box) and isinstance(b, Box):
        return a.axes in b.cut_from or _holds(a.axes, b.axes)
    return a == b


def _holds(outer: Sequence[Axis], inner: Sequence[Axis]) -> bool:
    def holds(a: Axis, b: Axis) -> bool:
        gaps = _difference(b.offset, a.offset), _difference(_last(a), _last(b))
        return a.stride == _ONE and _ascends(b) and all(n is not None and n >= 0 for n in gaps)

    return all(a == b or holds(a, b) for a, b in zip(outer, inner))
