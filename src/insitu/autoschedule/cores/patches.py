"""Copies the windows of a tile's pixels into a *patch*, from which all its channels are summed.

    patch[step, pixel] = the terms of that step, padded, and widened if the instruction needs it

So the sums run over one flat array, whatever the window and wherever it lies.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dialects import tensor
from ...ir import I8, AffineExpr, Type, Value
from ...ir.affine import constant, simplified
from ...provenance import PACKING
from ...schedule.shaped import marked
from ..traits import inner_steps
from .code import Point, Span, Values, at
from .layers import Layer
from .terms import Terms

_COPIES_IN_A_TRIP = 12
_COPIES_AT_AN_EDGE = 4  # Few windows lie there, so their code is kept shorter.


class Patches:
    """`loops` is the order of the terms. If a step's terms do not lie together in the input, a
    window is first put together as a *line* of bytes."""

    def __init__(self, layer: Layer, position: int, terms: Terms, is_unsigned: bool) -> None:
        self.layer, self.code, self.terms = layer, layer.code, terms
        self.operand, self.flips = layer.inputs[position], is_unsigned and bool(terms.dot)
        nest = layer.nest
        dense = inner_steps(nest.maps[position], self.operand.source.type.shape)
        self.loops = sorted(nest.reductions, key=lambda loop: dense.get(loop) == 1)
        self.sizes = [nest.sizes[loop] or 1 for loop in self.loops]
        self.length = math.prod(self.sizes)
        self.steps = -(-self.length // terms.in_a_step)
        self.is_dense = dense.get(self.loops[-1]) == 1
        self._is_cut = any(self.loops[-1] in margin.dims() for margin in layer.margins)
        is_whole = self.is_dense and self.sizes[-1] % terms.in_a_step == 0 and not self._is_cut
        self._needs_line = not is_whole and terms.in_a_step > 1

    def ready(self, bytes: Value) -> Values:
        bytes = self.terms.flipped(self.code, bytes) if self.flips else bytes
        return self.terms.ready(self.code, bytes)

    def gather(self, point: Point, across: int | None, rows: int) -> Value:
        code, terms = self.code, self.terms

        def pixel(row: AffineExpr, patch: Values) -> Values:
            own = point if across is None else {**point, across: point[across] + row}
            if not self._needs_line:
                return self._window(own, row, patch)
            line = self._storage([self.steps * terms.in_a_step], I8)
            if self.length % terms.in_a_step:
                end = [constant((self.steps - 1) * terms.in_a_step)]
                line = code.write(code.constant(0, I8), line, end, terms.span(0))
            (line,) = self._window(own, row, [line])

            def step(number: AffineExpr, patch: Values) -> Values:
                ready = self.ready(code.read(line, [number * terms.in_a_step], terms.span(0)))
                return [terms.store(code, ready, patch[0], [number, row])]

            return code.loop(self.steps, patch, step, min(self.steps, _COPIES_IN_A_TRIP))

        is_short = rows * self.steps <= _COPIES_IN_A_TRIP and len(self.loops) == 1
        patch = self._storage([self.steps, rows, terms.units], terms.unit)
        return code.loop(rows, [patch], pixel, rows if is_short else 1)[0]

    def _storage(self, shape: Sequence[int], element: Type) -> Value:
        return marked(tensor.empty(self.code.builder, shape, element), PACKING)

    def _window(self, point: Point, row: AffineExpr, dest: Values) -> Values:
        layer = self.layer
        return self.code.unless_negative(
            layer.least(layer.margins, point, {}),
            lambda: self._copy(point, row, dest, [], _COPIES_IN_A_TRIP),
            lambda: self._copy(point, row, dest, layer.margins, _COPIES_AT_AN_EDGE),
        )

    def _copy(
        self, pixel: Point, row: AffineExpr, dest: Values, margins: list[AffineExpr], room: int
    ) -> Values:
        """One window. Each of the `margins` is tested as early as its loops allow."""
        code, layer, terms, last = self.code, self.layer, self.terms, self.loops[-1]
        run = self.sizes[-1] if self.is_dense and not (margins and self._is_cut) else 1
        width = run if run < terms.in_a_step else math.gcd(run, terms.in_a_step)
        counts = [*self.sizes[:-1], self.sizes[-1] // width]
        span = Span(last, width, width) if width > 1 else None

        def piece(point: Point, flat: AffineExpr, dest: Values, is_padding: bool) -> Values:
            value = layer.filling if is_padding else self.operand.read(code, point, span)
            assert value is not None
            if self._needs_line:
                place = [simplified(flat * width)]
                return [code.write(value, dest[0], place, span and span._replace(along=0))]
            ready = self.ready(code.spread(value, width) if span else value)
            return [terms.store(code, ready, dest[0], [simplified(flat), row])]

        def over(depth: int, point: Point, flat: AffineExpr, dest: Values, is_out: bool) -> Values:
            if depth == len(counts):
                return piece(point, flat, dest, is_out)
            loop, count = self.loops[depth], counts[depth]
            known = layer.margins_within({*layer.nest.parallels, *self.loops[: depth + 1]})
            tests = [m for m in margins if m in known and (loop in m.dims() or not depth)]

            def trip(i: AffineExpr, dest: Values) -> Values:
                own = {**point, loop: i * width if loop == last else i}
                return code.unless_negative(
                    [] if is_out else at(tests, own),
                    lambda: over(depth + 1, own, flat * count + i, dest, is_out),
                    lambda: over(depth + 1, own, flat * count + i, dest, True),
                )

            most = max(room // math.prod(counts[depth + 1 :]), 1)
            unroll = max(n for n in range(1, most + 1) if count % n == 0)
            return code.loop(count, dest, trip, unroll)

        return over(0, pixel, constant(0), dest, False)
