"""Runs a chain of ops in one loop, with a line buffer in place of each tensor between them.

    %a = conv(pad(%x))           for %tick {
    %b = conv(pad(%a))     =>      %xs = the last 2 rows of %xs, and the next of %x or of padding
                                   %as = the last 2 rows of %as, and conv(%xs) or padding
                                   insert conv(%as) into %b }

No row is computed twice, and each op stands in the loop once. The result may go into the tensor of
an input, behind the rows that are still to be read. All of this is on tensors, so bufferization and
its checker see ordinary slices of what a loop carries. `chains.py` has the timetable.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from ..dialects import affine, arith, linalg, scf, tensor
from ..dialects.common.slices import Index, Slice
from ..errors import Location
from ..ir import Builder, Operation, Value
from ..ir.affine import dim
from ..provenance import LINES, fused, with_purpose
from .chains import Beat, Chain, LineBuffer, Read, Timetable, row_size
from .nest import Nest
from .shaped import box_of, empty_like, erase_unused, marked, replace, take, unit_slice
from .window import Window, restrict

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

    def run(self) -> list[Operation]:
        root, beats = self.chain.root.op, self.table.beats
        builder = Builder(root.block, root, root.loc)
        carried = {value: self._blank(value, lines) for value, lines in self.table.buffers.items()}
        carried[self.result] = self._destination(builder)
        first, last = min(beat.start for beat in beats.values()), beats[self.result]
        ticks = last.start + (last.times - 1) * last.period + 1 - first
        loop = scf.build_for(builder, 0, ticks, 1, list(carried.values()))
        for op in self.chain.links:
            loop.loc = fused(loop.loc, op.loc)
        inside, (tick, *arguments) = builder.inside(loop.body), loop.body.args
        carried = dict(zip(carried, arguments))
        for beat, run in itertools.groupby(beats, beats.__getitem__):
            self._run(inside, tick, ticks, beat._replace(start=beat.start - first), [*run], carried)
        inside.op("scf.yield", list(carried.values()))
        result = loop.results[-1]
        if self.is_flat:
            result = _unflattened(builder, result, 0, self.result.type.static_shape)
        erase_unused(self._replaced)
        replace(root, [result])
        return self.made

    def _blank(self, value: Value, lines: LineBuffer) -> Value:
        root = self.chain.root.op
        builder = Builder(root.block, root, self._location(value))
        blank = marked(tensor.empty(builder, lines.shape, value.type.element), LINES)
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
        self,
        builder: Builder,
        tick: Value,
        ticks: int,
        beat: Beat,
        values: Sequence[Value],
        carried: Carried,
    ) -> None:
        """Make rows of values that have one beat. Beyond the tensors, those are padding."""
        written = [value for value in values if value in carried]
        buffered = [value for value in values if value in self.table.buffers]
        passed, phase = divmod(beat.start, beat.period)

        def on_the_beat(builder: Builder, carried: Carried) -> None:
            for value in buffered:
                carried[value] = self._shifted(builder, value, carried[value])
            number = dim(0) // beat.period - passed
            row = affine.apply(builder, number * beat.rows + beat.first, [tick])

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
            elif not passed and beat.start + beat.times * beat.period >= ticks:
                compute(builder, carried)
            else:
                is_inside = arith.compare(builder, "ult", row, beat.height)
                _branch(builder, is_inside, written, carried, compute, pad)

        if beat.period == 1:
            on_the_beat(builder, carried)
        else:
            now = affine.apply(builder, dim(0) % beat.period, [tick])
            is_due = arith.compare(builder, "eq", now, phase)
            _branch(builder, is_due, written, carried, on_the_beat, lambda *_: None)

    def _shifted(self, builder: Builder, value: Value, buffer: Value) -> Value:
        lines, rows = self.table.buffers[value], self.table.beats[value].rows
        if not (kept := lines.corner[lines.axis]):
            return buffer
        old, new = (box_of(builder, buffer, {lines.axis: (row, kept)}) for row in (rows, 0))
        builder = Builder(builder.block, None, with_purpose(self._location(value), LINES))
        return tensor.insert_slice(builder, take(builder, buffer, old), buffer, new)

    def _pad(self, builder: Builder, value: Value, row: Index, rows: int, carried: Carried) -> None:
        """Some of the newest rows. Whole rows are quicker to fill than their middles."""
        if (lines := self.table.buffers[value]).pad:
            first = affine.apply(builder, dim(0) + lines.corner[lines.axis], [row])
            box = box_of(builder, carried[value], {lines.axis: (first, rows)})
            filled = self._padded(builder, lines, take(builder, carried[value], box))
            carried[value] = tensor.insert_slice(builder, filled, carried[value], box)

    def _copy(self, builder: Builder, value: Value, first: Index, carried: Carried) -> None:
        """The next rows of an input, one by one, as any of them may be padding."""
        lines, beat = self.table.buffers[value], self.table.beats[value]
        builder = Builder(builder.block, None, with_purpose(self._location(value), LINES))
        loop = scf.build_for(builder, 0, beat.rows, 1, [carried[value]])
        inside, (number, buffer) = builder.inside(loop.body), loop.body.args
        row, own = affine.apply(inside, dim(0) + dim(1), [first, number]), carried | {value: buffer}

        def copy(builder: Builder, carried: Carried) -> None:
            taken = self._input_rows(builder, value, (row, 1), carried)
            corner: list[Index] = [*lines.corner]
            corner[lines.axis] = affine.apply(builder, dim(0) + lines.corner[lines.axis], [number])
            box = unit_slice(corner, taken.type.static_shape)
            carried[value] = tensor.insert_slice(builder, taken, carried[value], box)

        def pad(builder: Builder, carried: Carried) -> None:
            self._pad(builder, value, number, 1, carried)

        _branch(inside, arith.compare(inside, "ult", row, beat.height), [value], own, copy, pad)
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
        value, before, shape = op.result, Builder.before(tile), tile.result.type.static_shape
        ((axis, (row, _)),) = rows.items()
        is_flat, box = self.is_flat and value is self.result, None
        if value in self.table.buffers:
            box = unit_slice(self.table.buffers[value].corner, shape)
        elif is_flat:
            start = affine.apply(before, dim(0) * row_size(value, axis), [row])
            box = unit_slice([start], [tile.result.type.element_count])
        elif value is self.result:
            box = box_of(before, value, rows)
        if Nest(op).overwrites(-1):
            if box is None:
                dest = empty_like(before, tile.result)
            elif is_flat:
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
            offsets = [at - low for at, (low, _) in zip(lines.corner, read.padding)]
            sizes = list(read.op.operands[read.position].type.static_shape)
            offsets[read.axis], sizes[read.axis] = self.table.first_row(read), span
            is_whole = sizes == list(lines.shape)
            box: Slice = unit_slice(offsets, sizes)
            return carried[source] if is_whole else take(builder, carried[source], box)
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
