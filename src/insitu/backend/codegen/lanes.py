"""Moving lanes between rows.

Every op that only rearranges a vector says, as an array of lane numbers, where each result lane
comes from. The rows are made on demand, from the registers that first held those lanes: moves
that cancel cost nothing, a broadcast of a loaded lane loads that lane, and columns come from a
shuffle network. A scalable row is numbered as if `vscale` were 1, and moves only as a whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, repeat

import numpy as np

from ...ir import Type
from ...lowering.vectors.moves import Numbers, numbered
from .emitter import Emitter
from .values import (
    Lane,
    Reg,
    Scalable,
    Unsupported,
    constant_splat,
    literal_row,
    scalable_axis,
    spell_type,
)


def numbering(type: Type, start: int = 0) -> Numbers:
    """For each element of a vector, its place among the lanes of the rows that hold it."""
    shape, axis = list(type.static_shape), scalable_axis(type)
    if axis is None:
        return numbered(shape, start)
    shape.append(shape.pop(axis))
    return np.moveaxis(numbered(shape, start), -1, axis)


def as_held(numbers: Numbers, type: Type) -> Numbers:
    """An array of the shape of a vector, with the axis last along which its rows run."""
    axis = scalable_axis(type)
    return numbers if axis is None else np.moveaxis(numbers, axis, -1)


def origins(row: Reg) -> Sequence[Lane]:
    return row.origins or [*zip(repeat(row), range(row.lanes or 1))]


def _scalar(fn: Emitter, source: Lane) -> Reg:
    row, position = source
    if not row.lanes:
        return row
    if row.fetch is not None:
        return row.fetch(position, 0)
    return fn.emit(row.element, 0, f"extractelement {row}, i32 {position}")


def lane(fn: Emitter, row: Reg, position: int) -> Reg:
    return _scalar(fn, row.origins[position] if row.origins else (row, position))


def rearrange(fn: Emitter, rows: Sequence[Reg], numbers: Numbers, made: int = 0) -> list[Reg]:
    """The vector whose elements are those of `rows`, laid end to end, at `numbers`.

    `made` is the lanes of the new rows, which is needed only if they are scalable.
    """
    lanes = [*chain.from_iterable(map(origins, rows))]
    table = numbers.reshape(-1, numbers.shape[-1] if numbers.ndim else 1).tolist()
    mover = _Mover(fn)
    if isinstance(made, Scalable):
        wholes = {tuple(origins(row)): row for row in rows if row.lanes == made}
        lines = [tuple(lanes[number] for number in line) for line in table]
        return [wholes.get(line) or mover.repeated(line, made) for line in lines]
    return [mover.row(tuple(map(lanes.__getitem__, line))) for line in table]


def build(fn: Emitter, scalars: Sequence[Reg]) -> Reg:
    return _Mover(fn).row(tuple((scalar, 0) for scalar in scalars))


def splat(fn: Emitter, scalar: Reg, lanes: int) -> Reg:
    if isinstance(lanes, Scalable):
        return _Mover(fn).repeated(((scalar, 0),) * lanes, lanes)
    return build(fn, [scalar] * lanes)


def part(fn: Emitter, row: Reg, start: int, stop: int) -> Reg:
    if start == 0 and stop >= row.lanes:
        return row
    lanes = (
        row.origins[start:stop]
        if row.origins
        else [(row, at) for at in range(row.lanes)[start:stop]]
    )
    if row.number is not None and row.origins and row.is_constant:
        return constant_splat(lanes[0][0], len(lanes))
    if (first := lanes[0][0]).lanes == len(lanes) and lanes == tuple(origins(first)):
        return first  # As between the ops of a chain that work in the same segments.
    return _Mover(fn).row(tuple(lanes))


def concatenate(fn: Emitter, rows: Sequence[Reg]) -> Reg:
    if len(rows) == 1:
        return rows[0]
    return _Mover(fn).row(tuple(chain.from_iterable(map(origins, rows))))


def segments(fn: Emitter, *rows: Reg) -> list[tuple[int, int]]:
    """Where to cut rows of one length. Between blocks, LLVM takes apart lane by lane any row that
    is longer than a register and no power of two, so such a row is only ever worked on in segments.
    """
    lanes = max(row.lanes for row in rows)
    if lanes.bit_count() <= 1 or isinstance(lanes, Scalable):
        return [(0, lanes)]
    step = max(fn.vector_bits // (64 if any(row.bits > 32 for row in rows) else 32), 1)
    return [(start, min(start + step, lanes)) for start in range(0, lanes, step)]


def by_segments(fn: Emitter, function: Callable[..., Reg], *rows: Reg) -> Reg:
    """Apply a function that works lane by lane. Scalars are passed as they are."""
    spans = segments(fn, *(row for row in rows if row.lanes)) if rows[-1].lanes else ()
    if len(spans) <= 1:
        return function(*rows)
    cut = ([part(fn, row, *span) if row.lanes else row for row in rows] for span in spans)
    return concatenate(fn, [function(*pieces) for pieces in cut])


def unwidened(fn: Emitter, rows: Sequence[Reg]) -> tuple[list[Reg], bool]:
    """The rows from before their extension, if they all had one alike, and if they are signed."""
    lanes = [lane for row in rows for lane in origins(row)]
    found = {source: source.extension for source, _ in lanes}
    extensions = [extension for extension in found.values() if extension]
    kinds = {(narrow.element, is_signed) for narrow, is_signed in extensions}
    if len(extensions) < len(found) or len(kinds) > 1:
        return list(rows), True
    starts = dict(zip(found, np.cumsum([0, *(source.lanes or 1 for source in found)])))
    numbers = np.array([starts[source] + position for source, position in lanes])
    narrow = [source for source, _ in extensions]
    return rearrange(fn, narrow, numbers.reshape(len(rows), -1), rows[0].lanes), extensions[0][1]


def reinterpreted(fn: Emitter, reg: Reg, element: str, lanes: int) -> Reg:
    return fn.emit(element, lanes, f"bitcast {reg} to {spell_type(element, lanes)}")


def known_lanes(row: Reg) -> list[int] | None:
    """The lanes of an integer constant."""
    if row.origins is None:
        return None
    numbers = [None if source.lanes else source.known for source, _ in row.origins]
    known = [number for number in numbers if number is not None]
    return known if len(known) == len(numbers) else None


class _Mover:
    """Makes rows at one place in the code, sharing the work among them."""

    def __init__(self, fn: Emitter) -> None:
        self.fn = fn
        self.slot = fn.reserve()
        self.rows: dict[tuple[Lane, ...], Reg] = {}
        self.networks: dict[tuple[tuple[Reg, ...], int, int, int], Reg] = {}

    def row(self, lanes: tuple[Lane, ...]) -> Reg:
        if lanes not in self.rows:
            first = lanes[0][0]
            if first.lanes == len(lanes) and lanes == tuple(origins(first)):
                return first
            if not first.lanes and all(
                not source.lanes and source.is_constant for source, _ in lanes
            ):
                row = literal_row([source for source, _ in lanes])
            else:
                make = partial(self._make, lanes)
                row = self.fn.deferred(self.slot, first.element, len(lanes), make)
                row.origins = lanes
            self.rows[lanes] = row
        return self.rows[lanes]

    def repeated(self, lanes: tuple[Lane, ...], count: Scalable) -> Reg:
        """A scalable row that has one value in all its lanes."""
        source = lanes[0][0]
        if len(set(lanes)) > 1 or isinstance(source.lanes, Scalable):
            raise Unsupported("this way of moving the lanes of a scalable vector")

        def make() -> Reg:
            empty = self._poison(source, count)
            single = self._insert(empty, _scalar(self.fn, lanes[0]), 0)
            zeros = Reg("i32", count, "zeroinitializer")
            return self.fn.emit(source.element, count, f"shufflevector {single}, {empty}, {zeros}")

        if lanes not in self.rows:
            if not source.lanes and source.is_constant:
                row = constant_splat(source, count)
            else:
                row = self.fn.deferred(self.slot, source.element, count, make)
                row.origins = lanes
            row.is_undefined = source.is_undefined
            self.rows[lanes] = row
        return self.rows[lanes]

    def _make(self, lanes: Sequence[Lane]) -> Reg:
        first, position = lanes[0]
        if len(set(lanes)) == 1 and (not first.lanes or first.fetch):
            single = self._insert(self._poison(first, len(lanes)), _scalar(self.fn, lanes[0]), 0)
            return self._shuffle(single, None, [0] * len(lanes))
        sources = tuple(source for source, _ in lanes)
        is_column = all(s.lanes == first.lanes and i == position for s, i in lanes)
        if is_column and first.lanes > 2 and len(set(sources)) == len(sources) > 2:
            return self._column(sources, position)
        row = self._merge([source if source[0].lanes else None for source in lanes], first)
        for position, source in enumerate(sources):
            if not source.lanes:
                row = self._insert(row, source, position)
        return row

    def _merge(self, lanes: Sequence[Lane | None], like: Reg) -> Reg:
        """Lanes of rows, by a balanced tree of shuffles. None leaves a lane undefined."""
        sources = list(dict.fromkeys(source[0] for source in lanes if source))
        if not sources:
            return self._poison(like, len(lanes))
        if len(sources) == 1 or (len(sources) == 2 and sources[0].lanes == sources[1].lanes):
            starts = {source: i * source.lanes for i, source in enumerate(sources)}
            picks = [source and starts[source[0]] + source[1] for source in lanes]
            return self._shuffle(sources[0], sources[1] if sources[1:] else None, picks)
        low = set(sources[: len(sources) // 2])
        is_low = [source is not None and source[0] in low for source in lanes]
        left = self._merge([source if flag else None for source, flag in zip(lanes, is_low)], like)
        right = self._merge([None if flag else source for source, flag in zip(lanes, is_low)], like)
        picks = [i if flag else len(lanes) + i for i, flag in enumerate(is_low)]
        return self._shuffle(left, right, picks)

    def _column(self, sources: tuple[Reg, ...], position: int) -> Reg:
        """Lane `position` of each source, from transposed square tiles."""
        shorter = min(len(sources), sources[0].lanes)
        side = max(min(1 << (shorter - 1).bit_length(), self.fn.native_lanes(sources[0])), 2)
        start = position - position % side
        tiles = [
            self._stage(sources[top : top + side], start, side, position - start, side // 2)
            for top in range(0, len(sources), side)
        ]
        return self._merge([(tiles[i // side], i % side) for i in range(len(sources))], tiles[0])

    def _stage(self, sources: tuple[Reg, ...], start: int, side: int, row: int, step: int) -> Reg:
        """A row of a tile, after swapping its off-diagonal blocks of every size up to `step`."""
        key = (sources, start, row, step)
        if key in self.networks:
            return self.networks[key]
        if step:
            upper, lower = (
                self._stage(sources, start, side, i, step // 2) for i in (row & ~step, row | step)
            )
            picks = [(i & ~step | row & step) + (side if i & step else 0) for i in range(side)]
            result = self._shuffle(upper, lower, picks)
        elif row < len(sources):
            wanted, width = range(start, start + side), sources[row].lanes
            result = self._shuffle(sources[row], None, [i if i < width else None for i in wanted])
        else:
            result = self._poison(sources[0], side)
        self.networks[key] = result
        return result

    def _poison(self, like: Reg, lanes: int) -> Reg:
        return Reg(like.element, lanes, "poison")

    def _insert(self, row: Reg, scalar: Reg, position: int) -> Reg:
        text = f"insertelement {row}, {scalar}, i32 {position}"
        return self.fn.emit(row.element, row.lanes, text)

    def _shuffle(self, left: Reg, right: Reg | None, picks: Sequence[int | None]) -> Reg:
        if len(picks) == left.lanes and all(pick in (i, None) for i, pick in enumerate(picks)):
            return left
        mask = ", ".join("i32 poison" if pick is None else f"i32 {pick}" for pick in picks)
        other = right or self._poison(left, left.lanes)
        text = f"shufflevector {left}, {other}, {spell_type('i32', len(picks))} <{mask}>"
        return self.fn.emit(left.element, len(picks), text)
