"""Runs a transform a block of its batch at a time, with the elementwise ops before and after it.

    for each block {
      %w = window(rows of %x);  %t = transpose(%w)
      %f = passes(%t)
      %u = transpose(%f);  rows of %y = magnitude(%u)
    }

A batch along the last axis needs no transposes: the passes read and write it where it lies.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import Any

from ...dialects import affine, arith, linalg, tensor
from ...dialects.common.slices import Index
from ...dialects.insitu import build_fft, fft_settings
from ...ir import AffineMap, Builder, Operation, Value
from ...ir.affine import dim
from ...provenance import fused
from ...schedule.fuse import fuse_producer, fuse_producers
from ...schedule.fuse_elementwise import computes_nothing, splat_of
from ...schedule.hull import shifted_inside
from ...schedule.nest import Nest, has_simple_body
from ...schedule.shaped import box_of, empty_like, erase_unused, replace, sizes_of, take, unit_slice
from ...schedule.window import Window, compute_into
from ...targets import Target
from .passes import Kernel, Signal, repeat
from .plans import Batch, kernel_batch, outer_batch

_MOST_NEIGHBOURS = 16  # Ops that may join one kernel, so that the pass stays linear.


def run_kernel_in_blocks(op: Operation, target: Target) -> None:
    batch = kernel_batch(op.operands[0].type, op.props["axis"], target)
    _replace(op, _Blocks(op, batch, target))


def cut_into_blocks(op: Operation, target: Target) -> None:
    """If it takes several kernels. The loop gets a smaller transform, and the op's neighbours."""
    axis, length, is_real = map(fft_settings(op).__getitem__, ("axis", "length", "is_real"))
    if batch := outer_batch(op.operands[0].type, axis, length, is_real, target):
        _replace(op, _Blocks(op, batch, None))


def _replace(op: Operation, blocks: _Blocks) -> None:
    consumers = blocks.consumers
    replaced = [result for user in consumers or [op] for result in user.results]
    builder = Builder.before(consumers[-1] if consumers else op)
    builder.loc = fused(op.loc, *(user.loc for user in consumers))
    for old, new in zip(replaced, blocks.emit(builder, replaced)):
        old.replace_uses(new)
    erase_unused([*op.results, *replaced])


def _is_pointwise(op: Operation) -> bool:
    """Whether each iteration computes one element of each result, where its loops say."""
    if not linalg.is_structured(op) or not op.results or not has_simple_body(op):
        return False
    nest = Nest(op)
    identity = AffineMap.identity(len(nest.sizes))
    is_written = all(nest.overwrites(position) for position in op.span("outputs"))
    return nest.has_plain_operands and is_written and set(nest.output_maps) == {identity}


def _consumers(op: Operation) -> list[Operation]:
    """All users, in order, if they read it element by element, and can wait for the last."""
    uses = [use for result in op.results for use in result.uses]
    if len(uses) > _MOST_NEIGHBOURS:
        return []
    for user, position in uses:
        if user.parent is not op.parent or not _is_pointwise(user):
            return []
        maps = Nest(user).maps
        if position not in user.span("inputs") or maps[position] is not maps[-1]:
            return []
    users = sorted({user for user, _ in uses}, key=lambda user: user.order)
    readers = (r for user in users[:-1] for result in user.results for r in result.users())
    later = (reader.ancestor_in(op.block) for reader in readers)
    return users if all(reader and users[-1].is_before(reader) for reader in later) else []


def _producers(op: Operation) -> set[Operation]:
    """The elementwise ops and pads that work only for `op`, and for each member of its batch."""
    axis, found = op.props["axis"], {op}
    batch = (shape := op.operands[0].type.shape)[:axis] + shape[axis + 1 :]
    pending = [(-op.order, op)]
    while pending and len(found) < _MOST_NEIGHBOURS:
        _, consumer = heapq.heappop(pending)
        for value in consumer.operands:
            producer, shape = value.op, value.type.shape
            if producer is None or producer in found or producer.parent is not op.parent:
                continue
            if not (producer.name == "tensor.pad" or _is_pointwise(producer)):
                continue
            is_private = all(
                user in found for result in producer.results for user in result.users()
            )
            is_shared_work = len(producer.results) > 1 and consumer is not op
            if is_private and not is_shared_work and shape[:axis] + shape[axis + 1 :] == batch:
                found.add(producer)
                heapq.heappush(pending, (-producer.order, producer))
    return found - {op}


