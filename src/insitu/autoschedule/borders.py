"""Splits an op that reads a padded tensor into an interior and thin borders, to save the copy.

    conv(pad(%x))   =>   conv(pad(first rows of %x)), conv(%x), conv(pad(last rows of %x))

A temporary needs none of this, as it is computed straight into its padded place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..dialects import linalg
from ..ir import Builder, Operation
from ..schedule.domains import Structured
from ..schedule.moves import is_uniform_pad
from ..schedule.nest import Nest, linear, plain_axes
from ..schedule.shaped import empty_like, replace
from .destinations import choose_destination, filler_of
from .footprint import size_in_bytes
from .groups import loops_across, with_producers
from .reductions import reduction_before
from .steps import Steps, kind, require
from .traits import is_vectorizable

_MOST_AXES = 3


@kind("borders")
class Borders(NamedTuple):
    """Cuts an op that reads padding into borders, and a middle that reads none. Gives the ops."""

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        root, found = nests[0].op, _padded_input(nests[0])
        middle = found and _middle(nests[0], *found)
        require(middle, nests[0], "it has no middle that reads an input but not its padding")
        assert found and middle
        reader, fused = found[0], set(found)
        if filler := filler_of(reader.operands[-1]):
            fused.add(filler.op)
        has_epilogue = reader is not root
        domain = Structured(choose_destination(nests[0], found) if has_epilogue else root)
        nest, builder, made = domain.nest, Builder.before(domain.op), list[Operation]()
        is_in_place = has_epilogue and nest.reads(-1)
        result = nest.outputs[0] if is_in_place else empty_like(builder, nest.op.result)
        for window in _pieces(nest, middle):
            outputs = [result] if is_in_place or nest.overwrites(-1) else nest.outputs
            piece = domain.restrict(builder, window, outputs)
            (result,) = piece.inserted(builder, [result])
            made += with_producers(piece.op, fused)
        replace(nest.op, [result])
        return made


def read_through_padding(nest: Nest, steps: Steps) -> Sequence[Operation]:
    """The ops that stand for this one; none if it stays as it is."""
    found = _padded_input(nest)
    if found is None or (copied := size_in_bytes(found[1].result)) <= steps.target.l1_bytes:
        return []
    if sum(map(size_in_bytes, Nest(found[0]).inputs)) > 2 * copied:
        return []  # Each border would read the weights again, which takes longer than the copy.
    if size_in_bytes(nest.op.result) > 2 * copied and not steps.saves_memory:
        return []  # The copy is small beside the result, and the borders would be most of the code.
    source = found[1].operands[0]
    is_computed_in_place = source.op and linalg.is_structured(source.op) and len(source.uses) == 1
    if is_computed_in_place or not _middle(nest, *found):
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


def _middle(root: Nest, reader: Operation, pad: Operation) -> dict[int, tuple[int, int]] | None:
    """The largest window of the root's loops that reads no padding, if that is most of each."""
    nest, source = Nest(reader), pad.operands[0].type
    if None in (*root.sizes, *nest.sizes, *source.shape):
        return None
    if not is_uniform_pad(pad) or not root.covers(-1):
        return None
    loops = {loop: loop for loop in nest.parallels}
    if reader is not root.op:
        loops = loops_across(loops, nest.maps[-1], root.maps[root.inputs.index(reader.result)])
    sizes, middle = [size or 1 for size in nest.sizes], {}
    exprs = nest.maps[reader.operands.index(pad.result)].results
    for expr, low, high, extent in zip(
        exprs, pad.props["static_low"], pad.props["static_high"], source.static_shape
    ):
        if not low and not high:
            continue
        steps, start = linear(expr) or ({}, 0)
        if (loop := next((loop for loop in steps if loop in loops), None)) is None:
            return None
        reach = start + sum(step * (sizes[i] - 1) for i, step in steps.items() if i != loop)
        first = -(-low // steps[loop])
        end = min((low + extent - 1 - reach) // steps[loop] + 1, sizes[loop])
        if 2 * (end - first) <= sizes[loop]:
            return None
        if end - first < sizes[loop]:
            middle[loops[loop]] = first, end - first
    return middle if 0 < len(middle) <= _MOST_AXES else None


def _pieces(nest: Nest, middle: dict[int, tuple[int, int]]) -> Iterator[dict[int, tuple[int, int]]]:
    """The two borders of each axis, outermost first, and then the middle."""
    inside: dict[int, tuple[int, int]] = {}
    for loop in sorted(middle, key=plain_axes(nest.maps[-1]).__getitem__):
        first, end = middle[loop][0], sum(middle[loop])
        for offset, size in ((0, first), (end, (nest.sizes[loop] or 0) - end)):
            if size:
                yield inside | {loop: (offset, size)}
        inside[loop] = middle[loop]
    yield middle
