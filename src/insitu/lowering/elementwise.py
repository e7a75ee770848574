"""Elementwise ops on ranked tensors, and named linalg ops, as `linalg.generic`."""

from __future__ import annotations

from functools import partial

from ..dialects import linalg
from ..dialects.common.slices import index_value
from ..ir import ELEMENTWISE, AffineMap, Builder, Operation, TensorType, Type, Value
from ..ir.definition import definitions_in
from ..ir.rewrite import Rules


def _elementwise(builder: Builder, op: Operation, reuses_operands: bool) -> list[Value] | None:
    types = [result.type for result in op.results]
    # A selection by a scalar picks a whole tensor, and needs no loop.
    if not isinstance(types[0], TensorType) or not isinstance(op.operands[0].type, TensorType):
        return None
    rank = types[0].rank

    def destination(type: Type) -> Value:
        if reuses_operands and (same := [v for v in op.operands if v.type is type]):
            return same[0]
        sizes = [
            builder.value("tensor.dim", [op.operands[0], index_value(builder, axis)])
            for axis, size in enumerate(type.shape)
            if size is None
        ]
        return builder.value("tensor.empty", [sizes], type)

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        scalars = [type.element for type in types]
        return inner.op(op.name, elements[: len(op.operands)], scalars, **op.props).results

    outputs = [destination(type) for type in types]
    maps = [AffineMap.identity(rank)] * (len(op.operands) + len(outputs))
    return linalg.build_generic(
        builder, op.operands, outputs, maps, ["parallel"] * rank, body
    ).results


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


def to_linalg(reuses_operands: bool) -> Rules:
    """Results go to new empty tensors, or else to an operand of their type where there is one."""
    definitions = (*definitions_in("arith"), *definitions_in("math"))
    names = (definition.name for definition in definitions if ELEMENTWISE in definition.traits)
    return dict.fromkeys(names, partial(_elementwise, reuses_operands=reuses_operands))


TO_GENERIC: Rules = dict.fromkeys(linalg.STRUCTURED - {"linalg.generic"}, _generalize)
