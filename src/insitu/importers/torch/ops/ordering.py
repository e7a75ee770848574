"""Sorting, searching and counting. NaN sorts last, and ties fall as they do in eager."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import ir
from ....analysis.indices import Linear, Size, minimum
from ... import arrays as xp
from ...arrays import Array, Operand
from ...layers.unstable_sorts import settled
from ..promotion import common_type
from ..table import Call, rule
from .elementwise import truth
from .reductions import require_elements, shaped, wanted, with_axis


def _sorted(x: Array, axis: int, descending: bool = False) -> list[Array]:
    return xp.top(x, x.shape[axis], axis, descending)


@rule("sort.default", "sort.stable")
def _sort(call: Call, x: Array, *rest: Any) -> list[Array]:
    axis, descending = rest[-2:]
    return shaped(call, *_sorted(*with_axis(x, axis), descending))


def _require_count(call: Call, count: Size, least: int, size: Size) -> None:
    if not (call.ranges.at_least(count, least) and call.ranges.at_least(size, count)):
        fits = (call.size(count) >= least) & (call.size(count) <= size)
        call.arrays.require(fits, "has a k that is out of range")


@rule("topk")
def _topk(
    call: Call, x: Array, count: Size, axis: int, largest: bool, is_sorted: bool
) -> list[Array]:
    x, axis = with_axis(x, axis)
    _require_count(call, count, 0, x.shape[axis])
    if count == 0 or 0 in x.shape or (is_sorted and not call.uses(1)):
        return shaped(call, *xp.top(x, count, axis, largest))
    x = x.moveaxis(axis, -1)
    if is_sorted:  # One more shows a tie for the last place.
        values, places = xp.top(x, minimum(count + 1, x.shape[-1]), x.ndim - 1, largest)
        places, is_open = places[..., :count], _are_tied(values[..., 1:], values[..., :-1]).any(-1)
    else:
        places = call.arrays.zeros([*x.shape[:-1], count], ir.I32)
        is_open = call.arrays.full(x.shape[:-1], True, ir.I1)
    is_open &= call.size(count) > 0
    places = settled(x, places, is_open, largest, lambda row: row.top(count, is_sorted))
    return shaped(call, *(part.moveaxis(-1, axis) for part in _taken(x, places)))


def _are_tied(x: Array, y: Array) -> Array:
    return (x == y) | ((x != x) & (y != y))


def _taken(x: Array, places: Array) -> list[Array]:
    return [xp.take_along_axis(x, places, -1), places]


def _rows(call: Call, x: Array, axis: int | None) -> Array:
    x, axis = with_axis(x, axis)
    require_elements(call, x, [axis])
    return x.moveaxis(axis, -1)


@rule("kthvalue")
def _kthvalue(call: Call, x: Array, k: Size, axis: int) -> list[Array]:
    x = _rows(call, x, axis)
    _require_count(call, k, 1, x.shape[-1])
    value, place = (part[..., k - 1][..., None] for part in xp.top(x, k, x.ndim - 1, False))
    if call.uses(1):
        is_open = _are_tied(x, value).astype(ir.I64).sum(-1) > 1
        place = settled(x, place, is_open, False, lambda row: row.quickselect(row.number(k - 1)))
    return shaped(call, value, place)


@rule("median.default", "median.dim", "nanmedian.default", "nanmedian.dim")
def _median(call: Call, x: Array, axis: int | None = None) -> Any:
    """The lower of the two in the middle. `median` takes the first NaN, if there is one."""
    if axis is None and x.size == 0 and isinstance(x.element, ir.FloatType):
        return call.array(float("nan"))
    x = _rows(call, x, axis)
    numbers = (x == x).astype(ir.I64).sum(-1, keepdims=True)
    rank = xp.maximum(numbers - 1, 0) >> 1
    if call.name == "median":
        rank = xp.where(numbers < x.shape[-1], numbers, rank)
    found = shaped(call, *(xp.take_along_axis(part, rank, -1) for part in _sorted(x, x.ndim - 1)))
    return found[0] if axis is None else found


def _starts_run(x: Array) -> Array:
    """Whether each element differs from the one before it."""
    places = x.builder.iota(x.shape, -1)
    return (x != xp.take_along_axis(x, places - 1, -1)) | (places == 0)


def _require_order(call: Call, x: Array) -> None:
    """These ops of eager sort by `<`, which has no defined result with a NaN."""
    if isinstance(x.element, ir.FloatType):
        call.arrays.require((x == x).all(), "is not defined for NaN")


@rule("mode")
def _mode(call: Call, x: Array, axis: int) -> list[Array]:
    """The least of the most frequent values, and the place that eager sorts last."""
    x = _rows(call, x, axis)
    _require_order(call, x)
    parts, places = _sorted(x, x.ndim - 1), call.arrays.iota(x.shape, -1)
    starts = xp.cumulative(xp.where(_starts_run(parts[0]), places, 0), "maximum", -1)
    end = xp.argmax(places - starts, -1, keepdims=True)
    if call.uses(1):
        is_open, size = (places > starts).any(-1), x.shape[-1]
        parts[1] = settled(x, parts[1], is_open, False, lambda row: row.sort(row.places(), size))
    return shaped(call, *(xp.take_along_axis(part, end, -1) for part in parts))


def search(edges: Array, values: Array, right: bool) -> Array:
    """Binary search along the last axis. It takes eager's steps, so unsorted edges agree too."""
    builder, size = edges.builder, edges.shape[-1]

    def step(_: Linear, span: Sequence[Array]) -> list[Array]:
        low, high = span
        middle = (low + high) >> 1
        edge = xp.take(edges, middle) if edges.ndim == 1 else xp.take_along_axis(edges, middle, -1)
        is_before = edge > values if right else edge >= values
        moves_up = ~is_before & (low < high)
        return [xp.where(moves_up, middle + 1, low), xp.where(is_before, middle, high)]

    length = builder.array(size, ir.I64)
    steps = 64 - builder.apply("count_leading_zeros", length)
    start = [builder.zeros(values.shape, ir.I64), length.broadcast_to(values.shape)]
    count = size.bit_length() if isinstance(size, int) else steps.as_size()
    return start[0] if 0 in values.shape else xp.fori(0, count, step, start)[0]


