"""The kernel for any layer on a microcontroller: depthwise, pooling, and products of floats.

The sums of a few pixels of a row stay in registers. The window is unrolled along the row, so that
neighbours share what they load, and there the padding is known at compile time. A row of the
window that may be padding is tested once for the whole tile.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...ir import F32, AffineExpr, FloatType, Operation, Type, Value, bit_width
from ...schedule.nest import Nest
from ...targets import Target
from ..steps import Steps, kind, require
from .code import Point, Span, Values, at, pinned
from .epilogues import epilogue_loops
from .layers import Layer, channel_loop, lanes_for, pad_before
from .tiles import POINTERS, check_tile, row_loop, tiling_of

_MOST_TAPS = 7  # Of a row of the window that is unrolled.
_FLOAT_CALL = 32  # Instructions.
_FLOAT_REGISTERS = 32


@kind("window_tile", most_ops=2)
class WindowTile(NamedTuple):
    """Gives a layer on a microcontroller, and the elementwise op after it if there is one, a tile
    of `rows` pixels `across` one loop, by `columns` registers of channels. A trip takes
    `unroll` rows of the window. Padding is not stored.
    """

    across: int | None
    rows: int
    columns: int
    unroll: int

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        nest, epilogue = nests[0], nests[1] if len(nests) > 1 else None
        along = check_tile(nest, epilogue, *self)
        require(steps.target.is_bare_metal, nest, f"'{steps.target.name}' is no microcontroller")
        lanes = _lanes(nest, epilogue, along, steps.target)
        layer = Layer(nest, epilogue, along, lanes)
        layer.build(self.across, self.rows, _Tile(layer, self, lanes).row, peels=True)
        return []


def plan_window_tile(nest: Nest, epilogue: Nest | None, target: Target) -> WindowTile | None:
    """None for an op that has neither a window nor weights."""
    if (along := channel_loop(nest)) is None:
        return None
    maps = [map for position, map in enumerate(nest.maps[:-1]) if nest.reads(position)]
    has_window = any(len(expr.dims()) > 1 for map in maps for expr in map.results)
    if not (has_window or len(maps) > 1 or pad_before(nest, along)):
        return None
    lanes, element = _lanes(nest, epilogue, along, target), nest.op.result.type.element
    across = row_loop(nest, along)
    taps = _taps(nest, across)
    width = math.prod(nest.sizes[loop] or 1 for loop in taps)
    registers = _registers(element, lanes, target)
    is_fused = lanes == 1 and (isinstance(element, FloatType) or target.scalar_dot)
    arithmetic = 1 if is_fused or len(maps) == 1 else 2
    arithmetic *= _FLOAT_CALL if not registers else 1

    @functools.cache
    def loads(rows: int, columns: int) -> list[int]:
        """Of each input, for one row of the window."""
        counts = []
        for map in maps:
            moving = [expr for expr in map.results if expr.dims() & {across, *taps}]
            ranges = [range(rows), *(range(nest.sizes[loop] or 1) for loop in taps)]
            points = [dict(zip((across, *taps), each)) for each in itertools.product(*ranges)]
            places = {tuple(_value(expr, point) for expr in moving) for point in points}
            counts.append(len(places) * (columns if along in map.dims() else 1))
        return counts

    def step(rows: int, columns: int) -> int:
        return sum(loads(rows, columns)) + rows * columns * width * arithmetic

    def fits(rows: int, columns: int) -> bool:
        held = min(*loads(rows, columns), width * columns, rows) if len(maps) > 1 else 0
        is_shared = any(along not in map.dims() for map in maps)
        return rows * columns + held + 2 <= registers and (is_shared or columns == 1)

    steps = math.prod(nest.sizes[loop] or 1 for loop in nest.reductions) // width
    return WindowTile(across, *tiling_of(nest, across, lanes, steps, step, target.costs).best(fits))


def _registers(element: Type, lanes: int, target: Target) -> int:
    """How many such values they hold. None are kept across the calls that stand in for an FPU."""
    words = max(bit_width(element) // 32, 1)
    if isinstance(element, FloatType):
        return _FLOAT_REGISTERS // words if target.has_fma(F32 if words == 1 else element) else 0
    if lanes > 1:
        return target.vector_registers
    return (target.scalar_registers - POINTERS - 1) // words  # The epilogue has a pointer too.


def _value(expr: AffineExpr, point: dict[int | None, int]) -> int:
    return sum(step * point.get(term.value, 0) for term, step in expr.linear_terms()[0].items())


def _lanes(nest: Nest, epilogue: Nest | None, along: int, target: Target) -> int:
    if bit_width(nest.op.result.type.element) > 32:
        return 1
    after = [(epilogue, epilogue_loops(nest, epilogue)[along])] if epilogue else []
    return lanes_for([(nest, along), *after], target)


def _taps(nest: Nest, across: int | None) -> list[int]:
    """The loop of the window that runs along the row of pixels, if it is short."""
    exprs = (expr for map in nest.maps for expr in map.results if across in expr.dims())
    loops = {loop for expr in exprs for loop in expr.dims()}.intersection(nest.reductions)
    return sorted(loops) if math.prod(nest.sizes[i] or 1 for i in loops) <= _MOST_TAPS else []


class _Tile:
    def __init__(self, layer: Layer, plan: WindowTile, lanes: int) -> None:
        self.layer, self.code, self.plan, self.lanes = layer, layer.code, plan, lanes
        self.taps = _taps(layer.nest, plan.across)
        self.places: list[tuple[Point, Span | None]] = []  # Of the sums.

    def row(self, point: Point, rows: int, dest: Values) -> Values:
        layer, lanes, across = self.layer, self.lanes, self.plan.across
        along, width = layer.along, self.plan.columns * lanes

        def tile(number: AffineExpr, count: int, dest: Values) -> Values:
            self.places = [
                (
                    {**point, along: number * width + column}
                    | ({} if across is None else {across: point[across] + row}),
                    Span(along, lanes, min(count - column, lanes)) if lanes > 1 else None,
                )
                for row in range(rows)
                for column in range(0, count, lanes)
            ]
            (result,) = dest
            sums = [layer.initial(result, *place) for place in self.places]
            for total, place in zip(self._reduce({}, layer.margins, sums), self.places):
                result = layer.finish(total, result, *place)
            return [result]

        return self.code.tiles(layer.nest.sizes[along] or 0, width, dest, tile)

    def _reduce(self, window: Point, untested: Sequence[AffineExpr] | None, sums: Values) -> Values:
        """Over the loops that `window` has not fixed. With no margins at all, it is in padding."""
        layer, nest = self.layer, self.layer.nest
        shared = layer.margins_within({*window, *nest.parallels} - {self.plan.across})
        if untested and (ready := [margin for margin in untested if margin in shared]):
            return self.code.unless_negative(
                at(ready, {**self.places[0][0], **window}),
                lambda: self._reduce(window, [m for m in untested if m not in ready], sums),
                lambda: self._reduce(window, None, sums),
            )
        loops = [loop for loop in nest.reductions if loop not in window]
        if not loops:
            return [
                self._step({**point, **window}, span, untested, total)
                for (point, span), total in zip(self.places, sums)
            ]
        size = nest.sizes[loops[0]] or 1
        inner = math.prod(nest.sizes[loop] or 1 for loop in loops[1:] if loop not in self.taps)
        unroll = min(max(self.plan.unroll // inner, 1), size)
        unroll = unroll if inner == 1 else next(n for n in range(unroll, 0, -1) if size % n == 0)
        return self.code.loop(
            size,
            sums,
            lambda i, sums: self._reduce({**window, loops[0]: i}, untested, sums),
            size if loops[0] in self.taps else unroll,
        )

    def _step(
        self, point: Point, span: Span | None, untested: Sequence[AffineExpr] | None, total: Value
    ) -> Value:
        layer, code, nest = self.layer, self.code, self.layer.nest

        def element(position: int) -> Value:
            operand, filling = layer.inputs[position], layer.filling
            if position != layer.padded or filling is None:
                return operand.read(code, point, span)
            filling = code.spread(filling, self.lanes) if operand.along_axis(span) else filling
            if untested is None:
                return filling
            margins = at(untested, point)
            return code.unless_negative(
                margins, lambda: [operand.read(code, point, span)], lambda: [filling]
            )[0]

        *arguments, running = nest.op.body.args
        values = {argument: element(argument.index) for argument in arguments if argument.uses}
        result = code.result_of(nest, values | {running: total}, point)
        return pinned(code.spread(result, span.lanes) if span else result)
