"""Tensor constants and elementwise arith and math on buffers."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import linalg
from ...ir import ELEMENTWISE, AffineMap, Builder, MemRefType, Operation, Value, is_unranked
from ...ir.definition import definitions_in
from ..effects import Effects, reads_all, teach
from ..site import Site


def _constant(op: Operation, site: Site) -> Sequence[Value]:
    type = site.type_of(op.result)
    assert isinstance(type, MemRefType)
    return [site.constants.buffer(site.builder, op.props["value"], type)]


def _elementwise(op: Operation, site: Site) -> Sequence[Value]:
    if is_unranked(op.results[0].type):
        raise op.error("cannot be bufferized on unranked tensors; cast them to a rank first")
    inputs = [buffer for buffer in site.operands if isinstance(buffer.type, MemRefType)]
    shape = site.sizes(inputs[0])
    outputs = [site.allocate(result, shape) for result in op.results]

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        given = iter(elements)
        operands = [next(given) if operand in inputs else operand for operand in site.operands]
        types = [result.type.element for result in op.results]
        return inner.op(op.name, operands, types, **op.props).results

    maps = [AffineMap.identity(len(shape))] * (len(inputs) + len(outputs))
    linalg.build_generic(site.builder, inputs, outputs, maps, ["parallel"] * len(shape), body)
    return outputs


teach("arith.constant", lambda op: Effects(constant=True), _constant)
for _definition in (*definitions_in("arith"), *definitions_in("math")):
    if ELEMENTWISE in _definition.traits:
        teach(_definition.name, reads_all, _elementwise)
