"""Dots and convolutions. Each is one linalg.generic, with the layouts in its indexing maps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import TypeVar

from ... import ir
from ...dialects import affine, arith, tensor
from ...dialects.common.reshapes import Reassociation
from ...dialects.common.slices import Index
from ...dialects.complex import part_of
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.contractions import convolution_windows, dot_dimensions
from ...ir import Builder, FloatType, Type, Value
from ...ir.affine import AffineExpr, constant, dim
from .conversion import Site, rule
from .emitting import Read, accumulate, cast_elements, dims, reverse, zeros
from .requirements import require_equal
from .scalars import Scalar, typed
from .shapes import listed_indices
from .windows import Amounts, Sliding, pad

T = TypeVar("T")


def _sum_type(site: Site) -> Type:
    """That of the result; but floats are summed in f32 at least, and in f64 if any is one.

    The types of an `algorithm` count too, as the least precision to use. XLA on a CPU does not
    round operands down to them either, and whole operands hold all that their components would.
    """
    elements = [value.type.element for value in (*site.op.operands, site.op.result)]
    is_complex = any(isinstance(element, ir.ComplexType) for element in elements)
    elements = list(map(part_of, elements))
    if not any(isinstance(element, FloatType) for element in elements):
        return site.type.element
    if algorithm := site.props.get("algorithm"):
        asked = [type for type in algorithm if isinstance(type, FloatType)]
        if (widest := max(asked, key=ir.bit_width)).width > 64:
            raise site.op.error(f"is not supported with an algorithm in '{widest}'")
        elements += asked
    part = ir.F64 if ir.F64 in elements else ir.F32
    return ir.ComplexType(part) if is_complex else part


def _sum_of_products(
    site: Site, loop_count: int, reads: Sequence[Read], sizes: Sequence[Index]
) -> Value:
    """The first loops are those of the result, which has these `sizes`."""
    builder, type = site.builder, _sum_type(site)

    def add_product(inner: Builder, elements: list[Value]) -> list[Value]:
        left, right = (factor.to(type) for factor in typed(inner, elements, site.op.operands[:2]))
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


@rule("convolution", "dynamic_conv", dynamic=True)
def _convolution(site: Site) -> Value:
    """With G groups of M output features and C input features:

    out[n, p, g, m] += in[n, p * stride + k * dilation, g * C + c] * kernel[k, c, g * M + m]
    """
    builder, (source, kernel, *_) = site.builder, site.operands
    source_axes, kernel_axes, result_axes = site.props["dimension_numbers"].layouts()
    windows, is_empty = _windows(site), 0 in source.type.shape + kernel.type.shape
    if is_empty and site.type.is_static:
        return zeros(builder, site.type.static_shape, site.type.element)
    amounts: list[Amounts] = [(0, 0, 0)] * site.type.rank
    for axis, window in zip(source_axes[2:], windows):
        amounts[axis] = window.amounts(builder)
    source = pad(builder, source, arith.constant(builder, 0, source.type.element), amounts)
    given, kernel_sizes = tensor.sizes(builder, source), tensor.sizes(builder, kernel)
    feature_groups, batch_groups = (site.props[f"{n}_group_count"] for n in ("feature", "batch"))
    groups, features = feature_groups * batch_groups, kernel_sizes[kernel_axes[1]]
    channels = affine.apply(builder, dim(0) * feature_groups, [kernel_sizes[kernel_axes[0]]])
    require_equal(builder, [given[source_axes[1]]], [channels], "the features and the kernel")
    batch_size = affine.apply(builder, dim(0) // batch_groups, [given[source_axes[0]]])
    extents = (w.positions(builder, given[axis]) for axis, w in zip(source_axes[2:], windows))
    shape = _in_order(result_axes, [batch_size, features, *extents])
    flags = site.props["window_reversal"] or ()
    kernel = reverse(builder, kernel, [axis for axis, flag in zip(kernel_axes[2:], flags) if flag])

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
    result = _sum_of_products(site, loop_count, reads, sizes)
    return (
        tensor.collapse(builder, result, _joining(len(shape), feature_axis)) if is_split else result
    )
