"""A reduction with the padding before it and the epilogue after it, and what all their kernels
share: the loops over the result, the start of the sums, and their way into the result."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from ...dialects import tensor
from ...dialects.vector.lengths import FALLIBLE
from ...ir import ELEMENTWISE, I32, AffineExpr, IntegerType, Operation, Value
from ...ir.affine import constant, dim
from ...schedule.combiners import combiners
from ...schedule.nest import Nest, axes, body_ops
from ...schedule.shaped import empty_like, replace, size_of
from ...targets import Target
from ..destinations import choose_destination, filler_of
from ..groups import loops_across
from ..traits import inner_steps, is_vectorizable
from .code import Code, Operand, Point, Span, Values, at, renamed
from .epilogues import Epilogue

# Gives a tile of the result: from its first point, its rows and the tensor so far.
RowTile = Callable[[Point, int, Values], Values]


def channel_loop(nest: Nest) -> int | None:
    """The loop along which the result is contiguous, if these kernels take the op."""
    is_plain = len(nest.op.results) == 1 and is_vectorizable(nest) and nest.covers(-1)
    if not is_plain or not nest.reductions or not all(nest.sizes[i] for i in nest.reductions):
        return None
    along = next(iter(inner_steps(nest.maps[-1], nest.op.result.type.shape)), None)
    return along if along is not None and along in nest.parallels and nest.sizes[along] else None


def pixel_loops(nest: Nest, along: int) -> list[int]:
    """The other parallel loops, outermost first."""
    order = axes(nest.maps[-1]) or {}
    return sorted(set(nest.parallels) - {along}, key=order.__getitem__)


def pad_before(nest: Nest, along: int) -> tuple[int, Operation] | None:
    """The input whose padding a kernel tests for, and so is never stored, and its pad."""
    for position, (value, map) in enumerate(zip(nest.inputs, nest.maps)):
        if (pad := value.defined_by("tensor.pad")) and nest.reads(position):
            padded = (map.results[axis] for axis in tensor.padded_axes(pad))
            if tensor.padding_of(pad) and not any(along in expr.dims() for expr in padded):
                return position, pad
    return None


def lanes_for(nests: Sequence[tuple[Nest, int]], target: Target) -> int:
    """How many channels a vector has, or 1 if any of the ops, along its loop, needs scalars."""
    lanes = target.lanes(I32)
    for nest, along in nests:
        is_ragged = (nest.sizes[along] or 1) % lanes  # Then the idle lanes would divide by zero.
        for op in body_ops(nest.op):
            is_plain = op.name == "arith.constant" or op.has(ELEMENTWISE)
            types = [value.type for value in (*op.operands, *op.results)]
            is_plain &= not (is_ragged and op.name in FALLIBLE)
            if not is_plain or {*map(type, types)} != {IntegerType}:
                return 1
        for value, map_ in zip(nest.op.operands, nest.maps):
            if along in map_.dims() and inner_steps(map_, value.type.shape).get(along) != 1:
                return 1
    return lanes


class Layer:
    """`margins` are expressions, one of which is negative wherever the input `padded` is padding.
    `extras` has the positions of the sizes and amounts in them, as if those were further loops."""

    def __init__(self, nest: Nest, epilogue: Nest | None, along: int, lanes: int) -> None:
        self.nest, self.along = nest, along
        self.padded: int | None
        self.padded, pad = pad_before(nest, along) or (None, None)
        fused = [op for op in (nest.op, pad) if op]
        self.root = choose_destination(epilogue, fused) if epilogue else nest.op
        self.code = Code(self.root)
        root = Nest(self.root)
        self.epilogue = Epilogue(self.code, nest, root, along, lanes) if epilogue else None
        # With flags, an addition promises nothing of sums that start elsewhere.
        adds = [fold.op for fold in combiners(nest) or () if fold.op.name == "arith.addi"]
        self.starts_at_the_bias = bool(adds) and not adds[0].props.get("overflowFlags")
        self.inputs = [Operand(value, map.results) for value, map in zip(nest.inputs, nest.maps)]
        self.extras: dict[int, AffineExpr] = {}
        self.margins: list[AffineExpr] = []
        self.filling: Value | None = None
        if pad and self.padded is not None:
            self.inputs[self.padded] = self._through(pad, self.inputs[self.padded].exprs)
        self._filler = filler_of(nest.outputs[0])

    def _through(self, pad: Operation, exprs: Sequence[AffineExpr]) -> Operand:
        def extra(index: int | Value) -> AffineExpr:
            if isinstance(index, int):
                return constant(index)
            self.extras[loop := len(self.nest.sizes) + len(self.extras)] = self.code.position(index)
            return dim(loop)

        builder, source, shifted = self.code.builder, pad.operands[0], list(exprs)
        self.filling = tensor.uniform_padding(builder, pad)
        lows, highs = tensor.pad_amounts(pad)
        for axis in tensor.padded_axes(pad):
            shifted[axis] -= extra(lows[axis])
            if lows[axis] != 0:
                self.margins.append(shifted[axis])
            if highs[axis] != 0:
                self.margins.append(extra(size_of(builder, source, axis)) - 1 - shifted[axis])
        return Operand(source, shifted)

    def build(self, across: int | None, rows: int, row_tile: RowTile, peels: bool = False) -> None:
        """Replace the ops by loops over the pixels. With `peels`, the tiles at the ends of a row,
        which reach into the padding, get code of their own."""
        code, nest = self.code, self.nest

        def over(loops: Sequence[int], point: Point, dest: Values) -> Values:
            if not loops:
                return row(point, dest)
            size = nest.size(code.builder, loops[0])
            return code.loop(size, dest, lambda i, d: over(loops[1:], {**point, loops[0]: i}, d))

        def row(point: Point, dest: Values) -> Values:
            if across is None:
                return row_tile(point, 1, dest)
            for start, stop in self._runs(across, rows) if peels else [(0, nest.sizes[across])]:

                def tile(i: AffineExpr, count: int, dest: Values, start: int = start) -> Values:
                    return row_tile({**point, across: i * rows + start}, count, dest)

                dest = code.tiles((stop or 0) - start, rows, dest, tile)
            return dest

        dest = self.root.operands[-1]
        if self._filler and not self.epilogue:
            dest = empty_like(code.builder, dest)
        outer = [loop for loop in pixel_loops(nest, self.along) if loop != across]
        replace(self.root, over(outer, self.extras, [dest]))

    def _runs(self, across: int, rows: int) -> list[tuple[int, int]]:
        extent = self.nest.sizes[across] or 0
        margins = [margin for margin in self.margins if across in margin.dims()]

        def is_inside(start: int) -> bool:
            ends = {across: (constant(start), constant(min(start + rows, extent) - 1))}
            return all(self.code.is_negative(m) is False for m in self.least(margins, {}, ends))

        first = next((i for i in range(0, extent, rows) if is_inside(i)), 0)
        last = next((i for i in range(first, extent, rows) if not is_inside(i)), extent)
        return [(0, first), (first, last), (last, extent)] if last > first else [(0, extent)]

    def least(
        self,
        margins: Sequence[AffineExpr],
        point: Point,
        ends: dict[int, tuple[AffineExpr, AffineExpr]],
    ) -> list[AffineExpr]:
        """Each margin at its least, over a whole window and between the `ends` of other loops."""
        sizes = self.nest.sizes
        ends = {
            i: (constant(0), constant((sizes[i] or 1) - 1)) for i in self.nest.reductions
        } | ends
        found = []
        for margin in margins:
            steps = {term.value: step for term, step in margin.linear_terms()[0].items()}
            worst = {loop: ends[loop][step < 0] for loop, step in steps.items() if loop in ends}
            found += at([margin], {**self.extras, **point, **worst})
        return found

    def margins_within(self, loops: Container[int]) -> list[AffineExpr]:
        """Those that depend on no other loop."""
        others = [loop for loop in self.nest.loops if loop not in loops]
        return [margin for margin in self.margins if margin.dims().isdisjoint(others)]

    # The two ends of a sum.

    def initial(self, dest: Value, point: Point, span: Span | None = None) -> Value:
        code, written, filler = self.code, self.nest.maps[-1], self._filler
        if filler:
            loops = loops_across({i: i for i in self.nest.parallels}, written, filler.maps[-1])
            own, lanes = renamed(point, span, loops)
            values = {
                argument: Operand(value, map.results).read(code, own, lanes)
                for argument, value, map in zip(filler.op.body.args, filler.inputs, filler.maps)
            }
            total = code.result_of(filler, values, own)
        else:
            source = self.nest.outputs[0] if self.epilogue else dest
            total = Operand(source, written.results).read(code, point, span)
        if self.epilogue and self.starts_at_the_bias:
            total = self.epilogue.biased(total, point, span)
        return code.spread(total, span.lanes) if span else total

    def finish(self, total: Value, dest: Value, point: Point, span: Span | None = None) -> Value:
        """Returns the destination, with what the epilogue makes of the sum."""
        if self.epilogue is None:
            return Operand(dest, self.nest.maps[-1].results).write(self.code, total, point, span)
        total = total if self.starts_at_the_bias else self.epilogue.biased(total, point, span)
        return self.epilogue.write(total, dest, point, span)
