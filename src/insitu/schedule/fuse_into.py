"""Fusing whole producers into tile loops, one slice at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Sequence
from contextlib import suppress

from ..analysis.effects import is_pure
from ..dialects import affine, tensor
from ..dialects.common.slices import Slice
from ..ir import Builder, Operation, Value
from ..ir.affine import dim
from .domains import domain_of, has_domain
from .fuse_producer import fuse_producer
from .nest import Refusal
from .shaped import erase_unused, keeps_rank, replace, unit_slice

_SLICE = "tensor.extract_slice"
_CARRIED = {"scf.for": "initArgs", "scf.forall": "outputs"}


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
            if user.name in _CARRIED and (tiles := _fuse_initial(user, position, tilings)):
                fused += tiles
            elif user is not container:
                fused.append(_fuse_use(user, position))
    if not fused:
        raise Refusal("fuse", producer, "no part of it can be computed in the containing op")
    erase_unused(results)
    return fused


def fuse_producers(op: Operation, loops: Sequence[Operation], through_slices: bool = False) -> None:
    """Fuse what a tile reads into its `loops`, and so on upwards, as far as that goes."""
    pending = deque([op])
    while pending:
        consumer = pending.popleft()
        for position in range(len(consumer.operands)):
            view = consumer.operands[position].defined_by(_SLICE)
            if view is None or not _is_within(view, loops[0]):
                continue
            with suppress(Refusal):
                if view.operands[0].op is None and loops[0].defines(view.operands[0]):
                    for initial in loops[0].span(_CARRIED[loops[0].name]):
                        if view in (_tile_views(loops[0], initial, loops) or ()):
                            pending += _fuse_initial(loops[0], initial, loops)
                else:
                    pending.append(fuse_producer(merge_slices(view) if through_slices else view))


def merge_slices(view: Operation) -> Operation:
    """A slice of a slice, as one."""
    while (outer := view.operands[0].defined_by(_SLICE)) and keeps_rank(outer):
        builder, first, second = Builder.before(view), Slice.of(outer), Slice.of(view)
        if {*first.strides, *second.strides} != {1}:
            break
        offsets = [
            affine.apply(builder, dim(0) + dim(1), p) for p in zip(first.offsets, second.offsets)
        ]
        box = unit_slice(offsets, second.sizes)
        merged = tensor.extract_slice(builder, outer.operands[0], box, view.result.type.shape)
        replace(view, [merged])
        assert merged.op is not None
        view = merged.op
    return view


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
        carried = loop.span(_CARRIED[loop.name])
        counters += loop.body.args[: -len(carried)]
        argument = loop.body.args[position - carried.stop]
        uses = [(op, at) for op, at in argument.uses if op.name != "tensor.dim"]
        if len(uses) == 1 and uses[0][0].name in _CARRIED:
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
