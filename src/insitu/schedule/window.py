"""A structured op restricted to a box of its iterations: what tiling and fusion both build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..analysis.indices import Prover, known_divisor
from ..dialects import affine, tensor
from ..dialects.common.slices import Index, Slice, index_value
from ..ir import AffineExpr, AffineMap, Builder, Operation, Shape, Value
from ..ir.affine import constant, dim
from ..ir.loops import Extent
from .nest import Nest, index_ops, linear, panel, with_operands
from .shaped import are_equal, box_of, take

Range = tuple[Index, Index]  # An offset and a size.
Window = Mapping[int, Range]  # For some loops of an op, or axes of a tensor. The others are whole.


def window_of(view: Operation) -> Window:
    """Of a slice with unit strides that keeps its rank."""
    source, (offsets, sizes, _) = view.operands[0], Slice.of(view)
    ranges = enumerate(zip(offsets, sizes))
    return {axis: span for axis, span in ranges if not is_whole(source, axis, span)}


def is_whole(value: Value, axis: int, span: Range) -> bool:
    offset, size = span
    if offset != 0 or isinstance(size, int):
        return span == (0, value.type.shape[axis])
    return are_equal(size, Extent(value, axis))


def take_window(builder: Builder, source: Value, window: Window) -> Value:
    if all(is_whole(source, axis, span) for axis, span in window.items()):
        return source
    return take(builder, source, box_of(builder, source, window))


def shape_of(whole: Sequence[int | None], window: Window) -> Shape:
    sizes = (window[axis][1] if axis in window else size for axis, size in enumerate(whole))
    return tuple(None if isinstance(size, Value) else size for size in sizes)


def obstacle(nest: Nest, starts: Mapping[int, Index]) -> str | None:
    """Why the op cannot be restricted along these loops, at multiples of these indices."""
    if not nest.has_plain_operands:
        return "its operands are not all dense tensors or all memrefs"
    for expr in unsliced(nest, starts).values():
        return f"no slice holds what '{expr.spell()}' reaches in a tile"
    return None


def unsliced(nest: Nest, starts: Mapping[int, Index]) -> dict[int, AffineExpr]:
    """By operand, an index that the same map cannot give in a slice."""
    indices = {}
    for position, map in enumerate(nest.maps):
        for expr in map.results:
            if linear(expr) or starts.keys().isdisjoint(expr.dims()):
                continue
            found = panel(expr)
            if found is None or known_divisor(starts[found[0]]) % found[1]:
                indices[position] = expr
    return indices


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
        cut = operand_window(builder, nest, window, map)
        box = box_of(builder, original, cut) if cut else None
        operands.append(take(builder, operand, box) if box else operand)
        boxes.append(box)
        views[operand, map] = operands[-1]
    op = with_operands(builder, nest.op, operands)
    for index in index_ops(op):
        offset = window[index.props["dim"]][0] if index.props["dim"] in window else 0
        if offset != 0:
            shift_uses(Builder.after(index), index.result, index_value(Builder.before(op), offset))
    return op, boxes[nest.input_count :]


def shift_uses(builder: Builder, index: Value, offset: Value) -> None:
    shifted = builder.op("arith.addi", [index, offset])
    index.replace_uses(shifted.result, lambda user: user is not shifted)


def compute_into(
    builder: Builder, nest: Nest, window: Window, outputs: Sequence[Value]
) -> tuple[Operation, list[Value]]:
    """The restricted op, and the whole tensors with its results put back."""
    op, boxes = restrict(builder, nest, window, outputs)
    return op, [
        tensor.insert_slice(builder, result, output, box) if box else result
        for result, output, box in zip(op.results, outputs, boxes)
    ]


def operand_window(builder: Builder, nest: Nest, window: Window, map: AffineMap) -> Window:
    """What a window of the loops reaches of the operand that has this map."""
    spans = [_span(builder, nest, window, expr) for expr in map.results]
    return {axis: span for axis, span in enumerate(spans) if span}


def _is_clamped(size: Index) -> bool:
    """Whether this is the share of a thread that may have nothing to do."""
    clamp = size.defined_by("affine.max") if isinstance(size, Value) else None
    return clamp is not None and any(
        operand.defined_by("affine.min") and clamp.props["map"].results[0].is_leaf
        for operand in clamp.operands
    )


def _may_vanish(size: Index) -> bool:
    """Whether this is a tile's size that was cut down to an axis which may be empty."""
    if isinstance(size, int) or not size.defined_by("affine.min"):
        return False
    prover = Prover()
    return not prover.at_least(prover.form(size), 1)


def _span(builder: Builder, nest: Nest, window: Window, expr: AffineExpr) -> Range | None:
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
    size = affine.maximum(builder, extents, sizes)
    for loop in steps:
        if loop in window and nest.sizes[loop] is None and _may_vanish(count := window[loop][1]):
            # No iterations reach nothing, and the operand may be too short for even one.
            others = [n for other, n in zip(steps, sizes) if other != loop]
            if len(known := [n for n in others if isinstance(n, int)]) == len(others):
                most = start + sum(steps.values()) * max(known, default=1)
                size = affine.minimum(builder, [dim(0), dim(1) * most], [size, count])
    return affine.apply(builder, reach, offsets), size
