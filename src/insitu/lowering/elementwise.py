"""Elementwise ops on ranked tensors, and named linalg ops, as `linalg.generic`."""

from __future__ import annotations

from ..dialects import linalg
from ..dialects.common.slices import index_value
from ..ir import ELEMENTWISE, Builder, Operation, TensorType, Value
from ..ir.definition import definitions_in
from ..ir.rewrite import Rules


def _elementwise(builder: Builder, op: Operation) -> list[Value] | None:
    """The results go to new tensors. Whether they overwrite an operand is decided later."""
    first = op.operands[0]
    # A selection by a scalar picks a whole tensor, and needs no loop.
    if not isinstance(op.results[0].type, TensorType) or not isinstance(first.type, TensorType):
        return None
    if first.op is not None and linalg.is_structured(first.op):
        first = linalg.outputs(first.op)[first.index]  # A size query would keep it from fusing.
    unknown = (axis for axis, size in enumerate(op.results[0].type.shape) if size is None)
    sizes = [builder.value("tensor.dim", [first, index_value(builder, axis)]) for axis in unknown]
    outputs = [builder.value("tensor.empty", [sizes], result.type) for result in op.results]
    return linalg.build_elementwise(builder, op, op.operands, outputs).results


def _generalize(builder: Builder, op: Operation) -> list[Value]:
    maps, iterators = tuple(linalg.indexing_maps(op)), linalg.iterator_types(op)
    return builder.op(
        "linalg.generic",
        [linalg.inputs(op), linalg.outputs(op)],
        [result.type for result in op.results],
        regions=[op.regions[0].take()],
        indexing_maps=maps,
        iterator_types=iterators,
    ).results


TO_LINALG: Rules = {
    definition.name: _elementwise
    for definition in (*definitions_in("arith"), *definitions_in("math"))
    if ELEMENTWISE in definition.traits
}
TO_GENERIC: Rules = dict.fromkeys(linalg.STRUCTURED - {"linalg.generic"}, _generalize)
