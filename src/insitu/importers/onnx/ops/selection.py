"""Sorting, and the ops whose results have a size that depends on data."""

from __future__ import annotations

from collections.abc import Sequence

from .... import ir
from ....analysis.indices import Linear, Size, folded, maximum, minimum
from ....analysis.indices.linear import lifted
from ... import arrays as xp
from ...arrays import Array
from ...nodes import Listed
from ..site import Site, rule


@rule("TopK")
def _top_k(
    site: Site, x: Array, k: Listed, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Its results are always sorted, which `sorted=0` allows too."""
    (axis,), (count,) = x.axes(axis), site.shape(k, "k")
    site.at_most(count, x.shape[axis], "has a k above the number of elements")
    values, places = xp.top(x, count, axis, bool(largest))
    return values, places.astype(ir.I64)


@rule("NonZero")
def _non_zero(site: Site, x: Array) -> Array:
    return xp.nonzero(x != 0, 0)


@rule("Compress")
def _compress(site: Site, x: Array, condition: Array, *, axis: int | None = None) -> Array:
    site.require(condition.ndim == 1, "needs a vector as its condition")
    x, (axis,) = (x.reshape([x.size]), [0]) if axis is None else (x, x.axes(axis))
    places = xp.flatnonzero(condition)
    if condition.shape[0] != x.shape[axis]:
        site.builder.require_within(places, 0, x.shape[axis])
    return xp.take_any(x, places, axis)


@rule("Unique")
def _unique(site: Site, x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    x, (axis,) = (x.reshape([x.size]), [0]) if axis is None else (x, x.axes(axis))
    return xp.unique(x, axis, by_place=not sorted)


def _corners(boxes: Array, by_centre: bool) -> list[Array]:
    """The low and the high end along one axis, and then along the other."""
    a, b, c, d = (boxes[..., i] for i in range(4))
    if by_centre:
        return [a - c / 2, a + c / 2, b - d / 2, b + d / 2]
    return [xp.minimum(a, c), xp.maximum(a, c), xp.minimum(b, d), xp.maximum(b, d)]


def _overlaps(box: Sequence[Array], others: Sequence[Array], threshold: Array) -> Array:
    """Whether their intersection over their union is above the threshold."""
    width, height = (
        xp.minimum(others[i + 1], box[i + 1]) - xp.maximum(others[i], box[i]) for i in (0, 2)
    )
    own, theirs = ((ends[1] - ends[0]) * (ends[3] - ends[2]) for ends in (box, others))
    common = width * height
    is_real = (width > 0) & (height > 0) & (own > 0) & (theirs > 0)
    return is_real & (common / (own + theirs - common) > threshold)


@rule("NonMaxSuppression")
def _suppress(
    site: Site,
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    least_score: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    builder = site.builder
    site.require(scores.ndim == 3, "needs scores of rank 3")
    batches, classes, count = scores.shape
    boxes = boxes.with_shape([batches, count, 4], "sizes of the boxes and the scores")
    most, overlap, least_score = (
        None if x is None or x.size == 0 else x.reshape([]) for x in (most, overlap, least_score)
    )
    limit: Size = 0 if most is None else folded(minimum(maximum(most.as_size(), 0), count))
    threshold = builder.array(0 if overlap is None else overlap, scores.element)
    builder.require((threshold >= 0) & (threshold <= 1), "needs an overlap from 0 to 1")
    chosen = builder.zeros([batches * classes * limit, 3], ir.I64)
    if chosen.shape[0] == 0:
        return chosen

    def of_class(step: Linear, state: Sequence[Array]) -> list[Array]:
        batch, kind = step // maximum(classes, 1), step % maximum(classes, 1)
        own, ends = scores[batch, kind], _corners(boxes[batch], bool(center_point_box))
        end, places = state[1] + limit, builder.iota([count])

        def choose(state: Sequence[Array]) -> list[Array]:
            chosen, total, is_left = state
            peak = xp.where(is_left, own, -float("inf")).max()
            best = xp.where(is_left & (own == peak), places, count).min()
            row = xp.stack([builder.array(n, ir.I64) for n in (batch, kind, best)])
            is_gone = _overlaps([x[best] for x in ends], ends, threshold) | (places == best)
            return [chosen.updated(total, row), total + 1, is_left & ~is_gone]

        is_left = own == own if least_score is None else own > least_score
        return xp.while_loop(lambda s: s[2].any() & (s[1] < end), choose, [*state, is_left])[:2]

    chosen, total = xp.fori(0, batches * classes, of_class, [chosen, builder.array(0, ir.I64)])
    return chosen[: lifted(minimum(total.as_size(), chosen.shape[0]))]
