"""Softmax, and the normalizations."""

from __future__ import annotations

from typing import NamedTuple

from .. import arrays as xp
from ..arrays import Array
from ..arrays.array import Axes
from .convolution import add_bias, per_channel
from .pooling import sum_pool
from .windows import Window


def softmax(x: Array, axis: Axes = -1) -> Array:
    wide = x.widened()
    powers = (wide - wide.max(axis, keepdims=True)).exp()
    return (powers / powers.sum(axis, keepdims=True)).astype(x.element)


def log_softmax(x: Array, axis: Axes = -1) -> Array:
    wide = x.widened()
    shifted = wide - wide.max(axis, keepdims=True)
    return (shifted - shifted.exp().sum(axis, keepdims=True).log()).astype(x.element)


class Standardized(NamedTuple):
    """All are widened. The statistics keep the reduced axes, with the size 1."""

    values: Array
    mean: Array
    variance: Array
    inverse_deviation: Array


def standardize(x: Array, axes: Axes, epsilon: float, centers: bool = True) -> Standardized:
    """Without `centers` the mean is taken as 0, which gives the root mean square."""
    x = x.widened()
    mean = x.mean(axes, keepdims=True)
    centered = x - mean if centers else x
    variance = (centered * centered).mean(axes, keepdims=True)
    inverse = 1 / (variance + epsilon).sqrt()
    mean = mean if centers else x.builder.zeros(mean.shape, x.element)
    return Standardized(centered * inverse, mean, variance, inverse)


def scale_and_shift(x: Array, scale: Array | None, bias: Array | None) -> Array:
    """Both broadcast to `x`."""
    x = x if scale is None else x * scale.astype(x.element).broadcast_to(x.shape)
    return x if bias is None else x + bias.astype(x.element).broadcast_to(x.shape)


def scale_and_shift_channels(
    x: Array, scale: Array | None, bias: Array | None, axis: int = 1
) -> Array:
    return add_bias(x if scale is None else x * per_channel(scale, x, axis), bias, axis)


def batch_norm(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    epsilon: float,
    axis: int = 1,
) -> Array:
    wide = x.widened()
    factor = 1 / (variance.astype(wide.element) + epsilon).sqrt()
    if scale is not None:
        factor = factor * scale.astype(wide.element).with_shape(factor.shape)
    # Folding the mean into the bias would save an op, but cancel if it is large beside the spread.
    centered = wide - per_channel(mean.astype(wide.element), x, axis)
    return scale_and_shift_channels(centered, factor, bias, axis).astype(x.element)


def in_groups(x: Array, groups: int | None) -> Array:
    """With an axis for the groups of channels. With no `groups` each channel is one."""
    if x.ndim < 2 or (groups is not None and groups < 1):
        raise x.builder.source.error("needs channels, in one group or more")
    batch, channels, *space = x.shape
    return x if groups is None else x.reshape([batch, groups, channels // groups, *space])


def group_norm(
    x: Array, groups: int | None, scale: Array | None, bias: Array | None, epsilon: float
) -> Array:
    grouped = in_groups(x, groups)
    found = standardize(grouped, range(2, grouped.ndim), epsilon).values.reshape(x.shape)
    return scale_and_shift_channels(found, scale, bias).astype(x.element)


def local_response_norm(x: Array, size: int, alpha: float, beta: float, bias: float) -> Array:
    """An even window has one more channel after its center than before."""
    wide, window = x.widened(), Window(size, 1, (size - 1) // 2, size // 2)
    squares = sum_pool(wide * wide, [window, *[Window()] * (x.ndim - 2)])
    return (wide / (squares * (alpha / size) + bias) ** beta).astype(x.element)


def root(x: Array, degree: float) -> Array:
    return x if degree == 1 else x.sqrt() if degree == 2 else x ** (1 / degree)


def absolute_power(x: Array, exponent: float) -> Array:
    return abs(x) if exponent == 1 else x * x if exponent == 2 else abs(x) ** float(exponent)


def unit_length(x: Array, axis: int, degree: float) -> Array:
    """Zeros stay zeros."""
    wide = x.widened()
    length = root(absolute_power(wide, degree).sum(axis, keepdims=True), degree)
    return xp.where(length == 0, 0, wide / length).astype(x.element)
