"""Splitting a structured op in two along a loop."""

from __future__ import annotations

from ..dialects import affine
from ..dialects.common.slices import Index, constant_int
from ..ir import Builder, Operation
from ..ir.affine import dim
from .nest import Nest, Refusal
from .shaped import replace
from .window import compute_into, obstacle


def split(op: Operation, loop: int, point: Index) -> tuple[Operation, Operation]:
    """The iterations before `point`, and the rest, of which there may be none."""
    nest = Nest.given_to("split", op)
    if not 0 <= loop < len(nest.sizes):
        raise Refusal("split", op, f"it has no loop {loop}")
    known, size = constant_int(point), nest.sizes[loop]
    if known is not None and (known < 0 or (size is not None and known >= size)):
        raise Refusal("split", op, f"the point {known} is outside loop {loop}")
    if reason := obstacle(nest, {loop: point}):
        raise Refusal("split", op, reason)
    builder = Builder.before(op)
    extent = nest.size(builder, loop)
    point = affine.minimum(builder, [dim(0), dim(1)], [point, extent])
    rest = affine.apply(builder, dim(0) - dim(1), [extent, point])
    first, results = compute_into(builder, nest, {loop: (0, point)}, nest.outputs)
    second, results = compute_into(builder, nest, {loop: (point, rest)}, results or nest.outputs)
    replace(op, results)
    return first, second
