"""Chains of ops that can run row by row, and when each then computes which rows.

One loop counts *ticks*. Every op computes the same number of rows at a time, once in each *period*
of ticks, so an op of stride 2 has twice the period of its producer. It starts as late as its
readers allow. For conv3x3 -> conv3x3 of stride 2, both padded by one row, a row at a time:

    tick        0  1  2  3  4  5
    input       0  1  2  3  4  5      Copied into a line buffer of 3 rows.
    first          0  1  2  3  4      Computed into another.
    second            0     1

The root's rows may be cut into *bands*, which run independently, as threads need. The other ops
then start early, to make the rows above the band that a window reaches.

Nothing here edits the program; `slide.py` does.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..analysis.effects import is_pure
from ..analysis.indices import Linear, Prover
from ..dialects import arith, linalg
from ..ir import VIEW, Operation, Value
from ..ir.loops import Extent
from .moves import is_uniform_pad
from .nest import Nest, linear, plain_axes

_MOST_USES = 8
_MOST_SKIPPED = 64  # Ops between two links, such as constants.


class Read(NamedTuple):
    """For its row `i`, an op reads `extent` rows of the padded source, from row `i * stride`."""

    op: Operation
    position: int
    source: Value
    pad: Operation | None
    axis: int
    stride: int
    extent: int
    padding: Sequence[tuple[int, int]]  # Before and after, for each axis.

    def span(self, rows: int) -> int:
        return (rows - 1) * self.stride + self.extent

    def reach(self, rows: int) -> int:
        """How many rows of the source the op needs for its first ones."""
        return self.span(rows) - self.padding[self.axis][0]


class Link(NamedTuple):
    op: Operation
    loop: int
    axis: int | None  # Of its result. None if the op sums over the rows.
    height: int | None
    scale: int  # Its rows for each row of the root.
    reads: Sequence[Read]  # Of the operands that move with the loop.


def link_of(op: Operation, loop: int, scale: int = 1) -> Link | None:
    """The loop is a parallel one, or else the outermost reduction."""
    nest = Nest(op)
    is_empty = any(0 in value.type.shape for value in op.operands)
    if len(op.results) != 1 or is_empty or not (nest.has_plain_operands and nest.covers(-1)):
        return None
    if loop not in nest.parallels + nest.reductions[:1] or not is_pure(op):
        return None
    reads = []
    for position, (operand, map) in enumerate(zip(op.operands, nest.maps)):
        axes = [axis for axis, expr in enumerate(map.results) if loop in expr.dims()]
        if not axes:
            continue
        if len(axes) > 1 or (form := linear(map.results[axes[0]])) is None or loop not in form[0]:
            return None
        steps, start = form
        if any(nest.sizes[i] is None for i in steps if i != loop):
            return None
        reach = sum(step * ((nest.sizes[i] or 1) - 1) for i, step in steps.items() if i != loop)
        pad = operand.op if operand.op and is_uniform_pad(operand.op) else None
        if nest.reads(position) or (position == nest.input_count and not nest.overwrites(-1)):
            source = pad.operands[0] if pad else operand
            window = axes[0], steps[loop], start + reach + 1
            reads.append(Read(op, position, source, pad, *window, _padding(pad, source)))
    axis = plain_axes(nest.maps[-1]).get(loop)
    return Link(op, loop, axis, nest.sizes[loop], scale, reads)


def _padding(pad: Operation | None, source: Value) -> list[tuple[int, int]]:
    if pad is None:
        return [(0, 0)] * source.type.rank
    return list(zip(pad.props["static_low"], pad.props["static_high"]))


def _filler(pad: Operation) -> object:
    value = pad.body.terminator.operands[0]
    return arith.constant_attr(value) or value


class Chain:
    """A root, and its latest producers, whose results only the chain reads."""

    def __init__(self, root: Link) -> None:
        self.links: dict[Operation, Link] = {}  # Consumers first.
        self.readers: dict[Value, list[Read]] = {}
        self.root = root
        self.is_consistent = self._add(root)

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.readers if value.op not in self.links]

    def scale_of(self, read: Read) -> int:
        return self.links[read.op].scale * read.stride

    def reads_all_of(self, value: Value) -> bool:
        """Whether the links, and the pads that they read, use the value only row by row."""
        moving = {(read.op, read.position) for read in self.readers.get(value, ())}
        return all(use in moving for use in _uses(value) if use[0] in self.links)

    def extend(self) -> bool:
        """Take in one more op, if that can be done. Otherwise the chain stays as it is."""
        earlier = itertools.islice(_ops_before(next(reversed(self.links))), _MOST_SKIPPED)
        makers = (op for op in earlier if not op.has(VIEW))  # A view stays an input.
        op = next((op for op in makers if any(map(self.readers.get, op.results))), None)
        if op is None or len(op.results) != 1 or not linalg.is_structured(op):
            return False
        reads = self.readers[op.result]
        if len(op.result.uses) > _MOST_USES or len(list(_uses(op.result))) != len(reads):
            return False
        loops = {axis: loop for loop, axis in plain_axes(Nest(op).maps[-1]).items()}
        link = link_of(op, loops.get(reads[0].axis, -1), self.scale_of(reads[0]))
        return link is not None and self._add(link)

    def _add(self, link: Link) -> bool:
        """All reads of one tensor have to move alike, and to see the same padding value."""
        self.links[link.op] = link
        for read in link.reads:
            others = [*self.readers.get(read.source, ()), *link.reads]
            alike = [other for other in others if other.source is read.source]
            if (
                len({(other.axis, self.scale_of(other)) for other in alike}) > 1
                or len({_filler(other.pad) for other in alike if other.pad}) > 1
                or 0 in read.source.type.shape
            ):
                del self.links[link.op]
                return False
        for read in link.reads:
            self.readers.setdefault(read.source, []).append(read)
        return True


def _ops_before(op: Operation) -> Iterator[Operation]:
    while op.prev is not None:
        yield (op := op.prev)


def _uses(value: Value) -> Iterator[tuple[Operation, int]]:
    """A pad's uses stand for its own."""
    for user, position in value.uses:
        if is_uniform_pad(user) and 0 < len(user.result.uses) <= _MOST_USES:
            yield from user.result.uses
        else:
            yield user, position


