"""`sort` and `top_k`, by a stable bottom-up merge sort: n log n steps, no recursion, no heap."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ir
from ...dialects import scf
from ...dialects.common.slices import Index, index_value
from ...dialects.stablehlo.declaring import without
from ...ir import Builder, Value
from .building import compute, element_at, empty, loop_index, put, repeat, take, with_element
from .conversion import Site, rule
from .scalars import Scalar

# Whether the first entry has to come before the second. An entry has an element of each row.
Precedes = Callable[[Builder, list[Value], list[Value]], Scalar]


def _index(builder: Builder, index: Index) -> Scalar:
    return Scalar(builder, index_value(builder, index))


def _merge_pass(
    builder: Builder, level: Value, works: list[Value], size: int, precedes: Precedes
) -> list[Value]:
    """Merge pairs of sorted runs of `2 ** level` from one row of each work tensor to the other."""
    width, side = _index(builder, 1) << Scalar(builder, level), Scalar(builder, level) & 1
    source, dest = side.value, (side ^ 1).value
    runs = scf.build_for(builder, 0, size, (width * 2).value, works)
    outer = builder.inside(runs.body)
    start = Scalar(outer, runs.body.args[0])
    middle = (start + width).minimum(size)
    end = (middle + width).minimum(size)
    steps = scf.build_for(outer, start.value, end.value, 1, runs.body.args)
    inner = outer.inside(steps.body)
    position, left = (Scalar(inner, argument) for argument in steps.body.args[:2])
    right, rows = position - left + middle, steps.body.args[2:]
    lefts, rights = (
        [element_at(inner, row, [source, index]) for row in rows]
        for index in (left.minimum(size - 1).value, right.minimum(size - 1).value)
    )
    takes_right = (right < end) & ((left >= middle) | precedes(inner, rights, lefts))
    merged = [
        with_element(inner, row, [dest, position.value], takes_right.select(*pair).value)
        for row, *pair in zip(rows, *([Scalar(inner, x) for x in xs] for xs in (rights, lefts)))
    ]
    inner.op("scf.yield", [[takes_right.select(left, left + 1).value, *merged]])
    outer.op("scf.yield", [steps.results[1:]])
    return runs.results


def _sorted_rows(
    builder: Builder, rows: Sequence[Value], kept: int, precedes: Precedes
) -> list[Value]:
    """The first `kept` entries of rows that are sorted together."""
    size = rows[0].type.element_count
    passes = (size - 1).bit_length()
    works = [
        put(builder, empty(builder, [2, size], row.type.element), [0, 0], [1, size], row)
        for row in rows
    ]
    works = repeat(
        builder, [passes], works, lambda b, at, ws: _merge_pass(b, at[0], ws, size, precedes)
    )
    return [take(builder, work, [passes % 2, 0], [1, kept], [0]) for work in works]


def _row_box(place: Sequence[Value], axis: int, size: int) -> tuple[list[Index], list[int]]:
    return [*place[:axis], 0, *place[axis:]], [1] * axis + [size] + [1] * (len(place) - axis)


def _row(builder: Builder, source: Value, place: Sequence[Value], axis: int) -> Value:
    box = _row_box(place, axis, source.type.static_shape[axis])
    return take(builder, source, *box, without(range(source.type.rank), [axis]))


@rule("sort")
def _sort(site: Site) -> list[Value]:
    shape = site.type.static_shape
    axis = site.props["dimension"] % len(shape)

    def precedes(builder: Builder, firsts: list[Value], seconds: list[Value]) -> Scalar:
        (answer,) = site.apply(builder, [x for pair in zip(firsts, seconds) for x in pair])
        return Scalar(builder, answer)

    def sort_row(builder: Builder, place: list[Value], results: list[Value]) -> list[Value]:
        rows = [_row(builder, source, place, axis) for source in site.operands]
        return [
            put(builder, result, *_row_box(place, axis, shape[axis]), row)
            for result, row in zip(results, _sorted_rows(builder, rows, shape[axis], precedes))
        ]

    starts = [empty(site.builder, shape, source.type.element) for source in site.operands]
    return repeat(site.builder, without(shape, [axis]), starts, sort_row)


@rule("top_k")
def _top_k(site: Site) -> list[Value]:
    source, type, shape = site.operands[0], site.op.operands[0].type, site.type.static_shape
    axis = len(shape) - 1

    def precedes(builder: Builder, firsts: list[Value], seconds: list[Value]) -> Scalar:
        first, second = Scalar(builder, firsts[0], type), Scalar(builder, seconds[0], type)
        return first.order() > second.order() if first.kind == "f" else first > second

    def sort_row(builder: Builder, place: list[Value], results: list[Value]) -> list[Value]:
        positions = compute(
            builder,
            type.static_shape[axis:],
            ir.I32,
            [],
            lambda b, _: loop_index(b, 0).to(ir.I32).value,
        )
        rows = [_row(builder, source, place, axis), positions]
        return [
            put(builder, result, *_row_box(place, axis, shape[axis]), row)
            for result, row in zip(results, _sorted_rows(builder, rows, shape[axis], precedes))
        ]

    starts = [empty(site.builder, shape, element) for element in (type.element, ir.I32)]
    return repeat(site.builder, shape[:axis], starts, sort_row)
