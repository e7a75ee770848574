"""Splits an op that reads a padded tensor into an interior and thin borders, to save the copy.

    conv(pad(%x))   =>   conv(pad(first rows of %x)), conv(%x), conv(pad(last rows of %x))

A temporary needs none of this, as it is computed straight into its padded place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..dialects import affine, scf, tensor
from ..dialects.common.slices import Index, Slice
from ..ir import Builder, Operation, Value
from ..ir.affine import constant, dim
from ..schedule.domains import Structured
from ..schedule.moves import is_uniform_pad
from ..schedule.nest import Nest, linear, plain_axes
from ..schedule.shaped import empty_like, replace, take, unit_slice
from ..schedule.window import Window
from .boundaries import is_joint, is_static_slice
from .cores import layer_plan
from .destinations import choose_destination, filler_of
from .footprint import can_be_placed, may_reach, size_in_bytes
from .groups import loops_across, with_producers
from .likely import likely_size
from .reductions import reduction_before
from .steps import Steps, kind, require
from .traits import is_vectorizable

_MOST_AXES = 3
_MOST_OPEN_AXES = 2  # Of a stencil. With more, the borders copy more slowly than the whole does.
_MOST_VIEWS = 32


@kind("borders")
class Borders(NamedTuple):
    """Cuts an op that reads padding into borders, and a middle that reads none. Gives the ops."""

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        root, found = nests[0].op, _padded_input(nests[0])
        middle = found and _middle(nests[0], *found)
        require(middle, nests[0], "it has no middle that reads an input but not its padding")
        assert found and middle
        reader, pad = found
        fused = {reader, *_views_of(pad)}
        if filler := filler_of(reader.operands[-1]):
            fused.add(filler.op)
        has_epilogue = reader is not root
        domain = Structured(choose_destination(nests[0], found) if has_epilogue else root)
        nest, builder, made = domain.nest, Builder.before(domain.op), list[Operation]()
        is_in_place = has_epilogue and nest.reads(-1)
        is_open = any(nest.sizes[loop] is None for loop in middle)

        def piece(builder: Builder, window: Window, result: Value, is_middle: bool) -> Value:
            outputs = [result] if is_in_place or nest.overwrites(-1) else nest.outputs
            part = domain.restrict(builder, window, outputs)
            (result,) = part.inserted(builder, [result])
            is_inside = is_middle and is_open  # Fusion could not tell that it needs no padding.
            made.extend(with_producers(part.op, fused if is_inside else {pad, *fused}))
            for view in pad.result.users() if is_inside else ():
                if view.parent is builder.block:
                    _slice_the_source(view, pad)
            return result

        blank = nest.outputs[0] if is_in_place else empty_like(builder, nest.op.result)
        loops = sorted(middle, key=plain_axes(nest.maps[-1]).__getitem__)
        cuts = [_Cut(loop, nest.size(builder, loop), *middle[loop]) for loop in loops]
        replace(nest.op, [_pieces(builder, cuts, {}, blank, piece)])
        return made


class _Cut(NamedTuple):
    loop: int
    extent: Index
    before: int  # The widths of its borders.
    after: int


def _pieces(
    builder: Builder,
    cuts: Sequence[_Cut],
    window: Window,
    result: Value,
    piece: Callable[[Builder, Window, Value, bool], Value],
) -> Value:
    """The two borders of each axis, outermost first, and then the middle. An open axis may be
    shorter than its borders, so those are loops, and its middle is one that runs at most once."""
    if not cuts:
        return piece(builder, window, result, True)
    (loop, extent, before, after), *others = cuts
    if isinstance(extent, int):
        for span in ((0, before), (extent - after, after)):
            result = piece(builder, {**window, loop: span}, result, False) if span[1] else result
        middle = {**window, loop: (before, extent - before - after)}
        return _pieces(builder, others, middle, result, piece)
    first = affine.minimum(builder, [dim(0), constant(before)], [extent])
    end = affine.maximum(builder, [dim(0) - after, dim(1)], [extent, first])
    for lower, upper, width in ((0, first, before), (end, extent, after)):
        if width:
            border = scf.build_for(builder, lower, upper, 1, [result])
            inside, (place, carried) = builder.inside(border.body), border.body.args
            inside.op("scf.yield", [piece(inside, {**window, loop: (place, 1)}, carried, False)])
            result = border.result
    size = affine.apply(builder, dim(0) - before - after, [extent])
    once = affine.minimum(builder, [dim(0), constant(1)], [size])
    guard = scf.build_for(builder, 0, once, 1, [result])
    inside, middle = builder.inside(guard.body), {**window, loop: (before, size)}
    inside.op("scf.yield", [_pieces(inside, others, middle, guard.body.args[1], piece)])
    return guard.result


def _slice_the_source(view: Operation, pad: Operation) -> None:
    builder, box = Builder.before(view), Slice.of(view)
    lows = zip(box.offsets, pad.props["static_low"])
    offsets = [affine.apply(builder, dim(0) - low, [offset]) for offset, low in lows]
    replace(view, [take(builder, pad.operands[0], unit_slice(offsets, box.sizes))])


def read_through_padding(nest: Nest, steps: Steps) -> Sequence[Operation]:
    """The ops that stand for this one; none if it stays as it is."""
    found = _padded_input(nest)
    if found is None or not may_reach(found[1].result, steps.target.l1_bytes + 1):
        return []
    if layer_plan(nest, steps):
        return []
    copied = size_in_bytes(found[1].result)
    if not _views_of(found[1]) and sum(map(size_in_bytes, Nest(found[0]).inputs)) > 2 * copied:
        return []  # Each border would read the weights again, which takes longer than the copy.
    if size_in_bytes(nest.op.result) > 2 * copied and not steps.saves_memory:
        return []  # The copy is small beside the result, and the borders would be most of the code.
    source = found[1].operands[0]
    if (can_be_placed(source) and len(source.uses) == 1) or not _middle(nest, *found):
        return []
    return steps.run(Borders(), nest)


def _padded_input(nest: Nest) -> tuple[Operation, Operation] | None:
    """The op that reads a pad, which is this one or the kernel that it ends, and the pad."""
    if len(nest.op.results) != 1 or not is_vectorizable(nest):
        return None
    for reader in filter(None, (reduction_before(nest), nest)):
        for operand in reader.inputs:
            view = operand.op if operand.op and is_static_slice(operand.op) else None
            pad = (view.operands[0] if view else operand).defined_by("tensor.pad")
            if pad is None or pad.parent is not nest.op.parent:
                continue
            if view is None and len(operand.uses) == 1:
                return reader.op, pad
            if view and _is_read_by_a_stencil(pad, reader):
                return reader.op, pad
    return None


def _views_of(pad: Operation) -> list[Operation]:
    return list(filter(is_static_slice, pad.result.users()))


def _is_read_by_a_stencil(pad: Operation, reader: Nest) -> bool:
    """Through slices. Along static axes such an op has been split before, in `stencils.py`."""
    if is_joint(pad) or reader.reductions or len(pad.result.uses) > _MOST_VIEWS:
        return False
    return all(
        is_static_slice(view)
        and all(
            user is reader.op and position < reader.input_count
            for user, position in view.result.uses
        )
        for view in pad.result.users()
    )


def _middle(root: Nest, reader: Operation, pad: Operation) -> dict[int, tuple[int, int]] | None:
    """For loops of the root, the widths of the borders between which no padding is read, if that
    leaves most of each."""
    nest, source = Nest(reader), pad.operands[0].type
    if not is_uniform_pad(pad) or not root.covers(-1):
        return None
    loops = {loop: loop for loop in nest.parallels}
    if reader is not root.op:
        loops = loops_across(loops, nest.maps[-1], root.maps[root.inputs.index(reader.result)])
    views = _views_of(pad)
    map, *others = {m: None for v, m in zip(reader.operands, nest.maps) if v.op in (pad, *views)}
    if others:
        return None
    middle, is_cut = {}, []
    for expr, low, high, extent in zip(map.results, *tensor.pad_amounts(pad), source.shape):
        assert isinstance(low, int) and isinstance(high, int)
        if not low and not high:
            continue
        steps, start = linear(expr) or ({}, 0)
        if (loop := next((loop for loop in steps if loop in loops), None)) is None:
            return None
        window = [(step, nest.sizes[i]) for i, step in steps.items() if i != loop]
        if any(n is None for _, n in window):
            return None
        size, before, after = nest.sizes[loop], -(-low // steps[loop]), -(-high // steps[loop])
        if size is not None and extent is not None and not views:
            reach = start + sum(step * ((n or 1) - 1) for step, n in window)
            after = max(size - (low + extent - 1 - reach) // steps[loop] - 1, 0)
        if size != root.sizes[loops[loop]] or 2 * (before + after) >= likely_size(nest, loop):
            return None
        is_cut.append(bool(before or after))
        if is_cut[-1]:
            middle[loops[loop]] = before, after
    is_open = any(root.sizes[loop] is None for loop in middle)
    if (is_open and not all(is_cut)) or (views and not is_open):
        return None
    return middle if 0 < len(middle) <= (_MOST_OPEN_AXES if views else _MOST_AXES) else None
