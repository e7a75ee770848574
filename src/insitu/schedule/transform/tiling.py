"""Tiling, fusion and splitting."""

from __future__ import annotations

import sys
from collections.abc import Container, Sequence

from ...dialects import affine
from ...dialects.common.slices import Index, constant_int, index_value
from ...dialects.transform.declaring import PARAM
from ...errors import render_diagnostic
from ...ir import Builder, Operation
from ...ir.affine import constant, dim
from ..domains import domain_of
from ..forall import tile_forall
from ..fuse import fuse_producer
from ..nest import Nest
from ..sliceable import sliceable
from ..split import split
from ..tile import Tile, tile
from ..tile_reduction import TiledReduction, tile_reduction, tile_reduction_forall
from .fusion import fuse_into, fuse_upwards, is_used_in
from .rules import Outcome, Results, Step, each, primitive, rule
from .state import Silenceable, State


def _by_loop(step: Step, sizes: Sequence[Index], order: Sequence[Index] = ()) -> dict[int, Index]:
    """The sizes, outermost loop first. Loops that `order` leaves out keep their places."""
    count = len(domain_of("tile", step.target).sizes)
    if any(size != 0 for size in sizes[count:]):
        raise step.fail(f"too many tiles provided, expected at most {count} found {len(sizes)}")
    loops = [loop for loop in order if isinstance(loop, int)]
    if sorted(loops) != list(range(len(order))):
        raise step.fail("expected the interchange to be a constant permutation")
    loops += range(len(loops), len(sizes))
    return {loop: sizes[loop] for loop in loops if loop < len(sizes)}


def _ready(step: Step, sizes: dict[int, Index], counts: bool = False) -> Operation:
    """The target, in a form that can be tiled. A thread's share may start anywhere."""
    return sliceable(step.target, {i: 1 if counts and n != 0 else n for i, n in sizes.items()})


def _tiled(step: Step, sizes: dict[int, Index], peel: Container[int] = ()) -> list[Tile]:
    return tile(_ready(step, sizes), sizes, peel)


def _with_loops(step: Step, tiled: Tile, sizes: dict[int, Index], static: str) -> Outcome:
    """A parameter that turns out to be 0 has a result, but no loop."""
    step.state.tilings.update(tiled.loops)
    loops, written = iter(tiled.loops), step.op.props[static]
    made = [constant_int(size) != 0 for loop, size in sizes.items() if written[loop] != 0]
    if len(made) != len(step.op.results) - 1:
        raise step.op.error(f"expects {len(made)} results for its loops")
    return [tiled.op, *(next(loops) if is_made else None for is_made in made)]


@each("transform.structured.tile_using_for")
def _tile_using_for(step: Step) -> Outcome:
    indices = step.indices("dynamic_sizes", "static_sizes", "scalable_sizes")
    sizes = _by_loop(step, indices, step.op.props["interchange"])
    return _with_loops(step, _tiled(step, sizes)[0], sizes, "static_sizes")


@each("transform.insitu.tile")
def _tile(step: Step) -> Outcome:
    sizes = step.indices("sizes", "static_sizes", "scalable_sizes")
    along = step.op.props["along"] or range(len(sizes))
    if len(set(along)) != len(sizes):
        raise step.op.error("expects a different loop for each size")
    tiles = _tiled(step, dict(zip(along, sizes)), step.op.props["peel"])
    return [[t.op for t in tiles], list({loop: None for t in tiles for loop in t.loops})]


def _forall(step: Step, sizes: dict[int, Index], counts: bool) -> Tile:
    domain = domain_of("tile", step.target)
    for loop, size in sizes.items():
        known, extent = constant_int(size), domain.sizes[loop] if size != 0 else None
        is_whole = known == 1 if counts else bool(known and extent and known >= extent)
        if known == 0 or is_whole or not domain.is_reduction(loop):
            continue
        message = f"tiling is not thread safe at axis #{loop}"
        if step.state.is_strict:
            raise step.fail(f"would race: {message}; use tile_reduction_using_forall")
        print(render_diagnostic("warning", message, step.target.loc), file=sys.stderr)
    tiled = tile_forall(_ready(step, sizes, counts), sizes, counts, step.op.props.get("mapping"))
    step.state.tilings.update(tiled.loops)
    return tiled


@each("transform.structured.tile_using_forall")
def _tile_using_forall(step: Step) -> Outcome:
    counts = bool(step.op.props["static_num_threads"] or step.op.span("packed_num_threads"))
    name = "num_threads" if counts else "tile_sizes"
    if packed := step.op.optional(f"packed_{name}"):
        sizes = [step.size(entry) for entry in step.state.get(packed)]
    else:
        sizes = step.indices(name, f"static_{name}", f"scalable_{name}")
    return _forall(step, _by_loop(step, sizes), counts)


@each("transform.structured.scalarize")
def _scalarize(step: Step) -> Outcome:
    sizes = Nest.given_to("scalarize", step.target).sizes
    return [_tiled(step, {i: 1 for i, size in enumerate(sizes) if size is None})[0].op]


def _reduction_results(step: Step, tiled: TiledReduction) -> Outcome:
    fills, (op, loops), merges = tiled
    if len(step.op.results) == 4:
        return [fills, op, merges, loops[0]]
    if len(step.op.results) != 2 * len(fills) + 2:
        raise step.op.error(f"expects 4 results, or {2 * len(fills) + 2} for single ops")
    return [*fills, op, *merges, loops[0]]


@each("transform.structured.tile_reduction_using_for")
def _tile_reduction(step: Step) -> Outcome:
    sizes = _by_loop(step, step.indices("sizes", "tile_sizes", "scalable_sizes"))
    return _reduction_results(
        step, tile_reduction(_ready(step, sizes), sizes, step.op.props["reduction_dims"])
    )


