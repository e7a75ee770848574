"""`sort` and `top_k`. Both are stable, and need neither recursion nor the heap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ...analysis.indices import symbol
from ...dialects import scf, tensor
from ...dialects.common.slices import Index
from ...dialects.stablehlo.check import without
from ...ir import Block, Builder, Region, TensorType, Type, Value
from ..arrays import Array, Arrays
from ..layers.unstable_sorts import SORTED_BY_INSERTION, Row
from .conversion import Site, rule
from .emitting import element_at, empty, only_if, put, repeat, take, with_element, zeros
from .requirements import require_equal, require_one_shape, require_room
from .scalars import Scalar, index_scalar
from .shapes import listed_indices
from .types import change_type

Entry = list[Value]  # One element of each of the tensors that are sorted together.
Precedes = Callable[[Builder, Entry, Entry], Scalar]

# Up to so many leading entries are found without sorting the others.
_MOST_SELECTED = 64


class _Row(NamedTuple):
    size: Index
    elements: Sequence[Type]
    entry: Callable[[Builder, Value], Entry]
    precedes: Precedes


def _load(builder: Builder, works: Sequence[Value], *indices: Index) -> Entry:
    return [element_at(builder, work, indices) for work in works]


def _store(builder: Builder, works: Sequence[Value], entry: Entry, *indices: Index) -> list[Value]:
    return [with_element(builder, work, indices, x) for work, x in zip(works, entry)]


def _either(condition: Scalar, chosen: Entry, otherwise: Entry) -> Entry:
    builder = condition.builder
    pairs = zip(chosen, otherwise)
    return [condition.select(Scalar(builder, a), Scalar(builder, b)).value for a, b in pairs]


def _merge_pass(builder: Builder, row: _Row, level: Value, works: list[Value]) -> list[Value]:
    """Merge pairs of sorted runs of `2 ** level` from one half of each work tensor to the other."""
    exponent, size = Scalar(builder, level), index_scalar(builder, row.size)
    width, side, last = exponent.like(1) << exponent, exponent & 1, size - 1
    source, dest = side.value, (side ^ 1).value
    runs = scf.build_for(builder, 0, row.size, (width * 2).value, works)
    outer = builder.inside(runs.body)
    start = Scalar(outer, runs.body.args[0])
    middle = (start + width).minimum(size)
    end = (middle + width).minimum(size)
    steps = scf.build_for(outer, start.value, end.value, 1, runs.body.args)
    inner = outer.inside(steps.body)
    position, left = (Scalar(inner, argument) for argument in steps.body.args[:2])
    right, works = position - left + middle, steps.body.args[2:]
    lefts, rights = (_load(inner, works, source, i.minimum(last).value) for i in (left, right))
    takes_right = (right < end) & ((left >= middle) | row.precedes(inner, rights, lefts))
    # A choice between floats, or between counters, would become a branch that cannot be predicted.
    stays = takes_right.to(ir.INDEX) - 1
    taken = _load(inner, works, source, (right + ((left - right) & stays)).value)
    merged = _store(inner, works, taken, dest, position.value)
    inner.op("scf.yield", [[(left - stays).value, *merged]])
    outer.op("scf.yield", [steps.results[1:]])
    return runs.results


def _merge_sort(builder: Builder, row: _Row, kept: Index) -> list[Value]:
    """Bottom-up, in n log n steps."""
    if isinstance(row.size, int):
        passes: Index = (row.size - 1).bit_length()
        side: Index = (row.size - 1).bit_length() % 2
    else:
        bits = 64 - (Scalar(builder, row.size) - 1).maximum(0).to(ir.I64).op("math.ctlz")
        passes, side = bits.to(ir.INDEX).value, (bits & 1).to(ir.INDEX).value
    works = [empty(builder, [2, row.size], element) for element in row.elements]
    works = repeat(
        builder, [row.size], works, lambda b, at, ws: _store(b, ws, row.entry(b, at[0]), 0, at[0])
    )
    works = repeat(builder, [passes], works, lambda b, at, ws: _merge_pass(b, row, at[0], ws))
    return [take(builder, work, [side, 0], [1, kept], [0]) for work in works]


def _select(builder: Builder, row: _Row, kept: int) -> list[Value]:
    """Keeps the best entries so far in order. Most others take one comparison to dismiss."""

    def offer(outer: Builder, counters: list[Value], works: list[Value]) -> Sequence[Value]:
        position, entry = Scalar(outer, counters[0]), row.entry(outer, counters[0])
        count = position.minimum(kept).value

        def shift(inner: Builder, slots: list[Value], carried: list[Value]) -> list[Value]:
            best, moving = carried[: len(works)], carried[len(works) :]
            held = _load(inner, best, *slots)
            gives_way = row.precedes(inner, entry, held)
            best = _store(inner, best, _either(gives_way, moving, held), *slots)
            return best + _either(gives_way, held, moving)

        def insert(inner: Builder) -> list[Value]:
            shifted = repeat(inner, [count], works + entry, shift)
            return _store(inner, shifted[: len(works)], shifted[len(works) :], count)

        is_among = (position < kept) | row.precedes(outer, entry, _load(outer, works, kept - 1))
        return only_if(outer, [is_among], works, insert)

    # The extra slot takes the entry that drops out.
    works = [zeros(builder, [kept + 1], element) for element in row.elements]
    return [take(builder, work, [0], [kept]) for work in repeat(builder, [row.size], works, offer)]


def _with_ties_as_in_xla(site: Site, builder: Builder, row: _Row, kept: Index) -> _Row:
    """XLA's sort ends with a stable pass, so a stable sort of the partitioned row equals it."""
    if isinstance(row.size, int) and row.size <= SORTED_BY_INSERTION:
        return row
    block, type = Block(), TensorType([row.size if isinstance(row.size, int) else None], ir.I32)
    scope = builder.op("scf.execute_region", [], [type], regions=[Region([block])])
    arrays = Arrays(block, None, builder.loc)
    arrays.source = site.op

    def precedes(*places: Array) -> Array:
        first, second = (row.entry(arrays, place.astype(ir.INDEX).scalar()) for place in places)
        return arrays.from_scalar(row.precedes(arrays, first, second).value)

    length, count = (n if isinstance(n, int) else symbol(n) for n in (row.size, kept))
    places = Row(arrays, length, precedes)
    arrays.op("scf.yield", [[places.partitioned(places.places(), length, count).value]])
    site.conversion.lower_inside(scope)

    def entry(inner: Builder, position: Value) -> Entry:
        place = Scalar(inner, element_at(inner, scope.result, [position]))
        return row.entry(inner, place.to(ir.INDEX).value)

    return row._replace(entry=entry)


