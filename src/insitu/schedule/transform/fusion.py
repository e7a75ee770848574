"""Fusing producers into loops that a script has made or names."""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress

from ...analysis.effects import is_pure
from ...dialects import linalg, tensor
from ...dialects.common.slices import Slice
from ...ir import LOOP, SHAPE_QUERY, Builder, Operation, Value
from ..domains import domain_of, has_domain
from ..fuse import fuse_producer, fuse_producers
from ..nest import Nest, Refusal
from ..shaped import empty_like, erase_unused, keeps_rank, unit_slice

_SLICE = "tensor.extract_slice"


def is_used_in(producer: Operation, container: Operation) -> bool:
    return any(_is_within(user, container) for v in producer.results for user in v.users())


def _is_within(op: Operation, container: Operation) -> bool:
    return op is container or container in op.ancestors()


def fuse_into(
    producer: Operation, container: Operation, tilings: Container[Operation] = ()
) -> list[Operation]:
    """Compute what `container` uses of `producer` inside it. Returns the new ops.

    A slice becomes a tile of the producer, and any other use a whole copy. `tilings` are the loops
    that are known to sweep the tensors that they carry: their initial value can be fused too.
    """
    if not is_pure(producer) or _is_within(producer, container):
        raise Refusal("fuse", producer, "it has effects, or is not outside the containing op")
    fused, results = [], list(producer.results)
    for result in results:
        if any(user is not container and _is_within(user, container) for user in result.users()):
            _use_once(container, result, tilings)
        for user, position in list(result.uses):
            if (user, position) not in result.uses or not _is_within(user, container):
                continue
            if tiles := _fuse_initial(user, position, tilings):
                fused += tiles
            elif user is not container:
                fused.append(_fuse_use(user, position))
    if not fused:
        raise Refusal("fuse", producer, "no part of it can be computed in the containing op")
    erase_unused(results)
    return fused


def fuse_upwards(op: Operation, loops: Sequence[Operation], through_slices: bool) -> None:
    """Fuse all that a tile reads into its `loops`, and all that their initial values need."""

    def admits(producer: Operation) -> bool:
        return has_domain(producer) or (through_slices and producer.name == _SLICE)

    for position in _carried(loops[0]):
        if (initial := loops[0].operands[position]).op and has_domain(initial.op):
            _use_once(loops[0], initial, loops)
    fuse_producers(op, admits, exact=True, gathers=True)
    for position in _carried(loops[0]):
        with suppress(Refusal):
            while tiles := _fuse_initial(loops[0], position, loops):
                for tile in tiles:
                    fuse_producers(tile, admits, exact=True, gathers=True)


def _carried(loop: Operation) -> range:
    """The positions of its initial values."""
    return range(len(loop.operands) - len(loop.results), len(loop.operands))


def _use_once(loop: Operation, value: Value, tilings: Container[Operation]) -> None:
    """A tensor that is both a loop's initial value and an input would be computed twice.

    Where a tile reads the slice that it is about to update, it reads that of the carried tensor.
    Otherwise, if no tile reads the carried tensor, that starts out empty.
    """
    starts = [position for user, position in value.uses if user is loop]
    for position in starts if len(value.uses) > len(starts) else ():
        if not (views := _tile_views(loop, position, tilings)):
            continue
        for twin in [user for user in value.users() if _is_same_slice(user, views[0])]:
            twin.set_operand(0, views[0].operands[0])
            views[0], later = (twin, views[0]) if twin.is_before(views[0]) else (views[0], twin)
            later.replace_with([views[0].result])
        uses = [use for view in views for use in view.result.uses]
        is_unread = all(_is_output(op, at) and Nest(op).overwrites(at) for op, at in uses)
        if is_unread and len(value.uses) > 1:
            loop.set_operand(position, empty_like(Builder.before(loop), value))


def _is_same_slice(op: Operation, view: Operation) -> bool:
    is_alike = op.name == _SLICE and op.parent is view.parent and op.result.type is view.result.type
    return is_alike and Slice.of(op) == Slice.of(view)


def _is_output(op: Operation, position: int) -> bool:
    return linalg.is_structured(op) and position in op.span("outputs")


def _fuse_use(user: Operation, position: int) -> Operation:
    result = user.operands[position]
    assert result.op is not None
    if user.name == _SLICE and position == 0 and has_domain(result.op):
        view = _of_full_rank(user)
        with suppress(Refusal):
            return fuse_producer(view, gathers=True)
        user = view
    anchor = user
    while anchor.parent_op and anchor.parent_op.name in ("scf.forall.in_parallel", "vector.mask"):
        anchor = anchor.parent_op
    copy = Builder.before(anchor).insert(result.op.clone())
    user.set_operand(position, copy.results[result.index])
    return copy


def _of_full_rank(view: Operation) -> Operation:
    if keeps_rank(view):
        return view
    builder, box = Builder.before(view), Slice.of(view)
    full = tensor.extract_slice(builder, view.operands[0], box)
    whole = unit_slice([0] * len(box.sizes), box.sizes)
    view.replace_with([tensor.extract_slice(builder, full, whole, view.result.type.shape)])
    assert full.op is not None
    return full.op


def _fuse_initial(loop: Operation, position: int, tilings: Container[Operation]) -> list[Operation]:
    """The loop starts from the producer's destination instead, and each tile is computed there."""
    result = loop.operands[position]
    if result.op is None or not has_domain(result.op):
        return []
    if not (views := _tile_views(loop, position, tilings)):
        return []
    # Only the first can be refused, since all are the same slice.
    tiles = [fuse_producer(view, result, gathers=True) for view in views]
    outputs = domain_of("fuse", result.op).outputs(Builder.before(loop))
    loop.set_operand(position, outputs[result.index])
    erase_unused([result])
    return tiles


def _tile_views(
    loop: Operation, position: int, tilings: Container[Operation]
) -> list[Operation] | None:
    """The slices of a carried tensor, if each element is in them once, before it is written."""
    counters: list[Value] = []
    while loop in tilings:
        carried = _carried(loop)
        counters += loop.body.args[: -len(carried)]
        argument = loop.body.args[position - carried.stop]
        uses = [(op, at) for op, at in argument.uses if not op.has(SHAPE_QUERY)]
        if len(uses) == 1 and uses[0][0].has(LOOP):
            loop, position = uses[0]
            continue
        views = [op for op, _ in uses if op.name == _SLICE and keeps_rank(op)]
        writes = [op for op, at in uses if op.name in tensor.SLICE_INSERTIONS and at == 1]
        if len(writes) != 1 or len(views) + 1 != len(uses):
            return None
        box = Slice.of(writes[0])
        moves = _inputs_of([offset for offset in box.offsets if isinstance(offset, Value)])
        is_swept = moves.issuperset(counters) and all(Slice.of(view) == box for view in views)
        # Under a map such as `i + j` or `2 * i`, the slices overlap or leave gaps.
        updates = (use for view in views for use in view.result.uses if _is_output(*use))
        return views if is_swept and all(Nest(op).covers(at) for op, at in updates) else None
    return None


def _inputs_of(indices: list[Value]) -> set[Value]:
    found = set(indices)
    for index in indices:
        if index.op is not None and index.op.name.startswith(("affine.", "arith.")):
            indices += [operand for operand in index.op.operands if operand not in found]
            found.update(index.op.operands)
    return found
