"""Tile and fuse: each slice that a tile reads of a producer becomes a tile of that producer.

    %p = linalg.op ins(%a)                   scf.for %i ... {
    scf.for %i ... {                           %t = linalg.op ins(%a[%i][10])
      %x = extract_slice %p[%i][8]     =>      %x = extract_slice %t[0][8]
      %y = extract_slice %p[%i + 2][8]         %y = extract_slice %t[2][8]

The new tile reads slices in turn, so fusion goes on upwards. Offsets and sizes may be any index
values. Where the tiles of two iterations overlap, in a halo, both compute it. The caller says which
producers to fuse, and `preview` tells it beforehand how large their tiles would be.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from ..analysis.effects import is_pure
from ..dialects import affine, linalg, tensor
from ..dialects.common.slices import Index, Slice, constant_int
from ..ir import INDEX, SHAPE_QUERY, Block, Builder, Operation, Value
from ..ir.affine import dim
from ..ir.loops import Extent
from ..provenance import fused
from .domains import domain_of, has_domain
from .hull import hull, strip_at
from .moves import Part, build_part, moved_part
from .nest import Nest, Refusal
from .shaped import erase_unused, keeps_rank, replace, unit_slice
from .sliceable import gather_inputs
from .window import Window, operand_window, window_of

_SLICE = "tensor.extract_slice"
_MOST_USES = 64  # With more, `preview` takes a result to be needed elsewhere too.
_ORDER = attrgetter("order")

Measure = Callable[[Index | Extent], int]  # What a size counts as, even if it is open.
Sizes = tuple[int, ...]


def fuse_producers(
    consumer: Operation,
    admits: Callable[[Operation], bool],
    exact: bool = False,
    gathers: bool = False,
) -> dict[Operation, Operation]:
    """Returns the tile of each producer that was fused, consumers first.

    One tile serves all slices of a producer, and may be larger than they are. If `exact`, each
    slice gets a tile of just its size. A producer that cannot be tiled stays where it is.
    With `gathers`, one may read an input element by element, if no slice of that will do.
    """
    tiles: dict[Operation, Operation] = {}
    pending: dict[Operation, list[Operation]] = {}

    def request(values: Sequence[Value]) -> None:
        for value in values:
            view = value.defined_by(_SLICE)
            producer = view and view.parent is consumer.parent and view.operands[0].op
            if view and producer and _is_plain(view) and admits(producer):
                views = pending.setdefault(producer, [])
                views += [view] * (view not in views)

    def own_slices(op: Operation) -> list[Value]:
        """A slice with other users was there before the tiling, and is no part of the tile."""
        return [value for value in op.operands if exact or len(value.uses) == 1]

    request(own_slices(consumer))
    first = consumer
    while pending:
        # Latest first, so that all slices of a producer are known by its turn.
        views = pending.pop(producer := max(pending, key=_ORDER))
        for shared in [[view] for view in views] if exact or len(producer.results) > 1 else [views]:
            # The tiles keep the order of their producers, and so the live ranges.
            place = min(shared if exact else [first, *shared], key=_ORDER)
            tile = _fuse(shared, place, exact, gathers)
            if isinstance(tile, Operation):
                tiles[producer] = first = tile
                request(own_slices(tile))
            elif tile is not None:
                request([tile])
    return tiles


def fuse_producer(view: Operation, source: Value | None = None, gathers: bool = False) -> Operation:
    """One step of `fuse_producers`, for one slice. It raises `Refusal` if that cannot be done.

    With `source`, the view is of a tensor that holds the producer's destination, in place of that
    result, and the tile is computed there.
    """
    result = source or (view.operands[0] if view.name == _SLICE else None)
    if result is None or result.op is None or not has_domain(result.op):
        raise Refusal("fuse into", view, "it is not a slice of a structured op's result")
    if not _is_plain(view):
        raise Refusal("fuse into", view, "the slice is strided or drops dimensions")
    loops = _loop_window(result, window_of(view), gathers)
    if isinstance(loops, str):
        raise Refusal("fuse", result.op, loops)
    builder = Builder(view.block, view, result.op.loc)
    tile, value = _restricted(builder, result, loops, source and view.operands[0])
    _record_in_loops(result.op, view)
    replace(view, [tensor.cast(builder, value, view.result.type)])
    return tile


def _is_plain(view: Operation) -> bool:
    return keeps_rank(view) and all(constant_int(step) == 1 for step in Slice.of(view).strides)


def _fuse(
    views: Sequence[Operation], place: Operation, exact: bool, gathers: bool
) -> Operation | Value | None:
    """Compute one tile for these slices of a result, in front of `place`.

    Returns the new op; or the tile itself, if it is all or a slice of an operand of the producer.
    """
    result, windows = views[0].operands[0], list(map(window_of, views))
    producer = result.op
    assert producer is not None
    for span in (span for window in windows for span in window.values()):
        compute_before(span, place)
    builder = Builder(place.block, place, producer.loc)
    made = hull(builder, result, windows)
    if not made and len(views) > 1:
        return None
    if part := moved_part(builder, producer, made, exact):
        made, value = part.made, build_part(builder, producer, part)
        tile = None if value in producer.operands or value.defined_by(_SLICE) else value.op
    elif has_domain(producer) and not isinstance(loops := _loop_window(result, made, gathers), str):
        tile, value = _restricted(builder, result, loops)
    else:
        return None
    _record_in_loops(producer, place)
    for view, window in zip(views, windows):
        replace(view, [_slice_of_tile(view, window, value, made)])
    return tile or value


def compute_before(indices: Sequence[Index], place: Operation) -> None:
    """Move what computes them in front of `place`."""
    late, pending = set[Operation](), list(indices)
    while pending:
        op = None if isinstance(index := pending.pop(), int) else index.op
        if op and op.parent is place.parent and place.is_before(op) and op not in late:
            late.add(op)
            pending += op.operands
    for op in sorted(late, key=_ORDER):
        op.move_before(place)


def _loop_window(result: Value, window: Window, gathers: bool = False) -> Window | str:
    """The iterations that compute a window of an op's result, or why there is no such box."""
    assert result.op is not None
    domain = domain_of("fuse", result.op)
    if (axes := domain.result_axes(result.index)) is None:
        return "its parallel loops do not map one to one onto its result"
    if not is_pure(result.op):
        return "its body has effects"
    for axis in window.keys() - axes.values():
        if result.type.shape[axis] != 1:
            return f"no loop runs along dimension {axis} of the slice"
    loops = {
        loop: window[axis]
        for loop, axis in axes.items()
        if axis in window and window[axis] != (0, domain.sizes[loop])
    }
    starts = {loop: offset for loop, (offset, _) in loops.items()}
    if gathers:
        gather_inputs(result.op, starts)
    return domain_of("fuse", result.op).obstacle(starts) or loops


