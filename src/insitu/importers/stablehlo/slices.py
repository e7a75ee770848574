"""Slices, updates and padding. The tensor ops that they become are views and writes in place."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import affine, tensor
from ...dialects.common.slices import Index, Slice, index_value
from ...dialects.stablehlo.shapes import PAD_PROPS
from ...ir import INDEX, Builder, Value
from ...ir.affine import dim
from ...simplify.guards import check_indices
from ..known import known_integers
from .conversion import Site, rule
from .emitting import is_scalar, pad, put, take
from .requirements import require_room
from .scalars import Scalar, index_scalar
from .shapes import listed_indices


def clamped(builder: Builder, start: Scalar, last: Index) -> Index:
    """The index nearest to `start` that is from 0 to `last`."""
    if last == 0:
        return 0
    index, limit = start.to(INDEX), index_scalar(builder, last)
    if start.kind == "u":
        return index.op("arith.minui", limit).value
    return index.maximum(0).minimum(limit).value


def _offsets(site: Site, sizes: Sequence[Index]) -> list[Index]:
    builder = site.builder
    offsets: list[Index] = []
    limits = tensor.sizes(builder, site.operands[0])
    for position, size, limit in zip(site.op.span("start_indices"), sizes, limits):
        require_room(builder, size, limit, len(offsets))
        written = site.op.operands[position]
        last = affine.apply(builder, dim(0) - dim(1), [limit, size])
        if (known := known_integers(written)) and isinstance(last, int):
            offsets.append(min(max(known[0], 0), last))
        else:
            start = Scalar(builder, site.operands[position], written.type)
            offsets.append(clamped(builder, start, last))
    return offsets


@rule("slice", dynamic=True)
def _slice(site: Site) -> Value:
    (source,), props = site.operands, site.props
    ranges = map(range, props["start_indices"], props["limit_indices"], props["strides"])
    box = Slice(props["start_indices"], list(map(len, ranges)), props["strides"])
    is_whole = box.shape == source.type.shape
    return source if is_whole else tensor.extract_slice(site.builder, source, box)


@rule("real_dynamic_slice", dynamic=True)
def _real_dynamic_slice(site: Site) -> Value:
    builder, source = site.builder, site.operands[0]
    if is_scalar(source):
        return source
    starts, limits, strides = (listed_indices(site, position) for position in (1, 2, 3))
    if any(isinstance(stride, int) and stride < 1 for stride in strides):
        raise site.op.error("needs positive strides")
    sizes: list[Index] = []
    for fixed, *bounds in zip(site.type.shape, starts, limits, strides):
        start, limit, stride = (index_scalar(builder, bound) for bound in bounds)
        sizes.append(
            (limit - start).op("arith.ceildivsi", stride).value if fixed is None else fixed
        )
    offsets = [index_value(builder, start) for start in starts]
    part = tensor.extract_slice(builder, source, Slice(offsets, sizes, strides))
    check_indices(filter(None, [part.op]))  # Of all StableHLO's slices, only this does not clamp.
    return part


@rule("dynamic_slice", dynamic=True)
def _dynamic_slice(site: Site) -> Value:
    sizes = site.props["slice_sizes"]
    return take(site.builder, site.operands[0], _offsets(site, sizes), sizes)


@rule("dynamic_update_slice", dynamic=True)
def _dynamic_update_slice(site: Site) -> Value:
    dest, update = site.operands[:2]
    if 0 in update.type.shape:
        return dest
    sizes = tensor.sizes(site.builder, update)
    return put(site.builder, dest, _offsets(site, sizes), sizes, update)


@rule("pad", dynamic=True)
def _pad(site: Site) -> Value:
    source, padding = site.operands
    return pad(site.builder, source, padding, list(zip(*map(site.props.__getitem__, PAD_PROPS))))
