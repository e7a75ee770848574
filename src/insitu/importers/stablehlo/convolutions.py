"""Convolutions. A plain one is a linalg.generic, with the layouts in its indexing maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from ... import ir
from ...dialects import affine, arith, linalg, tensor
from ...dialects.common.reshapes import Reassociation
from ...dialects.common.slices import Index
from ...dialects.complex import part_of
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.contractions import convolution_windows
from ...ir import Builder, FloatType, Value
from ...ir.affine import AffineExpr, constant, dim
from .contractions import sum_of_products, sum_type
from .conversion import Site, rule
from .emitting import (
    Read,
    accumulate,
    cast_elements,
    dims,
    element_at,
    loop_index,
    only_if,
    reverse,
    whole,
    zeros,
)
from .phases import Phases, phases_of
from .requirements import require_equal
from .scalars import Scalar, index_scalar, typed
from .shapes import listed_indices
from .windows import Amounts, Sliding, pad

T = TypeVar("T")


def _in_order(axes: Sequence[int], entries: Sequence[T]) -> list[T]:
    return [entries[axes.index(axis)] for axis in range(len(axes))]


def _windows(site: Site) -> list[Sliding]:
    kernel_axes = site.props["dimension_numbers"].kernel_spatial_dimensions
    sizes = tensor.sizes(site.builder, site.operands[1])
    found = [
        Sliding(sizes[axis], *w[1:]) for axis, w in zip(kernel_axes, convolution_windows(site.op))
    ]
    if len(site.op.operands) > 2:
        given = listed_indices(site, 2)
        return [w._replace(low=a, high=b) for w, a, b in zip(found, given[::2], given[1::2])]
    return found


def _in_groups(builder: Builder, read: Read, axis: int, group: AffineExpr, groups: int) -> Read:
    """The index along `axis` counts from the start of a group."""
    value, index = read[0], list(read[1])
    if groups == 1:
        return read
    if (size := value.type.shape[axis]) is not None:
        index[axis] = group * (size // groups) + index[axis]
        return value, index
    sizes = tensor.sizes(builder, value)
    sizes[axis : axis + 1] = groups, affine.apply(builder, dim(0) // groups, [sizes[axis]])
    index.insert(axis, group)
    return tensor.expand(builder, value, _joining(value.type.rank, axis), sizes), index


def _joining(rank: int, joined: int) -> Reassociation:
    """One of the axes stands for two."""
    return tuple(
        tuple(range(axis + (axis > joined), axis + (axis >= joined) + 1)) for axis in range(rank)
    )


def _group_counts(site: Site) -> tuple[int, int]:
    return site.props["feature_group_count"], site.props["batch_group_count"]


def _result_shape(
    site: Site, source: Value, kernel: Value, windows: Sequence[Sliding], padded: Sequence[Index]
) -> list[Index]:
    """`padded` has the spatial sizes of the input with its holes and padding."""
    builder, (_, batch_groups) = site.builder, _group_counts(site)
    source_axes, kernel_axes, result_axes = site.props["dimension_numbers"].layouts()
    given, kernel_sizes = tensor.sizes(builder, source), tensor.sizes(builder, kernel)
    batch_size = affine.apply(builder, dim(0) // batch_groups, [given[source_axes[0]]])
    extents = (w.positions(builder, size) for w, size in zip(windows, padded))
    return _in_order(result_axes, [batch_size, kernel_sizes[kernel_axes[1]], *extents])


@rule("convolution", "dynamic_conv", dynamic=True)
def _convolution(site: Site) -> Value:
    builder, (source, kernel, *_) = site.builder, site.operands
    layouts = source_axes, kernel_axes, _ = site.props["dimension_numbers"].layouts()
    windows, is_empty = _windows(site), 0 in source.type.shape + kernel.type.shape
    if is_empty and site.type.is_static:
        return zeros(builder, site.type.static_shape, site.type.element)
    given, kernel_sizes = tensor.sizes(builder, source), tensor.sizes(builder, kernel)
    feature_groups, batch_groups = _group_counts(site)
    channels = affine.apply(builder, dim(0) * feature_groups, [kernel_sizes[kernel_axes[0]]])
    require_equal(builder, [given[source_axes[1]]], [channels], "the features and the kernel")
    flags = site.props["window_reversal"] or ()
    kernel = reverse(builder, kernel, [axis for axis, flag in zip(kernel_axes[2:], flags) if flag])

    groups = feature_groups * batch_groups
    axes = phases_of(windows, 1 < groups == kernel_sizes[kernel_axes[1]])
    if axes is None or is_empty:
        return _convolve(site, source, kernel, windows)
    padded = [window.padded(builder, given[axis]) for axis, window in zip(source_axes[2:], windows)]
    shape, plain = (
        _result_shape(site, source, kernel, windows, padded),
        partial(_convolve, site),
    )
    phases = Phases(builder, axes, layouts, groups)
    result = phases.convolve(source, kernel, shape, site.type.element, plain)
    if not isinstance(part_of(kernel.type.element), FloatType):
        return result
    (result,) = only_if(
        builder,
        [_has_non_finite(builder, kernel)],
        [result],
        lambda inner: [_tap_by_tap(site, inner, kernel, windows, result)],
    )
    return result


def _has_non_finite(builder: Builder, value: Value) -> Scalar:
    """Times zero, only those give NaN. An axis at a time, the longest first, takes so few steps
    that a constant is summed at compile time."""
    element = value.type.element
    type = element if isinstance(element, ir.ComplexType) or element is ir.F64 else ir.F32

    def add(inner: Builder, elements: list[Value]) -> list[Value]:
        return [(Scalar(inner, elements[1]) + Scalar(inner, elements[0]).to(type) * 0).value]

    while rank := value.type.rank:
        shape, sizes = value.type.shape, tensor.sizes(builder, value)
        kept = sorted(sorted(range(rank), key=lambda axis: shape[axis] or math.inf)[:-1])
        start = zeros(builder, [sizes[axis] for axis in kept], type)
        (value,) = accumulate(builder, rank, [whole(value)], [start], kept, add)
    return Scalar(builder, value).is_nan()


def _tap_by_tap(
    site: Site, builder: Builder, kernel: Value, windows: Sequence[Sliding], result: Value
) -> Value:
    """Compute `result` again, for a kernel with which it matters what zeros are multiplied.

    StableHLO multiplies all holes and padding. So does XLA on a CPU, except in a plain transposed
    convolution of real numbers in one or two dimensions, where it multiplies none.
    """
    source, type, rank = site.operands[0], sum_type(site), site.type.rank
    source_axes, kernel_axes, result_axes = site.props["dimension_numbers"].layouts()
    feature_groups, batch_groups = _group_counts(site)
    is_plain = not isinstance(type, ir.ComplexType) and all(
        window.stride == window.dilation == 1 for window in windows
    )
    skips_zeros = is_plain and len(windows) <= 2 and feature_groups * batch_groups == 1
    given, shape = tensor.sizes(builder, source), tensor.sizes(builder, result)
    kernel_loops = [rank, result_axes[1], *range(rank + 1, 2 * rank - 1)]

    def add_product(inner: Builder, elements: list[Value]) -> Sequence[Value]:
        batch, feature = (loop_index(inner, loop) for loop in result_axes[:2])
        index = [batch, loop_index(inner, rank)]
        for which, groups in enumerate((batch_groups, feature_groups)):
            if groups > 1:
                sizes = shape[result_axes[1]], given[source_axes[which]]
                size, step = (affine.apply(inner, dim(0) // groups, [n]) for n in sizes)
                group = feature.op("arith.divui", index_scalar(inner, size))
                index[which] += group * index_scalar(inner, step)
        conditions = []
        for window, axis, *loops in zip(
            windows, source_axes[2:], result_axes[2:], kernel_loops[2:]
        ):
            point = [*(loop_index(inner, loop).value for loop in loops), window.low]
            place = index_scalar(
                inner, affine.apply(inner, window.slide(dim(0), dim(1)) - dim(2), point)
            )
            spread, end = (index_scalar(inner, n) for n in (window.spread, given[axis]))
            index.append(place.op("arith.divsi", spread))
            conditions += [place >= 0, index[-1] < end, (index[-1] * spread).equals(place)]

        def added(builder: Builder, element: Value) -> Value:
            factors = typed(builder, [element, elements[0]], site.op.operands[:2])
            left, right = (factor.to(type) for factor in factors)
            return (Scalar(builder, elements[1], type) + left * right).value

        indices = _in_order(source_axes, [entry.value for entry in index])
        missed = elements[1] if skips_zeros else added(inner, zeros(inner, [], source.type.element))
        return only_if(
            inner, conditions, [missed], lambda b: [added(b, element_at(b, source, indices))]
        )

    if result.type.element is type:
        start = linalg.fill(builder, zeros(builder, [], type), result).result
    else:
        start = zeros(builder, shape, type)
    read = kernel, dims(_in_order(kernel_axes, kernel_loops))
    (total,) = accumulate(builder, 2 * rank - 1, [read], [start], range(rank), add_product)
    return tensor.cast(builder, cast_elements(builder, total, type, site.type.element), result.type)


def _convolve(site: Site, source: Value, kernel: Value, windows: Sequence[Sliding]) -> Value:
    """With G groups of M output features and C input features:

    out[n, p, g, m] += in[n, p * stride + k * dilation, g * C + c] * kernel[k, c, g * M + m]
    """
    builder, (feature_groups, batch_groups) = site.builder, _group_counts(site)
    source_axes, kernel_axes, result_axes = site.props["dimension_numbers"].layouts()
    amounts: list[Amounts] = [(0, 0, 0)] * site.type.rank
    for axis, window in zip(source_axes[2:], windows):
        amounts[axis] = window.amounts(builder)
    source = pad(builder, source, arith.constant(builder, 0, source.type.element), amounts)
    given, kernel_sizes = tensor.sizes(builder, source), tensor.sizes(builder, kernel)
    shape = _result_shape(site, source, kernel, windows, [given[axis] for axis in source_axes[2:]])
    groups, features = feature_groups * batch_groups, kernel_sizes[kernel_axes[1]]

    feature_axis, group_size = result_axes[1], affine.apply(builder, dim(0) // groups, [features])
    sizes, loops = list(shape), dims(range(len(shape)))
    group = feature = dim(feature_axis)
    if is_split := groups > 1 and group_size != 1:
        sizes[feature_axis : feature_axis + 1] = groups, group_size
        loops = dims(without(range(len(sizes)), [feature_axis + 1]))
        feature = dim(feature_axis + 1)

    # The reduced loops follow the kernel's layout. An axis of size 1 needs none.
    kernel_index, loop_count = [], len(sizes)
    for axis, size in enumerate(kernel_sizes):
        if axis == kernel_axes[1]:
            kernel_index.append(feature)
        else:
            kernel_index.append(constant(0) if size == 1 else dim(loop_count))
            loop_count += size != 1
    space = (
        window.slide(loops[position], kernel_index[offset])
        for position, offset, window in zip(result_axes[2:], kernel_axes[2:], windows)
    )
    index = _in_order(source_axes, [loops[result_axes[0]], kernel_index[kernel_axes[0]], *space])
    reads = [
        _in_groups(builder, (source, index), source_axes[batch_groups == 1], group, groups),
        _in_groups(
            builder, (kernel, kernel_index), kernel_axes[1], group, groups if is_split else 1
        ),
    ]
    result = sum_of_products(site, loop_count, reads, sizes)
    return (
        tensor.collapse(builder, result, _joining(len(shape), feature_axis)) if is_split else result
    )
