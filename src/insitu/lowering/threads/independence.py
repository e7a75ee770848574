"""Whether the trips of a loop over buffers may run at the same time.

They may if, of every two accesses to outer memory of which one writes,

1. the buffers cannot overlap; or
2. both are views of one dense buffer, and along some axis of it they meet only within a trip; or
3. the program declared the loop parallel, and the place of each write varies with the counter.
   A write that does not would be to a temporary that the trips have come to share.

Accesses are taken to be in bounds, as everywhere.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable
from typing import NamedTuple

from ...analysis.accesses import BufferAccesses, Location, is_buffer
from ...analysis.effects import NO_EFFECTS, own_effects
from ...analysis.reaches import reach_of
from ...dialects import func
from ...dialects.common.slices import Slice, constant_int, kept_dimensions
from ...dialects.vector import TRANSFERS
from ...ir import CAST, FOR_LOOP, PURE, RESHAPE, SLICE, UNINITIALIZED, MemRefType, Operation, Value
from ...ir.loops import carried_by
from ...ir.views import view_chain, view_root
from .bands import Band, Bands

_MOST_COMPARISONS = 1 << 14
_MOST_TARGETS = 64
_INDEXED = ("memref.load", "memref.store")
# Their order shows in the result, or they end the life of a buffer.
_ORDERED = ("memref.atomic_rmw", "memref.generic_atomic_rmw", "memref.realloc")


class _Place(NamedTuple):
    root: Value
    frame: Hashable  # What the axes are those of. None if distinct indices may be one element.
    bands: frozenset[tuple[int, Band]]  # With their axes. The access lies within each.


def has_no_order(op: Operation, quiet: Collection[Operation]) -> bool:
    """Whether it does nothing but compute, fail, and use memory. So do the functions in `quiet`."""
    if op.name == "func.call":
        return func.callee(op) in quiet
    if op.name in ("cf.assert", "func.func") or op.successors:
        return True
    return op.name not in _ORDERED and not own_effects(op).unknown


def is_independent(
    loop: Operation, accesses: BufferAccesses, quiet: Collection[Operation], is_declared: bool
) -> bool:
    effects = {op: own_effects(op) for op in loop.walk()[1:]}
    touching = {op: found for op, found in effects.items() if found is not NO_EFFECTS}
    for op, found in touching.items():
        frees_outer = any(not _is_own(loop, buffer) for buffer in found.frees)
        if frees_outer or not has_no_order(op, quiet if is_declared else ()):
            return False
    if is_declared:
        return _writes_vary(loop, list(effects))
    targets = (view_root(buffer) for found in touching.values() for buffer in found.writes)
    outer = [root for root in dict.fromkeys(targets) if not _is_own(loop, root)]

    @functools.cache
    def matters(root: Value) -> bool:
        """Most buffers are only read, and then it is of no interest where."""
        if _is_own(loop, root):
            return False
        is_unknown = loop.defines(root) and not root.defined_by("memref.get_global")
        if is_unknown or len(outer) > _MOST_TARGETS or root in outer:
            return True
        return any(may_share(target, root, accesses) for target in outer)

    bands, places = Bands(loop), dict[_Place, bool]()
    for op, found in touching.items():
        for buffer in {*found.reads, *found.writes}:
            if matters(view_root(buffer)):
                if (place := _place(loop, op, buffer, bands)) is None:
                    return False
                places[place] = places.get(place, False) or buffer in found.writes
    written = [place for place, is_written in places.items() if is_written]
    return len(written) * len(places) <= _MOST_COMPARISONS and not any(
        _may_meet(ours, theirs, accesses, bands.trips) for ours in written for theirs in places
    )


def _is_own(loop: Operation, buffer: Value) -> bool:
    """Whether each trip makes it anew. An inner loop may pass such buffers around."""
    roots = [view_root(buffer)]
    for root in roots:
        inner = root.op or root.block.parent_op
        if not loop.defines(root) or inner is None or inner is loop or len(roots) > _MOST_TARGETS:
            return False
        if inner.has(FOR_LOOP):
            (carried,) = (
                each for each in carried_by(inner) if root in (each.argument, each.result)
            )
            sources = {view_root(carried.initial), view_root(carried.yielded)}
            roots += sources.difference(roots)
        elif not root.defined_as(UNINITIALIZED):
            return False
    return True


def _writes_vary(loop: Operation, ops: list[Operation]) -> bool:
    varying: set[Value] = {loop.body.args[0]}
    for op in ops:
        if any(operand in varying for operand in op.operands) or op.regions:
            varying.update(op.results)
        if any(operand in varying for operand in op.operands):
            varying.update(a for region in op.regions for b in region.blocks for a in b.args)
        for buffer in own_effects(op).writes:
            named = op.definition.operands
            indices = [v for key in ("indices", "offsets") if key in named for v in op.group(key)]
            if not _is_own(loop, buffer) and varying.isdisjoint([buffer, *indices]):
                return False
        if op.name == "func.call" and not _passes_varying(loop, op, varying):
            return False
    return True


def _passes_varying(loop: Operation, call: Operation, varying: set[Value]) -> bool:
    """Whether a call could tell its own part of the outer buffers that it is given."""
    shared = [v for v in call.operands if is_buffer(v) and not _is_own(loop, v)]
    return not shared or not varying.isdisjoint(call.operands)


def may_share(left: Value, right: Value, accesses: BufferAccesses) -> bool:
    """Whether two buffers may be views of the same one."""
    left, right = view_root(left), view_root(right)
    is_related = accesses.may_overlap(Location(left), Location(right))
    return is_related and not _take_turns(left, right, accesses)


def _take_turns(left: Value, right: Value, accesses: BufferAccesses) -> bool:
    """Whether they are two of the buffers that a loop only passes around, as a stencil's does."""
    loop = left.block.parent_op
    if left is right or left.op or right.op or left.block is not right.block:
        return False
    if loop is None or not loop.has(FOR_LOOP):
        return False
    carried = [each for each in carried_by(loop) if is_buffer(each.argument)]
    firsts = {each.initial for each in carried}
    is_permuted = {each.yielded for each in carried} == {each.argument for each in carried}
    return is_permuted and len(firsts) == len(carried) and all(map(accesses.is_object, firsts))