def _restricted(
    builder: Builder, result: Value, loops: Window, dest: Value | None = None
) -> tuple[Operation, Value]:
    """The tile of the op that makes `result`, and its part of that result."""
    assert result.op is not None
    domain = domain_of("fuse", result.op)
    outputs = list(domain.outputs(builder))
    if dest is not None:
        outputs[result.index] = dest
    tile, values, _ = domain.restrict(builder, loops, outputs)
    if dest is None and linalg.is_structured(tile):
        _use_own_storage(Nest(tile))
    erase_unused(outputs)
    return tile, values[result.index]


def _use_own_storage(nest: Nest) -> None:
    """A tile that needs no initial values needs only a tile's worth of storage."""
    for position in nest.op.span("outputs"):
        output = nest.op.operands[position]
        if (view := output.defined_by(_SLICE)) is None or not keeps_rank(view):
            continue
        if nest.overwrites(position) or view.operands[0].defined_by("tensor.empty"):
            own = tensor.empty(Builder.before(nest.op), Slice.of(view).sizes, output.type.element)
            nest.op.set_operand(position, own)
            erase_unused([output])


def _slice_of_tile(view: Operation, window: Window, tile: Value, made: Window) -> Value:
    """What `view` takes of a result, taken from the tile that holds the window `made` of it."""
    builder, box, type = Builder.before(view), Slice.of(view), view.result.type
    if window == made or (type.is_static and type is tile.type):
        return tensor.cast(builder, tile, type)
    offsets = [
        affine.subtract(builder, offset, made[axis][0]) if axis in made else offset
        for axis, offset in enumerate(box.offsets)
    ]
    return tensor.extract_slice(builder, tile, unit_slice(offsets, box.sizes))


