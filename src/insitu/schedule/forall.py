"""Tiling into an `scf.forall`, whose iterations are independent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..analysis.indices import known_divisor
from ..dialects import affine
from ..dialects.common.slices import Index, constant_int, split
from ..ir import INDEX, Attribute, Block, Builder, Operation, Region, Value
from ..ir.affine import constant, dim
from .domains import Domain, domain_of
from .nest import Refusal
from .shaped import box_of, replace
from .tile import Tile, checked_sizes


def tile_forall(
    op: Operation,
    sizes: Mapping[int, Index],
    counts: bool = False,
    mapping: Sequence[Attribute] | None = None,
) -> Tile:
    """With `counts`, `sizes` holds the number of tiles along each loop instead.

    Tiles along a reduction race for the output: the caller has to rule them out, or to want them.
    """
    domain = domain_of("tile", op)
    if not (steps := checked_sizes(domain, sizes)):
        return Tile(op, ())
    tile = build_forall(domain, steps, counts, mapping)
    replace(op, tile.loops[0].results)
    return tile


def build_forall(
    domain: Domain,
    sizes: Mapping[int, Index],
    counts: bool,
    mapping: Sequence[Attribute] | None,
) -> Tile:
    """The loop, in front of the op."""
    if mapping and len(mapping) != len(sizes):
        raise Refusal("tile", domain.op, f"its {len(sizes)} tiled loops need one mapping each")
    if reason := domain.obstacle(dict.fromkeys(sizes, 1) if counts else sizes):
        raise Refusal("tile", domain.op, reason)
    builder = Builder.before(domain.op)
    extents = [domain.size(builder, loop) for loop in sizes]
    given = list(sizes.values())
    derived = [affine.apply(builder, dim(0).ceildiv(dim(1)), pair) for pair in zip(extents, given)]
    threads, steps = (given, derived) if counts else (derived, given)
    outputs = domain.outputs(builder)
    loop = empty_forall(builder, threads, outputs if domain.op.results else [], mapping)
    inside, shared = builder.inside(loop.body), loop.body.args[len(sizes) :]
    window = {
        key: _share(inside, thread, count, step, extent, may_idle=counts)
        for key, thread, count, step, extent in zip(sizes, loop.body.args, threads, steps, extents)
    }
    piece = domain.restrict(inside, window, shared or outputs)
    for value, output, box in zip(piece.values, shared, piece.boxes):
        box = box or box_of(inside, output, {})
        builder.inside(loop.body.terminator.body).op(
            "tensor.parallel_insert_slice", [[value], [output], *box.operands()], [], **box.props()
        )
    return Tile(piece.op, (loop,))


def empty_forall(
    builder: Builder,
    threads: Sequence[Index],
    outputs: Sequence[Value],
    mapping: Sequence[Attribute] | None = None,
) -> Operation:
    static, dynamic = split(threads)
    types = [output.type for output in outputs]
    loop = builder.op(
        "scf.forall",
        [[], dynamic, [], outputs],
        types,
        regions=[Region([Block([INDEX] * len(threads) + types)])],
        staticLowerBound=(0,) * len(threads),
        staticUpperBound=static,
        staticStep=(1,) * len(threads),
        mapping=tuple(mapping) if mapping else None,
    )
    builder.inside(loop.body).op("scf.forall.in_parallel", regions=[Region([Block()])])
    return loop


def _share(
    builder: Builder, thread: Index, threads: Index, step: Index, extent: Index, may_idle: bool
) -> tuple[Index, Index]:
    """A thread's offset and size. An idle thread gets an empty tile that is still in bounds."""
    offset = affine.multiply(builder, thread, step)
    count, width, whole = map(constant_int, (threads, step, extent))
    if count is not None and width is not None and whole is not None:
        if count * width == whole:
            return offset, width
        if count == 1:
            return 0, whole
        may_idle = (count - 1) * width >= whole
    elif not may_idle and width and known_divisor(extent) % width == 0:
        return offset, width
    size = affine.minimum(builder, [dim(0), dim(1) - dim(2)], [step, extent, offset])
    if not may_idle:
        return offset, size
    last = affine.maximum(builder, [dim(0) - 1, constant(0)], [extent])
    offset = affine.minimum(builder, [dim(0), dim(1)], [offset, last])
    return offset, affine.maximum(builder, [constant(0), dim(0)], [size])
