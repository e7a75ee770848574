"""Software prefetches for a kernel, whose strides the hardware's prefetchers do not follow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..dialects import affine, scf
from ..dialects.common.slices import Index, Slice, constant_int, index_value
from ..dialects.insitu import PREFETCH
from ..ir import AffineExpr, AffineMap, Builder, Operation, Value, byte_size
from ..ir.affine import constant, dim
from ..schedule.nest import Nest, plain_axes
from ..schedule.shaped import keeps_rank
from ..targets import Costs
from .traits import inner_steps

_SHARES_OF_AN_OPEN_LOOP = 4  # Further tiles ask for the same lines again.
_MOST_UNROLLED_LINES = 8


class NextPanel(NamedTuple):
    """The tiles that read one panel fetch the next. Each takes its share of every row."""

    panel: Value
    map: AffineMap
    along: int
    width: int
    line: int  # The elements in a cache line.
    start: dict[int, Index]  # Of the next panel along each loop, from this one's.

    @classmethod
    def after(cls, nest: Nest, position: int, along: int, width: int, costs: Costs) -> NextPanel:
        panel, map = nest.op.operands[position], nest.maps[position]
        start: dict[int, Index] = {along: width}
        view, axis = panel.defined_by("tensor.extract_slice"), plain_axes(map).get(along)
        extent = (
            view and axis is not None and keeps_rank(view) and view.operands[0].type.shape[axis]
        )
        if view and axis is not None and extent:
            # After the last panel comes the first of the next block of the reduction.
            builder, offset = Builder.before(view), Slice.of(view).offsets[axis]
            end, first = -(-extent // width) * width, nest.reductions[0]
            wraps = (dim(0) + width) // end
            start[along] = affine.apply(builder, wraps * -end + width, [offset])
            start[first] = affine.apply(builder, wraps * (nest.sizes[first] or 0), [offset])
        return cls(panel, map, along, width, _line(panel, costs), start)

    def fetch_in(self, steps: Mapping[int, Operation], tiles: Sequence[Operation]) -> None:
        """`tiles` are the loops over register tiles, and `steps` those of the reduction in one."""
        number, count = constant(0), 1
        for place, tile_loop in enumerate(tiles):
            upper, step = (
                constant_int(tile_loop.operands[1]),
                constant_int(tile_loop.operands[2]) or 1,
            )
            trips = -(-upper // step) if upper else _SHARES_OF_AN_OPEN_LOOP
            trip = dim(place) // step
            number = number * trips + (trip if upper else trip % trips)
            count *= trips
        line, loops = self.line, list(steps.values())
        counters = [loop.body.args[0] for loop in tiles]
        cuts = sum(expr.kind == "mod" for expr in self.map.results)
        if (cuts and self._fetch_in_order(number, count, counters, loops)) or cuts > 1:
            return
        share = affine.apply(Builder.before(loops[0]), number * self.width // count, counters)
        builder = Builder(loops[-1].body, loops[-1].body.first, loops[-1].loc)
        each = -(-self.width // count)
        terms: dict[int, list[Index]] = {loop: [at] for loop, at in self.start.items()}
        terms[self.along].append(share)
        if self.along in inner_steps(self.map, self.panel.type.shape):
            for loop, step_loop in steps.items():
                terms.setdefault(loop, []).append(step_loop.body.args[0])
            # The last element of each line: the first may share one with the present panel.
            for end in range(line - 1, each + line - 1, line):
                self._fetch(builder, terms | {self.along: [*terms[self.along], end]})
        elif len(steps) == 1 and (length := constant_int(loops[0].operands[1])):
            # In a transposed source, a tile's share is a few whole rows.
            (loop,), (counter,) = steps, loops[0].body.args[:1]
            row = affine.apply(builder, dim(0) * each // length, [counter])
            column = affine.apply(builder, dim(0) * each % length + (line - 1), [counter])
            terms[self.along].append(row)
            terms.setdefault(loop, []).append(column)
            self._fetch(builder, terms)

    def _fetch_in_order(
        self, number: AffineExpr, count: int, counters: list[Value], loops: Sequence[Operation]
    ) -> bool:
        """A packed panel lies in one piece. All the steps of all its tiles, of which this is that
        `number` of `count`, walk through the next one together. They have to be countable."""
        ends = [(constant_int(loop.operands[1]), constant_int(loop.operands[2])) for loop in loops]
        if not self.panel.type.is_static or not all(upper and step for upper, step in ends):
            return False
        for place, (upper, step) in enumerate(ends, len(counters)):
            trips = (upper or 1) // (step or 1)
            number, count = number * trips + dim(place) // (step or 1), count * trips
        builder = Builder(loops[-1].body, loops[-1].body.first, loops[-1].loc)
        size, counters = (
            self.panel.type.element_count,
            [*counters, *(o.body.args[0] for o in loops)],
        )
        offset = affine.apply(builder, number * -(-size // count), counters)
        point = [self.panel.type.static_shape[0], *[0] * (self.panel.type.rank - 2), offset]
        builder.op(PREFETCH, [self.panel, [index_value(builder, index) for index in point]])
        return True

    def _fetch(self, builder: Builder, terms: Mapping[int, Sequence[Index]]) -> None:
        point = [affine.add(builder, *terms.get(loop, ())) for loop in range(self.map.dim_count)]
        _fetch(builder, self.panel, self.map.results, point)


def fetch_next_tile(
    nest: Nest, positions: Sequence[int], along: int, across: int, costs: Costs
) -> None:
    """Before the op of one register tile, fetch these operands of the tile below."""
    rows, width = nest.sizes[across] or 1, nest.sizes[along] or 1
    loop = scf.build_for(Builder.before(nest.op), rows, 2 * rows, 1, [])
    builder = Builder(loop.body, None, loop.loc)
    for position in positions:
        operand = nest.op.operands[position]
        for column in (*range(0, width - 1, _line(operand, costs)), width - 1):
            place: dict[int, Index] = {across: loop.body.args[0], along: column}
            point = [place.get(index, 0) for index in range(len(nest.sizes))]
            _fetch(builder, operand, nest.maps[position].results, point)
    builder.op("scf.yield")


def fetch_box(builder: Builder, source: Value, box: Slice, line_bytes: int) -> None:
    """Fetch a part of a tensor, which may reach past its end."""
    point, rank = list(box.offsets), len(box.sizes)
    line, width = line_bytes // byte_size(source.type.element), box.sizes[-1]
    is_unrolled = isinstance(width, int) and width <= _MOST_UNROLLED_LINES * line
    for axis, size in enumerate(box.sizes[: rank - is_unrolled]):
        if size != 1:
            end, step = affine.add(builder, point[axis], size), line if axis == rank - 1 else 1
            loop = scf.build_for(builder, point[axis], end, step, [])
            point[axis], builder = (
                loop.body.args[0],
                Builder.before(builder.inside(loop.body).op("scf.yield")),
            )
    for column in range(0, width, line) if is_unrolled and isinstance(width, int) else [0]:
        _fetch(builder, source, [*map(dim, range(rank - 1)), dim(rank - 1) + column], point)


def _line(shaped: Value, costs: Costs) -> int:
    return costs.cache_line_bytes // byte_size(shaped.type.element)


def _fetch(
    builder: Builder, source: Value, exprs: Sequence[AffineExpr], point: Sequence[Index]
) -> None:
    indices = [index_value(builder, affine.apply(builder, expr, point)) for expr in exprs]
    builder.op(PREFETCH, [source, indices])
