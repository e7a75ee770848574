"""Reductions, poolings, running totals, and the gradient of a pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...dialects import affine, arith, scf, tensor
from ...dialects.common.slices import Index, index_value
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.declaring import short_name
from ...dialects.stablehlo.reductions import pooling_windows, sole_op
from ...ir import Builder, Value
from ...ir.affine import constant, dim
from ..arrays import value_range
from ..known import known_numbers
from . import emitting
from .conversion import Site, changed, rule
from .emitting import (
    Body,
    Read,
    accumulate,
    dims,
    element_at,
    empty,
    filled,
    loop_index,
    only_if,
    repeat,
)
from .requirements import require_equal
from .scalars import Scalar, converted, index_scalar
from .shapes import listed_indices
from .types import held_types
from .windows import Sliding, pad, require_positive

# Up to so many terms, rounding each partial sum, as the op's region says, does little harm.
_LONGEST_NARROW_SUM = 32


def promoted(site: Site, builder: Builder, elements: Sequence[Value]) -> list[Value]:
    """Elements of the first operands, in the types of the results, which may be wider."""
    return [
        converted(builder, element, source.type, result.type)
        for element, source, result in zip(elements, site.op.operands, site.op.results)
    ]


def combining(site: Site) -> Body:
    """The op's region, as the body of an `accumulate` that reads each input first."""
    count = len(site.op.results)
    return lambda b, xs: site.apply(b, [*xs[-count:], *promoted(site, b, xs)])


class _Totals:
    """How the op combines elements, in runs that span these sizes.

    A long sum of half-precision floats is made in f32: in bf16, 256 + 1 is 256.
    """

    def __init__(self, site: Site, span: Sequence[Index]) -> None:
        self._site, combiner = site, sole_op(site.op.body)
        fixed = [size for size in span if isinstance(size, int)]
        self._is_widened = (
            site.type.element in (ir.F16, ir.BF16)
            and (combiner is not None and short_name(combiner) == "add")
            and (len(fixed) < len(span) or math.prod(fixed) > _LONGEST_NARROW_SUM)
        )

    def starts(self, builder: Builder, sizes: Sequence[Index]) -> list[Value]:
        inits = promoted(self._site, builder, self._site.operands[len(self._site.op.results) :])
        if self._is_widened:
            inits = [Scalar(builder, inits[0]).to(ir.F32).value]
        return [filled(builder, sizes, init) for init in inits]

    def step(self, builder: Builder, elements: list[Value]) -> Sequence[Value]:
        if not self._is_widened:
            return combining(self._site)(builder, elements)
        (term,) = promoted(self._site, builder, elements)
        return [(Scalar(builder, elements[-1]) + Scalar(builder, term).to(ir.F32)).value]

    def results(self, builder: Builder, totals: list[Value]) -> list[Value]:
        if not self._is_widened:
            return totals
        return [emitting.cast_elements(builder, totals[0], ir.F32, self._site.type.element)]


@rule("reduce", dynamic=True)
def _reduce(site: Site) -> list[Value]:
    inputs, axes = site.operands[: len(site.op.results)], site.props["dimensions"]
    builder, sizes = site.builder, tensor.sizes(site.builder, inputs[0])
    totals, kept = _Totals(site, [sizes[axis] for axis in axes]), without(range(len(sizes)), axes)
    found = totals.starts(builder, without(sizes, axes))
    if 0 not in sizes:
        found = accumulate(
            builder, len(sizes), list(map(emitting.whole, inputs)), found, kept, totals.step
        )
    return totals.results(builder, found)


def _windows(site: Site) -> list[Sliding]:
    if site.props:
        return [Sliding(w.size or 0, *w[1:]) for w in pooling_windows(site.op)]
    last = len(site.op.operands) - 1
    sizes, strides, spreads, dilations, padding = (
        listed_indices(site, last - i) for i in (4, 3, 2, 1, 0)
    )
    for number in (*strides, *spreads, *dilations):
        require_positive(site.builder, number, "a stride or a dilation")
    return list(map(Sliding, sizes, strides, padding[::2], padding[1::2], spreads, dilations))


