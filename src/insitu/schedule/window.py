"""A structured op restricted to a box of its iterations: what tiling and fusion both build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..dialects import affine, tensor
from ..dialects.common.slices import Index, Slice, index_value
from ..ir import AffineExpr, AffineMap, Builder, Operation, Value
from ..ir.affine import constant, dim
from .nest import Nest, index_ops, linear, panel, with_operands
from .shaped import box_of, take

# The offset and size along each loop that is restricted.
Window = Mapping[int, tuple[Index, Index]]


def obstacle(nest: Nest, alignments: Mapping[int, int]) -> str | None:
    """Why the op cannot be restricted along these loops, at multiples of these numbers."""
    if not nest.has_plain_operands:
        return "its operands are not all dense tensors or all memrefs"
    for map in nest.maps:
        for expr in map.results:
            if linear(expr) or alignments.keys().isdisjoint(expr.dims()):
                continue
            found = panel(expr)
            if found is None or alignments[found[0]] % found[1]:
                return f"no slice holds what '{expr.spell()}' reaches in a tile"
    return None


def restrict(
    builder: Builder, nest: Nest, window: Window, outputs: Sequence[Value]
) -> tuple[Operation, list[Slice | None]]:
    """The op on slices of its inputs and of `outputs`, and the slices of those (None if whole)."""
    operands: list[Value] = []
    boxes: list[Slice | None] = []
    # An update in place keeps one view for both of its roles, which shows that it is safe.
    views: dict[tuple[Value, AffineMap], Value] = {}
    for operand, original, map in zip([*nest.inputs, *outputs], nest.op.operands, nest.maps):
        if not nest.on_tensors and (operand, map) in views:
            operands.append(views[operand, map])
            boxes.append(None)
            continue
        spans = [_span(builder, nest, window, expr) for expr in map.results]
        cut = {axis: span for axis, span in enumerate(spans) if span}
        box = box_of(builder, original, cut) if cut else None
        operands.append(take(builder, operand, box) if box else operand)
        boxes.append(box)
        views[operand, map] = operands[-1]
    op = with_operands(builder, nest.op, operands)
    for index in index_ops(op):
        offset = window[index.props["dim"]][0] if index.props["dim"] in window else 0
        if offset != 0:
            start = index_value(Builder.before(op), offset)
            uses = list(index.result.uses)
            shifted = Builder.after(index).value("arith.addi", [index.result, start])
            for user, position in uses:
                user.set_operand(position, shifted)
    return op, boxes[nest.input_count :]


def compute_into(
    builder: Builder, nest: Nest, window: Window, outputs: Sequence[Value]
) -> tuple[Operation, list[Value]]:
    """The restricted op, and the whole tensors with its results put back."""
    op, boxes = restrict(builder, nest, window, outputs)
    return op, [
        tensor.insert_slice(builder, result, output, box) if box else result
        for result, output, box in zip(op.results, outputs, boxes)
    ]


def _is_clamped(size: Index) -> bool:
    """Whether this is the share of a thread that may have nothing to do."""
    clamp = size.defined_by("affine.max") if isinstance(size, Value) else None
    return clamp is not None and any(
        operand.defined_by("affine.min") and clamp.props["map"].results[0].is_leaf
        for operand in clamp.operands
    )


def _span(
    builder: Builder, nest: Nest, window: Window, expr: AffineExpr
) -> tuple[Index, Index] | None:
    """The offset and size of what `expr` reaches, or None for the whole axis."""
    if expr.kind == "dim":
        return window.get(expr.value)
    if expr.kind == "mod" or window.keys().isdisjoint(expr.dims()):
        return None
    if found := panel(expr):
        loop, width = found
        offset, size = window[loop]
        first = affine.apply(builder, dim(0) // width, [offset])
        return first, affine.apply(builder, dim(0).ceildiv(width), [size])
    form = linear(expr)
    assert form is not None
    steps, start = form
    spans = [window.get(loop) or (0, nest.size(builder, loop)) for loop in steps]
    offsets, sizes = zip(*spans)
    reach = sum((dim(i) * step for i, step in enumerate(steps.values())), constant(0))
    extent = reach + (start + 1 - sum(steps.values()))
    may_be_empty = any(
        _is_clamped(window[loop][1]) if loop in window else not nest.sizes[loop] for loop in steps
    )
    extents = [extent, constant(0)] if may_be_empty else [extent]
    return affine.apply(builder, reach, offsets), affine.maximum(builder, extents, sizes)