@each("transform.structured.tile_reduction_using_forall")
def _tile_reduction_forall(step: Step) -> Outcome:
    props = step.op.props
    counts = _by_loop(step, step.indices("sizes", "num_threads"))
    sizes = _by_loop(step, step.indices("sizes", "tile_sizes", "scalable_sizes"))
    target = _ready(step, counts or sizes, bool(counts))
    tiled = tile_reduction_forall(
        target, counts or sizes, bool(counts), props["reduction_dims"], props["mapping"]
    )
    if counts and sizes:  # Each thread goes through its share in tiles.
        share = sliceable(tiled.tile.op, sizes)
        tiled = tiled._replace(tile=Tile(tile(share, sizes)[0].op, tiled.tile.loops))
    return _reduction_results(step, tiled)


@each("transform.structured.fuse")
def _fuse(step: Step) -> Outcome:
    props, order = step.op.props, step.indices("tile_interchange", "static_tile_interchange")
    indices = step.indices("tile_sizes", "static_tile_sizes", "scalable_tile_sizes")
    sizes = _by_loop(step, indices, order)
    tiled = _forall(step, sizes, False) if props["use_forall"] else _tiled(step, sizes)[0]
    if tiled.loops:
        fuse_upwards(tiled.op, tiled.loops, bool(props["apply_cleanup"]))
    if not props["use_forall"]:
        return _with_loops(step, tiled, sizes, "static_tile_sizes")
    if len(step.op.results) != 2:
        raise step.op.error("expects 1 result for its loop")
    return tiled


@rule("transform.structured.fuse_into_containing_op", consumes=["producer_op"])
def _fuse_into_containing_op(state: State, op: Operation) -> Results:
    container, remaining = state.one(op, op.operands[1]), state.get(op.operands[0])
    fused: list[Operation] = []
    while remaining:
        # The last goes first, since fusing it gives those before it further uses.
        ready = (p for p in reversed(remaining) if is_used_in(p, container))
        if (producer := next(ready, None)) is None:
            raise Silenceable(op, "could not find next producer to fuse into container")
        remaining.remove(producer)
        fused += fuse_into(producer, container, state.tilings)
    return [fused, [container]]


@rule("transform.structured.split", consumes=["target"])
def _split(state: State, op: Operation) -> Results:
    targets, handle, loop = state.get(op.operands[0]), op.operands[1:], op.props["dimension"]
    firsts, seconds = [], []
    for position, target in enumerate(targets):
        step = Step(state, op, target, position, len(targets))
        points = [op.props["static_chunk_sizes"]]
        if handle:
            points = state.get(handle[0]) if op.props["multiway"] else [step.share(handle[0])]
        for point in map(step.size, points):
            sizes = Nest.given_to("split", target).sizes[loop : loop + 1]
            if isinstance(point, int) and sizes and sizes[0] is not None and point >= sizes[0]:
                firsts.append(target)
                break
            first, target = split(sliceable(target, {loop: point}), loop, point)
            firsts.append(first)
        else:
            seconds.append(target)
    return [firsts + seconds]


def _extent(step: Step) -> Index:
    nest, loop = Nest.given_to("compute tile sizes for", step.target), step.op.props["dimension"]
    if not 0 <= loop < len(nest.sizes):
        raise step.fail(f"found no loop {loop}")
    if min(step.op.props["target_size"], step.op.props.get("divisor", 1)) < 1:
        raise step.op.error("expects positive sizes")
    if nest.sizes[loop] is None and PARAM.accepts(step.op.results[0].type):
        raise step.fail("cannot compute parametric tile sizes for a dynamically shaped payload op")
    return nest.size(Builder.before(step.target), loop)


def _as_results(step: Step, sizes: Sequence[Index]) -> list[object]:
    if PARAM.accepts(step.op.results[0].type):
        return list(sizes)
    values = [index_value(Builder.before(step.target), size) for size in sizes]
    return [value.op for value in values]


@each("transform.structured.multitile_sizes", consumes=False)
def _multitile_sizes(step: Step) -> Outcome:
    """Two tile sizes that differ by the divisor, and where the second takes over."""
    builder, divisor = Builder.before(step.target), step.op.props["divisor"]
    units = affine.apply(builder, dim(0) // divisor, [_extent(step)])
    count = dim(0).ceildiv(-(-step.op.props["target_size"] // divisor))
    tiles = affine.maximum(builder, [count, constant(1)], [units])
    low = affine.maximum(builder, [dim(0) // dim(1) * divisor, constant(divisor)], [units, tiles])
    high = affine.apply(builder, dim(0) + divisor, [low])
    point = affine.apply(builder, (dim(1) - dim(0) % dim(1)) * dim(2), [units, tiles, low])
    return _as_results(step, [low, high, point])


@each("transform.structured.continuous_tile_sizes", consumes=False)
def _continuous_tile_sizes(step: Step) -> Outcome:
    """The target size and then falling powers of two, each with as much as it divides."""
    builder, rest, size = Builder.before(step.target), _extent(step), step.op.props["target_size"]
    sizes, chunks = [], []
    while size:
        if (chunk := affine.apply(builder, dim(0) // size * size, [rest])) != 0:
            sizes.append(size)
            chunks.append(chunk)
        rest = affine.apply(builder, dim(0) % size, [rest])
        size = (1 << (size - 1).bit_length()) // 2
    return [_as_results(step, sizes), _as_results(step, chunks)]


primitive("transform.insitu.fuse_producer", fuse_producer)
