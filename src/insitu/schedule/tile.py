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

from ..analysis.bounds import known_divisor
from ..dialects import affine, scf
from ..dialects.common.slices import Index, constant_int, folded
from ..ir import Builder, Operation, Value
from ..ir.affine import dim
from .nest import Nest, Refusal
from .shaped import replace
from .window import Window, compute_into, obstacle


class Tile(NamedTuple):
    op: Operation
    loops: tuple[Operation, ...]  # The new loops around it, outermost first.


def tile(op: Operation, sizes: Mapping[int, Index], peel: Container[int] = ()) -> list[Tile]:
    """Tile the loops that `sizes` names, nested in its order. A size of 0 leaves a loop alone.

    Along a loop in `peel`, the full tiles and the ragged last one are separate copies of the op, so
    that the full ones have static sizes, and no loop is made for a single tile. Without peeling
    there is one copy, and one loop for each size.
    """
    nest = Nest.given_to("tile", op)
    steps = {loop: step for loop, size in sizes.items() if (step := folded(size)) != 0}
    for loop, step in steps.items():
        if not 0 <= loop < len(nest.sizes):
            raise Refusal("tile", op, f"it has no loop {loop}")
        if isinstance(step, int) and step < 0:
            raise Refusal("tile", op, f"the size for loop {loop} is negative")
    steps = {
        loop: step
        for loop, step in steps.items()
        if not (loop in peel and _fits(nest.sizes[loop], step))
    }
    if not steps:
        return [Tile(op, ())]
    if reason := obstacle(nest, {loop: known_divisor(step) for loop, step in steps.items()}):
        raise Refusal("tile", op, reason)
    builder = Builder.before(op)
    levels = [_Level(i, nest.size(builder, i), step, i in peel) for i, step in steps.items()]
    tiles: list[Tile] = []

    def emit(
        builder: Builder, window: Window, loops: tuple[Operation, ...], carried: list[Value]
    ) -> list[Value]:
        if len(window) == len(levels):
            inner, results = compute_into(builder, nest, window, carried or nest.outputs)
            tiles.append(Tile(inner, loops))
            return results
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

    replace(op, emit(builder, {}, (), nest.outputs if nest.on_tensors else []))
    return tiles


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
