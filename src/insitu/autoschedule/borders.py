"""Lets an op read through padding.

A temporary is computed straight into its padded place, which costs no copy. Any other tensor would
be copied, so the op is cut up instead: its middle reads the tensor where it lies, and only the
thin parts at the borders read padded pieces. Those multiply by the padding as the whole would.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..dialects import linalg
from ..ir import Builder, Operation
from ..schedule.chain import Link, Tiles, chain, retire
from ..schedule.nest import Nest
from ..schedule.spans import Box, Span, cut, whole
from .destinations import choose_destination, empty_like, filler_of
from .footprint import size_in_bytes
from .reductions import reduction_before
from .steps import Steps, kind, require
from .traits import is_vectorizable

_MOST_AXES = 3


@kind("borders")
class Borders(NamedTuple):
    """Cuts an op that reads padding into borders, and a middle that reads none. Gives the ops."""

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        root = nests[0].op
        found = _padded_input(nests[0])
        middle = found and _middle(root, *found)
        require(middle, nests[0], "it has no middle that reads an input but not its padding")
        assert found and middle
        reader, pad = found
        if reader is not root:
            root = choose_destination(nests[0], found)
        builder, made = Builder.before(root), []
        is_in_place = reader is not root and Nest(root).reads(-1)
        result = root.operands[-1] if is_in_place else empty_like(builder, root.result)
        for box in _pieces(whole(root.result), middle):
            if is_in_place:
                root.set_operand(len(root.operands) - 1, result)
            links = _chain(root, box, reader, pad)
            tiles = Tiles(builder)
            result = tiles.compute_into(links, result)
            made += tiles.structured
        retire(links, result)
        return made


def read_through_padding(nest: Nest, steps: Steps) -> Sequence[Operation]:
    """The ops that stand for this one; none if it stays as it is."""
    found = _padded_input(nest)
    if found is None or size_in_bytes(found[1].result) <= steps.target.l1_bytes:
        return []
    if sum(map(size_in_bytes, Nest(found[0]).inputs)) > 2 * size_in_bytes(found[1].result):
        return []  # Each border would read the weights again, which takes longer than the copy.
    if (
        size_in_bytes(nest.op.result) > 2 * size_in_bytes(found[1].result)
        and not steps.saves_memory
    ):
        return []  # The copy is small beside the result, and the borders would be most of the code.
    source = found[1].operands[0]
    is_computed_in_place = source.op and linalg.is_structured(source.op) and len(source.uses) == 1
    if is_computed_in_place or not _middle(nest.op, *found):
        return []
    return steps.run(Borders(), nest)


def _padded_input(nest: Nest) -> tuple[Operation, Operation] | None:
    """The op that reads a pad, which is this one or the kernel that it ends, and the pad."""
    if len(nest.op.results) != 1 or not is_vectorizable(nest):
        return None
    for reader in filter(None, (reduction_before(nest), nest)):
        for operand in reader.inputs:
            pad = operand.defined_by("tensor.pad")
            if pad and pad.parent is nest.op.parent and len(operand.uses) == 1:
                return reader.op, pad
    return None


def _chain(root: Operation, box: Box, reader: Operation, pad: Operation) -> list[Link]:
    def admits(link: Link) -> bool:
        is_initial = link.op.result is reader.operands[-1] and filler_of(link.op.result)
        return link.op in (reader, pad) or bool(is_initial)

    return list(chain(root, box, admits))


def _middle(root: Operation, reader: Operation, pad: Operation) -> Box | None:
    """The largest box of the result for which no padding is read."""
    if not root.result.type.is_static or not pad.result.type.is_static:
        return None
    if cut(pad, whole(pad.result)) is None:
        return None
    everything, position = whole(root.result), reader.operands.index(pad.result)
    middle, extents = list(everything), pad.operands[0].type.static_shape
    lows, unreached = pad.props["static_low"], set()
    for axis, (low, high) in enumerate(zip(lows, pad.props["static_high"])):
        unreached |= {axis} if low or high else set()
    for axis, span in enumerate(everything):
        one = (*everything[:axis], Span(1, 0, 0, span.size - 1, 1), *everything[axis + 1 :])
        links = _chain(root, one, reader, pad) if span.size > 1 else []
        needs = next((link.part.needs[position] for link in links if link.op is reader), None)
        for padded, need in enumerate(needs or ()):
            if need.moves and padded in unreached:
                unreached.remove(padded)
                start = max(-((need.first - lows[padded]) // need.step), 0)
                last = (lows[padded] + extents[padded] - need.size - need.first) // need.step
                middle[axis] = Span.fixed(start, min(last + 1, span.size) - start)
    cut_axes = sum(new != old for new, old in zip(middle, everything))
    is_large = all(2 * new.size > old.size for new, old in zip(middle, everything))
    return tuple(middle) if is_large and not unreached and 0 < cut_axes <= _MOST_AXES else None


def _pieces(everything: Box, middle: Box) -> Iterator[Box]:
    for axis, (span, inner) in enumerate(zip(everything, middle)):
        end = inner.lowest + inner.size
        for border in (Span.fixed(0, inner.lowest), Span.fixed(end, span.size - end)):
            if border.size:
                yield (*middle[:axis], border, *everything[axis + 1 :])
    yield middle
