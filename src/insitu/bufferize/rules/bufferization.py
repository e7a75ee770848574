"""The ops that steer bufferization, and the casts at its boundary."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import memref
from ...dialects.common.slices import merge
from ...ir import Operation, Value
from ..effects import Effects, Read, Update, reads_all, teach
from ..site import Site


def _alloc_tensor(op: Operation, site: Site) -> Sequence[Value]:
    if not (span := op.span("copy")):
        return [site.allocate(op.result, merge(op.result.type.shape, op.group("dynamic_sizes")))]
    source = site.operands[span.start]
    buffer = site.allocate_like(op.result, source)
    site.copy(source, buffer)
    return [buffer]


def _materialize_effects(op: Operation) -> Effects:
    update = Update(1, 0, overwrites=True, source=0, required=True)
    return Effects([Read(0)], [update] if op.results else [])


def _materialize(op: Operation, site: Site) -> Sequence[Value]:
    if not site.in_position:
        site.copy(*site.operands)
    return site.operands[1:] if op.results else []


def _to_buffer(op: Operation, site: Site) -> Sequence[Value]:
    return [memref.cast(site.builder, site.operands[0], op.result.type)]


teach(
    "bufferization.alloc_tensor",
    lambda op: reads_all(op)._replace(undefined=not op.span("copy")),
    _alloc_tensor,
)
teach("bufferization.materialize_in_destination", _materialize_effects, _materialize)
# A tensor has no buffer of its own to free: deallocation frees each after its last use.
teach("bufferization.dealloc_tensor", lambda op: Effects(), lambda op, site: [])
teach("bufferization.to_tensor", lambda op: Effects(), lambda op, site: site.operands)
teach(
    "bufferization.to_buffer",
    lambda op: Effects([Read(0)], [] if op.props["read_only"] else [Update(0, None)]),
    _to_buffer,
)
