"""Fusion into a tile loop: a slice of an op's result becomes that op on slices.

%p = linalg.op ins(%a) outs(%b)          scf.for %i ... {
scf.for %i ... {                    =>     %t = linalg.op ins(%a[%i][8]) outs(%b[%i][8])
  %t = tensor.extract_slice %p[%i][8]
"""

from __future__ import annotations

from ..analysis.effects import is_pure
from ..analysis.indices import known_divisor
from ..dialects import linalg, tensor
from ..dialects.common.slices import Slice, constant_int
from ..ir import Builder, Operation, Value
from .domains import domain_of, has_domain
from .nest import Refusal
from .shaped import erase_unused, keeps_rank, replace


def fuse_producer(view: Operation, source: Value | None = None) -> Operation:
    """Compute just the slice that `view` takes. The producer goes when nothing else uses it.

    With `source`, the view is of a tensor that holds the producer's destination, in place of that
    result, and the tile is computed there.
    """
    is_slice = view.name == "tensor.extract_slice"
    result = source or (view.operands[0] if is_slice else None)
    if result is None or result.op is None or not has_domain(result.op):
        raise Refusal("fuse into", view, "it is not a slice of a structured op's result")
    producer, box = result.op, Slice.of(view)
    domain = domain_of("fuse", producer)
    if not keeps_rank(view) or any(constant_int(stride) != 1 for stride in box.strides):
        raise Refusal("fuse into", view, "the slice is strided or drops dimensions")
    if (axes := domain.result_axes(result.index)) is None:
        raise Refusal("fuse", producer, "its parallel loops do not map one to one onto its result")
    if not is_pure(producer):
        raise Refusal("fuse", producer, "its body has effects")
    for axis in set(range(result.type.rank)) - set(axes.values()):
        size = result.type.shape[axis]
        if size != 1 and (size is None or constant_int(box.sizes[axis]) != size):
            raise Refusal("fuse", producer, f"no loop runs along dimension {axis} of the slice")
    window = {
        loop: (box.offsets[axis], box.sizes[axis])
        for loop, axis in axes.items()
        if (box.offsets[axis], box.sizes[axis]) != (0, domain.sizes[loop])
    }
    if reason := domain.obstacle({loop: known_divisor(span[0]) for loop, span in window.items()}):
        raise Refusal("fuse", producer, reason)
    builder = Builder(view.block, view, producer.loc)
    outputs = list(domain.outputs(builder))
    if source is not None:
        outputs[source.index] = view.operands[0]
    fused, values, _ = domain.restrict(builder, window, outputs)
    if linalg.is_structured(fused):
        _shrink_empty_outputs(fused)
    replace(view, [tensor.cast(builder, values[result.index], view.result.type)])
    erase_unused(outputs)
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
