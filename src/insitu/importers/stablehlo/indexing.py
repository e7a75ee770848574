"""Gather and scatter.

Each pairs a `whole` tensor with a tensor of `windows`. An axis of the latter is either an axis of
the window, or a batch axis, which picks one vector of start indices.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ...dialects import affine, tensor
from ...dialects.common.slices import Index, index_value
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.indexing import dimension_numbers
from ...ir import INDEX, Builder, Value
from ...ir.affine import constant, dim
from ..known import known_integers
from . import emitting
from .conversion import Site, rule
from .emitting import accumulate, cast_elements, compute, dims, element_at, loop_index, put, take
from .reductions import combining
from .requirements import require_equal, require_one_shape, require_room
from .scalars import Scalar, index_scalar
from .shapes import clamped, listed_indices

T = TypeVar("T")


class _Layout:
    def __init__(self, site: Site, indices_position: int, windows_rank: int) -> None:
        self.numbers = numbers = dimension_numbers(site.op)
        self.written_indices = site.op.operands[indices_position]
        self.indices = site.operands[indices_position]
        self.rank = site.operands[0].type.rank
        self.dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
        # From the axes of the whole tensor to those of the windows.
        self.window_axes = dict(zip(without(range(self.rank), self.dropped), numbers.offset_dims))
        self.batch_axes = without(range(windows_rank), numbers.offset_dims)
        index_axes = without(range(self.indices.type.rank), [numbers.index_vector_dim])
        pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims)
        self.paired_axes = {axis: self.batch_axes[index_axes.index(other)] for axis, other in pairs}

    def checked_batch(self, builder: Builder, shape: Sequence[Index]) -> list[Index]:
        """The sizes of the batch axes, once the indices fit a whole tensor of this `shape`."""
        numbers, sizes = self.numbers, tensor.sizes(builder, self.indices)
        given = [sizes[axis] for axis in numbers.start_indices_batching_dims]
        wanted = [shape[axis] for axis in numbers.operand_batching_dims]
        require_equal(builder, given, wanted, "the indices and the operand")
        return without(sizes, [numbers.index_vector_dim])

    def index_of(self, batch: Sequence[T], component: T) -> list[T]:
        """Where the indices hold one component of the start for `batch`."""
        position = self.numbers.index_vector_dim
        if position == self.indices.type.rank:
            return list(batch)
        return [*batch[:position], component, *batch[position:]]

    def starts(self, builder: Builder, point: Sequence[Index]) -> dict[int, Scalar]:
        """By axis of the whole tensor, for the window around a `point` of the windows."""
        batch = [point[axis] for axis in self.batch_axes]
        elements = [
            element_at(builder, self.indices, self.index_of(batch, component))
            for component in range(len(self.numbers.start_index_map))
        ]
        return self.typed_starts(builder, elements)

    def typed_starts(self, builder: Builder, elements: Sequence[Value]) -> dict[int, Scalar]:
        type, axes = self.written_indices.type, self.numbers.start_index_map
        return {axis: Scalar(builder, element, type) for axis, element in zip(axes, elements)}

    def place(
        self, builder: Builder, starts: dict[int, Index], point: Sequence[Index]
    ) -> list[Index]:
        """The point of the whole tensor that goes with a `point` of the windows."""
        axes = self.window_axes | self.paired_axes
        return [
            _plus(builder, starts.get(axis, 0), point[axes[axis]] if axis in axes else 0)
            for axis in range(self.rank)
        ]


def _plus(builder: Builder, left: Index, right: Index) -> Index:
    if isinstance(left, int) and isinstance(right, int):
        return left + right
    if 0 in (left, right):
        return left or right
    return builder.value("arith.addi", [index_value(builder, left), index_value(builder, right)])


@rule("gather", "dynamic_gather", dynamic=True)
def _gather(site: Site) -> Value:
    builder, (source, indices, *_), type = site.builder, site.operands, site.type
    layout = _Layout(site, 1, type.rank)
    window = site.props["slice_sizes"] if "slice_sizes" in site.props else listed_indices(site, 2)
    if any(source.type.shape[axis] == 0 for axis in layout.numbers.collapsed_slice_dims):
        raise site.op.error(f"takes elements from the empty '{source.type}'")
    window = [1 if axis in layout.dropped else size for axis, size in enumerate(window)]
    shape = tensor.sizes(builder, source)
    for axis in without(range(layout.rank), layout.numbers.operand_batching_dims):
        require_room(builder, window[axis], shape[axis], axis)
    lasts = [affine.apply(builder, dim(0) - dim(1), pair) for pair in zip(shape, window)]
    batch = layout.checked_batch(builder, shape)
    by_axis = dict(zip(layout.batch_axes, batch))
    by_axis |= {theirs: window[ours] for ours, theirs in layout.window_axes.items()}
    sizes = [by_axis[axis] for axis in range(type.rank)]

    def place(inner: Builder, starts: dict[int, Scalar], point: Sequence[Index]) -> list[Index]:
        inside = {axis: clamped(inner, start, lasts[axis]) for axis, start in starts.items()}
        return layout.place(inner, inside, point)

    def read_element(inner: Builder, elements: list[Value]) -> Value:
        point = [loop_index(inner, loop).value for loop in range(type.rank)]
        return element_at(inner, source, place(inner, layout.typed_starts(inner, elements), point))

    if not batch:
        point = [0] * type.rank
        offsets = place(builder, layout.starts(builder, point), point)
        return take(builder, source, offsets, window, layout.dropped)
    reads = [
        (indices, layout.index_of(dims(layout.batch_axes), constant(component)))
        for component in range(len(layout.numbers.start_index_map))
    ]
    return compute(builder, sizes, type.element, reads, read_element)


class _Scatter(_Layout):
    """Loops over the batch, and merges one window a step into the inputs, in place.

    A window that lies even partly outside is dropped emitting.whole, as in XLA.
    """

    def __init__(self, site: Site) -> None:
        count = len(site.op.results)
        self.site, self.updates = site, site.operands[count + 1 :]
        self.shape = tensor.sizes(site.builder, site.operands[0])
        self.update_shape = tensor.sizes(site.builder, self.updates[0])
        super().__init__(site, count, len(self.update_shape))
        self._require_sizes(site.builder, site.operands[:count])
        self.fixed_starts = self._fixed_starts()
        # An indexed axis of size 1 counts as a loop, so that a window of one element is a scalar.
        indexed = [b for a, b in self.window_axes.items() if a in self.numbers.start_index_map]
        self.loops = self.batch_axes + [axis for axis in indexed if self.update_shape[axis] == 1]
        self.update_box = [1 if a in self.loops else n for a, n in enumerate(self.update_shape)]
        kept = {a: b for a, b in self.window_axes.items() if b not in self.loops}
        self.box = [self.update_shape[kept[a]] if a in kept else 1 for a in range(self.rank)]
        self.single = without(range(self.rank), list(kept))

    def _require_sizes(self, builder: Builder, inputs: Sequence[Value]) -> None:
        require_one_shape(builder, inputs, "the inputs")
        require_one_shape(builder, self.updates, "the updates")
        batch = self.checked_batch(builder, self.shape)
        given = [self.update_shape[axis] for axis in self.batch_axes]
        require_equal(builder, given, batch, "the updates and the indices")
        for ours, theirs in self.window_axes.items():
            require_room(builder, self.update_shape[theirs], self.shape[ours], ours)

    def _fixed_starts(self) -> dict[int, Index]:
        """The start, if there is only one, which is constant and leaves its window inside."""
        known, axes = known_integers(self.written_indices), self.numbers.start_index_map
        if known is None or len(known) != len(axes):
            return {}
        for axis, start in zip(axes, known):
            size = self.update_shape[self.window_axes[axis]] if axis in self.window_axes else 1
            end = self.shape[axis]
            if isinstance(end, Value) or isinstance(size, Value) or not 0 <= start <= end - size:
                return {}
        return dict(zip(axes, known))

    def step(self, builder: Builder, counters: list[Value], dests: list[Value]) -> Sequence[Value]:
        by_axis: dict[int, Index] = dict(zip(self.loops, counters))
        point = [by_axis.get(axis, 0) for axis in range(len(self.update_shape))]
        given = {} if self.fixed_starts else self.starts(builder, point)
        starts = self.fixed_starts | {axis: start.to(INDEX).value for axis, start in given.items()}
        offsets, conditions = self.place(builder, starts, point), []
        for axis, start in given.items():
            offset = index_scalar(builder, offsets[axis])
            end = affine.apply(builder, dim(0) - dim(1) + 1, [self.shape[axis], self.box[axis]])
            conditions += [offset >= 0, offset < index_scalar(builder, end)]
            if start.kind == "u" and start.width == 64:  # As an index, a huge one is negative.
                conditions.append(start.signed() >= 0)
        for axis in self.numbers.collapsed_slice_dims:
            if axis not in starts and self.site.operands[0].type.shape[axis] in (None, 0):
                conditions.append(index_scalar(builder, self.shape[axis]) > 0)
        return emitting.only_if(
            builder, conditions, dests, lambda b: self._merge(b, point, offsets, dests)
        )

    def _merge(
        self, builder: Builder, point: list[Index], offsets: list[Index], dests: list[Value]
    ) -> list[Value]:
        op = self.site.op
        parts = [take(builder, u, point, self.update_box, self.loops) for u in self.updates]
        end = op.body.terminator
        overwrites = end.prev is None and end.operands == op.body.args[len(dests) :]
        widens = any(part.type.element is not dest.type.element for part, dest in zip(parts, dests))
        if widens or not overwrites:
            olds = [take(builder, dest, offsets, self.box, self.single) for dest in dests]
            rank, reads = parts[0].type.rank, list(map(emitting.whole, parts))
            parts = accumulate(builder, rank, reads, olds, range(rank), combining(self.site))
        return [put(builder, dest, offsets, self.box, part) for dest, part in zip(dests, parts)]


@rule("scatter", dynamic=True)
def _scatter(site: Site) -> list[Value]:
    builder, scatter = site.builder, _Scatter(site)
    dests = [
        cast_elements(builder, value, written.type.element, result.type.element)
        for value, written, result in zip(site.operands, site.op.operands, site.op.results)
    ]
    if 0 in scatter.update_shape:
        return dests
    counts = [scatter.update_shape[axis] for axis in scatter.loops]
    return emitting.repeat(builder, counts, dests, scatter.step)
