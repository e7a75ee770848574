"""Parts of static tensors that have a static size, and a place that moves with one loop.

A span stops at the ends of its axis rather than shrink, so all tiles of a loop have one shape.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..dialects import linalg
from ..dialects.common.slices import Slice
from ..ir import Operation, TensorType, Value
from .nest import Nest, has_simple_body, linear, plain_axes


class Span(NamedTuple):
    """In trip `i` it starts at `step * i + first`, kept between `lowest` and `highest`."""

    step: int
    first: int
    lowest: int
    highest: int
    size: int

    @classmethod
    def fixed(cls, start: int, size: int) -> Span:
        return cls(0, start, start, start, size)

    @property
    def moves(self) -> bool:
        return self.lowest != self.highest

    def mapped(self, scale: int, shift: int, size: int) -> Span:
        first, lowest, highest = (bound * scale + shift for bound in self[1:4])
        return Span(self.step * scale, first, lowest, highest, size)

    def within(self, extent: int) -> Span:
        size = min(self.size, extent)
        lowest, highest = (min(max(bound, 0), extent - size) for bound in self[2:4])
        if lowest == highest:
            return Span.fixed(lowest, size)
        return Span(self.step, self.first, lowest, highest, size)

    def joined(self, other: Span, extent: int) -> Span:
        """A span that holds both in every trip."""
        if self.step != other.step:
            start = min(self.lowest, other.lowest)
            return Span.fixed(start, max(s.highest + s.size for s in (self, other)) - start)
        first, lowest, highest = bounds = [min(pair) for pair in zip(self[1:4], other[1:4])]
        size = max(
            s.size + own - least for s in (self, other) for own, least in zip(s[1:4], bounds)
        )
        return Span(self.step, first, lowest, highest, size).within(extent)


Box = tuple[Span, ...]


class Cut(NamedTuple):
    """How an op computes a part of its result."""

    made: Box  # At least what was asked for.
    needs: Sequence[Box | None]  # Of each operand that is a tensor with axes.
    loops: Sequence[Span] = ()  # Of a structured op.


def whole(value: Value) -> Box:
    return tuple(Span.fixed(0, size) for size in value.type.static_shape)


def cut(op: Operation, box: Box, reduced: Mapping[int, Span] | None = None) -> Cut | None:
    """None if the op cannot compute just that part. Reduction loops run whole unless `reduced`."""
    tensors = [v.type for v in (*op.operands, *op.results) if isinstance(v.type, TensorType)]
    if len(op.results) != 1 or not all(t.is_static and 0 not in t.shape for t in tensors):
        return None
    if any(type.encoding for type in tensors):
        return None
    if linalg.is_structured(op):
        return _structured(Nest(op), box, reduced or {})
    rule = _RULES.get(op.name)
    return rule(op, box) if rule else None


def _structured(nest: Nest, box: Box, reduced: Mapping[int, Span]) -> Cut | None:
    if not nest.has_plain_operands or not nest.covers(-1) or not has_simple_body(nest.op):
        return None
    extents, written = [size or 1 for size in nest.sizes], plain_axes(nest.maps[-1])
    loops = [box[written[i]] if i in written else Span.fixed(0, n) for i, n in enumerate(extents)]
    loops = [reduced.get(loop, span) for loop, span in enumerate(loops)]
    cut_loops = {loop for loop, span in enumerate(loops) if span.size != extents[loop]}
    needs: list[Box | None] = []
    for operand, map in zip(nest.op.operands, nest.maps):
        spans = list(whole(operand)) if map.results else []
        for axis, expr in enumerate(map.results):
            if cut_loops.isdisjoint(expr.dims()):
                continue
            form = linear(expr)
            moving = [loop for loop in expr.dims() if loops[loop].moves]
            if form is None or len(moving) > 1:
                return None
            steps, start = form
            size = start + 1 + sum(step * (loops[i].size - 1) for i, step in steps.items())
            shift = sum(step * loops[i].lowest for i, step in steps.items() if i not in moving)
            spans[axis] = Span.fixed(shift, size)
            for loop in moving:
                spans[axis] = loops[loop].mapped(steps[loop], shift, size)
        needs.append(tuple(spans) or None)
    return Cut(box, needs, loops)


def _pad(op: Operation, box: Box) -> Cut | None:
    """A moving part of the source is padded as the whole is. Only at the ends is that read."""
    if len(op.operands) > 1 or any(argument.uses for argument in op.body.args):
        return None
    if any(inner.name != "arith.constant" for inner in op.body.ops[:-1]):
        return None
    made, needed = [], []
    amounts = op.props["static_low"], op.props["static_high"]
    for span, low, high, extent in zip(box, *amounts, op.operands[0].type.static_shape):
        start, end = max(span.lowest - low, 0), min(span.lowest + span.size - low, extent)
        if min(low, high) < 0:
            return None
        if not span.moves and start < end:
            needed.append(Span.fixed(start, end - start))
            made.append(span)
        else:
            needed.append(span.mapped(1, -low, span.size).within(extent))
            made.append(needed[-1]._replace(size=needed[-1].size + low + high))
    return Cut(tuple(made), [tuple(needed)])


def padding_of(op: Operation, part: Cut) -> tuple[list[int], list[int]]:
    """What the part of a `tensor.pad` adds before and after the part of its source."""
    pairs = list(zip(part.made, part.needs[0] or ()))
    lows = [
        needed.lowest + low - made.lowest
        for (made, needed), low in zip(pairs, op.props["static_low"])
    ]
    return lows, [made.size - needed.size - low for (made, needed), low in zip(pairs, lows)]


def _slice(op: Operation, box: Box) -> Cut | None:
    _, sizes, strides = Slice.of(op)
    if len(op.operands) > 1 or set(strides) != {1} or len(sizes) != len(box):
        return None
    starts = op.props["static_offsets"]
    return Cut(box, [tuple(span.mapped(1, start, span.size) for span, start in zip(box, starts))])


def _reshape(op: Operation, box: Box) -> Cut | None:
    """Of the axes that are joined or split, only the outermost may be cut."""
    expands = op.name == "tensor.expand_shape"
    fine = (op.result if expands else op.operands[0]).type.static_shape
    needed: list[Span] = []
    if not op.props["reassociation"] or len(op.operands) > 1:
        return None
    for joined, group in enumerate(op.props["reassociation"]):
        lead = next((axis for axis in group if fine[axis] != 1), group[0])
        inner = 1
        for axis in group:
            if axis != lead:
                inner *= fine[axis]
                if expands and box[axis].size != fine[axis]:
                    return None
        if expands:
            needed.append(box[lead].mapped(inner, 0, box[lead].size * inner))
        elif any(number % inner for number in box[joined]):
            return None
        else:
            span = Span(*(number // inner for number in box[joined]))
            needed += [span if axis == lead else Span.fixed(0, fine[axis]) for axis in group]
    return Cut(box, [tuple(needed)])


_RULES = {
    "tensor.empty": lambda op, box: Cut(box, []),
    "tensor.pad": _pad,
    "tensor.extract_slice": _slice,
    "tensor.expand_shape": _reshape,
    "tensor.collapse_shape": _reshape,
}
