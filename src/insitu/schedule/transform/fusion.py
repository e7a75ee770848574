"""Fusing producers into loops that a script has made or names."""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress

from ...analysis.effects import is_pure
from ...dialects import tensor
from ...dialects.common.slices import Slice
from ...ir import LOOP, SHAPE_QUERY, Builder, Operation, Value
from ..domains import domain_of, has_domain
from ..fuse import fuse_producer, fuse_producers
from ..nest import Refusal
from ..shaped import erase_unused, keeps_rank, unit_slice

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

    fuse_producers(op, admits, exact=True)
    for position in _carried(loops[0]):
        with suppress(Refusal):
            while tiles := _fuse_initial(loops[0], position, loops):
                for tile in tiles:
                    fuse_producers(tile, admits, exact=True)


def _carried(loop: Operation) -> range:
    """The positions of its initial values."""
    return range(len(loop.operands) - len(loop.results), len(loop.operands))


def _fuse_use(user: Operation, position: int) -> Operation:
    result = user.operands[position]
    assert result.op is not None
    if user.name == _SLICE and position == 0 and has_domain(result.op):
        view = _of_full_rank(user)
        with suppress(Refusal):
            return fuse_producer(view)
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
    tiles = [fuse_producer(view, result) for view in views]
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
        return views if is_swept else None
    return None


def _inputs_of(indices: list[Value]) -> set[Value]:
    found = set(indices)
    for index in indices:
        if index.op is not None and index.op.name.startswith(("affine.", "arith.")):
            indices += [operand for operand in index.op.operands if operand not in found]
            found.update(index.op.operands)
    return found
