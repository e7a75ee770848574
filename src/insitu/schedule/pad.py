"""Padding: an op on ragged tensors becomes one on larger, static ones, of whose result it keeps
a slice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..analysis.bounds import upper_bound
from ..analysis.effects import is_pure
from ..dialects import arith, linalg, tensor
from ..ir import Builder, Operation, TypedAttr, Value
from .nest import Nest, Refusal, plain_axes, with_operands
from .shaped import erase_unused, replace, size_of, unit_slice


def pad(
    op: Operation, multiples: Mapping[int, int], values: Sequence[int | float | TypedAttr]
) -> Operation:
    """Extend each loop in `multiples` to its upper bound, rounded up to that multiple.

    `values` fills the new elements, and has an entry for each operand. The body does run on them,
    so along a reduction they have to leave its result alone, as zeros do in a matmul.
    """
    nest = Nest.given_to("pad", op)
    if not nest.on_tensors or not nest.has_plain_operands or not is_pure(op):
        raise Refusal("pad", op, "it does not work on dense tensors alone")
    if any(inner.name == "tensor.extract" for inner in op.walk()):
        raise Refusal("pad", op, "its body would read past the end of a tensor")
    if len(values) != len(op.operands):
        raise Refusal("pad", op, f"it has {len(op.operands)} operands, but {len(values)} values")
    builder, extents = Builder.before(op), {}
    for loop, multiple in multiples.items():
        if not 0 <= loop < len(nest.sizes) or multiple < 1:
            raise Refusal("pad", op, f"it has no loop {loop} to round up to {multiple}")
        exprs = (expr for map in nest.maps for expr in map.results)
        if any(expr.kind != "dim" and loop in expr.dims() for expr in exprs):
            raise Refusal("pad", op, f"loop {loop} is part of a compound index")
        if (bound := upper_bound(size := nest.size(builder, loop))) is None:
            erase_unused([size] if isinstance(size, Value) else [])
            raise Refusal("pad", op, f"loop {loop} has no known bound")
        extents[loop] = -(-bound // multiple) * multiple

    operands, boxes = [], []
    for operand, map, value in zip(op.operands, nest.maps, values):
        sizes = [size_of(builder, operand, axis) for axis in range(operand.type.rank)]
        wanted = [
            extents.get(expr.value, size) if expr.kind == "dim" else size
            for expr, size in zip(map.results, sizes)
        ]
        box = None
        if wanted != sizes and not extents.keys().isdisjoint(plain_axes(map)):
            box, element = unit_slice([0] * len(sizes), sizes), operand.type.element
            scalar = arith.constant(builder, value, element)
            blank = linalg.fill(builder, scalar, tensor.empty(builder, wanted, element)).result
            exact = tensor.cast(builder, operand, operand.type.with_shape(box.shape))
            operand = tensor.insert_slice(builder, exact, blank, box)
        operands.append(operand)
        boxes.append(box)
    padded = with_operands(builder, op, operands)
    results: list[Value] = []
    for old, new, box in zip(op.results, padded.results, boxes[nest.input_count :]):
        kept = tensor.extract_slice(builder, new, box) if box else new
        results.append(tensor.cast(builder, kept, old.type))
    replace(op, results)
    return padded