def _may_meet(left: _Place, right: _Place, accesses: BufferAccesses, trips: int | None) -> bool:
    if not may_share(left.root, right.root, accesses):
        return False
    if left.frame is None or left.frame != right.frame:
        return True
    return all(
        ours.meets_in_another_trip(theirs, trips)
        for axis, ours in left.bands
        for other, theirs in right.bands
        if axis == other
    )


def _place(loop: Operation, op: Operation, buffer: Value, bands: Bands) -> _Place | None:
    chain = list(view_chain(buffer))
    root = chain[-1]
    if loop.defines(root) and not root.defined_by("memref.get_global"):
        return None  # Control flow in the loop chooses the buffer.
    found = _own_bands(op, buffer, bands)
    for view in chain:
        source = view.op
        if source is None or view is root:
            break
        if source.has(SLICE):
            found = _through_slice(source, found, bands)
        elif source.has(RESHAPE) and _is_fixed(loop, view):
            break
        elif source.has(RESHAPE):
            found = []
        elif not source.has(CAST):
            return _Place(root, None, frozenset())
    is_dense = isinstance(type := root.type, MemRefType) and type.layout is None
    is_one_to_one = all(any(map(v.defined_as, (SLICE, RESHAPE, CAST))) for v in chain[:-1])
    # Equal reshapes of one buffer have the same axes.
    is_reshape = view.defined_as(RESHAPE) and view.type.is_static
    frame = (view.op.operands[0], view.type) if view.op and is_reshape else view
    return _Place(root, frame if is_dense and is_one_to_one else None, frozenset(found))


def _is_fixed(loop: Operation, view: Value) -> bool:
    """Whether a reshape is the same in every trip."""
    op = view.op
    return op is not None and op.has(PURE) and not any(map(loop.defines, op.operands))


def _own_bands(op: Operation, buffer: Value, bands: Bands) -> list[tuple[int, Band]]:
    if op.name not in (*TRANSFERS, *_INDEXED) or buffer.type.element.rank:
        return []
    reach = reach_of(op)
    return [
        (axis, start.plus(Band(0, span.length - 1)))
        for axis, span in enumerate(reach.spans if reach else ())
        if isinstance(span.length, int) and not span.is_scalable and (start := bands.of(span.start))
    ]


def _through_slice(
    op: Operation, inner: list[tuple[int, Band]], bands: Bands
) -> list[tuple[int, Band]]:
    """Bands along the axes of a subview as bands of its source, and those of the slice itself."""
    slice = Slice.of(op)
    found = []
    # Which of several unit axes is dropped does not matter: every index into one is 0.
    kept = kept_dimensions(slice.shape, op.result.type.shape)
    for axis, (offset, size, stride) in enumerate(zip(*slice)):
        start, step, most = bands.of(offset), constant_int(stride), bands.most(size)
        if start is None or step is None:
            continue
        within = [band for own, band in inner if kept and kept[own] == axis]
        within += [] if most is None else [Band(0, max(most - 1, 0))]
        found += [(axis, start.plus(band.times(step))) for band in dict.fromkeys(within)]
    return found
