"""Runs a chain of ops in one loop, with a line buffer in place of each tensor between them.

    %a = conv(pad(%x))           for %tick {
    %b = conv(pad(%a))     =>      %xs = the last 2 rows of %xs, and the next of %x or of padding
                                   %as = the last 2 rows of %as, and conv(%xs) or padding
                                   insert conv(%as) into %b }

Within a band no row is computed twice, and each op stands in the loop once. The result may go into
the tensor of an input, behind the rows that are still to be read. All of this is on tensors, so
bufferization and its checker see ordinary slices of what a loop carries. `chains.py` has the
timetable.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from ..dialects import affine, arith, linalg, scf, tensor
from ..dialects.common.slices import Index, Slice
from ..errors import Location
from ..ir import Builder, Operation, Value
from ..ir.affine import constant, dim
from ..provenance import LINES, fused, with_purpose
from .chains import Beat, Chain, LineBuffer, Read, Timetable, row_size
from .nest import Nest
from .shaped import box_of, empty_like, erase_unused, marked, replace, sizes_of, take, unit_slice
from .window import Range, Window, restrict

Carried = dict[Value, Value]  # For each original tensor, what the loop has of it by now.


def slide(chain: Chain, table: Timetable) -> list[Operation]:
    """Returns the structured ops in the loop, producers first."""
    return _Slider(chain, table).run()


class _Slider:
    def __init__(self, chain: Chain, table: Timetable) -> None:
        self.chain, self.table, self.rows = chain, table, table.rows
        self.result = chain.root.op.result
        source = table.overwritten
        # Tensors of two shapes share their storage as rows of elements.
        self.is_flat = source is not None and (
            table.lead > 0 or source.type is not self.result.type
        )
        self.made: list[Operation] = []
        self._replaced: list[Value] = []  # Slices of the original tensors.
        self._outside = Builder.before(chain.root.op)
        self._sizes = {value: sizes_of(self._outside, value) for value in table.beats}
        self._first_tick = min(beat.earliest for beat in table.beats.values())
        # Of the root's rows that one loop of ticks makes.
        self._band: Range = 0, self._height(self.result)
        self._tick: Index = 0
        self._blanks: dict[Value, Value] = {}  # The line buffers, before the loop.

    def run(self) -> list[Operation]:
        builder, result = self._outside, self._destination(self._outside)
        if (band := self.table.band) and (axis := self.chain.root.axis) is not None:
            height = self._band[1]
            loop = self._loop(builder, height, band, [result])
            inside, (start, whole) = builder.inside(loop.body), loop.body.args
            is_even = isinstance(height, int) and height % band == 0
            left = [constant(band)] + [dim(0) - dim(1)] * (not is_even)
            self._band = start, affine.minimum(inside, left, [height, start])
            box = box_of(inside, self.result, {axis: self._band})
            part = self._ticks(inside, take(inside, whole, box))
            inside.op("scf.yield", [tensor.insert_slice(inside, part, whole, box)])
            result = loop.result
        else:
            result = self._ticks(builder, result)
        if self.is_flat:
            result = _unflattened(builder, result, 0, self.result.type.static_shape)
        sizes = (n for shape in self._sizes.values() for n in shape if isinstance(n, Value))
        erase_unused([*self._replaced, *sizes])
        replace(self.chain.root.op, [result])
        return self.made

    def _loop(self, builder: Builder, end: Index, step: int, carried: list[Value]) -> Operation:
        loop = scf.build_for(builder, 0, end, step, carried)
        for op in self.chain.links:
            loop.loc = fused(loop.loc, op.loc)
        if builder is self._outside:
            self._outside = Builder.before(loop)
        return loop

    def _ticks(self, builder: Builder, dest: Value) -> Value:
        beats, buffers = self.table.beats, self.table.buffers
        carried = {value: self._blank(builder, value, lines) for value, lines in buffers.items()}
        carried[self.result], last = dest, beats[self.result]
        count = (dim(0) // last.rows - 1) * last.period + last.start + 1 - self._first_tick
        ticks = affine.apply(builder, count, self._band[1:])
        loop = self._loop(builder, ticks, 1, list(carried.values()))
        inside, (self._tick, *arguments) = builder.inside(loop.body), loop.body.args
        carried = dict(zip(carried, arguments))
        for beat, run in itertools.groupby(beats, beats.__getitem__):
            self._run(inside, ticks, beat, [*run], carried)
        inside.op("scf.yield", list(carried.values()))
        return loop.results[-1]

    def _height(self, value: Value) -> Index:
        if value is self.result:
            return Nest(self.chain.root.op).size(self._outside, self.chain.root.loop)
        return self._sizes[value][self.chain.readers[value][0].axis]

    def _blank(self, builder: Builder, value: Value, lines: LineBuffer) -> Value:
        sizes = [
            lines.height
            if i == lines.axis
            else affine.apply(self._outside, dim(0) + sum(sides), [n])
            for i, (n, sides) in enumerate(zip(self._sizes[value], lines.sides))
        ]
        builder = Builder(builder.block, builder.anchor, self._location(value))
        blank = marked(tensor.empty(builder, sizes, value.type.element), LINES)
        self._blanks[value] = blank
        return self._padded(builder, lines, blank)

    def _padded(self, builder: Builder, lines: LineBuffer, dest: Value) -> Value:
        if lines.pad is None or (filler := tensor.uniform_padding(builder, lines.pad)) is None:
            return dest
        self.made.append(fill := linalg.fill(builder, filler, dest))
        return fill.result

    def _destination(self, builder: Builder) -> Value:
        source, lead = self.table.overwritten, self.table.lead
        if source is None:
            initial = self.chain.root.op.operands[-1]
            return initial if self.chain.root.axis is None else empty_like(builder, self.result)
        if not self.is_flat:
            return source
        flat, size = _flattened(builder, source), source.type.element_count
        if (room := max(lead + size, self.result.type.element_count)) == size:
            return flat
        blank = tensor.empty(builder, [room], source.type.element)
        return tensor.insert_slice(builder, flat, blank, unit_slice([lead], [size]))

    def _run(
        self, builder: Builder, ticks: Index, beat: Beat, values: Sequence[Value], carried: Carried
    ) -> None:
        """Make rows of values that have one beat. Beyond the tensors, those are padding."""
        written = [value for value in values if value in carried]
        buffered = [value for value in values if value in self.table.buffers]
        passed, phase = divmod(beat.start - self._first_tick, beat.period)
        is_whole = isinstance(ticks, int) and not self.table.band and not passed
        if is_whole and isinstance(ticks, int) and isinstance(beat.height, int):
            is_whole = beat.last(beat.height) + beat.period >= self._first_tick + ticks

        def on_the_beat(builder: Builder, carried: Carried) -> None:
            for value in buffered:
                self._shift(builder, value, carried)
            own = (dim(0) // beat.period - passed) * beat.rows + beat.first
            scale = beat.rows * self.table.beats[self.result].period // (self.rows * beat.period)
            row = affine.apply(builder, own + dim(1) * scale, [self._tick, self._band[0]])

            def compute(builder: Builder, carried: Carried) -> None:
                tiles: Carried = {}
                for link in (self.chain.links[value.op] for value in values if value.op):
                    tiles[link.op.result] = self._tile(builder, row, link.op, tiles, carried)

            def pad(builder: Builder, carried: Carried) -> None:
                for value in buffered:
                    self._pad(builder, value, 0, beat.rows, carried)

            if beat.is_copy:
                for value in values:
                    self._copy(builder, value, row, carried)
            elif is_whole and isinstance(beat.height, int):
                compute(builder, carried)
            else:
                is_inside = arith.compare(builder, "ult", row, self._height(values[0]))
                if self.table.band:
                    place = affine.apply(builder, own, [self._tick])
                    is_needed = arith.compare(builder, "sge", place, beat.top)
                    is_inside = builder.value("arith.andi", [is_inside, is_needed])
                _branch(builder, is_inside, written, carried, compute, pad)

        if beat.period == 1:
            on_the_beat(builder, carried)
        else:
            now = affine.apply(builder, dim(0) % beat.period, [self._tick])
            is_due = arith.compare(builder, "eq", now, phase)
            _branch(builder, is_due, written, carried, on_the_beat, lambda *_: None)

    def _moved(self, builder: Builder, value: Value, row: Index) -> Index:
        """Where a row of a line buffer's first turn is by now."""
        turns, beat = self.table.buffers[value].turns, self.table.beats[value]
        if turns == 1:
            return row
        beats = (
            dim(0) + beat.period - (beat.start - self._first_tick) % beat.period
        ) // beat.period
        return affine.apply(builder, beats % turns * beat.rows + dim(1), [self._tick, row])

    def _rows(self, builder: Builder, value: Value, rows: Range) -> Slice:
        """Of a line buffer, with the padding at their sides."""
        blank = self._blanks[value]
        return box_of(builder, blank, {self.table.buffers[value].axis: rows})

    def _newest(self, builder: Builder, value: Value, row: Index, rows: int) -> Slice:
        """Some of the rows that are made on this beat, without padding."""
        lines, sizes = self.table.buffers[value], list(self._sizes[value])
        offsets: list[Index] = [low for low, _ in lines.sides]
        first = affine.apply(builder, dim(0) + lines.kept, [row])
        offsets[lines.axis], sizes[lines.axis] = self._moved(builder, value, first), rows
        return unit_slice(offsets, sizes)

    def _shift(self, builder: Builder, value: Value, carried: Carried) -> None:
        lines = self.table.buffers[value]

        def shift(builder: Builder, carried: Carried) -> None:
            starts, buffer = (lines.height - lines.kept, 0), carried[value]
            old, new = (self._rows(builder, value, (row, lines.kept)) for row in starts)
            carried[value] = tensor.insert_slice(builder, take(builder, buffer, old), buffer, new)

        builder = Builder(builder.block, None, with_purpose(self._location(value), LINES))
        if lines.turns > 1:
            is_due = arith.compare(builder, "eq", self._moved(builder, value, 0), 0)
            _branch(builder, is_due, [value], carried, shift, lambda *_: None)
        elif lines.kept:
            shift(builder, carried)

    def _pad(self, builder: Builder, value: Value, row: Index, rows: int, carried: Carried) -> None:
        """Some of the newest rows. Whole rows are quicker to fill than their middles."""
        if (lines := self.table.buffers[value]).pad:
            first = self._newest(builder, value, row, rows).offsets[lines.axis]
            box = self._rows(builder, value, (first, rows))
            filled = self._padded(builder, lines, take(builder, carried[value], box))
            carried[value] = tensor.insert_slice(builder, filled, carried[value], box)

    def _copy(self, builder: Builder, value: Value, first: Index, carried: Carried) -> None:
        """The next rows of an input, one by one, as any of them may be padding."""
        builder = Builder(builder.block, None, with_purpose(self._location(value), LINES))
        loop = scf.build_for(builder, 0, self.table.beats[value].rows, 1, [carried[value]])
        inside, (number, buffer) = builder.inside(loop.body), loop.body.args
        row, own = affine.add(inside, first, number), carried | {value: buffer}

        def copy(builder: Builder, carried: Carried) -> None:
            taken = self._input_rows(builder, value, (row, 1), carried)
            box = self._newest(builder, value, number, 1)
            carried[value] = tensor.insert_slice(builder, taken, carried[value], box)

        def pad(builder: Builder, carried: Carried) -> None:
            self._pad(builder, value, number, 1, carried)

        is_inside = arith.compare(inside, "ult", row, self._height(value))
        _branch(inside, is_inside, [value], own, copy, pad)
        inside.op("scf.yield", [own[value]])
        carried[value] = loop.result

    def _location(self, value: Value) -> Location | None:
        """Of the op for whose sake the tensor has a line buffer."""
        return self.chain.readers[value][-1].op.loc

    def _tile(
        self, builder: Builder, row: Index, op: Operation, tiles: Carried, carried: Carried
    ) -> Value:
        link, nest, value = self.chain.links[op], Nest(op), op.result
        builder = Builder(builder.block, None, op.loc)
        outputs = [carried[value]] if link.axis is None else nest.outputs
        tile, _ = restrict(builder, nest, {link.loop: (row, self.rows)}, outputs)
        self.made.append(tile)
        self._replaced += tile.operands
        before = Builder.before(tile)
        for read in link.reads:
            tile.set_operand(read.position, self._operand(before, row, read, tiles, carried))
        if link.axis is None:
            carried[value] = tile.result
        else:
            self._place(builder, {link.axis: (row, self.rows)}, tile, op, carried)
        return tile.result

    def _place(
        self, builder: Builder, rows: Window, tile: Operation, op: Operation, carried: Carried
    ) -> None:
        """Have a tile computed where it is kept."""
        value, before = op.result, Builder.before(tile)
        ((axis, (row, _)),) = rows.items()
        is_flat, box = self.is_flat and value is self.result, None
        if value in self.table.buffers:
            box = self._newest(before, value, 0, self.rows)
        elif is_flat:
            start = affine.apply(before, dim(0) * row_size(value, axis), [row])
            box = unit_slice([start], [tile.result.type.element_count])
        elif value is self.result:
            first = affine.subtract(before, row, self._band[0])
            box = box_of(before, value, {axis: (first, self.rows)})
        if Nest(op).overwrites(-1):
            if box is None:
                dest = empty_like(before, tile.operands[-1])
            elif is_flat:
                shape = tile.result.type.static_shape
                dest = _unflattened(before, carried[value], box.offsets[0], shape)
            else:
                dest = take(before, carried[value], box)
            tile.set_operand(len(tile.operands) - 1, dest)
        if box is not None:
            part = _flattened(builder, tile.result) if is_flat else tile.result
            carried[value] = tensor.insert_slice(builder, part, carried[value], box)

    def _operand(
        self, builder: Builder, row: Index, read: Read, tiles: Carried, carried: Carried
    ) -> Value:
        source, span = read.source, read.span(self.rows)
        if lines := self.table.buffers.get(source):
            offsets: list[Index] = [
                most[0] - own[0] for most, own in zip(lines.sides, read.padding)
            ]
            sizes = sizes_of(self._outside, read.op.operands[read.position])
            self._replaced += [size for size in sizes if isinstance(size, Value)]
            offsets[read.axis] = self._moved(builder, source, self.table.first_row(read))
            sizes[read.axis], buffer = span, carried[source]
            is_whole = tuple(sizes) == buffer.type.shape
            return buffer if is_whole else take(builder, buffer, unit_slice(offsets, sizes))
        if source in tiles:
            return tiles[source]
        first = affine.apply(builder, dim(0) * read.stride, [row])
        return self._input_rows(builder, source, (first, span), carried)

    def _input_rows(
        self, builder: Builder, source: Value, rows: tuple[Index, int], carried: Carried
    ) -> Value:
        axis = self.chain.readers[source][0].axis
        if source is not self.table.overwritten:
            return take(builder, source, box_of(builder, source, {axis: rows}))
        if not self.is_flat:
            return take(builder, carried[self.result], box_of(builder, source, {axis: rows}))
        start = affine.apply(builder, dim(0) * row_size(source, axis) + self.table.lead, rows[:1])
        shape = [rows[1] if i == axis else n for i, n in enumerate(source.type.static_shape)]
        return _unflattened(builder, carried[self.result], start, shape)


def _branch(
    builder: Builder,
    condition: Value,
    written: Sequence[Value],
    carried: Carried,
    *arms: Callable[[Builder, Carried], None],
) -> None:
    choice = scf.build_if(builder, condition, [carried[value].type for value in written])
    for region, arm in zip(choice.regions, arms):
        inside, own = builder.inside(region.blocks[0]), dict(carried)
        arm(inside, own)
        inside.op("scf.yield", [own[value] for value in written])
    carried.update(zip(written, choice.results))


def _flattened(builder: Builder, value: Value) -> Value:
    rank = value.type.rank
    return value if rank == 1 else tensor.collapse(builder, value, (tuple(range(rank)),))


def _unflattened(builder: Builder, flat: Value, start: Index, shape: Sequence[int]) -> Value:
    type = flat.type.with_shape(shape)
    if type.element_count < flat.type.element_count:
        flat = take(builder, flat, unit_slice([start], [type.element_count]))
    return (
        flat if type.rank == 1 else tensor.expand(builder, flat, (tuple(range(type.rank)),), shape)
    )
