"""Convolutions of a dilated input, without its holes.

Along an axis, the taps that meet elements of the input repeat with a period. The results that are
a period apart form a phase, which is a plain convolution of the input with some of the taps:

    out[2 * q]     = in[q - 1] * kernel[0] + in[q] * kernel[2]
    out[2 * q + 1] = in[q] * kernel[1] + in[q + 1] * kernel[3]

Phases that read the same elements share one convolution, as more output features.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from ...dialects import affine, tensor
from ...dialects.common.reshapes import Reassociation
from ...dialects.common.slices import Index, Slice
from ...ir import Builder, Type, Value
from ...ir.affine import constant, dim
from .emitting import compute, dims, element_at, empty, loop_index, put, take, zeros
from .windows import Amounts, Sliding, pad

_MOST_CONVOLUTIONS = 256  # Each is compiled by itself.
_LONGEST_PERIOD = 1 << 14  # Its phases are listed one by one.

Convolve = Callable[[Value, Value, Sequence[Sliding]], Value]  # Of an input and a kernel.


class Run(NamedTuple):
    """Consecutive phases along one axis that read the same elements."""

    first: int
    phases: int
    tap: int  # The first one of the first phase.
    shift: int  # From the taps of one phase to those of the next.
    taps: int
    start: int  # The element that the first tap meets first. It may lie in the padding.


class Axis(NamedTuple):
    period: int
    tap_step: int
    stride: int  # Of each phase's convolution.
    dilation: int
    runs: list[Run]

    @property
    def low(self) -> int:
        """The padding that all phases need before the input."""
        return max(0, *(-run.start for run in self.runs))

    def span(self, run: Run) -> int:
        return (run.taps - 1) * self.dilation + 1


def _axis(window: Sliding, shares: bool) -> Axis | None:
    numbers = [n for n in window._replace(high=0) if isinstance(n, int)]
    if len(numbers) < len(window):
        return None
    size, stride, low, _, spread, dilation = numbers
    period, tap_step = (spread // math.gcd(spread, n) for n in (stride, dilation))
    if max(period, tap_step) > _LONGEST_PERIOD:
        return None
    firsts = {tap * dilation % spread: tap for tap in range(min(size, tap_step))}
    runs: list[Run] = []
    for phase in range(period):
        run = Run(phase, 1, 0, 0, 0, 0)
        if (tap := firsts.get((low - phase * stride) % spread)) is not None:
            start = (phase * stride + tap * dilation - low) // spread
            run = Run(phase, 1, tap, 0, len(range(tap, size, tap_step)), start)
        if runs and (shares or not run.taps) and (joined := _joined(runs[-1], run)):
            runs[-1] = joined
        elif len(runs) < _MOST_CONVOLUTIONS:
            runs.append(run)
        else:
            return None
    return Axis(period, tap_step, stride * period // spread, dilation * tap_step // spread, runs)


def _joined(run: Run, phase: Run) -> Run | None:
    shift = run.shift if run.phases > 1 else phase.tap - run.tap
    fits = (run.taps, run.start, run.tap + shift * run.phases) == (
        phase.taps,
        phase.start,
        phase.tap,
    )
    return run._replace(phases=run.phases + 1, shift=shift) if fits else None


def phases_of(windows: Sequence[Sliding], is_depthwise: bool) -> list[Axis] | None:
    """None if there are no holes, or if which taps meet them is known only at run time."""
    if all(window.spread == 1 for window in windows):
        return None
    # With one feature for each group, vectors run across the groups. More features would end that.
    for shares in (False, True) if is_depthwise else (True,):
        axes = [axis for window in windows if (axis := _axis(window, shares))]
        count = math.prod(len(axis.runs) for axis in axes)
        if len(axes) == len(windows) and count <= _MOST_CONVOLUTIONS:
            return axes
    return None


def _flat(parts: Sequence[Sequence[Index]]) -> list[Index]:
    return [entry for part in parts for entry in part]


def _grouping(parts: Sequence[Sequence[Index]]) -> Reassociation:
    positions = iter(range(len(_flat(parts))))
    return tuple(tuple(next(positions) for _ in part) for part in parts)


class Phases:
    """The layouts list the batch or the input features, the features, and then the spatial axes."""

    def __init__(
        self, builder: Builder, axes: list[Axis], layouts: Sequence[Sequence[int]], groups: int
    ) -> None:
        self.builder, self.axes, self.groups = builder, axes, groups
        self.source_axes, self.kernel_axes, self.result_axes = layouts

    def convolve(
        self, source: Value, kernel: Value, shape: Sequence[Index], element: Type, plain: Convolve
    ) -> Value:
        """The result has this `shape`. Whole periods are computed, and the excess is cut off."""
        builder, spatial = self.builder, self.result_axes[2:]
        parts: list[list[Index]] = [[size] for size in shape]
        for place, axis in zip(spatial, self.axes):
            count = affine.apply(builder, (dim(0) + axis.period - 1) // axis.period, [shape[place]])
            parts[place] = [count, axis.period]
        result, places = empty(builder, _flat(parts), element), _grouping(parts)
        counts = [parts[place][0] for place in spatial]
        source = self._padded(source, counts)
        for runs in product(*(axis.runs for axis in self.axes)):
            offsets, sizes = [0] * result.type.rank, _flat(parts)
            for place, run in zip(spatial, runs):
                offsets[places[place][1]], sizes[places[place][1]] = run.first, run.phases
            if all(run.taps for run in runs):
                windows = [
                    Sliding(r.taps, a.stride, 0, 0, 1, a.dilation) for a, r in zip(self.axes, runs)
                ]
                found = plain(self._read(source, runs, counts), self._taps(kernel, runs), windows)
                piece = self._interleaved(found, runs, sizes, places)
            else:
                piece = zeros(builder, sizes, element)
            result = put(builder, result, offsets, sizes, piece)
        result = tensor.collapse(builder, result, places)
        return take(builder, result, [0] * len(shape), shape)

    def _padded(self, source: Value, counts: Sequence[Index]) -> Value:
        """Once for all phases, each of which has `counts` results along the spatial axes."""
        builder, amounts = self.builder, list[Amounts]([(0, 0, 0)] * source.type.rank)
        sizes = tensor.sizes(builder, source)
        for place, axis, count in zip(self.source_axes[2:], self.axes, counts):
            end = max((run.start + axis.span(run) for run in axis.runs if run.taps), default=0)
            high = (dim(0) - 1) * axis.stride + end - dim(1)
            after = affine.maximum(builder, [high, constant(0)], [count, sizes[place]])
            amounts[place] = axis.low, after, 0
        return pad(builder, source, zeros(builder, [], source.type.element), amounts)

    def _read(self, padded: Value, runs: Sequence[Run], counts: Sequence[Index]) -> Value:
        builder = self.builder
        offsets: list[Index] = [0] * padded.type.rank
        sizes = tensor.sizes(builder, padded)
        for place, axis, run, count in zip(self.source_axes[2:], self.axes, runs, counts):
            # Without results, nothing is read, and the padding need not reach the start.
            start, extent = run.start + axis.low, (dim(0) - 1) * axis.stride + axis.span(run)
            offsets[place] = affine.minimum(builder, [constant(start), dim(0) * start], [count])
            size = affine.minimum(
                builder, [extent, dim(0) * (axis.stride + axis.span(run))], [count]
            )
            sizes[place] = affine.maximum(builder, [dim(0), constant(0)], [size])
        return take(builder, padded, offsets, sizes)

    def _taps(self, kernel: Value, runs: Sequence[Run]) -> Value:
        """The kernel of these phases. Its features are by group, then by phase."""
        builder, (_, features, *spatial) = self.builder, self.kernel_axes
        sizes = tensor.sizes(builder, kernel)
        offsets, steps = [0] * len(sizes), [1] * len(sizes)
        for place, axis, run in zip(spatial, self.axes, runs):
            offsets[place], sizes[place], steps[place] = run.tap, run.taps, axis.tap_step
        if all(run.phases == 1 for run in runs):
            return tensor.extract_slice(builder, kernel, Slice(offsets, sizes, steps))
        group_size = affine.apply(builder, dim(0) // self.groups, [sizes[features]])
        parts = [[size] for size in sizes]
        parts[features] = [self.groups, *(run.phases for run in runs), group_size]
        places = _grouping(parts)
        group, *phases, feature = places[features]

        def read(inner: Builder, _: list[Value]) -> Value:
            index = dims(loops[0] for loops in places)
            index[features] = dim(feature)
            if self.groups > 1:
                index[features] += dim(group) * dim(len(_flat(parts)))
            for place, run, phase in zip(spatial, runs, phases):
                index[place] = index[place] * steps[place] + dim(phase) * run.shift + run.tap
            point = [loop_index(inner, loop).value for loop in range(len(_flat(parts)))]
            return element_at(
                inner, kernel, [affine.apply(inner, i, [*point, group_size]) for i in index]
            )

        taps = compute(builder, _flat(parts), kernel.type.element, [], read)
        return tensor.collapse(builder, taps, places)

    def _interleaved(
        self, value: Value, runs: Sequence[Run], sizes: Sequence[Index], places: Reassociation
    ) -> Value:
        """Move each phase from among the features to its spatial axis."""
        builder, (_, features, *spatial) = self.builder, self.result_axes
        parts = [[sizes[loop] for loop in loops] for loops in places]
        if all(run.phases == 1 for run in runs):
            return tensor.expand(builder, value, places, sizes)
        group_size = affine.apply(builder, dim(0) // self.groups, parts[features])
        parts[features] = [self.groups, group_size] if self.groups > 1 else [group_size]
        loops = _grouping(parts)
        order = [group[:1] for group in loops]
        order[features] = (
            *loops[features][:-1],
            *(loops[p][1] for p in spatial),
            loops[features][-1],
        )
        read = [loop for group in order for loop in group]
        value = tensor.expand(builder, value, _grouping(order), [_flat(parts)[i] for i in read])
        moved = compute(builder, _flat(parts), value.type.element, [(value, dims(read))])
        if self.groups == 1:
            return moved
        pairs = [[0, 0] if i == places[features][0] else [0] for i in range(len(sizes))]
        return tensor.collapse(builder, moved, _grouping(pairs))
