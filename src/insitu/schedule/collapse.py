"""Collapsing two loops that run together through every operand into one longer loop."""

from __future__ import annotations

from ..dialects import tensor
from ..ir import AffineMap, Builder, Operation, Value
from ..ir.affine import dim
from .nest import Nest, Refusal, index_ops, plain_axes, with_maps
from .shaped import replace


def obstacle(nest: Nest, outer: int, inner: int) -> str | None:
    loops = range(len(nest.sizes))
    if outer == inner or outer not in loops or inner not in loops:
        return f"it has no two loops {outer} and {inner}"
    if not nest.on_tensors or not nest.has_plain_operands:
        return "it does not work on dense tensors"
    if not all(operand.type.is_static for operand in nest.op.operands):
        return "its shapes are not static"
    kinds = nest.iterators[outer], nest.iterators[inner]
    if "reduction" in kinds and (kinds[0] != kinds[1] or inner != outer + 1):
        return "that would reorder a reduction"
    if any(index.props["dim"] in (outer, inner) for index in index_ops(nest.op)):
        return "its body uses their indices"
    for map in nest.maps:
        used = [
            axis for axis, e in enumerate(map.results) if not e.dims().isdisjoint((outer, inner))
        ]
        found = plain_axes(map)
        if used and (used != [found.get(outer), found.get(inner)] or used[1] != used[0] + 1):
            return f"the loops are not neighbouring axes in {map}"
    return None


def collapse(op: Operation, outer: int, inner: int) -> Operation:
    """In the new op, loop `inner` does the work of both, and `outer` is gone."""
    nest = Nest.given_to("collapse", op)
    if reason := obstacle(nest, outer, inner):
        raise Refusal("collapse", op, reason)
    builder, count = Builder.before(op), len(nest.sizes) - 1
    renamed = [dim(loop - (loop > outer)) for loop in range(count + 1)]
    axes = [plain_axes(map).get(outer) for map in nest.maps]
    maps = [
        AffineMap(count, 0, [e.substitute(renamed) for i, e in enumerate(map.results) if i != axis])
        for map, axis in zip(nest.maps, axes)
    ]
    operands = [_merged(builder, operand, axis) for operand, axis in zip(op.operands, axes)]
    iterators = [kind for loop, kind in enumerate(nest.iterators) if loop != outer]
    collapsed = with_maps(builder, nest, operands, maps, iterators)
    for index in index_ops(collapsed):
        index.props["dim"] = renamed[index.props["dim"]].value
    results = [
        new if axis is None else _split(builder, new, old, axis)
        for old, new, axis in zip(op.results, collapsed.results, axes[nest.input_count :])
    ]
    replace(op, results)
    return collapsed


def _groups(rank: int, axis: int) -> tuple[tuple[int, ...], ...]:
    return tuple((i, i + 1) if i == axis else (i,) for i in range(rank) if i != axis + 1)


def _merged(builder: Builder, value: Value, axis: int | None) -> Value:
    if axis is None:
        return value
    shape, groups = list(value.type.static_shape), _groups(value.type.rank, axis)
    shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
    if value.defined_by("tensor.empty"):
        return tensor.empty(builder, shape, value.type.element)
    type = value.type.with_shape(shape)
    if (split := value.defined_by("tensor.expand_shape")) and split.operands[0].type is type:
        return split.operands[0]
    return builder.value("tensor.collapse_shape", [value], type, reassociation=groups)


def _split(builder: Builder, value: Value, like: Value, axis: int) -> Value:
    shape, groups = like.type.shape, _groups(like.type.rank, axis)
    return builder.value(
        "tensor.expand_shape", [value], like.type, reassociation=groups, static_output_shape=shape
    )
