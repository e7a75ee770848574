"""The most general loop: it may end early, resize what it carries, and stack a row from each trip.

The body is emitted first, into a block of its own, since the rows' shapes follow from it. If it
resizes an array, those axes are opened and it is emitted again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ...analysis.indices import Linear, Size, symbol
from ...analysis.indices.linear import lifted
from ...dialects.common.slices import index_value
from ...ir import Block, Region, Type, Value
from ...ir.loops import Extent
from .array import Array
from .builder import Arrays
from .control import cond, loosened
from .functions import pad

_MOST_RESERVED = 1 << 12  # Rows, for a loop that may end early. Above that a stack grows.


class Trip(NamedTuple):
    carried: Sequence[Array]
    rows: Sequence[Array] = ()
    goes_on: Array | None = None  # None for always.


Body = Callable[[Linear, list[Array]], Trip]


class _Slot(NamedTuple):
    """What is passed from trip to trip. A size that changes is None."""

    start: Array
    shape: Sequence[Size | None]

    @property
    def type(self) -> Type:
        element = self.start.element
        if isinstance(element, ir.IntegerType):
            element = ir.IntegerType(element.width)
        sizes = [size if isinstance(size, int) else None for size in self.shape]
        return ir.TensorType(sizes, element) if sizes else element

    def received(self, value: Value) -> Array:
        builder = self.start.builder
        if not self.shape:
            return builder.from_scalar(value).view(self.start.element)
        shape = [symbol(Extent(value, i)) if n is None else n for i, n in enumerate(self.shape)]
        return builder.wrap(value, shape).view(self.start.element)


def scan(
    builder: Arrays,
    count: Size | None,
    start: Sequence[Array],
    body: Body,
    begins: Array | None = None,
) -> tuple[list[Array], list[Array]]:
    """What is carried at the end, and the stacked rows. `count`, if any, is the most trips.

    `begins` says whether there is a first trip.
    """
    slots, block, trip = _settled(builder, start, body)
    counter, conditions = symbol(block.args[0]), (begins, trip.goes_on)
    is_counted = count is not None and all(condition is None for condition in conditions)
    is_short = isinstance(count, int) and count <= _MOST_RESERVED
    passed = list(trip.carried)
    for row in trip.rows:
        sizes = [None if _is_made_in(block, size) else size for size in row.shape]
        room = count if (is_counted or is_short) and None not in sizes else None
        empty = builder.empty([0 if n is None else n for n in (room, *sizes)], row.element)
        slots.append(slot := _Slot(empty, [room, *sizes]))
        with builder.within(block):
            stack = slot.received(block.add_arg(slot.type))
            stack = _with_room(stack, counter, row) if room is None else stack
            passed.append(stack.updated(counter, row))
    with builder.within(block):
        yielded = [loosened(x, slot.shape) for x, slot in zip(passed, slots)]
    starts = [loosened(slot.start, slot.shape) for slot in slots]
    if count is not None and is_counted:
        trips, results = count, _counted(builder, count, block, starts, yielded)
    else:
        trips, results = _while(builder, count, block, starts, yielded, conditions)
    found = [slot.received(value) for slot, value in zip(slots, results)]
    return found[: len(start)], [stack[: lifted(trips)] for stack in found[len(start) :]]


def _settled(
    builder: Arrays, start: Sequence[Array], body: Body
) -> tuple[list[_Slot], Block, Trip]:
    slots = [_Slot(x, x.shape) for x in start]
    while True:
        block, is_kept = Block([ir.INDEX, *(slot.type for slot in slots)]), False
        try:
            with builder.within(block):
                trip = body(symbol(block.args[0]), list(map(_Slot.received, slots, block.args[1:])))
            opened = [_opened(slot, x) for slot, x in zip(slots, trip.carried, strict=True)]
            if is_kept := all(a.shape == b.shape for a, b in zip(opened, slots)):
                return slots, block, trip
            slots = opened
        finally:
            for op in () if is_kept else reversed(block.ops):
                op.erase()


def _opened(slot: _Slot, x: Array) -> _Slot:
    if x.ndim != len(slot.shape) or x.element is not slot.start.element:
        types = f"'{slot.start.value.type}' into a '{x.value.type}'"
        raise x.builder.source.error(f"has a body that turns a {types}")
    return _Slot(slot.start, tuple(a if a == b else None for a, b in zip(slot.shape, x.shape)))


def _is_made_in(block: Block, size: Size) -> bool:
    values = (each.shaped if isinstance(each, Extent) else each for each in lifted(size).symbols)
    return any(isinstance(value, Value) and value.block is block for value in values)


def _with_room(stack: Array, counter: Linear, row: Array) -> Array:
    """It doubles when it is full. The first row decides the sizes of the others."""
    builder, position = stack.builder, stack.builder.array(counter, ir.INDEX)
    held = stack
    if stack.shape[1:] != row.shape:
        first = builder.empty([1, *row.shape], row.element)
        held = cond(position == 0, lambda: first, lambda: stack)
        held = held.with_shape([held.shape[0], *row.shape], "rows with sizes")
    more: list[tuple[Size, Size]] = [(0, counter + 1), *[(0, 0)] * row.ndim]
    return cond(position < held.shape[0], lambda: held, lambda: pad(held, more))


def _counted(
    builder: Arrays, count: Size, block: Block, starts: list[Value], yielded: list[Value]
) -> Sequence[Value]:
    builder.inside(block).op("scf.yield", [yielded])
    bounds = [index_value(builder, n) for n in (0, builder.index(count), 1)]
    types = [value.type for value in starts]
    return builder.op("scf.for", [*bounds, starts], types, regions=[Region([block])]).results


def _while(
    builder: Arrays,
    count: Size | None,
    block: Block,
    starts: list[Value],
    yielded: list[Value],
    conditions: Sequence[Array | None],
) -> tuple[Size, Sequence[Value]]:
    """Also gives the number of trips."""
    begins, goes_on = (builder.array(True, ir.I1) if c is None else c for c in conditions)
    with builder.within(block):
        following = index_value(builder, builder.index(symbol(block.args[0]) + 1))
        builder.op("scf.yield", [[following, *yielded, goes_on.scalar()]])
    starts = [index_value(builder, 0), *starts, begins.scalar()]
    with builder.within(test := Block([value.type for value in starts])):
        flag = builder.from_scalar(test.args[-1])
        if count is not None:
            flag &= builder.from_scalar(test.args[0]) < count
        builder.op("scf.condition", [flag.scalar(), test.args[:-1]])
    types, regions = [value.type for value in block.args], [Region([test]), Region([block])]
    trips, *results = builder.op("scf.while", [starts], types, regions=regions).results
    return symbol(trips), results
