"""The ops that only move elements.

Broadcasts and transposes become indexing maps, which consumers take over. Slices and updates
become views and writes in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from ... import ir
from ...dialects import affine, tensor
from ...dialects.common.slices import Index, Slice, index_value
from ...dialects.stablehlo.declaring import short_name
from ...dialects.stablehlo.shapes import PAD_PROPS
from ...ir import INDEX, Builder, TensorType, Value
from ...ir.affine import constant, dim
from ...simplify.guards import check_indices
from ..known import known_entries, known_integers
from . import emitting
from .arithmetic import FUNCTIONS
from .conversion import Site, rule
from .emitting import compute, dims, element_at, filled, is_scalar, reshape
from .requirements import require_room
from .scalars import Scalar, converted, index_scalar, typed
from .types import held_as
from .windows import pad

_DEEPEST_LIST = 5


def _entries(site: Site, written: Value, depth: int = _DEEPEST_LIST) -> list[Value]:
    """The elements of a short list of integers, computed as scalars so that it needs no memory."""
    builder, op, type = site.builder, written.op, written.type
    name = short_name(op) if op and depth and op.name.startswith(("stablehlo.", "mhlo.")) else ""
    if op and name and all(value.type.is_static for value in op.operands):
        is_joined = name == "concatenate" and op.props["dimension"] == 0
        is_moved = is_joined or name == "reshape"
        if is_moved or (name == "broadcast_in_dim" and not op.operands[0].type.rank):
            found = [entry for part in op.operands for entry in _entries(site, part, depth - 1)]
            return found if is_moved else found * type.element_count
        if name in ("add", "subtract", "multiply", "maximum", "minimum", "clamp", "convert"):
            parts = [_entries(site, part, depth - 1) for part in op.operands]
            rows = zip(*(p * type.element_count if len(p) == 1 else p for p in parts))
            if name == "convert":
                return [converted(builder, x, op.operands[0].type, type) for x in parts[0]]
            found = [FUNCTIONS[name](*typed(builder, row, op.operands)).value for row in rows]
            return found[: type.element_count]
    (held,) = site.held(written)
    return [element_at(builder, held, at) for at in product(*map(range, type.static_shape))]


def listed_indices(site: Site, position: int) -> list[Index]:
    """The entries of an operand that is a list of sizes or offsets, in row-major order."""
    written, builder = site.op.operands[position], site.builder
    known = known_entries(written)
    if None not in known:
        return [number for number in known if number is not None]
    return [
        converted(builder, entry, written.type, INDEX) if number is None else number
        for number, entry in zip(known, _entries(site, written))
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

    lasts = [limit - 1 for limit in limits]

    def read(inner: Builder, _: list[Value]) -> Value:
        indices = (emitting.loop_index(inner, a).minimum(n).value for a, n in zip(axes, lasts))
        return element_at(inner, source, list(indices))

    return compute(builder, sizes, source.type.element, [], read)


@rule("iota", "dynamic_iota", dynamic=True)
def _iota(site: Site) -> Value:
    axis, element = site.props["iota_dimension"], site.type.element
    builder, sizes = site.builder, _result_sizes(site)
    return compute(
        builder, sizes, element, [], lambda b, _: emitting.loop_index(b, axis).to(element).value
    )


@rule("broadcast_in_dim", "dynamic_broadcast_in_dim", dynamic=True)
def _broadcast_in_dim(site: Site) -> Value:
    builder, source, type = site.builder, site.operands[0], site.type
    axes, sizes = site.props["broadcast_dimensions"], _result_sizes(site)
    if is_scalar(source):
        return filled(builder, sizes, source)
    stated = site.op.attrs.get("known_nonexpanding_dimensions")
    kept = stated.values if isinstance(stated, ir.DenseArrayAttr) else ()
    if any(size is None and axis not in kept for axis, size in enumerate(source.type.shape)):
        return _stretch(builder, source, axes, sizes)
    keeps_order = list(axes) == sorted(axes) and source.type.is_static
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
    return emitting.reverse(site.builder, site.operands[0], site.props["dimensions"])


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
    return emitting.take(site.builder, site.operands[0], _offsets(site, sizes), sizes)


@rule("dynamic_update_slice", dynamic=True)
def _dynamic_update_slice(site: Site) -> Value:
    dest, update = site.operands[:2]
    if 0 in update.type.shape:
        return dest
    sizes = tensor.sizes(site.builder, update)
    return emitting.put(site.builder, dest, _offsets(site, sizes), sizes, update)


@rule("pad", "dynamic_pad", dynamic=True)
def _pad(site: Site) -> Value:
    source, padding = site.operands[:2]
    lists = [
        site.props[n] if site.props else listed_indices(site, 2 + i)
        for i, n in enumerate(PAD_PROPS)
    ]
    return pad(site.builder, source, padding, list(zip(*lists)))