def sort_along(
    site: Site,
    sources: Sequence[Value],
    axis: int,
    precedes: Precedes,
    count: Index | None = None,
    is_stable: bool = True,
) -> list[Value]:
    """Sort each row, and keep as much of it as the op's results hold, or else `count`.

    With one result more than there are `sources`, the last gets the positions in the row.
    """
    sizes, fixed = tensor.sizes(site.builder, sources[0]), site.type.shape[axis]
    size, elements = sizes[axis], [result.type.element for result in site.op.results]
    kept = fixed if fixed is not None else size if count is None else count
    require_one_shape(site.builder, sources, "the tensors that are sorted together")
    require_room(site.builder, kept, size, axis)

    def sort_row(builder: Builder, place: list[Value], results: list[Value]) -> list[Value]:
        def entry(inner: Builder, position: Value) -> Entry:
            found = _load(inner, sources, *place[:axis], position, *place[axis:])
            return found + [Scalar(inner, position).to(e).value for e in elements[len(found) :]]

        row = _Row(size, elements, entry, precedes)
        if not is_stable:
            row = _with_ties_as_in_xla(site, builder, row, kept)
        if fixed is not None and fixed <= _MOST_SELECTED and fixed != size:
            parts = _select(builder, row, fixed)
        else:
            parts = _merge_sort(builder, row, kept)
        offsets: list[Index] = [*place[:axis], 0, *place[axis:]]
        box = [kept if other == axis else 1 for other in range(len(sizes))]
        return [put(builder, result, offsets, box, part) for result, part in zip(results, parts)]

    shape = [*sizes[:axis], kept, *sizes[axis + 1 :]]
    starts = [empty(site.builder, shape, element) for element in elements]
    return repeat(site.builder, without(sizes, [axis]), starts, sort_row) if kept else starts


def by_comparator(apply: Callable[[Builder, list[Value]], list[Value]]) -> Precedes:
    """A comparator takes the two elements of each tensor side by side."""

    def precedes(builder: Builder, firsts: Entry, seconds: Entry) -> Scalar:
        (answer,) = apply(builder, [element for pair in zip(firsts, seconds) for element in pair])
        return Scalar(builder, change_type(builder, answer, ir.I1))

    return precedes


@rule("sort", dynamic=True)
def _sort(site: Site) -> list[Value]:
    axis = site.props["dimension"] % site.type.rank
    if (fixed := site.type.shape[axis]) is not None:
        size = tensor.sizes(site.builder, site.operands[0])[axis]
        require_equal(site.builder, [size], [fixed], "the operand and the result")
    return sort_along(site, site.operands, axis, by_comparator(site.apply))


@rule("top_k", "dynamic_top_k", dynamic=True)
def top_k(site: Site) -> list[Value]:
    def precedes(builder: Builder, firsts: Entry, seconds: Entry) -> Scalar:
        first, second = (Scalar(builder, entry[0], site.type) for entry in (firsts, seconds))
        return first.order() > second.order() if first.kind == "f" else first > second

    count = listed_indices(site, 1)[0] if len(site.op.operands) > 1 else None
    return sort_along(site, site.operands[:1], site.type.rank - 1, precedes, count)
