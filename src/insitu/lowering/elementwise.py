"""Elementwise ops on ranked tensors, and named linalg ops, as `linalg.generic`."""

from __future__ import annotations

from collections.abc import Sequence

from ..dialects import linalg
from ..dialects.common.slices import index_value
from ..ir import ELEMENTWISE, AffineMap, Builder, MemRefType, Operation, TensorType, Value
from ..ir.definition import definitions_in
from ..ir.rewrite import Rules


def build_elementwise(
    builder: Builder, op: Operation, operands: Sequence[Value], outputs: Sequence[Value]
) -> Operation:
    """The op on each element of `operands`, which may be tensors, buffers or scalars."""
    inputs = [value for value in operands if isinstance(value.type, TensorType | MemRefType)]
    rank = outputs[0].type.rank

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        given = iter(elements)
        scalars = [next(given) if operand in inputs else operand for operand in operands]
        types = [output.type.element for output in outputs]
        return inner.op(op.name, scalars, types, **op.props).results

    maps = [AffineMap.identity(rank)] * (len(inputs) + len(outputs))
    return linalg.build_generic(builder, inputs, outputs, maps, ["parallel"] * rank, body)


def _elementwise(builder: Builder, op: Operation) -> list[Value] | None:
    """The results go to new tensors. Whether they overwrite an operand is decided later."""
    first = op.operands[0]
    # A selection by a scalar picks a whole tensor, and needs no loop.
    if not isinstance(op.results[0].type, TensorType) or not isinstance(first.type, TensorType):
        return None
    unknown = (axis for axis, size in enumerate(op.results[0].type.shape) if size is None)
    sizes = [builder.value("tensor.dim", [first, index_value(builder, axis)]) for axis in unknown]
    outputs = [builder.value("tensor.empty", [sizes], result.type) for result in op.results]
    return build_elementwise(builder, op, op.operands, outputs).results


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
