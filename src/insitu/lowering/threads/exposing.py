"""Rewrites parallel ops, large copies and scalar linalg ops as the plain loops that threads run."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ...analysis.accesses import BufferAccesses
from ...dialects import affine, arith, memref, scf
from ...dialects.common.slices import Index, constant_int
from ...dialects.scf.nests import build_nest
from ...ir import Builder, FloatType, IndexType, IntegerType, MemRefType, Operation, Value
from ...ir.affine import constant, dim
from ...ir.bodies import copy_body, move_body
from ...schedule.nest import Nest, Refusal
from ...schedule.shaped import unit_slice
from ...schedule.tile import tile
from ..branches import parallel_bounds
from .independence import may_share
from .outlining import counters_at

# The same for any number of threads, so that a reduction rounds alike for all.
_PIECES = 64


def as_loops(op: Operation) -> list[Operation]:
    """Of an `scf.forall`, or an `scf.parallel` with no reduction. Returns the new loops."""
    bounds = parallel_bounds(op)
    counters: list[Value] = []

    def body(inner: Builder, point: list[Value], carried: list[Value]) -> list[Value]:
        counters.extend(point)
        return move_body(inner, op.body, point)

    build_nest(Builder.before(op), *bounds, [], body)
    op.erase()
    return [loop for counter in counters if (loop := counter.block.parent_op)]


def split_reduction(op: Operation, strict_fp: bool) -> list[Operation]:
    """Splits an `scf.parallel` that reduces into two loops, and returns the first:

        for %p in pieces { partials[%p] = <reduce the trips of piece %p> }
        for %p in pieces { %total = combine(%total, partials[%p]) }

    Each piece starts from its first trip's value, so the reduction needs no identity."""
    types = [result.type for result in op.results]
    is_ordered = strict_fp and any(isinstance(type, FloatType) for type in types)
    if is_ordered or not all(isinstance(t, FloatType | IntegerType | IndexType) for t in types):
        return []
    builder, (lowers, uppers, steps) = Builder.before(op), parallel_bounds(op)
    if any((constant_int(step) or 0) <= 0 for step in steps):
        return []
    folds = [region.blocks[0] for region in op.body.terminator.regions]

    def combine(inner: Builder, lefts: Sequence[Value], rights: Sequence[Value]) -> list[Value]:
        pairs = zip(folds, zip(lefts, rights))
        return [copy_body(inner, fold, dict(zip(fold.args, pair)))[0] for fold, pair in pairs]

    counts = [affine.count_trips(builder, *bounds) for bounds in zip(lowers, uppers, steps)]
    total = affine.multiply(builder, *counts)
    pieces = affine.minimum(builder, [dim(0), constant(_PIECES)], [total])
    partials = [memref.alloc(builder, MemRefType([_PIECES], type)) for type in types]

    def values_at(inner: Builder, trip: Index) -> list[Value]:
        point = counters_at(inner, trip, counts, lowers, steps)
        return copy_body(inner, op.body, dict(zip(op.body.args, point)))

    outer = scf.build_for(builder, 0, pieces, 1)
    inside, (piece,) = builder.inside(outer.body), outer.body.args
    first, end = (
        arith.combine(inside, "divui", arith.combine(inside, "muli", number, total), pieces)
        for number in (piece, arith.combine(inside, "addi", piece, 1))
    )
    run = scf.build_for(
        inside, arith.combine(inside, "addi", first, 1), end, 1, values_at(inside, first)
    )
    deepest, (trip, *carried) = inside.inside(run.body), run.body.args
    deepest.op("scf.yield", [combine(deepest, carried, values_at(deepest, trip))])
    for value, partial in zip(run.results, partials):
        inside.op("memref.store", [value, partial, [piece]])
    inside.op("scf.yield")

    last = scf.build_for(builder, 0, pieces, 1, op.operands[-len(types) :])
    inside, (piece, *carried) = builder.inside(last.body), last.body.args
    loaded = [inside.value("memref.load", [partial, [piece]]) for partial in partials]
    inside.op("scf.yield", [combine(inside, carried, loaded)])
    op.replace_with(last.results)
    return [outer]


def split_copy(copy: Operation, accesses: BufferAccesses, threads: int) -> None:
    source, target = copy.operands
    if not source.type.is_static or source.type.shape != target.type.shape:
        return
    shape = source.type.static_shape
    if source.type.element_count < 2 or may_share(source, target, accesses):
        return
    axis = next(axis for axis, extent in enumerate(shape) if extent > 1)
    builder, step = Builder.before(copy), _step(shape[axis], threads)
    loop = scf.build_for(builder, 0, shape[axis], step)
    inside, (start,) = builder.inside(loop.body), loop.body.args
    size: Index = step
    if shape[axis] % step:
        size = affine.minimum(inside, [constant(step), constant(shape[axis]) - dim(0)], [start])
    offsets: list[Index] = [start if i == axis else 0 for i in range(len(shape))]
    box = unit_slice(offsets, [size if i == axis else n for i, n in enumerate(shape)])
    inside.op("memref.copy", [memref.subview(inside, each, box) for each in (source, target)])
    inside.op("scf.yield")
    copy.erase()


def split_structured(op: Operation, threads: int) -> None:
    """Only along its outermost loop, which keeps the order of its iterations."""
    nest = Nest(op)
    loop = next(iter(nest.loops), None)
    if loop in nest.parallels and loop is not None and nest.has_plain_operands:
        extent = nest.sizes[loop]
        with contextlib.suppress(Refusal):
            tile(op, {loop: _step(extent, threads) if extent else _PIECES})


def _step(extent: int, threads: int) -> int:
    return -(-extent // (4 * threads))