class _Blocks:
    """Without a `target` to make a kernel for, each block gets an `insitu.fft`."""

    def __init__(self, op: Operation, batch: Batch, target: Target | None) -> None:
        self.op, self.batch, self.target, self.axis = op, batch, target, op.props["axis"]
        self.rank, self.element = op.operands[0].type.rank, op.operands[0].type.element
        self.settings = fft_settings(op)
        self.producers, self.consumers = _producers(op), _consumers(op)
        across = self.batch.axis
        self.is_dynamic = across is not None and op.operands[0].type.shape[across] is None
        self.order = list(range(self.rank))  # The axes as the kernel has them.
        if across not in (None, self.rank - 1) and (target or not self.settings["is_real"]):
            self.order.sort(key=lambda axis: (axis == across, axis == self.axis))

    def emit(self, builder: Builder, replaced: Sequence[Value]) -> list[Value]:
        sizes, (across, lanes) = sizes_of(builder, self.op.operands[0]), self.batch
        counts = {axis: size for axis, size in enumerate(sizes) if axis != self.axis}
        if across is not None:
            counts[across] = affine.apply(builder, dim(0).ceildiv(lanes), [sizes[across]])
        blanks = [empty_like(builder, value) for value in replaced]
        kernel = self.target and Kernel(self.op, lanes, self.target, blanks[0])

        def step(inner: Builder, at: list[Index], carried: list[Value]) -> list[Value]:
            window: dict[int, tuple[Index, Index]] = {a: (i, 1) for a, i in zip(counts, at)}
            if across is not None:
                window[across] = self._span(inner, window[across][0], sizes[across])
            return self._block(inner, window, kernel, carried)

        return repeat(builder, list(counts.values()), blanks, step)

    def _span(self, builder: Builder, block: Index, size: Index) -> tuple[Index, Index]:
        """The last block of a static batch overlaps the one before. A dynamic one's is short."""
        lanes = self.batch.lanes
        offset = affine.apply(builder, dim(0) * lanes, [block])
        if not isinstance(size, int):
            return offset, affine.minimum(builder, [dim(0), dim(1) - dim(2)], [lanes, size, offset])
        return shifted_inside(builder, offset, lanes, size) if size % lanes else (offset, lanes)

    def _block(
        self, builder: Builder, window: Window, kernel: Kernel | None, carried: list[Value]
    ) -> list[Value]:
        sources = [self._filled(builder, tile) for tile in self._inputs(builder, window)]
        sizes = list(sources[0].type.static_shape)
        sizes[self.axis] = self.op.results[0].type.shape[self.axis] or 0
        box = box_of(builder, self.op.results[0], window)
        if self.consumers or self.is_dynamic:
            dests = [tensor.empty(builder, sizes, self.element) for _ in self.op.results]
        else:
            dests = [take(builder, whole, box) for whole in carried]
        tiles = self._transformed(builder, kernel, sources, dests)
        if self.is_dynamic:
            tiles = [take(builder, tile, unit_slice([0] * self.rank, box.sizes)) for tile in tiles]
        if not self.consumers:
            return [tensor.insert_slice(builder, *pair, box) for pair in zip(tiles, carried)]
        wholes, results = iter(carried), []
        for user in self.consumers:
            part, updated = compute_into(
                builder, Nest(user), window, [next(wholes) for _ in user.results]
            )
            views = list(part.operands)
            for position, operand in enumerate(user.operands):
                if operand.op is self.op:
                    part.set_operand(position, tiles[operand.index])
            erase_unused(views)
            results += updated
        return results

    def _inputs(self, builder: Builder, window: Window) -> list[Value]:
        """A block of each plane. A transform of the block stands in while its producers fuse."""
        op, box = self.op, box_of(builder, self.op.operands[0], window)
        views = [take(builder, plane, box) for plane in op.operands]
        holder = build_fft(builder, views, **self.settings)[0].op
        assert holder is not None
        joint: dict[Operation, Operation] = {}
        for plane, view in zip(op.operands, views):
            assert view.op is not None
            if splat := splat_of(plane):
                scalar = arith.constant(here := Builder.before(view.op), splat.splat())
                replace(view.op, linalg.fill(here, scalar, empty_like(here, view)).results)
            elif plane.op in joint:
                replace(view.op, [joint[plane.op].results[plane.index]])
            elif plane.op in self.producers and len(plane.op.results) > 1:
                joint[plane.op] = fuse_producer(view.op)
        fuse_producers(holder, self._admits)
        tiles = list(holder.operands)
        holder.erase()
        return tiles

    def _admits(self, op: Operation) -> bool:
        is_fill = _is_pointwise(op) and computes_nothing(op)
        return op in self.producers or (is_fill and not any(v.type.rank for v in linalg.inputs(op)))

    def _filled(self, builder: Builder, tile: Value) -> Value:
        """With zeros in the lanes that are left over."""
        if not self.is_dynamic:
            return tile
        shape, element = [size or self.batch.lanes for size in tile.type.shape], tile.type.element
        zero = arith.constant(builder, 0, element)
        zeros = linalg.fill(builder, zero, tensor.empty(builder, shape, element)).result
        return tensor.insert_slice(builder, tile, zeros, box_of(builder, tile, {}))

    def _transformed(
        self, builder: Builder, kernel: Kernel | None, sources: list[Value], dests: list[Value]
    ) -> list[Value]:
        def run(sources: list[Value], dests: list[Value]) -> list[Value]:
            axis = self.order.index(self.axis)
            if kernel is None:
                settings: dict[str, Any] = {**self.settings, "axis": axis}
                return build_fft(builder, sources, **settings)
            return kernel.emit(builder, *(Signal(x, axis, kernel.lanes) for x in (sources, dests)))

        def blank(tile: Value) -> Value:
            shape = tile.type.static_shape
            return tensor.empty(builder, [shape[axis] for axis in self.order], self.element)

        def transposed(source: Value, dest: Value, order: list[int]) -> Value:
            operands = "linalg.transpose", [source], [dest]
            return linalg.build_named(builder, *operands, permutation=order).result

        if self.order == sorted(self.order):
            return run(sources, dests)
        back = [self.order.index(axis) for axis in range(self.rank)]
        turned = [transposed(tile, blank(tile), self.order) for tile in sources]
        planes = run(turned, list(map(blank, dests)))
        return [transposed(plane, dest, back) for plane, dest in zip(planes, dests)]
