"""Dots and convolutions. Each is one linalg.generic, with the layouts in its indexing maps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import TypeVar

from ... import ir
from ...dialects import affine, arith, tensor
from ...dialects.common.slices import Index
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.contractions import convolution_windows, dot_dimensions
from ...dialects.stablehlo.windows import Window
from ...ir import Builder, FloatType, Type, Value
from ...ir.affine import AffineExpr, constant, dim
from .conversion import Site, rule
from .emitting import Read, accumulate, cast_elements, dims, pad, reverse, zeros
from .scalars import Scalar, typed

T = TypeVar("T")


def _sum_type(site: Site) -> Type:
    """That of the result; but floats are summed in f32 at least, and in f64 if any is one.

    The types of an `algorithm` count too, as the least precision to use. XLA on a CPU does not
    round operands down to them either, and whole operands hold all that their components would.
    """
    elements = [value.type.element for value in (*site.op.operands, site.op.result)]
    if not any(isinstance(element, FloatType) for element in elements):
        return site.type.element
    if algorithm := site.props.get("algorithm"):
        asked = [type for type in algorithm if isinstance(type, FloatType)]
        if (widest := max(asked, key=ir.bit_width)).width > 64:
            raise site.op.error(f"is not supported with an algorithm in '{widest}'")
        elements += asked
    return ir.F64 if ir.F64 in elements else ir.F32


def _sum_of_products(
    site: Site, loop_count: int, reads: Sequence[Read], sizes: Sequence[Index]
) -> Value:
    """The first loops are those of the result, which has these `sizes`."""
    builder, type = site.builder, _sum_type(site)

    def add_product(inner: Builder, elements: list[Value]) -> list[Value]:
        left, right = (factor.to(type) for factor in typed(inner, elements, site.op.operands))
        return [(Scalar(inner, elements[2], type) + left * right).value]

    start = zeros(builder, sizes, type)
    (total,) = accumulate(builder, loop_count, reads, [start], range(len(sizes)), add_product)
    return cast_elements(builder, total, type, site.type.element)


@rule("dot", "dot_general", dynamic=True)
def _dot(site: Site) -> Value:
    numbers, rank = dot_dimensions(site.op), site.type.rank
    free_loops = count(len(numbers.lhs_batching_dimensions))
    reads, sizes = [], {}
    for value, batching, contracting in zip(site.operands, numbers[:2], numbers[2:]):
        loops = dict(zip(batching, count())) | dict(zip(contracting, count(rank)))
        loops |= dict(zip(without(range(value.type.rank), list(loops)), free_loops))
        reads.append((value, dims(loops[axis] for axis in sorted(loops))))
        given = tensor.sizes(site.builder, value)
        sizes.update({loop: given[axis] for axis, loop in loops.items()})
    result_sizes = [sizes[loop] for loop in range(rank)]
    if 0 in sizes.values():
        return zeros(site.builder, result_sizes, site.type.element)
    return _sum_of_products(site, len(sizes), reads, result_sizes)


def _in_order(axes: Sequence[int], entries: Sequence[T]) -> list[T]:
    return [entries[axes.index(axis)] for axis in range(len(axes))]


def slide(position: AffineExpr, offset: AffineExpr, window: Window) -> AffineExpr:
    return position * window.stride + offset * window.dilation


def positions(builder: Builder, window: Window, padded_size: Index) -> Index:
    """How many places the window has along an axis that is already padded."""
    places = (dim(0) - ((window.size - 1) * window.dilation + 1)) // window.stride + 1
    if places is dim(0):
        return padded_size
    return affine.maximum(builder, [places, constant(0)], [padded_size])


@rule("convolution", dynamic=True)
def _convolution(site: Site) -> Value:
    """With G groups of M output features and C input features:

    out[n, p, g, m] += in[n, p * stride + k * dilation, g * C + c] * kernel[k, c, g * M + m]
    """
    builder, (source, kernel) = site.builder, site.operands
    source_axes, kernel_axes, result_axes = site.props["dimension_numbers"].layouts()
    windows, is_empty = convolution_windows(site.op), 0 in source.type.shape + kernel.type.shape
    if is_empty and site.type.is_static:
        return zeros(builder, site.type.static_shape, site.type.element)
    amounts = [(0, 0, 0)] * site.type.rank
    for axis, window in zip(source_axes[2:], windows):
        amounts[axis] = window.low, window.high, window.spread - 1
    source = pad(builder, source, arith.constant(builder, 0, source.type.element), amounts)
    given, features = tensor.sizes(builder, source), kernel.type.static_shape[kernel_axes[1]]
    batch_groups = site.props["batch_group_count"]
    if batch_groups > 1 and not source.type.is_static:
        raise site.op.error("is supported with batch groups only on static shapes")
    batch_size = affine.apply(builder, dim(0) // batch_groups, [given[source_axes[0]]])
    extents = (positions(builder, w, given[axis]) for axis, w in zip(source_axes[2:], windows))
    shape = _in_order(result_axes, [batch_size, features, *extents])
    flags = site.props["window_reversal"] or ()
    kernel = reverse(builder, kernel, [axis for axis, flag in zip(kernel_axes[2:], flags) if flag])

    groups = site.props["feature_group_count"] * batch_groups
    feature_axis, group_size = result_axes[1], features // groups
    sizes, loops = list(shape), dims(range(len(shape)))
    group, feature = dim(feature_axis) if groups > 1 else constant(0), dim(feature_axis)
    if groups > 1 and group_size > 1:
        sizes[feature_axis : feature_axis + 1] = groups, group_size
        loops = dims(without(range(len(sizes)), [feature_axis + 1]))
        feature = group * group_size + dim(feature_axis + 1)

    # The reduced loops follow the kernel's layout. An axis of size 1 needs none.
    kernel_index, loop_count = [], len(sizes)
    for axis, size in enumerate(kernel.type.static_shape):
        if axis == kernel_axes[1]:
            kernel_index.append(feature)
        else:
            kernel_index.append(constant(0) if size == 1 else dim(loop_count))
            loop_count += size != 1
    batch, channel = loops[result_axes[0]], kernel_index[kernel_axes[0]]
    if batch_groups > 1:
        batch = group * (source.type.static_shape[source_axes[0]] // batch_groups) + batch
    else:
        channel = group * kernel.type.static_shape[kernel_axes[0]] + channel
    space = (
        slide(loops[position], kernel_index[offset], window)
        for position, offset, window in zip(result_axes[2:], kernel_axes[2:], windows)
    )
    reads = [(source, _in_order(source_axes, [batch, channel, *space])), (kernel, kernel_index)]
    result = _sum_of_products(site, loop_count, reads, sizes)
    if len(sizes) == len(shape):
        return result
    joined = tuple(
        tuple(range(axis + (axis > feature_axis), axis + (axis >= feature_axis) + 1))
        for axis in range(len(shape))
    )
    return tensor.collapse(builder, result, joined)
