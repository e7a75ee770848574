"""Branches and loops; and sequences and optionals, which exist only at compile time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .... import ir
from ....analysis.indices import Linear, Size, folded, maximum
from ... import arrays as xp
from ...arrays import Array
from ...arrays.folding import Known
from ...arrays.loops import Trip, scan
from ...nodes import NotKnown
from ..site import Item, Site, Subgraph, rule
from .indexing import checked

_MOST_UNROLLED = 1 << 10  # Trips of a loop that cannot stay one, and parts of a sequence.
_ENDLESS = (1 << 63) - 1  # The trip count that exporters give a `while`.


def _leaves(items: Sequence[Item]) -> list[Array]:
    return [x for item in items for x in ([item] if isinstance(item, Array) else item or ())]


def _outline(item: Item) -> object:
    """What no run may change: ranks, element types and the lengths of sequences."""
    return (item.ndim, item.element) if isinstance(item, Array) else item and [*map(_outline, item)]


def _tensors(site: Site, items: Sequence[Item]) -> list[Array]:
    site.require(all(isinstance(item, Array) for item in items), "needs tensors here")
    return _leaves(items)


@rule("If")
def _if(
    site: Site, condition: Array, *, then_branch: Subgraph, else_branch: Subgraph
) -> tuple[Item, ...]:
    condition, given = condition.reshape([]), list[list[Item]]()
    if (known := site.known(condition)) is not None:
        return tuple((then_branch if known else else_branch)([]))

    def branch(graph: Subgraph) -> list[Array]:
        given.append(graph([]))
        if [*map(_outline, given[0])] != [*map(_outline, given[-1])]:
            what = "its condition, since its branches differ in a rank, a type or a length,"
            raise site.not_known(what, condition.value)
        return _leaves(given[-1])

    found = iter(xp.cond(condition, lambda: branch(then_branch), lambda: branch(else_branch)))
    return tuple(
        next(found) if isinstance(item, Array) else item and [next(found) for _ in item]
        for item in given[0]
    )


def _is_true(x: Array) -> bool:
    return isinstance(x, Known) and bool(x.entries.all())


@rule("Loop")
def _loop(
    site: Site, most: Array | None, condition: Array | None, *start: Item, body: Subgraph
) -> tuple[Item, ...]:
    builder, count = site.builder, None if most is None else site.size(most, "its trip count")
    site.require(most is not None or condition is not None, "never ends")
    if count is not None and not builder.is_natural(count):
        count = folded(maximum(count, 0))
    if isinstance(count, int) and count >= _ENDLESS and condition is not None:
        count = None
    true = builder.full(() if condition is None else condition.shape, True, ir.I1)

    def trip(number: Size, carried: Sequence[Item]) -> tuple[Array, list[Item], list[Array]]:
        given = body([builder.array(number, ir.I64), true, *carried])
        site.require(len(given) > len(start), "has a body with too few outputs")
        goes_on = true if condition is None else _tensors(site, given[:1])[0]
        rows = _tensors(site, given[1 + len(start) :])
        return goes_on.reshape([]), given[1 : 1 + len(start)], rows

    def in_loop(number: Linear, carried: list[Array]) -> Trip:
        builder.note_natural(number)
        goes_on, following, rows = trip(number, carried)
        return Trip(_tensors(site, following), rows, None if _is_true(goes_on) else goes_on)

    def unrolled() -> tuple[Item, ...]:
        carried, rows, goes_on = list(start), [], true if condition is None else condition
        if isinstance(count, Linear) and most is not None:
            raise site.not_known("its trip count", most.value)
        for number in itertools.count():
            if number == count or not site.constant(goes_on, "its condition").all():
                break
            site.require(number < _MOST_UNROLLED, f"cannot be unrolled over {number} times")
            goes_on, carried, new = trip(number, carried)
            rows.append(new)
        return *carried, *(xp.stack(each) for each in zip(*rows))

    if not all(isinstance(item, Array) for item in start):
        return unrolled()
    begins = None if condition is None or _is_true(condition) else condition.reshape([])
    try:
        carried, stacks = scan(builder, count, _leaves(start), in_loop, begins)
    except NotKnown as error:  # The body may need its counter at compile time.
        if error.inputs or not (isinstance(count, int) and 0 < count <= _MOST_UNROLLED):
            raise
        builder.loc, builder.source = site.loc, site
        return unrolled()
    return *carried, *stacks


@rule("Scan")
def _scan(
    site: Site,
    first: Array | None,
    *others: Array,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    builder, has_batch = site.builder, site.version < 9
    site.require(first is None or not has_batch, "is not supported with sequence lengths")
    operands = others if first is None else (first, *others)
    site.require(0 < num_scan_inputs <= len(operands), f"cannot scan {num_scan_inputs} inputs")
    split = len(operands) - num_scan_inputs

    def each(listed: Sequence[int], count: int) -> Sequence[int]:
        site.require(len(listed) in (0, count), f"needs {count} axes or directions")
        return listed or [0] * count

    def scanned(operands: Sequence[Array]) -> list[Array]:
        axes = each(scan_input_axes, num_scan_inputs)
        inputs = _of_one_length([x.moveaxis(a, 0) for x, a in zip(operands[split:], axes)])
        length, backwards = inputs[0].shape[0], each(scan_input_directions or directions, len(axes))

        def step(number: Linear, carried: list[Array]) -> Trip:
            rows = [x[length - 1 - number if b else number] for x, b in zip(inputs, backwards)]
            given = _tensors(site, body([*carried, *rows]))
            return Trip(given[:split], given[split:])

        carried, stacks = scan(builder, length, operands[:split], step)
        ways = zip(each(scan_output_axes, len(stacks)), each(scan_output_directions, len(stacks)))
        return carried + [(x.flip(0) if b else x).moveaxis(0, a) for x, (a, b) in zip(stacks, ways)]

    if not has_batch:
        return tuple(scanned(operands))
    batches = _of_one_length(operands)
    count = batches[0].shape[0]
    return tuple(
        scan(builder, count, [], lambda i, _: Trip([], scanned([x[i] for x in batches])))[1]
    )


def _of_one_length(arrays: Sequence[Array]) -> list[Array]:
    return [x.with_shape([arrays[0].shape[0], *x.shape[1:]], "lengths") for x in arrays]


# Sequences.


def _position(site: Site, items: list[Array], given: Array, last: int) -> int:
    at = site.integer(given, "its position")
    site.require(-len(items) <= at <= last, f"has no position {at} among {len(items)} tensors")
    return at + len(items) if at < 0 else at


@rule("SequenceEmpty")
def _empty(_: Site, *, dtype: int = 1) -> list[Array]:
    """It holds no tensor that could have the type."""
    return []


@rule("SequenceConstruct")
def _construct(_: Site, *items: Array) -> list[Array]:
    return list(items)


@rule("SequenceLength")
def _length(site: Site, items: list[Array]) -> Array:
    return site.builder.array(len(items), ir.I64)


@rule("SequenceAt")
def _at(site: Site, items: list[Array], position: Array) -> Array:
    if site.known(position) is None and len({x.shape for x in items}) == 1:
        return xp.stack(items)[checked(site, position.reshape([]), len(items))]
    return items[_position(site, items, position, len(items) - 1)]


@rule("SequenceInsert")
def _insert(site: Site, items: list[Array], x: Array, position: Array | None = None) -> list[Array]:
    at = len(items) if position is None else _position(site, items, position, len(items))
    return [*items[:at], x, *items[at:]]


@rule("SequenceErase")
def _erase(site: Site, items: list[Array], position: Array | None = None) -> list[Array]:
    given = site.builder.array(-1, ir.I64) if position is None else position
    at = _position(site, items, given, len(items) - 1)
    return [*items[:at], *items[at + 1 :]]


@rule("ConcatFromSequence")
def _join(site: Site, items: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    site.require(items, "has an empty sequence")
    site.require(-items[0].ndim - 1 <= axis <= items[0].ndim, f"has no axis {axis}")
    return xp.stack(items, axis) if new_axis else xp.concatenate(items, axis)


@rule("SplitToSequence")
def _split(
    site: Site, x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    (axis,) = x.axes(axis)
    if split is not None and split.ndim:
        return xp.split(x, site.shape(split, "its lengths"), axis)
    step = 1 if split is None else site.integer(split, "a length")
    (size,) = site.static([x.shape[axis]], "the number of parts")
    site.require(step > 0 and size <= step * _MOST_UNROLLED, f"cannot make parts of length {step}")
    parts = xp.split(x, [min(step, size - at) for at in range(0, size, step)], axis)
    if split is None and not keepdims:
        return [part.reshape([*x.shape[:axis], *x.shape[axis + 1 :]]) for part in parts]
    return parts


# Optionals.


@rule("Optional")
def _optional(_: Site, item: Item = None, *, type: object = None) -> Item:
    return item


@rule("OptionalHasElement")
def _has_element(site: Site, item: Item = None) -> Array:
    return site.builder.array(item is not None, ir.I1)


@rule("OptionalGetElement")
def _get_element(site: Site, item: Item) -> Item:
    site.require(item is not None, "has an empty optional")
    return item
