"""The window that holds several others: what a producer has to compute for all of its consumers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..analysis.indices import Linear, LinearForms, Prover, of_expression, upper_bound
from ..dialects import affine
from ..dialects.common.slices import Index
from ..ir import Builder, Value
from ..ir.affine import constant, dim
from .window import Range, Window, is_whole


def shifted_inside(builder: Builder, offset: Index, size: Index, extent: Index) -> Range:
    """At the end of its axis the range moves back rather than shrink, so all tiles are alike."""
    limits = [dim(0), dim(1)]
    if isinstance(size, Value) and (bound := upper_bound(size)) is not None:
        limits.append(constant(bound))  # Stated anew, it is found at the end of a long chain too.
    size = affine.minimum(builder, limits, [size, extent])
    if size == extent:
        return 0, size
    return affine.minimum(builder, [dim(0), dim(1) - dim(2)], [offset, extent, size]), size


def strip_at(builder: Builder, offset: Index, size: Index, extent: Index) -> Range:
    """Along an open axis no size but 1 is static, so there the last strip is simply shorter."""
    if isinstance(extent, int):
        return shifted_inside(builder, offset, size, extent)
    if size == 1:
        return offset, size
    return offset, affine.minimum(builder, [dim(0), dim(1) - dim(2)], [size, extent, offset])


def hull(builder: Builder, tensor: Value, windows: Sequence[Window]) -> Window:
    found = {}
    for axis, extent in enumerate(tensor.type.shape):
        if all(axis in window for window in windows):
            ranges = list({window[axis]: None for window in windows})
            found[axis] = _joined(builder, ranges, extent) if ranges[1:] else ranges[0]
    return {axis: span for axis, span in found.items() if not is_whole(tensor, axis, span)}


def _joined(builder: Builder, ranges: Sequence[Range], extent: int | None) -> Range:
    offsets, sizes = zip(*ranges)
    forms = LinearForms()
    is_static = all(isinstance(size, int) for size in sizes)
    if extent and is_static and any((forms(o) - forms(offsets[0])).terms for o in offsets):
        return _joined_statically(builder, offsets, sizes, extent)
    firsts = [dim(i) for i in range(len(ranges))]
    ends = [first + dim(len(ranges) + i) for i, first in enumerate(firsts)]
    start = affine.minimum(builder, firsts, offsets)
    end = affine.maximum(builder, ends, offsets + sizes)
    size = affine.subtract(builder, end, start)
    if isinstance(size, Value) and (bound := _size_bound(ranges)) is not None:
        size = affine.minimum(builder, [dim(0), constant(bound)], [size])
    return start, size


def _size_bound(ranges: Sequence[Range]) -> int | None:
    """Of their hull. Stated in the IR, it lets the memory planner reserve only that much."""
    prover = Prover()
    forms = [(prover.form(offset), prover.form(size)) for offset, size in ranges]
    found = [prover.most(offset + size - first) for offset, size in forms for first, _ in forms]
    bounds = [bound for bound in found if bound is not None]
    return max(0, *bounds) if bounds == found else None


def _joined_statically(
    builder: Builder, offsets: Sequence[Index], sizes: Sequence[int], extent: int
) -> Range:
    """For ranges that stop at the ends of the axis in different iterations. Their hull then has
    no one size, but a bound on it keeps the shapes static:

        clamp(8i, 0, 56), size 8;  clamp(8i - 1, 0, 54), size 10   =>   the second
    """
    clamps = [_clamp_of(offset, extent - size) for offset, size in zip(offsets, sizes)]
    if any((clamp.free - clamps[0].free).terms for clamp in clamps):
        return 0, extent
    # clamp(i + a, lo, hi) exceeds clamp(i + b, lo2, hi2) by at most max(a - b, lo - lo2, hi - hi2).
    places = [(clamp.free.constant, clamp.lowest, clamp.highest) for clamp in clamps]
    least = tuple(map(min, *places))
    size = max(n + own - low for n, place in zip(sizes, places) for own, low in zip(place, least))
    if least not in places:
        start = affine.minimum(builder, map(dim, range(len(offsets))), offsets)
    elif (start := offsets[places.index(least)], size) in zip(offsets, sizes):
        return start, size
    return shifted_inside(builder, start, size, extent)


class _Clamp(NamedTuple):
    """`min(max(free, lowest), highest)`."""

    free: Linear
    lowest: int
    highest: int


def _clamp_of(offset: Index, highest: int) -> _Clamp:
    """Flattens the minimums and maximums with constants that lead to an offset."""
    forms = LinearForms()
    free, lowest = forms(offset), 0
    while len(free.terms) == 1:
        ((term, scale),) = free.terms.items()
        op = term.defined_by("affine.min", "affine.max") if isinstance(term, Value) else None
        if op is None or scale < 0:
            break
        map, inputs = op.props["map"], [forms(operand) for operand in op.operands]
        cases = [of_expression(expr, inputs, inputs[map.dim_count :]) for expr in map.results]
        limit, *others = sorted(cases, key=lambda case: len(case.terms))
        if limit.terms or len(others) != 1:
            break
        bound = min(max(limit.constant * scale + free.constant, lowest), highest)
        lowest, highest = (lowest, bound) if op.name == "affine.min" else (bound, highest)
        free = others[0] * scale + free.constant
    return _Clamp(free, lowest, highest)