@rule("reduce_window", "dynamic_reduce_window", dynamic=True)
def _reduce_window(site: Site) -> list[Value]:
    builder, windows = site.builder, _windows(site)
    axis = _running_axis(site, windows)
    if axis is None:
        return _pool(site, builder, windows)
    window, size = windows[axis], tensor.sizes(builder, site.operands[0])[axis]
    backwards = window.high != 0
    last = affine.apply(builder, dim(0) - 1, [size])
    pairs = [(window.size, size), (window.high if backwards else window.low, last)]
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        return _pool(site, builder, windows)
    if all(a == b for a, b in pairs):
        return [_running_total(site, builder, axis, backwards)]
    # Once equal sizes are known to be equal, only the first branch stays.
    is_whole = arith.combine(builder, "andi", *(arith.compare(builder, "eq", *p) for p in pairs))
    (type,) = held_types(site.op.results)
    branch = scf.build_if(builder, is_whole, [type], with_else=True)
    running, pooling = (builder.inside(region.blocks[0]) for region in branch.regions)
    for inner, found in (
        (running, [_running_total(site, running, axis, backwards)]),
        (pooling, _pool(site, pooling, windows)),
    ):
        inner.op("scf.yield", [changed(inner, found, [type])])
    return branch.results


def _pool(site: Site, builder: Builder, windows: Sequence[Sliding]) -> list[Value]:
    count, rank = len(site.op.results), len(windows)
    sliding = [axis for axis, window in enumerate(windows) if window.size != 1]
    loops = dict(zip(sliding, range(rank, rank + len(sliding))))
    amounts = [window.amounts(builder) for window in windows]
    padded = [
        pad(builder, x, init, amounts)
        for x, init in zip(site.operands[:count], site.operands[count:])
    ]
    totals, reads = _Totals(site, [window.size for window in windows]), list[Read]()

    def step_by_indices(inner: Builder, elements: list[Value]) -> Sequence[Value]:
        point = []
        for axis, window in enumerate(windows):
            offset = loop_index(inner, loops[axis]).value if axis in loops else 0
            parts = [loop_index(inner, axis).value, window.stride, offset, window.dilation]
            point.append(affine.apply(inner, dim(0) * dim(1) + dim(2) * dim(3), parts))
        return totals.step(inner, [element_at(inner, x, point) for x in padded] + elements)

    if is_affine := all(window.is_affine for window in windows):
        offsets = (dim(loops[a]) if a in loops else constant(0) for a in range(rank))
        index = list(map(Sliding.slide, windows, dims(range(rank)), offsets))
        reads += [(source, index) for source in padded]
    if sliding:  # An operand that is never read gives these loops their sizes.
        extents = empty(builder, [windows[axis].size for axis in sliding], site.type.element)
        reads.append((extents, dims(loops.values())))
    sizes = [w.positions(builder, n) for w, n in zip(windows, tensor.sizes(builder, padded[0]))]
    starts, step = totals.starts(builder, sizes), totals.step if is_affine else step_by_indices
    found = accumulate(builder, rank + len(sliding), reads, starts, range(rank), step)
    return totals.results(builder, found)


def _running_axis(site: Site, windows: Sequence[Sliding]) -> int | None:
    """The one axis that a window slides along, if one end of it has neutral padding."""
    source = site.op.operands[0].type
    axes = [axis for axis, window in enumerate(windows) if window != (1, 1, 0, 0, 1, 1)]
    if len(axes) != 1 or source is not site.type or len(site.op.results) > 1:
        return None
    size, stride, low, high, *dilations = windows[axes[0]]
    if size == 1 or 0 not in (low, high) or [stride, *dilations] != [1, 1, 1]:
        return None
    lowest, highest = value_range(source.element)
    neutral = {"add": 0, "or": 0, "xor": 0, "multiply": 1, "maximum": lowest, "minimum": highest}
    combiner = sole_op(site.op.body)
    name = short_name(combiner) if combiner else ""
    is_neutral = name in neutral and known_numbers(site.op.operands[1]) == [neutral[name]]
    return axes[0] if is_neutral else None