class Beat(NamedTuple):
    """So many `rows` are made at the ticks `start`, `start + period` and so on."""

    start: int
    period: int
    rows: int
    height: int | Linear  # Values whose beats are equal are made together.
    first: int = 0  # An input is copied from a row above its top, so as to be no further ahead.
    is_copy: bool = False
    top: int = 0  # The first row that a band needs, counted from the band's own first.

    @property
    def earliest(self) -> int:
        """The tick that makes the row `top`."""
        return self.start + min((self.top - self.first) // self.rows, 0) * self.period

    def last(self, height: int) -> int:
        """The tick that makes the last of so many rows."""
        return self.start + (height // self.rows - 1) * self.period

    def made_by(self, tick: int) -> int:
        """How many rows up to that tick, and in it, were there no end."""
        return self.first + ((tick - self.start) // self.period + 1) * self.rows


class LineBuffer(NamedTuple):
    """The latest rows of a tensor, with the padding at their sides. They move down the buffer for
    so many `turns`, and those that are still needed are then copied back to its top."""

    axis: int
    height: int
    sides: Sequence[tuple[int, int]]  # The padding before and after, for each other axis.
    kept: int  # The rows before the newest.
    turns: int
    pad: Operation | None  # One that has the value for the padding.

    def element_count(self, shape: Sequence[int]) -> int:
        """For a tensor of that shape."""
        sizes = (low + size + high for size, (low, high) in zip(shape, self.sides))
        return math.prod(self.height if i == self.axis else n for i, n in enumerate(sizes))


class Timetable(NamedTuple):
    rows: int
    beats: Mapping[Value, Beat]  # Of each result and each buffered input, producers first.
    buffers: Mapping[Value, LineBuffer]
    overwritten: Value | None  # The input whose storage the root's result takes.
    lead: int  # How many elements after that result this input has to start.
    band: int | None  # The root's rows in each.

    def first_row(self, read: Read) -> int:
        """Where in its line buffer the read starts, in the first turn."""
        newest = self.buffers[read.source].kept + self.beats[read.source].rows
        return newest - _rows_behind(read, self.beats)

    def with_turns(self, turns: int) -> Timetable:
        """Longer buffers, whose rows are copied less often."""

        def longer(lines: LineBuffer, rows: int) -> LineBuffer:
            return lines._replace(height=lines.kept + turns * rows, turns=turns)

        moving = {v: longer(b, self.beats[v].rows) for v, b in self.buffers.items() if b.kept}
        return self._replace(buffers={**self.buffers, **moving})


def _rows_behind(read: Read, beats: Mapping[Value, Beat]) -> int:
    """From the first that the read takes, to the newest that there is by then."""
    return beats[read.source].made_by(beats[read.op.result].start) + read.padding[read.axis][0]


def timetable(
    chain: Chain, rows: int, overwritten: Value | None = None, band: int | None = None
) -> Timetable | None:
    """None unless `rows` divides every height and the band, and the input can be overwritten.
    Only 1 is known to divide an open height."""
    root, readers = chain.root, chain.readers
    if any((link.height or 1) % rows for link in chain.links.values()):
        return None
    if band and (band % rows or overwritten or root.axis is None):
        return None
    ticks = math.lcm(root.scale, *(chain.scale_of(reads[0]) for reads in readers.values()))
    prover = Prover()

    def height(extent: int | Extent) -> int | Linear:
        if isinstance(extent, int):
            return extent
        return extent.shaped.type.shape[extent.axis] or prover.size(*extent)

    last = Beat(0, ticks, rows, root.height or height(Nest(root.op).extent(root.loop)))
    beats = {root.op.result: last}

    def latest(source: Value, period: int) -> Beat:
        reads = readers[source]
        count = rows * chain.scale_of(reads[0]) * period // ticks
        start = min(
            beats[read.op.result].start - max(read.reach(rows) - 1, 0) // count * period
            for read in reads
        )
        tops = (beats[r.op.result].top * r.stride - r.padding[r.axis][0] for r in reads)
        top = min(tops) // count * count if band else 0
        return Beat(start, period, count, height(Extent(source, reads[0].axis)), top=top)

    for link in list(chain.links.values())[1:]:
        beats[link.op.result] = latest(link.op.result, ticks // link.scale)
    for source in chain.inputs:
        takers = [(read, beats[read.op.result]) for read in readers[source]]
        # The root may not write a tensor while it reads it.
        is_in_the_way = source is overwritten and any(beat == last for _, beat in takers)
        if is_in_the_way or any(read.pad for read, _ in takers):
            copy = latest(source, math.gcd(*(beat.period for _, beat in takers)))
            first = max(read.reach(rows) - copy.made_by(beat.start) for read, beat in takers)
            beats[source] = copy._replace(first=first, is_copy=True)
    # A consumer neither starts before its producer nor has a shorter period.
    producers_first = list(beats.items())[::-1]
    beats = dict(sorted(producers_first, key=lambda item: (item[1].start, item[1].period)))
    runs = itertools.groupby(beats, beats.__getitem__)
    run_of = {value: number for number, (_, run) in enumerate(runs) for value in run}
    buffers = {
        value: _line_buffer(readers[value], beats)
        for value in beats
        if any(
            read.pad or read.extent > 1 or run_of[read.op.result] != run_of[value]
            for read in readers.get(value, ())
        )
    }
    lead = 0 if overwritten is None else _lead(chain, beats, overwritten)
    return None if lead is None else Timetable(rows, beats, buffers, overwritten, lead, band)


def _line_buffer(reads: Sequence[Read], beats: Mapping[Value, Beat]) -> LineBuffer:
    source, axis = reads[0].source, reads[0].axis
    paddings = zip(*(read.padding for read in reads))
    sides = [(max(low for low, _ in each), max(high for _, high in each)) for each in paddings]
    rows, pad = beats[source].rows, next((read.pad for read in reads if read.pad), None)
    height = max(rows, *(_rows_behind(read, beats) for read in reads))
    return LineBuffer(axis, height, sides, height - rows, 1, pad)


def row_size(value: Value, axis: int) -> int:
    return value.type.element_count // value.type.static_shape[axis]


def _lead(chain: Chain, beats: Mapping[Value, Beat], source: Value) -> int | None:
    """The least distance at which no write of the root reaches a row that is still to be read.
    Writes and reads both advance evenly, so the first write or the last decides."""
    result, reads = chain.root.op.result, chain.readers.get(source)
    if not reads or source.op in chain.links or (axis := chain.root.axis) is None:
        return None
    if not (source.type.is_static and result.type.is_static):
        return None
    beat, takers = beats[result], [(beats[read.op.result], read.stride) for read in reads]
    lead = max(
        beat.made_by(tick) * row_size(result, axis)
        - taker.made_by(tick) * stride * row_size(source, reads[0].axis)
        for taker, stride in ([(beats[source], 1)] if source in beats else takers)
        for tick in (beat.start, beat.last(result.type.static_shape[axis]))
    )
    if source.type is result.type and axis == reads[0].axis and lead <= 0:
        return 0
    before = (*source.type.shape[: reads[0].axis], *result.type.shape[:axis])
    is_flat = source.type.element is result.type.element and all(size == 1 for size in before)
    return max(lead, 0) if is_flat else None
