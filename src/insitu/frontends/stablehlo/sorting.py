"""`sort` and `top_k`, by a stable bottom-up merge sort: n log n steps, no recursion, no heap."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ir
from ...dialects import scf, tensor
from ...dialects.common.slices import Index
from ...dialects.stablehlo.declaring import without
from ...ir import Builder, Value
from .building import compute, element_at, empty, loop_index, put, repeat, take, with_element
from .conversion import Site, rule
from .scalars import Scalar

# Whether the first entry has to come before the second. An entry has an element of each row.
Precedes = Callable[[Builder, list[Value], list[Value]], Scalar]


def _merge_pass(
    builder: Builder, level: Value, works: list[Value], size: int, precedes: Precedes
) -> list[Value]:
    """Merge pairs of sorted runs of `2 ** level` from one row of each work tensor to the other."""
    exponent = Scalar(builder, level)
    width, side = exponent.like(1) << exponent, exponent & 1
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


def _sort_along(
    site: Site, axis: int, precedes: Precedes, with_positions: bool = False
) -> list[Value]:
    """Sort each row of the operands, and keep as much of it as the results hold."""
    sizes = tensor.sizes(site.builder, site.operands[0])
    size, kept = sizes[axis], site.type.shape[axis]
    if isinstance(size, Value) or kept is None:
        raise site.op.error("is supported only along an axis of static size")
    others = without(range(len(sizes)), [axis])

    def box(length: int) -> list[int]:
        return [1 if other in others else length for other in range(len(sizes))]

    def position(builder: Builder, _: list[Value]) -> Value:
        return loop_index(builder, 0).to(ir.I32).value

    def sort_row(builder: Builder, place: list[Value], results: list[Value]) -> list[Value]:
        offsets: list[Index] = [*place[:axis], 0, *place[axis:]]
        rows = [take(builder, source, offsets, box(size), others) for source in site.operands]
        if with_positions:
            rows.append(compute(builder, [size], ir.I32, [], position))
        return [
            put(builder, result, offsets, box(kept), row)
            for result, row in zip(results, _sorted_rows(builder, rows, kept, precedes))
        ]

    shape = [*sizes[:axis], kept, *sizes[axis + 1 :]]
    starts = [empty(site.builder, shape, result.type.element) for result in site.op.results]
    return repeat(site.builder, without(sizes, [axis]), starts, sort_row) if kept else starts


@rule("sort", dynamic=True)
def _sort(site: Site) -> list[Value]:
    def precedes(builder: Builder, firsts: list[Value], seconds: list[Value]) -> Scalar:
        (answer,) = site.apply(builder, [x for pair in zip(firsts, seconds) for x in pair])
        return Scalar(builder, answer)

    return _sort_along(site, site.props["dimension"] % site.type.rank, precedes)


@rule("top_k", dynamic=True)
def _top_k(site: Site) -> list[Value]:
    def precedes(builder: Builder, firsts: list[Value], seconds: list[Value]) -> Scalar:
        first, second = (Scalar(builder, entry[0], site.type) for entry in (firsts, seconds))
        return first.order() > second.order() if first.kind == "f" else first > second

    return _sort_along(site, site.type.rank - 1, precedes, with_positions=True)
