"""Gives each tile value a place in ZA, or else in memory.

An instruction overwrites the tile that it updates, and a loop or a branch keeps each value that
it carries in one tile. So this is register allocation with tied operands. Each such op first gets
a copy to work on, and tied values form a class. A copy is coalesced if the live ranges of the two
classes do not overlap. The classes that are used most, by loop depth, choose their tiles first.
"""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ....dialects import arm_sme
from ....dialects.arm_sme import IN_MEMORY, TILE_ID, is_tile
from ....ir import I32, LOOP, Builder, IntegerAttr, Operation, Value, byte_size

_COPY = "arm_sme.copy_tile"
_SOURCES = ("arm_sme.zero", "arm_sme.get_tile")
_QUADWORD_TILES = 16  # Tile `n` of `b`-byte elements overlaps each whose number is `n` modulo `b`.
_GUESSED_TRIPS = 8
_SLOTS_TRIED = 32

_Segment = tuple[int, int]  # From a definition up to, but without, the last use.


class _Class:
    def __init__(self, value: Value) -> None:
        self.values = [value]
        self.segments: list[_Segment] = []  # The live range: sorted and disjoint.
        self.weight = 0


def allocate_tiles(function: Operation) -> None:
    ties = [tie for op in function.walk() for tie in _isolate(op)]
    timeline = _Timeline(function)
    classes = {value: timeline.class_of(value) for value in timeline.born}

    def merge(first: Value, second: Value) -> None:
        small, large = sorted((classes[first], classes[second]), key=lambda c: len(c.values))
        if small is not large:
            for segment in small.segments:
                _cover(large.segments, segment)
            large.values += small.values
            large.weight += small.weight
            classes.update(dict.fromkeys(small.values, large))

    for tie in ties:
        merge(*tie)
    copies = [op for op in timeline.depth if op.name == _COPY]
    for copy in sorted(copies, key=lambda op: -timeline.depth[op]):
        if not _overlap(classes[copy.operands[0]].segments, classes[copy.result].segments):
            merge(copy.operands[0], copy.result)
    numbers = _choose(list(dict.fromkeys(classes.values())))
    for op in timeline.depth:
        if op.name == _COPY and classes[op.operands[0]] is classes[op.result]:
            op.replace_with(op.operands)
        elif op.name.startswith("arm_sme."):
            tile = next(value for value in (*op.results, *op.operands) if is_tile(value.type))
            op.attrs[TILE_ID] = IntegerAttr(numbers[classes[tile]], I32)
            if op.name == _COPY:
                op.attrs[arm_sme.SOURCE_ID] = IntegerAttr(numbers[classes[op.operands[0]]], I32)


def _tiles(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if is_tile(value.type)]


def _copy_operands(op: Operation) -> list[Value]:
    """A zero or undefined tile is rematerialized, which is cheaper than a copy."""
    for position, operand in enumerate(op.operands):
        if is_tile(operand.type):
            name, builder = operand.op.name if operand.op else "", Builder.before(op)
            inputs = [] if name in _SOURCES else [operand]
            op.set_operand(position, builder.value(_COPY if inputs else name, inputs, operand.type))
            if not operand.uses and operand.op:
                operand.op.erase()
    return _tiles(op.operands)


def _isolate(op: Operation) -> Iterator[tuple[Value, Value]]:
    """Give an op copies of the tiles that it takes over, and list the values that must share."""
    if op.name.startswith("arm_sme."):
        if op.name in arm_sme.PRODUCTS and not op.optional("acc"):
            op.set_group("acc", [Builder.before(op).value("arm_sme.zero", (), op.result.type)])
        if op.name != _COPY and _tiles(op.results):
            yield from zip(_copy_operands(op), op.results)
        return
    if op.regions:
        entries = [_tiles(region.blocks[0].args) for region in op.regions if region.blocks]
        if op.has(LOOP):
            yield from zip(_copy_operands(op), entries[0])
            yield from zip(entries[-1], _tiles(op.results))
    elif _tiles(op.operands) and (parent := op.parent_op):
        # Twice, since a value may be yielded into the tile that another is yielded from.
        _copy_operands(op)
        is_back_edge = parent.name == "scf.while" and op.name == "scf.yield"
        receivers = parent.body.args if is_back_edge else parent.results
        yield from zip(_copy_operands(op), _tiles(receivers))


class _Timeline:
    """Numbers the ops in the order of the text."""

    def __init__(self, function: Operation) -> None:
        self.start: dict[Operation, int] = {}
        self.end: dict[Operation, int] = {}
        self.depth: dict[Operation, int] = {}
        self.born: dict[Value, int] = {}
        self._clock = itertools.count(1)
        self._number(function, 0)

    def _number(self, op: Operation, depth: int) -> None:
        self.start[op], self.depth[op] = next(self._clock), depth
        for block in (block for region in op.regions for block in region.blocks):
            self.born.update(dict.fromkeys(_tiles(block.args), next(self._clock)))
            for inner in block.ops:
                self._number(inner, depth + op.has(LOOP))
        self.end[op] = next(self._clock) if op.regions else self.start[op]
        self.born.update(dict.fromkeys(_tiles(op.results), self.end[op]))

    def class_of(self, value: Value) -> _Class:
        found, first = _Class(value), self.born[value]
        last, home = first + 1, value.block
        for user in value.users():
            found.weight += _GUESSED_TRIPS ** self.depth[user] * (user.name != _COPY)
            last, inner = max(last, self.start[user]), user
            while inner.block.parent is not home.parent:
                assert inner.parent_op is not None
                inner = inner.parent_op
                if inner.has(LOOP) or any(len(r.blocks) > 1 for r in inner.regions):
                    last = max(last, self.end[inner])
            if inner.block is not home and (owner := home.parent_op):
                # Blocks may run in any order.
                first, last = self.start[owner], self.end[owner]
        found.segments.append((first, last))
        return found


def _cover(segments: list[_Segment], added: _Segment) -> None:
    """They stay disjoint, although a value that several blocks use overlaps those it is tied to."""
    start, end = added
    low = high = bisect_left(segments, (end, 0))
    while low and segments[low - 1][1] > start:
        low -= 1
        start, end = min(start, segments[low][0]), max(end, segments[low][1])
    segments[low:high] = [(start, end)]


def _overlap(first: Sequence[_Segment], second: Sequence[_Segment]) -> bool:
    few, many = sorted((first, second), key=len)
    for start, end in few:
        after = bisect_left(many, (end, 0))
        if after and many[after - 1][1] > start:
            return True
    return False


def _choose(classes: list[_Class]) -> dict[_Class, int]:
    taken: list[list[_Segment]] = [[] for _ in range(_QUADWORD_TILES)]
    slots: defaultdict[int, list[list[_Segment]]] = defaultdict(list)
    numbers = {}
    for each in sorted(classes, key=lambda each: -each.weight):
        size = byte_size(each.values[0].type.element)
        places = {number: taken[number::size] for number in range(size)}
        recent = list(enumerate(slots[size], IN_MEMORY))[-_SLOTS_TRIED:]
        places |= {number: [busy] for number, busy in recent}
        for number, place in places.items():
            if not any(_overlap(each.segments, busy) for busy in place):
                numbers[each] = number
                break
        else:
            numbers[each], place = IN_MEMORY + len(slots[size]), [[]]
            slots[size] += place
        for busy in place:
            for segment in each.segments:
                _cover(busy, segment)
    return numbers
