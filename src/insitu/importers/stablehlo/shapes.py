"""Broadcasts, transposes and their kin. They become indexing maps, which consumers take over."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...dialects import tensor
from ...dialects.common.slices import Index, index_value
from ...ir import INDEX, Builder, TensorType, Value
from ...ir.affine import constant, dim
from ..known import known_integers
from .conversion import Site, rule
from .emitting import compute, dims, element_at, filled, is_scalar, loop_index, reshape, reverse
from .scalars import Scalar, converted, index_scalar
from .types import held_as


def listed_indices(site: Site, position: int) -> list[Index]:
    """The entries of an operand that is a list of sizes or offsets."""
    written, builder = site.op.operands[position], site.builder
    if (known := known_integers(written)) is not None:
        return list(known)
    return [
        converted(builder, element_at(builder, site.operands[position], [i]), written.type, INDEX)
        for i in range(written.type.element_count)
    ]


def _result_sizes(site: Site) -> Sequence[Index]:
    """The last operand has those that the type leaves open."""
    if site.type.is_static:
        return site.type.static_shape
    given = listed_indices(site, -1)
    if any(isinstance(size, int) and size < 0 for size in given):
        raise site.op.error("has a negative size")
    return [size if fixed is None else fixed for fixed, size in zip(site.type.shape, given)]


def _stretch(builder: Builder, source: Value, axes: Sequence[int], sizes: Sequence[Index]) -> Value:
    """A broadcast where only the run tells whether a size is 1, and so is repeated."""
    limits = [index_scalar(builder, n) for n in tensor.sizes(builder, source)]
    for axis, limit in zip(axes, limits):
        fits = limit.equals(1) | limit.equals(index_scalar(builder, sizes[axis]))
        builder.op("cf.assert", [fits.value], msg=f"sizes do not broadcast along axis {axis}")

    def read(inner: Builder, _: list[Value]) -> Value:
        indices = (
            loop_index(inner, axis).minimum(Scalar(inner, limit.value) - 1).value
            for axis, limit in zip(axes, limits)
        )
        return element_at(inner, source, list(indices))

    return compute(builder, sizes, source.type.element, [], read)


@rule("iota", "dynamic_iota", dynamic=True)
def _iota(site: Site) -> Value:
    axis, element = site.props["iota_dimension"], site.type.element
    builder, sizes = site.builder, _result_sizes(site)
    return compute(builder, sizes, element, [], lambda b, _: loop_index(b, axis).to(element).value)


@rule("broadcast_in_dim", "dynamic_broadcast_in_dim", dynamic=True)
def _broadcast_in_dim(site: Site) -> Value:
    builder, source, type = site.builder, site.operands[0], site.type
    axes, sizes = site.props["broadcast_dimensions"], _result_sizes(site)
    if is_scalar(source):
        return filled(builder, sizes, source)
    if not source.type.is_static:
        return _stretch(builder, source, axes, sizes)
    keeps_order = list(axes) == sorted(axes)
    if keeps_order and type.is_static and type.element_count == source.type.element_count:
        return reshape(builder, source, type.static_shape)
    pairs = zip(source.type.shape, axes)
    index = [constant(0) if n == 1 and type.shape[axis] != 1 else dim(axis) for n, axis in pairs]
    return compute(builder, sizes, type.element, [(source, index)])


@rule("broadcast", dynamic=True)
def _broadcast(site: Site) -> Value:
    (source,), added = site.operands, site.props["broadcast_sizes"]
    sizes = [*added, *tensor.sizes(site.builder, source)]
    index = dims(range(len(added), len(sizes)))
    return compute(site.builder, sizes, site.type.element, [(source, index)])


@rule("transpose", dynamic=True)
def _transpose(site: Site) -> Value:
    (source,), permutation = site.operands, site.props["permutation"]
    given = tensor.sizes(site.builder, source)
    sizes, moved = [given[a] for a in permutation], [a for a in permutation if given[a] != 1]
    if source.type.is_static and moved == sorted(moved):
        return reshape(site.builder, source, [source.type.static_shape[a] for a in permutation])
    index = dims(map(permutation.index, range(len(sizes))))
    return compute(site.builder, sizes, site.type.element, [(source, index)])


@rule("reshape", "dynamic_reshape", dynamic=True)
def _reshape(site: Site) -> Value:
    builder, source, type = site.builder, site.operands[0], site.type
    if not type.rank:
        return element_at(builder, source, [0] * source.type.rank)
    if source.type.is_static and type.is_static:
        return reshape(builder, source, type.static_shape)
    if is_scalar(source):
        return filled(builder, [1] * type.rank, source)
    sizes = [index_value(builder, size) for size in _result_sizes(site)]
    shape = builder.value("tensor.from_elements", [sizes], TensorType([len(sizes)], INDEX))
    return builder.value("tensor.reshape", [source, shape], held_as(type))


@rule("reverse", dynamic=True)
def _reverse(site: Site) -> Value:
    return reverse(site.builder, site.operands[0], site.props["dimensions"])


@rule("concatenate", dynamic=True)
def _concatenate(site: Site) -> Value:
    axis = site.props["dimension"]
    parts = [part for part in site.operands if part.type.shape[axis] != 0] or site.operands
    if len(parts) == 1:
        return parts[0]
    return site.builder.value("tensor.concat", [parts], held_as(site.type), dim=axis)


@rule("get_dimension_size", dynamic=True)
def _dimension_size(site: Site) -> Value:
    size = tensor.sizes(site.builder, site.operands[0])[site.props["dimension"]]
    return converted(site.builder, index_value(site.builder, size), INDEX, ir.I32)
