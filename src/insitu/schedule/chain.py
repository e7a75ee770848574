"""Computing one part of a result, and of each producer only the part that this needs.

  %a = conv(%x)              for %i { %a' = conv(rows i-1 to i+9 of %x)
  %b = conv(pad(%a))    ->            %b' = conv(pad(%a')); insert %b' at row i }

Where the parts of neighbouring trips overlap, they are computed twice.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..dialects import affine, tensor
from ..dialects.common.slices import Index, Slice
from ..ir import Builder, Operation, Value
from ..ir.affine import constant, dim
from .nest import Nest
from .shaped import erase_unused, unit_slice
from .spans import Box, Cut, Span, cut, padding_of, whole
from .window import restrict

_MOST_USES = 64


class Link(NamedTuple):
    op: Operation
    part: Cut
    stays: bool  # Whether an op outside the chain still needs the whole.


def chain(
    root: Operation,
    box: Box,
    admits: Callable[[Link], bool],
    reduced: Mapping[int, Span] | None = None,
) -> Iterator[Link]:
    """`root` and its producers in its block, consumers first. Any prefix is a chain too.

    `reduced` has the parts of the root's reduction loops that do not run whole.
    """
    demands: dict[Operation, Box] = {root: box}
    queue, gone = [(0, root)], set[Operation]()
    while queue:
        op = heapq.heappop(queue)[1]
        if (part := cut(op, demands[op], reduced if op is root else None)) is None:
            continue
        uses = op.result.uses
        stays = op is not root and (len(uses) > _MOST_USES or any(u not in gone for u, _ in uses))
        link = Link(op, part, stays)
        if op is not root and (demands[op] == whole(op.result) or not admits(link)):
            continue
        yield link
        if not stays:
            gone.add(op)
        for operand, need in zip(op.operands, part.needs):
            producer = operand.op
            if need is None or producer is None or producer.parent is not root.parent:
                continue
            if len(producer.results) > 1:
                continue
            if producer not in demands:
                heapq.heappush(queue, (-producer.order, producer))
            spans = zip(need, demands.get(producer, need), operand.type.static_shape)
            demands[producer] = tuple(new.joined(old, extent) for new, old, extent in spans)


class Tiles:
    """Emits the parts of a chain for one trip, or for no loop."""

    def __init__(self, builder: Builder, trip: Index = 0) -> None:
        self.builder = builder
        self.structured: list[Operation] = []
        self._trip = trip
        self._spare: list[Value] = []
        self._starts: dict[Sequence[int], Index] = {}
        self._parts: dict[Value, tuple[Value, Box]] = {}

    def compute_into(self, links: Sequence[Link], dest: Value) -> Value:
        """`dest` with the root's part put in."""
        made = self._emit_all(links, dest)
        result = tensor.insert_slice(self.builder, made, dest, self._slice(links[0].part.made))
        erase_unused(self._spare)
        return result

    def accumulate_into(self, links: Sequence[Link], dest: Value) -> Value:
        """`dest` after the root's part of a reduction."""
        made = self._emit_all(links, dest)
        root = self.structured[-1]
        root.set_operand(len(root.operands) - 1, dest)
        erase_unused(self._spare)
        return made

    def _emit_all(self, links: Sequence[Link], dest: Value) -> Value:
        for link in reversed(links):
            self.builder.loc = link.op.loc
            made = self._emit(link, dest if link is links[0] else None)
            self._parts[link.op.result] = made, link.part.made
        return made

    def _emit(self, link: Link, dest: Value | None) -> Value:
        op, part, builder = link.op, link.part, self.builder
        type = op.result.type.with_shape([span.size for span in part.made])
        if op.name == "tensor.empty":
            return tensor.empty(builder, type.static_shape, type.element)
        if part.loops:
            return self._structured(Nest(op), part, dest)
        source = self._take(op.operands[0], part.needs[0] or ())
        if source.type is type:
            return source
        copy = builder.insert(op.clone())
        copy.set_operand(0, source)
        copy.result.type = type
        if op.name == "tensor.pad":
            copy.props["static_low"], copy.props["static_high"] = map(tuple, padding_of(op, part))
        elif op.name == "tensor.expand_shape":
            copy.props["static_output_shape"] = type.shape
        return copy.result

    def _structured(self, nest: Nest, part: Cut, dest: Value | None) -> Value:
        builder = self.builder
        window = {
            loop: (self._start(span), span.size)
            for loop, span in enumerate(part.loops)
            if span.size != nest.sizes[loop]
        }
        op, _ = restrict(builder, nest, window, nest.outputs)
        views, self.builder = list(op.operands), Builder.before(op)
        for position, (operand, need) in enumerate(zip(nest.op.operands, part.needs)):
            if position == nest.input_count and not nest.reads(position):
                shape, element = op.result.type.static_shape, op.result.type.element
                blank = dest and self._take(dest, part.made)
                op.set_operand(position, blank or tensor.empty(self.builder, shape, element))
            elif need and operand in self._parts:
                op.set_operand(position, self._take(operand, need))
        self.builder = builder
        self._spare += views
        self.structured.append(op)
        return op.result

    def _take(self, value: Value, need: Box) -> Value:
        source, held = self._parts.get(value) or (value, whole(value))
        if need == held:
            return source
        offsets = [self._distance(*pair) for pair in zip(need, held)]
        box = unit_slice(offsets, [span.size for span in need])
        return tensor.extract_slice(self.builder, source, box)

    def _distance(self, need: Span, held: Span) -> Index:
        gaps = {own - other for own, other in zip(need[1:4], held[1:4])}
        if need.step == held.step and len(gaps) == 1:
            return gaps.pop()
        return affine.apply(self.builder, dim(0) - dim(1), [self._start(need), self._start(held)])

    def _slice(self, box: Box) -> Slice:
        return unit_slice([self._start(span) for span in box], [span.size for span in box])

    def _start(self, span: Span) -> Index:
        if not span.moves:
            return span.lowest
        if span[:4] not in self._starts:
            start = affine.apply(self.builder, dim(0) * span.step + span.first, [self._trip])
            if span.first < span.lowest:
                start = affine.maximum(self.builder, [dim(0), constant(span.lowest)], [start])
            start = affine.minimum(self.builder, [dim(0), constant(span.highest)], [start])
            self._starts[span[:4]] = start
        return self._starts[span[:4]]


def retire(links: Sequence[Link], result: Value) -> None:
    """Put `result` for the root's, and erase the ops that nothing needs any more."""
    links[0].op.result.replace_uses(result)
    for op, _, _ in links:
        if op.parent is not None and not op.result.uses:
            operands = list(op.operands)
            op.erase()
            erase_unused(operands)
