"""Tensor constants and elementwise arith and math on buffers."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.accesses import is_buffer
from ...dialects import linalg
from ...ir import ELEMENTWISE, MemRefType, Operation, Value, is_unranked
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
    shape = site.sizes(next(filter(is_buffer, site.operands)))
    outputs = [site.allocate(result, shape) for result in op.results]
    linalg.build_elementwise(site.builder, op, site.operands, outputs)
    return outputs


teach("arith.constant", lambda op: Effects(constant=True), _constant)
for _definition in (*definitions_in("arith"), *definitions_in("math")):
    if ELEMENTWISE in _definition.traits:
        teach(_definition.name, reads_all, _elementwise)