def _running_total(site: Site, builder: Builder, axis: int, backwards: bool) -> Value:
    """One step for each element, where the windows would take as many as they are long."""
    source, init = site.operands[:2]
    shape = tensor.sizes(builder, source)
    # The axes after `axis` are contiguous, and go through each step together.
    row, dropped = shape[axis + 1 :], range(axis + 1)
    sizes = [*[1] * (axis + 1), *row]

    def scan(outer: Builder, place: list[Value], results: list[Value]) -> list[Value]:
        def step(inner: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
            position = dim(1) - 1 - dim(0) if backwards else dim(0)
            index = affine.apply(inner, position, [*counters, shape[axis]])
            offsets = [*place, index, *[0] * len(row)]
            reads = [emitting.whole(emitting.take(inner, source, offsets, sizes, dropped))]
            total = accumulate(inner, len(row), reads, carried[1:], range(len(row)), totals.step)
            return [
                emitting.put(inner, carried[0], offsets, sizes, *totals.results(inner, total)),
                *total,
            ]

        return repeat(outer, [shape[axis]], [*results, *totals.starts(outer, row)], step)[:1]

    totals = _Totals(site, [shape[axis]])
    return repeat(builder, shape[:axis], [empty(builder, shape, init.type)], scan)[0]


def _choose(site: Site, builder: Builder, place: list[Value]) -> list[Value]:
    """Whether the window at `place` holds any element; the one it selects; and where that is."""
    operand, windows = site.operands[0], _windows(site)
    sizes = [index_scalar(builder, n) for n in tensor.sizes(builder, operand)]

    def visit(inner: Builder, offsets: list[Value], best: list[Value]) -> Sequence[Value]:
        indices, conditions = [], []
        for window, size, *pair in zip(windows, sizes, place, offsets):
            expr = window.slide(dim(0), dim(1)) - dim(2)
            indices.append(index_value(inner, affine.apply(inner, expr, [*pair, window.low])))
            if (window.low, window.high) != (0, 0):
                index = Scalar(inner, indices[-1])
                conditions.append((index >= 0) & (index < size))

        def challenge(last: Builder) -> list[Value]:
            element = element_at(last, operand, indices)
            stays = Scalar(last, best[0]) & Scalar(last, site.apply(last, [best[1], element])[0])
            return [
                stays.select(Scalar(last, old), Scalar(last, new)).value
                for old, new in zip(best, [arith.constant(last, 1, ir.I1), element, *indices])
            ]

        return only_if(inner, conditions, best, challenge)

    types = [ir.I1, operand.type.element, *[ir.INDEX] * len(windows)]
    nothing = [arith.constant(builder, 0, type) for type in types]
    return repeat(builder, [window.size for window in windows], nothing, visit)


@rule("select_and_scatter", dynamic=True)
def _select_and_scatter(site: Site) -> Value:
    operand, source, init = site.operands

    def scatter(builder: Builder, place: list[Value], results: list[Value]) -> Sequence[Value]:
        is_found, _, *indices = _choose(site, builder, place)

        def update(inner: Builder) -> list[Value]:
            given = promoted(site, inner, [element_at(inner, source, place)])
            (merged,) = site.apply(inner, [element_at(inner, results[0], indices), *given], 1)
            return [emitting.with_element(inner, results[0], indices, merged)]

        return only_if(builder, [Scalar(builder, is_found)], results, update)

    sizes, places = (tensor.sizes(site.builder, value) for value in (operand, source))
    padded = dim(0) + dim(1) + dim(2)
    counts = [
        w.positions(site.builder, affine.apply(site.builder, padded, [size, w.low, w.high]))
        for w, size in zip(_windows(site), sizes)
    ]
    require_equal(site.builder, places, counts, "the source and the windows of the operand")
    start = filled(site.builder, sizes, *promoted(site, site.builder, [init]))
    return repeat(site.builder, places, [start], scatter)[0]
