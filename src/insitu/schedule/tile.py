"""Tiling: loops over boxes of a structured op's iterations.

%r = linalg.op ins(%a) outs(%c)

%r = scf.for %i = 0 to %n step 8 iter_args(%acc = %c) {
  %t = linalg.op ins(%a[%i][8]) outs(%acc[%i][8])
  scf.yield (insert %t into %acc[%i][8])
}
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import NamedTuple

from ..analysis.indices import known_divisor
from ..dialects import affine, scf
from ..dialects.common.slices import Index, constant_int, folded
from ..ir import Builder, Operation, Value
from ..ir.affine import dim
from .domains import Domain, Structured, domain_of
from .hull import strip_at
from .nest import Nest, Refusal
from .shaped import empty_like, replace
from .window import Window


class Tile(NamedTuple):
    op: Operation
    loops: tuple[Operation, ...]  # The new loops around it, outermost first.


def tile(op: Operation, sizes: Mapping[int, Index], peel: Container[int] = ()) -> list[Tile]:
    """Tile the loops that `sizes` names, nested in its order. A size of 0 leaves a loop alone.

    Along a loop in `peel`, the full tiles and the ragged last one are separate copies of the op, so
    that the full ones have static sizes, and no loop is made for a single tile. Without peeling
    there is one copy, and one loop for each size.
    """
    domain = domain_of("tile", op)
    steps = {
        loop: step
        for loop, step in checked_sizes(domain, sizes).items()
        if not (loop in peel and _fits(domain.sizes[loop], step))
    }
    if not steps:
        return [Tile(op, ())]
    tiles, results = build_tiles(domain, steps, peel)
    replace(op, results)
    return tiles


def tile_overlapping(op: Operation, loop: int, size: Index) -> Tile:
    """Tile a parallel loop so that all tiles have one shape: the last overlaps the one before it,
    unless the loop's size is open.

    They go into a new tensor, so that no element is updated twice.
    """
    domain = Structured(Nest.given_to("tile", op).op)
    if len(op.results) != 1 or loop not in (domain.result_axes(0) or ()):
        raise Refusal("tile", op, f"loop {loop} does not run along an axis of its only result")
    if reason := domain.obstacle({loop: 1}):
        raise Refusal("tile", op, reason)
    builder = Builder.before(op)
    extent, blank = domain.size(builder, loop), empty_like(builder, op.result)
    trips = affine.apply(builder, dim(0).ceildiv(dim(1)), [extent, size])
    outer = scf.build_for(builder, 0, trips, 1, [blank])
    inside, (trip, dest) = builder.inside(outer.body), outer.body.args
    offset = affine.multiply(inside, trip, size)
    outputs = [dest] if domain.nest.overwrites(-1) else domain.nest.outputs
    piece = domain.restrict(inside, {loop: strip_at(inside, offset, size, extent)}, outputs)
    inside.op("scf.yield", piece.inserted(inside, [dest]))
    replace(op, outer.results)
    return Tile(piece.op, (outer,))


def checked_sizes(domain: Domain, sizes: Mapping[int, Index]) -> dict[int, Index]:
    """Those that are not 0."""
    steps = {loop: step for loop, size in sizes.items() if (step := folded(size)) != 0}
    for loop, step in steps.items():
        if not 0 <= loop < len(domain.sizes):
            raise Refusal("tile", domain.op, f"it has no loop {loop}")
        if isinstance(step, int) and step < 0:
            raise Refusal("tile", domain.op, f"the size for loop {loop} is negative")
    return steps


def build_tiles(
    domain: Domain, steps: Mapping[int, Index], peel: Container[int] = ()
) -> tuple[list[Tile], list[Value]]:
    """The loops, in front of the op, and their results."""
    if reason := domain.obstacle(steps):
        raise Refusal("tile", domain.op, reason)
    builder = Builder.before(domain.op)
    levels = [_Level(i, domain.size(builder, i), step, i in peel) for i, step in steps.items()]
    outputs = domain.outputs(builder)
    tiles: list[Tile] = []

    def emit(
        builder: Builder, window: Window, loops: tuple[Operation, ...], carried: list[Value]
    ) -> list[Value]:
        if len(window) == len(levels):
            piece = domain.restrict(builder, window, carried or outputs)
            tiles.append(Tile(piece.op, loops))
            return piece.inserted(builder, carried)
        level = levels[len(window)]
        for lower, upper, is_full in _runs(builder, level):
            if level.peeled and isinstance(upper, int) and isinstance(lower, int):
                if upper == lower:
                    continue
                if _fits(upper - lower, level.step):
                    only = {**window, level.loop: (lower, upper - lower)}
                    carried = emit(builder, only, loops, carried)
                    continue
            loop = scf.build_for(builder, lower, upper, level.step, carried)
            inside, (offset, *arguments) = builder.inside(loop.body), loop.body.args
            size = level.step if is_full else _clipped(inside, level, offset)
            each = {**window, level.loop: (offset, size)}
            inside.op("scf.yield", emit(inside, each, (*loops, loop), arguments))
            carried = list(loop.results)
        return carried

    return tiles, emit(builder, {}, (), outputs if domain.op.results else [])


class _Level(NamedTuple):
    loop: int
    extent: Index
    step: Index
    peeled: bool


def _fits(extent: int | None, step: Index) -> bool:
    return extent is not None and isinstance(step, int) and 0 < extent <= step


def _runs(builder: Builder, level: _Level) -> list[tuple[Index, Index, bool]]:
    """The bounds of each run of tiles, and whether those are all full."""
    _, extent, step, peeled = level
    divides = (size := constant_int(step)) is not None and known_divisor(extent) % size == 0
    if divides or not peeled:
        return [(0, extent, divides)]
    boundary = affine.apply(builder, dim(0) // dim(1) * dim(1), [extent, step])
    return [(0, boundary, True), (boundary, extent, False)]


def _clipped(builder: Builder, level: _Level, offset: Value) -> Index:
    if isinstance(level.extent, int) and _fits(level.extent, level.step):
        return level.extent
    return affine.minimum(builder, [dim(0), dim(1) - dim(2)], [level.step, level.extent, offset])
