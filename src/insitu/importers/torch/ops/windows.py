"""Convolution, pooling and padding."""

from __future__ import annotations

from collections.abc import Sequence

from .... import ir
from ....analysis.indices import Size, folded, maximum, minimum
from ... import arrays as xp
from ...arrays import Array, Operand
from ...layers import convolution, padding, pooling
from ...layers.windows import Window
from ..table import Call, rule

Numbers = Sequence[int] | int


def _windows(call: Call, rank: int, sizes: Sequence[Size] | int, *rest: Numbers) -> list[Window]:
    """From sizes, strides, paddings and dilations. One number stands for all axes."""
    lists = [[each] if isinstance(each, int) else each for each in (sizes, *rest)]
    columns = [list(each) * (rank // len(each)) for each in lists]
    found = []
    for size, stride, pad, dilation in zip(*columns, strict=True):
        if not (isinstance(stride, int) and isinstance(dilation, int)):
            raise call.error("needs strides and dilations that are fixed")
        found.append(Window(size, stride, pad, pad, dilation))
    return found


@rule("convolution")
def _convolution(
    call: Call,
    x: Array,
    kernel: Array,
    bias: Array | None,
    strides: Numbers,
    pads: Numbers,
    dilations: Numbers,
    is_transposed: bool,
    extra: Sequence[int],
    groups: int,
) -> Array:
    x, kernel, rank = x.widened(), kernel.widened(), kernel.ndim - 2
    windows = _windows(call, rank, kernel.shape[2:], strides, pads, dilations)
    if is_transposed:
        more = list(extra) * (rank // len(extra))
        windows = [window._replace(high=window.high - n) for window, n in zip(windows, more)]
    convolve = convolution.convolve_transposed if is_transposed else convolution.convolve
    return convolution.add_bias(convolve(x, kernel, windows, groups), bias)


def _rank(call: Call) -> int:
    return next(int(letter) for letter in call.name if letter.isdigit())


def _pool_windows(
    call: Call, x: Array, sizes: Numbers, strides: Numbers, *rest: Numbers, rounds_up: bool
) -> list[Window]:
    windows = _windows(call, _rank(call), sizes, strides or sizes, *rest)
    if not all(isinstance(window.size, int) for window in windows):
        raise call.error("needs a window whose sizes are fixed")
    extents = x.shape[-len(windows) :]
    return list(map(Window.rounded_up, windows, extents)) if rounds_up else windows


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(
    call: Call, x: Array, sizes: Numbers, strides: Numbers, pads: Numbers, gaps: Numbers, up: bool
) -> list[Array | None]:
    windows = _pool_windows(call, x, sizes, strides, pads, gaps, rounds_up=up)
    maxima = pooling.max_pool(x, windows)
    return [maxima, pooling.max_pool_places(x, maxima, windows) if call.uses(1) else None]


@rule("avg_pool2d", "avg_pool3d")
def _average_pool(
    call: Call,
    x: Array,
    sizes: Numbers,
    strides: Numbers,
    pads: Numbers,
    rounds_up: bool,
    counts_padding: bool,
    divisor: Operand | None,
) -> Array:
    windows = _pool_windows(call, x, sizes, strides, pads, 1, rounds_up=rounds_up)
    if divisor is None and isinstance(x.element, ir.FloatType):
        return pooling.average_pool(x, windows, counts_padding)
    if divisor is None:
        divisor = pooling.window_counts(x, windows, x.element, counts_padding)
    return call.arrays.apply("divide", pooling.sum_pool(x.widened(), windows), divisor)


def _adaptive_taps(call: Call, size: Size, count: Size) -> tuple[Array, Array]:
    """For each result the indices that it reads, the last repeated; and which are no repeats."""
    width = size // count + 2
    if isinstance(size, int) and isinstance(count, int):
        width = max(-(-(i + 1) * size // count) - i * size // count for i in range(count))
    position, tap = (call.arrays.iota([count, width], axis, ir.I64) for axis in (0, 1))
    at, last = position * size // count + tap, ((position + 1) * size - 1) // count
    return xp.minimum(at, last), at <= last


@rule("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_average(call: Call, x: Array) -> Array:
    x, axes = x.widened(), range(x.ndim - _rank(call), x.ndim)
    if 0 in call.shape:
        return call.arrays.zeros(call.shape, call.element)
    steps = [folded(x.shape[axis] // call.shape[axis]) for axis in axes]
    whole = [
        n for n, a in zip(steps, axes) if isinstance(n, int) and n * call.shape[a] == x.shape[a]
    ]
    if len(whole) == len(axes):
        return pooling.average_pool(x, [Window(step, step) for step in whole])
    for axis in axes:
        at, counts = _adaptive_taps(call, x.shape[axis], call.shape[axis])
        taken = xp.take(x, at, axis)
        x = xp.where(counts.broadcast_to(taken.shape, [axis, axis + 1]), taken, 0).sum(axis + 1)
        x = x / counts.astype(x.element).sum(1).broadcast_to(x.shape, [axis])
    return x


@rule("adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_max(call: Call, x: Array) -> Sequence[Array]:
    if 0 in call.shape:
        return [call.arrays.zeros(call.shape, result.element) for result in call.results]
    sizes = list(zip(x.shape, call.shape))[-_rank(call) :]
    return pooling.maxima_and_places(x, [_adaptive_taps(call, *pair)[0] for pair in sizes])


def _widths(x: Array, pads: Sequence[Size]) -> list[tuple[Size, Size]]:
    """PyTorch lists them from the last axis on."""
    pairs = list(zip(pads[::2], pads[1::2]))
    return [*[(0, 0)] * (x.ndim - len(pairs)), *reversed(pairs)]


@rule("constant_pad_nd")
def _constant_pad(call: Call, x: Array, pads: Sequence[Size], fill: Operand) -> Array:
    return xp.pad(x, _widths(x, pads), call.array(fill))


@rule(*(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)))
def _extend(call: Call, x: Array, pads: Sequence[Size]) -> Array:
    """What a negative amount cuts off is still there to be reflected."""
    added, cut = (
        _widths(x, [folded(extreme(amount, 0)) for amount in pads])
        for extreme in (maximum, minimum)
    )
    x = padding.extend(x, added, "reflect" if call.name.startswith("reflection") else "edge")
    return x if all(pair == (0, 0) for pair in cut) else xp.pad(x, cut)
