"""Padding: an op on ragged tensors becomes one on larger, static ones, of whose result it keeps
a slice."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from ..analysis.effects import is_pure
from ..analysis.indices import VSCALE, Prover, upper_bound
from ..dialects import affine, arith, tensor
from ..dialects.common.slices import Index, split
from ..dialects.vector.lengths import FALLIBLE
from ..ir import Builder, Operation, TensorType, TypedAttr, Value
from ..ir.affine import dim
from .combiners import combiners
from .nest import Nest, Refusal, body_ops, linear, plain_axes, with_operands
from .shaped import box_of, erase_unused, replace, size_of, sizes_of, unit_slice

_KEEPING_ZERO = {
    *(f"arith.{stem}{kind}" for stem in ("add", "sub", "mul", "trunc") for kind in "fi"),
    *(f"arith.{cast}" for cast in ("extf", "extsi", "extui", "sitofp", "uitofp")),
}


def pad(
    op: Operation,
    multiples: Mapping[int, Index],
    values: Sequence[int | float | TypedAttr],
    always: Container[int] = (),
) -> Operation:
    """Extend each loop in `multiples` to its upper bound, rounded up to that multiple.

    `values` fills the new elements, and has an entry for each operand. The body does run on them,
    so along a reduction they have to leave its result alone, as zeros do in a matmul. The operands
    in `always` are copied even if they are large enough.
    """
    nest = Nest.given_to("pad", op)
    if not nest.on_tensors or not nest.has_plain_operands or not is_pure(op):
        raise Refusal("pad", op, "it does not work on dense tensors alone")
    if any(inner.name == "tensor.extract" for inner in op.walk()):
        raise Refusal("pad", op, "its body would read past the end of a tensor")
    if len(values) != len(op.operands):
        raise Refusal("pad", op, f"it has {len(op.operands)} operands, but {len(values)} values")
    builder, extents = Builder.before(op), dict[int, Index]()
    for loop, multiple in multiples.items():
        if not 0 <= loop < len(nest.sizes) or (isinstance(multiple, int) and multiple < 1):
            raise Refusal("pad", op, f"it has no loop {loop} to round up to {multiple}")
        if any(not linear(e) and loop in e.dims() for map in nest.maps for e in map.results):
            raise Refusal("pad", op, f"loop {loop} is part of an index that is not linear")
        size = nest.size(builder, loop)
        # The only constant bound on a scalable tile is far too large, such as the whole extent.
        bound = None if VSCALE in Prover().form(size).symbols else upper_bound(size)
        if bound is None and multiple == 1:
            erase_unused([size] if isinstance(size, Value) else [])
            raise Refusal("pad", op, f"loop {loop} has no known bound")
        least = size if bound is None or isinstance(multiple, Value) else bound
        extents[loop] = affine.apply(builder, dim(0).ceildiv(dim(1)) * dim(1), [least, multiple])

    operands, boxes = [], []
    for position, (operand, map, value) in enumerate(zip(op.operands, nest.maps, values)):
        sizes = sizes_of(builder, operand)
        wanted = list(sizes)
        for axis, expr in enumerate(map.results):
            if not extents.keys().isdisjoint(expr.dims()):
                last = [dim(loop) - 1 for loop in range(len(nest.sizes))]
                whole = {i: nest.size(builder, i) for i in sorted(expr.dims() - extents.keys())}
                loops = [(whole | extents).get(i, 0) for i in range(len(last))]
                wanted[axis] = affine.apply(builder, expr.substitute(last) + 1, loops)
                if expr.kind != "dim" and sizes[axis] != wanted[axis]:
                    operand, sizes[axis] = _at_most(builder, operand, axis, sizes, wanted[axis])
        box = None
        if wanted != sizes or (position in always and isinstance(operand.type, TensorType)):
            box = box_of(builder, operand, {})
            scalar = arith.constant(builder, value, operand.type.element)
            operand = pad_to(builder, operand, wanted, scalar, position in always)
        operands.append(operand)
        boxes.append(box)
    padded = with_operands(builder, op, operands)
    results: list[Value] = []
    for old, new, box in zip(op.results, padded.results, boxes[nest.input_count :]):
        kept = tensor.extract_slice(builder, new, box) if box else new
        results.append(tensor.cast(builder, kept, old.type))
    replace(op, results)
    return padded


def zeros_obstacle(nest: Nest, loops: Iterable[int]) -> str | None:
    """Why further iterations of these loops, on zeros, could do harm."""
    if any(op.name in FALLIBLE for op in body_ops(nest.op)):
        return "its body would divide by the padding"
    for loop in set(loops) & {i for i, kind in enumerate(nest.iterators) if kind == "reduction"}:
        zeros = {
            argument
            for argument, map in zip(nest.op.body.args[: nest.input_count], nest.maps)
            if loop in plain_axes(map)
        }
        for op in body_ops(nest.op):
            if op.name in _KEEPING_ZERO and zeros.issuperset(op.operands):
                zeros.add(op.result)
        found = combiners(nest)
        if not found or not all(c.kind == "add" and c.term in zeros for c in found):
            return f"zeros along loop {loop} would change its reduction"
    return None


def _at_most(
    builder: Builder, value: Value, axis: int, sizes: Sequence[Index], limit: Index
) -> tuple[Value, Index]:
    """The input of a convolution may be longer than what it reads."""
    size = affine.minimum(builder, [dim(0), dim(1)], [sizes[axis], limit])
    if size == sizes[axis]:
        return value, size
    box = unit_slice([0] * len(sizes), [*sizes[:axis], size, *sizes[axis + 1 :]])
    return tensor.extract_slice(builder, value, box), size


def pad_to(
    builder: Builder, source: Value, sizes: Sequence[Index], filler: Value, nofold: bool = False
) -> Value:
    """A `tensor.pad` at the high ends."""
    pairs = ([size, size_of(builder, source, axis)] for axis, size in enumerate(sizes))
    high = [affine.subtract(builder, *pair) for pair in pairs]
    type = source.type.with_shape(split(sizes)[0])
    padded = tensor.pad(builder, source, [0] * len(sizes), high, filler, type)
    assert padded.op is not None
    padded.op.props["nofold"] = nofold or None
    return padded
