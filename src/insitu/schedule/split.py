"""Splitting a structured op in two along a loop."""

from __future__ import annotations

from ..analysis.indices import Prover
from ..dialects import affine, scf
from ..dialects.common.slices import Index, constant_int
from ..ir import Builder, Operation
from ..ir.affine import constant, dim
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
    prover = Prover()
    if known is not None and prover.at_least(prover.form(extent), known):
        return _split(builder, nest, loop, known, extent)
    point = affine.minimum(builder, [dim(0), dim(1)], [point, extent])
    return _split(builder, nest, loop, point, extent)


def may_be_emptied(nest: Nest, loop: int) -> bool:
    """Whether a piece without iterations has valid slices. Those of `3 * i + j` would not be."""
    exprs = (expr for map in nest.maps for expr in map.results)
    return all(expr.is_leaf or loop not in expr.dims() for expr in exprs)


def split_at_a_multiple(op: Operation, loop: int, step: int) -> tuple[Operation, Operation]:
    """The whole steps of a loop that can be tiled, and the rest."""
    nest, builder = Nest(op), Builder.before(op)
    extent = nest.size(builder, loop)
    point = affine.apply(builder, dim(0) // step * step, [extent])
    return _split(builder, nest, loop, point, extent)


def split_overlapping(op: Operation, loop: int, step: int) -> list[Operation]:
    """The whole steps of a loop; one more that ends where the loop does, if that is ragged; and all
    of it, if it is shorter than a step. The op has to overwrite its outputs, which are tensors."""
    nest, builder = Nest(op), Builder.before(op)
    extent, steps, rest = nest.size(builder, loop), dim(0) // step, dim(0) % step
    whole = affine.apply(builder, steps * step, [extent])
    first, results = compute_into(builder, nest, {loop: (0, whole)}, nest.outputs)
    last, pieces = affine.apply(builder, dim(0) - step, [extent]), [first]
    for limits, span in (
        ([steps, rest, constant(1)], (last, step)),
        ([constant(1) - steps, rest], (0, extent)),
    ):
        once = scf.build_for(builder, 0, affine.minimum(builder, limits, [extent]), 1, results)
        inside = builder.inside(once.body)
        piece, updated = compute_into(inside, nest, {loop: span}, once.body.args[1:])
        inside.op("scf.yield", updated)
        pieces, results = [*pieces, piece], list(once.results)
    replace(op, results)
    return pieces


def _split(
    builder: Builder, nest: Nest, loop: int, point: Index, extent: Index
) -> tuple[Operation, Operation]:
    rest = affine.subtract(builder, extent, point)
    first, results = compute_into(builder, nest, {loop: (0, point)}, nest.outputs)
    second, results = compute_into(builder, nest, {loop: (point, rest)}, results or nest.outputs)
    replace(nest.op, results)
    return first, second