@rule("searchsorted.Tensor", "searchsorted.Scalar")
def _searchsorted(
    call: Call,
    edges: Array,
    values: Operand,
    _: bool,
    right: bool,
    side: str | None = None,
    order: Array | None = None,
) -> Array:
    if order is not None:
        edges = xp.take_along_axis(edges, xp.checked(order, edges.shape[-1]), -1)
    common = common_type(edges, values)
    return search(edges.astype(common), call.array(values, common), right or side == "right")


@rule("bucketize.Tensor", "bucketize.Scalar")
def _bucketize(call: Call, values: Operand, edges: Array, narrow: bool, right: bool) -> Array:
    return _searchsorted(call, edges, values, narrow, right)


def _tally(call: Call, bins: Array, count: Size, weights: Operand, element: ir.Type) -> Array:
    return xp.put(call.arrays.zeros([count], element), {0: bins}, weights, "add")


@rule("histc")
def _histc(call: Call, x: Array, count: int, least: float, most: float) -> Array:
    x = x.widened().reshape([x.size])
    low, high = call.operands(least, most)
    if least == most and x.size != 0:
        low, high = x.min(), x.max()
    low, high = xp.where(low == high, low - 1, low), xp.where(low == high, high + 1, high)
    is_finite = call.arrays.apply("is_finite", low) & call.arrays.apply("is_finite", high)
    call.arrays.require(is_finite & (low < high), "needs a finite range")
    bins = xp.minimum(((x - low) * count / (high - low)).astype(ir.I64), count - 1)
    return _tally(call, xp.where((x >= low) & (x <= high), bins, -1), count, 1, x.element)


@rule("nonzero_static")
def _nonzero_static(call: Call, x: Array, count: Size, fill: int) -> Array:
    if 0 in call.shape or 0 in x.shape:
        return call.arrays.full(call.shape, fill, ir.I64)
    places = xp.put_true_places(truth(x).reshape([x.size]), call.arrays.full([count], -1, ir.I64))
    return xp.where(places[:, None] < 0, fill, xp.stack(xp.unravel_index(places, x.shape), 1))


# The sizes of the following depend on data.


@rule("nonzero")
def _nonzero(call: Call, x: Array) -> Array:
    return xp.nonzero(truth(x), 1)


@rule("masked_select")
def _masked_select(call: Call, x: Array, mask: Array) -> Array:
    x, mask = (each.reshape([each.size]) for each in call.arrays.broadcast(x, mask))
    return xp.take_any(x, xp.flatnonzero(mask))


@rule("bincount")
def _bincount(call: Call, x: Array, weights: Array | None, least: Size) -> Array:
    x = x.astype(ir.I64)
    call.arrays.require((x >= 0).all(), "needs numbers that are not negative")
    count = xp.maximum(x.max() + 1, least).as_size()
    return _tally(call, x, count, 1 if weights is None else weights, call.element)


@rule("repeat_interleave.Tensor")
def _repeat_interleave(call: Call, repeats: Array, stated: Size | None) -> Array:
    """Each index, as often as `repeats` says."""
    repeats = repeats.astype(ir.I64)
    call.arrays.require((repeats >= 0).all(), "needs counts that are not negative")
    total: Size = repeats.sum().as_size()
    if stated is not None:
        call.arrays.require_equal(total, stated, "an output_size and a sum of counts")
        total = stated
    return owners(xp.cumulative(repeats, "add", 0), total)


def owners(ends: Array, count: Size) -> Array:
    """For each of `count` places, how many of the `ends` are at or before it."""
    marks = xp.put(ends.builder.zeros([count], ir.I64), {0: ends}, 1, "add")
    return xp.cumulative(marks, "add", 0)


def _distinct(call: Call, x: Array, axis: int | None, runs: bool) -> list[Array]:
    values, _, inverse, counts = xp.unique(*with_axis(x, axis), runs=runs, equal_nan=False)
    return wanted(call, [values, inverse.reshape(x.shape) if axis is None else inverse, counts])


@rule("_unique2")
def _unique(call: Call, x: Array) -> list[Array]:
    return _distinct(call, x, None, runs=False)


@rule("unique_dim")
def _unique_dim(call: Call, x: Array, axis: int) -> list[Array]:
    _require_order(call, x)
    return _distinct(call, x, axis, runs=False)


@rule("unique_consecutive")
def _unique_consecutive(call: Call, x: Array, _: bool, __: bool, axis: int | None) -> list[Array]:
    return _distinct(call, x, axis, runs=True)