def _record_in_loops(producer: Operation, place: Operation) -> None:
    """The loops around a tile now do the work of its producer's source line too."""
    for loop in place.ancestors():
        if producer.ancestor_in(loop.block) is loop:
            return
        loop.loc = fused(loop.loc, producer.loc)


class Preview(NamedTuple):
    """The tile that an op would have in each iteration."""

    op: Operation
    shape: Sizes
    loop_sizes: Sizes  # If the op is structured.
    moving_reads: Mapping[int, Sizes]  # By operand, of the slices that differ between iterations.
    is_also_needed_whole: bool  # By an op that is not fused.


def preview(
    root: Nest, loop: int, size: int, admits: Callable[[Preview], bool], most: int, measure: Measure
) -> list[Preview]:
    """What would come of tiling one loop and fusing: `root`, and then producers of its block.

    Any prefix of the list can be fused by itself. The program stays as it is.
    """
    scratch = Block([INDEX])  # For the index arithmetic.
    builder = Builder(scratch, None, root.op.loc)
    offset = affine.apply(builder, dim(0) * size, scratch.args)
    loops = {loop: strip_at(builder, offset, size, root.size(builder, loop))}
    found = list(itertools.islice(_previews(builder, root.op, loops, admits, measure), most))
    for op in reversed(scratch.ops):
        op.erase()
    return found


def _previews(
    builder: Builder,
    root: Operation,
    root_loops: Window,
    admits: Callable[[Preview], bool],
    measure: Measure,
) -> Iterator[Preview]:
    def shape_of(value: Value, window: Window) -> Sizes:
        whole = (Extent(value, i) if n is None else n for i, n in enumerate(value.type.shape))
        return sizes_in(whole, window)

    def sizes_in(whole: Iterable[int | Extent], window: Window) -> Sizes:
        return tuple(measure(window[i][1] if i in window else n) for i, n in enumerate(whole))

    pending: dict[Operation, list[Window]] = {root: [{}]}
    gone: set[Operation] = set()
    while pending:
        windows = pending.pop(op := max(pending, key=_ORDER))
        if not (window := hull(builder, op.result, windows)) and op is not root:
            continue
        part, sizes = moved_part(builder, op, window), Sizes()
        if linalg.is_structured(op):
            loops = root_loops if op is root else _loop_window(op.result, window)
            if not isinstance(loops, str):
                nest = Nest(op)
                part = _structured_part(builder, nest, loops)
                sizes = sizes_in(map(nest.extent, range(len(nest.sizes))), loops)
        if part is None:
            continue
        stays = op is not root and (
            len(op.result.uses) > _MOST_USES
            or not all(user in gone or user.has(SHAPE_QUERY) for user, _ in op.result.uses)
        )
        moving = {
            position: shape_of(op.operands[position], need)
            for position, need in part.needs.items()
            if any(isinstance(offset, Value) for offset, _ in need.values())
        }
        tile = Preview(op, shape_of(op.result, part.made), sizes, moving, stays)
        if op is not root and not admits(tile):
            continue
        yield tile
        if not stays:
            gone.add(op)
        for position, need in part.needs.items():
            producer = op.operands[position].op
            if producer and producer.parent is root.parent and len(producer.results) == 1:
                pending.setdefault(producer, []).append(need)


def _structured_part(builder: Builder, nest: Nest, loops: Window) -> Part:
    needs = {i: operand_window(builder, nest, loops, map) for i, map in enumerate(nest.maps)}
    made = needs.pop(nest.input_count) if nest.overwrites(-1) else needs[nest.input_count]
    return Part(made, needs)
