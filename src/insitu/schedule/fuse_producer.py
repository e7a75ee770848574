"""Fusion into a tile loop: a slice of an op's result becomes that op on slices.

%p = linalg.op ins(%a) outs(%b)          scf.for %i ... {
scf.for %i ... {                    =>     %t = linalg.op ins(%a[%i][8]) outs(%b[%i][8])
  %t = tensor.extract_slice %p[%i][8]
"""

from __future__ import annotations

from ..analysis.bounds import known_divisor
from ..analysis.effects import is_pure
from ..dialects import linalg, tensor
from ..dialects.common.slices import Slice, constant_int
from ..ir import Builder, Operation
from .nest import Nest, Refusal, plain_axes
from .shaped import erase_unused, keeps_rank, replace
from .window import obstacle, restrict


def fuse_producer(view: Operation) -> Operation:
    """Compute just the slice that `view` takes. The producer goes when nothing else uses it."""
    source = view.operands[0] if view.name == "tensor.extract_slice" else None
    if source is None or source.op is None or not linalg.is_structured(source.op):
        raise Refusal("fuse into", view, "it is not a slice of a structured op's result")
    nest, box = Nest(source.op), Slice.of(view)
    position = nest.input_count + source.index
    if not keeps_rank(view) or any(constant_int(stride) != 1 for stride in box.strides):
        raise Refusal("fuse into", view, "the slice is strided or drops dimensions")
    if not nest.covers(position):
        raise Refusal("fuse", nest.op, "its parallel loops do not map one to one onto its result")
    if not is_pure(nest.op):
        raise Refusal("fuse", nest.op, "its body has effects")
    window = {
        loop: (box.offsets[axis], box.sizes[axis])
        for loop, axis in plain_axes(nest.maps[position]).items()
        if (box.offsets[axis], box.sizes[axis]) != (0, nest.sizes[loop])
    }
    if reason := obstacle(nest, {loop: known_divisor(span[0]) for loop, span in window.items()}):
        raise Refusal("fuse", nest.op, reason)
    builder = Builder(view.block, view, nest.op.loc)
    fused, _ = restrict(builder, nest, window, nest.outputs)
    _shrink_empty_outputs(fused)
    replace(view, [tensor.cast(builder, fused.results[source.index], view.result.type)])
    return fused


def _shrink_empty_outputs(op: Operation) -> None:
    """A tile of a temporary needs only a tile's worth of storage."""
    for position in op.span("outputs"):
        output = op.operands[position]
        view = output.defined_by("tensor.extract_slice")
        if view and view.operands[0].defined_by("tensor.empty") and output.type.is_static:
            shape, element = output.type.static_shape, output.type.element
            op.set_operand(position, tensor.empty(Builder.before(op), shape, element))
            erase_unused([output])
